"""One file, or some of its lines."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from seamline import ConfigError, Image, ToolError
from seamline_workspace._notebooks import MAX_NOTEBOOK_BYTES, without_pictures
from seamline_workspace._pdfs import is_pdf, pdf_text
from seamline_workspace._report import MAX_CHARACTERS, MAX_SECONDS
from seamline_workspace._root import Place, Root
from seamline_workspace._text import CHUNK, READABLE, is_binary, pieces_of
from seamline_workspace._withholding import CONTEXT, Withholder

MAX_IMAGE_BYTES = 20_000_000
MAX_PICTURES = 10


@dataclass(frozen=True)
class Lines:
    """What to read. A line that is too long for one result comes in parts, and `part` is the one to begin with."""

    start: int = 1
    end: int | None = None
    part: int = 1
    numbered: bool = False

    @classmethod
    def asked(cls, start_line: int, end_line: int) -> "Lines":
        """From read_file's arguments. Models give 0 or -1 for "to the end", so -2 and below are free to name parts."""
        start = max(start_line, 1)
        if end_line <= 0:
            return cls(start, None, max(-end_line, 1))
        if end_line < start:
            raise ToolError(f"end_line {end_line} is before start_line {start}. Leave end_line out to read to the end.")
        return cls(start, end_line)


def read(root: Root, place: Place, lines: Lines, withhold: Withholder | None) -> list[str | Image]:
    """The text, or an image, or a line of a notebook followed by its pictures."""
    with root.file(root.parts(place.target)) as descriptor:
        head = os.read(descriptor, CHUNK)
        if is_binary(head) and not is_pdf(head):
            return [_image(descriptor, head, place)]
        pieces, pictures = pieces_of(descriptor, head), list[Image]()
        if is_pdf(head):
            pieces = iter([pdf_text(descriptor, place)])
        elif place.target.suffix == ".ipynb" and os.fstat(descriptor).st_size <= MAX_NOTEBOOK_BYTES:
            text, pictures = without_pictures("".join(pieces), lines.start if lines.start == lines.end else None)
            pieces = iter([text])
        before, pieces = _seek(pieces, lines)
        return [_page(before, pieces, lines, withhold), *pictures[:MAX_PICTURES]]


def _image(descriptor: int, head: bytes, place: Place) -> Image:
    size = os.fstat(descriptor).st_size
    try:
        Image.from_bytes(head)
    except ConfigError:
        raise ToolError(
            f"{place} is a binary file of {size:,} bytes. What can be read is {READABLE}, "
            "PDFs, and PNG, JPEG, GIF or WebP images."
        ) from None
    if size > MAX_IMAGE_BYTES:
        raise ToolError(f"{place} is an image of {size:,} bytes. The limit is {MAX_IMAGE_BYTES:,}: use a smaller copy.")
    return Image.from_bytes(os.pread(descriptor, size, 0))


def _seek(pieces: Iterator[str], lines: Lines) -> tuple[str, Iterator[str]]:
    """The text just before the place to read from, and the text from there on."""
    deadline = time.monotonic() + MAX_SECONDS
    before, line, to_skip = "", 1, (lines.part - 1) * MAX_CHARACTERS
    for piece in pieces:
        breaks = piece.count("\n")
        if line + breaks < lines.start:
            line += breaks
        else:
            rest = piece.split("\n", lines.start - line)[-1]
            line = lines.start
            if "\n" in rest[:to_skip]:
                break
            rest, to_skip = rest[to_skip:], max(0, to_skip - len(rest))
            if rest:
                return (before + piece[: len(piece) - len(rest)])[-CONTEXT:], chain([rest], pieces)
        before = (before + piece)[-CONTEXT:]
        if time.monotonic() > deadline:
            raise ToolError(f"Only line {line} was reached in {MAX_SECONDS:g} seconds. Give a lower start_line.")
    if lines.part > 1:
        raise ToolError(f"Line {lines.start} has no part {lines.part}. Leave end_line out to read from its beginning.")
    if lines.start == 1:
        return "", iter(["[The file is empty.]"])
    last = line - 1 if before.endswith("\n") or not before else line
    raise ToolError(f"The file ends at line {last}. Give a lower start_line.")


def _page(before: str, pieces: Iterator[str], lines: Lines, withhold: Withholder | None) -> str:
    """As much as one result holds, with notes on the rest."""
    text = ""
    for piece in pieces:
        text += piece
        if len(text) > MAX_CHARACTERS + CONTEXT:
            break
    text = text[: MAX_CHARACTERS + CONTEXT]
    length, notes = len(text), []
    if lines.end is not None and text.count("\n") > lines.end - lines.start:
        length -= len(text.split("\n", lines.end - lines.start + 1)[-1])
    if length > MAX_CHARACTERS:
        length = text.rfind("\n", 0, MAX_CHARACTERS) + 1
        if length:
            following = lines.start + text.count("\n", 0, length)
            notes.append(f"[Cut after line {following - 1}. Read on with start_line={following}.]")
        else:
            length, part = MAX_CHARACTERS, lines.part + 1
            notes.append(
                f"[Line {lines.start} is cut after {MAX_CHARACTERS * lines.part:,} characters. "
                f"Read its part {part} with start_line={lines.start} and end_line=-{part}.]"
            )
    shown = withhold(before + text, len(before), len(before) + length) if withhold else text[:length]
    if lines.numbered:
        rows = enumerate(shown.removesuffix("\n").split("\n"), lines.start)
        shown = "".join(f"{number}\t{row}\n" for number, row in rows)
    if "\ufffd" in shown:
        notes.append("[Bytes that are not UTF-8 are shown as \ufffd.]")
    return "\n".join([shown.removesuffix("\n"), *notes]) if notes else shown
