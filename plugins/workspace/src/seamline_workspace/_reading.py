"""One file, or some of its lines."""

import os
import time
from collections.abc import Iterator
from itertools import chain

from seamline import ConfigError, Image, ToolError
from seamline_workspace._report import MAX_CHARACTERS, MAX_SECONDS
from seamline_workspace._root import Place, Root
from seamline_workspace._text import CHUNK, chunks, encoding_of

MAX_IMAGE_BYTES = 20_000_000


def read(root: Root, place: Place, start: int, end: int | None) -> str | Image:
    start = max(start, 1)
    if end is not None and end < start:
        raise ToolError(f"end_line {end} is before start_line {start}. Leave end_line out to read to the end.")
    with root.file(root.parts(place.target)) as descriptor:
        head = os.read(descriptor, CHUNK)
        if not head:
            return "[The file is empty.]"
        if (encoding := encoding_of(head)) is None:
            return _image(descriptor, head, place)
        return _lines(_from_line(chunks(descriptor, head, encoding), start), start, end)


def _image(descriptor: int, head: bytes, place: Place) -> Image:
    size = os.fstat(descriptor).st_size
    try:
        Image.from_bytes(head)
    except ConfigError:
        raise ToolError(
            f"{place} is a binary file of {size:,} bytes. Only text and PNG, JPEG, GIF or WebP images can be read."
        ) from None
    if size > MAX_IMAGE_BYTES:
        raise ToolError(f"{place} is an image of {size:,} bytes. The limit is {MAX_IMAGE_BYTES:,}: use a smaller copy.")
    return Image.from_bytes(os.pread(descriptor, size, 0))


def _from_line(pieces: Iterator[bytes], start: int) -> Iterator[bytes]:
    """The text from the beginning of line `start`."""
    deadline = time.monotonic() + MAX_SECONDS
    line, unfinished = 1, False
    for piece in filter(None, pieces):
        breaks = piece.count(b"\n")
        if line + breaks >= start and (rest := piece.split(b"\n", start - line)[-1]):
            return chain([rest], pieces)
        line, unfinished = line + breaks, not piece.endswith(b"\n")
        if time.monotonic() > deadline:
            raise ToolError(f"Only line {line} was reached in {MAX_SECONDS:g} seconds. Give a lower start_line.")
    if start == 1:
        return iter([b"[The file is empty.]"])
    raise ToolError(f"The file ends at line {line - 1 + unfinished}. Give a lower start_line.")


def _lines(pieces: Iterator[bytes], start: int, end: int | None) -> str:
    data = b""
    for piece in pieces:
        data += piece
        if len(data) > 4 * (MAX_CHARACTERS + 1):  # a character takes at most four bytes
            break
    if end is not None and data.count(b"\n") > end - start:
        data = data[: len(data) - len(data.split(b"\n", end - start + 1)[-1])]
    text, notes = data.decode(errors="replace"), []
    if len(text) > MAX_CHARACTERS:
        if whole := text.rfind("\n", 0, MAX_CHARACTERS) + 1:
            text = text[:whole]
            following = start + text.count("\n")
            notes.append(f"[Cut after line {following - 1}. Read on with start_line={following}.]")
        else:
            text = text[:MAX_CHARACTERS]
            notes.append(f"[Line {start} is cut at {MAX_CHARACTERS:,} characters. The next is start_line={start + 1}.]")
    if "\ufffd" in text and "\ufffd".encode() not in data:
        notes.append("[Bytes that are not UTF-8 are shown as \ufffd.]")
    return "\n".join([text.removesuffix("\n"), *notes]) if notes else text
