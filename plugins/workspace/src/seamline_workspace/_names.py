"""File names as the model sees them: always one printable line, and always usable as a path."""

import os
import re

_ESCAPE = re.compile(rb"\\x([0-9a-f]{2})")


def show(name: str) -> str:
    r"""The name with each byte of an unprintable character written as `\xNN`."""
    name = name.replace("\\x", "\\x5cx")
    if name.isprintable():
        return name
    return "".join(c if c.isprintable() else "".join(f"\\x{byte:02x}" for byte in os.fsencode(c)) for c in name)


def parse(shown: str) -> str:
    """The inverse of `show`. Other escapes stay as they are, so an ordinary name has no second spelling."""
    name = os.fsdecode(_ESCAPE.sub(lambda match: bytes([int(match[1], 16)]), os.fsencode(shown)))
    return name if show(name) == shown else shown
