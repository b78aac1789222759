"""Which names a new plugin may have."""

from __future__ import annotations

import os
import re
import unicodedata
from importlib.metadata import distributions, entry_points
from importlib.util import find_spec
from itertools import chain, count

from seamline import ConfigError

MAX_LENGTH = 40
RESERVED = ("agent", "kernel", "output", "user")  # authors in the journal, so no agent accepts them as plugins


def refuse_unusable(name: str) -> None:
    """Raise ConfigError, with a name that would do, unless this one is valid and free."""
    if problem := _invalid(name) or _taken(name):
        stem = _tidied(name)
        candidates = chain([stem], (f"{stem[: MAX_LENGTH - 6].rstrip('-')}-{number}" for number in count(2)))
        free = next(candidate for candidate in candidates if not _taken(candidate))
        raise ConfigError(f"The name {name[:60]!r} {problem}. Try: kernel new {free}")


def _invalid(name: str) -> str | None:
    if len(name) > MAX_LENGTH:
        return f"is longer than {MAX_LENGTH} characters"
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name):
        return "is no valid package name: use lower-case letters, digits and single hyphens, and start with a letter"
    if name.partition("-")[0] == "seamline":
        return "needs no 'seamline', which is put before it"
    return None


def _taken(name: str) -> str | None:
    if name in RESERVED:
        return "is taken by the kernel"
    module = "seamline_" + name.replace("-", "_")
    for point in entry_points(name=name):
        if point.group in ("seamline.plugins", "seamline.models"):
            kind = "plugin" if point.group == "seamline.plugins" else "model prefix"
            return f"is taken by a {kind} of {point.dist.name if point.dist else point.module}"
    if any(True for _ in distributions(name=f"seamline-{name}")):
        return f"is taken by the installed distribution seamline-{name}"
    if find_spec(module):
        return f"is taken by the module {module}"
    if os.path.lexists(f"seamline-{name}"):
        return f"is taken by ./seamline-{name}, which is never overwritten"
    return None


def _tidied(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name[:200]).encode("ascii", "ignore").decode()
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "-", plain).lower())
    stem = "-".join(word for word in words if word != "seamline") or "my-plugin"
    return (stem if stem[0].isalpha() else f"my-{stem}")[:MAX_LENGTH].rstrip("-")
