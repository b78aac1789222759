"""Taking large images and files out of a record's JSON, so that a store keeps each once. Any store may use it.

An attachment's data gives way to a reference: the character DEL, which a record's JSON never holds, and a digest. The
digest covers the tenant too, so no two tenants ever share an attachment.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping

__all__ = ["digests_in", "joined", "split"]

_LARGE = 8_000  # characters of base64
_MARK = "\x7f"
# The quotes have backslashes where a record is itself a text in another, as in a snapshot.
_DATA = re.compile(rf'("(?:image|file)\\*",\\*"data\\*":\\*")([A-Za-z0-9+/=]{{{_LARGE},}})')
_REFERENCE = re.compile(rf"{_MARK}([0-9a-f]{{64}})")


def split(tenant: str, text: str, found: dict[str, str]) -> str:
    """The ASCII JSON with references in place of its large attachments, which are added to `found` by digest."""

    def take(match: re.Match[str]) -> str:
        digest = hashlib.sha256(f"{tenant!a} {match[2]}".encode()).hexdigest()
        found[digest] = match[2]
        return match[1] + _MARK + digest

    return _DATA.sub(take, text) if len(text) > _LARGE else text


def digests_in(text: str) -> list[str]:
    """Those of the attachments that `joined` needs."""
    return _REFERENCE.findall(text) if _MARK in text else []


def joined(text: str, attachments: Mapping[str, str]) -> str:
    """The reverse of `split`. Raises KeyError for an attachment that is missing."""
    return _REFERENCE.sub(lambda match: attachments[match[1]], text) if _MARK in text else text
