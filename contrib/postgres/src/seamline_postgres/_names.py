"""Any string as text that PostgreSQL takes. It refuses NUL and lone surrogates."""

from __future__ import annotations

import re

_UNFIT = re.compile("[\\\\\0\ud800-\udfff]")
_ESCAPED = re.compile(r"\\([0-9a-f]{4})")


def escape(name: str) -> str:
    """The result for a prefix is a prefix of the result."""
    return _UNFIT.sub(lambda found: f"\\{ord(found[0]):04x}", name)


def unescape(name: str) -> str:
    return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), name)
