"""A Jupyter notebook without the data of its pictures. It stays JSON, line for line, so that edits work on it."""

import base64
import json
import re
from contextlib import suppress

from seamline import ConfigError, Image

MAX_NOTEBOOK_BYTES = 200_000_000

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_DATA = re.compile(
    rf'"(?:image/[\w.+-]+|application/pdf)":\s*(?P<json>{_STRING}|\[(?:\s*{_STRING},?)*+\s*\])'
    r"|;base64,(?P<inline>[A-Za-z0-9+/=]{200,})"
)
_RASTER = ('"image/png"', '"image/jpeg"', '"image/gif"', '"image/webp"')


def without_pictures(text: str, wanted_line: int | None) -> tuple[str, list[Image]]:
    """The text with a note for each picture, and the pictures of one line."""
    pieces, images, done, line = [], [], 0, 1
    for match in _DATA.finditer(text):
        start, end = match.span("json" if match["json"] else "inline")
        line += text.count("\n", done, start)
        note = f"{end - start:,} characters of data are left out."
        if match[0].startswith(_RASTER):
            note += f" To see the picture, read with start_line={line} and end_line={line}."
            if line == wanted_line:
                with suppress(ValueError, ConfigError):  # damaged data has only its note
                    images.append(Image.from_bytes(base64.b64decode("".join(json.loads(match["json"])))))
        breaks = text.count("\n", start, end)
        pieces += [text[done:start], f'"[{note}]"' if match["json"] else f"[{note}]", "\n" * breaks]
        done, line = end, line + breaks
    return "".join([*pieces, text[done:]]), images
