"""A file's bytes after an edit. Its encoding, its line ends and all that was not named stay as they are."""

import codecs
import re
from bisect import bisect_left
from collections.abc import Sequence

from seamline import ToolError
from seamline_workspace._text import CHUNK, encoding_of

MAX_FILE_BYTES = 10_000_000
MAX_REPLACEMENTS = 10_000


def decode(data: bytes) -> tuple[str, str, str] | None:
    """The text, with the codec and error handler that give the same bytes back. None if there are none."""
    if (codec := encoding_of(data[:CHUNK])) is None:
        return None
    if codec in ("utf-16", "utf-32"):
        codec += "-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be"
    codec, errors = ("utf-8", "surrogateescape") if codec.startswith("utf-8") else (codec, "surrogatepass")
    try:
        return data.decode(codec, errors), codec, errors
    except UnicodeError:
        return None


def edited(data: bytes, name: str, old: str, new: str, everywhere: bool) -> tuple[bytes, int]:
    """The new bytes, and the number of replacements. In `old` and `new`, either line end stands for the file's."""
    if (decoded := decode(data)) is None:
        raise ToolError(f"{name} is a binary file, or its encoding is damaged. Only text can be edited.")
    text, codec, errors = decoded
    flat, old, new = (each.replace("\r\n", "\n") for each in (text, old, new))
    if not old or old == new:
        raise ToolError("`old` is empty or the same as `new`. Give the text to change, or use write_file.")
    starts = _occurrences(flat, name, old, everywhere)
    if len(flat) + len(starts) * (len(new) - len(old)) > MAX_FILE_BYTES:
        raise ToolError(f"{name} would grow past {MAX_FILE_BYTES:,} bytes. Make a smaller change.")
    # What the two texts share at their ends is left alone, so mixed line ends survive in it.
    head = shared(old, new)
    tail = shared(old[head:][::-1], new[head:][::-1])
    new = new[head : len(new) - tail]
    returns = [match.start() - index for index, match in enumerate(re.finditer("\r\n", text))]
    pieces, done = [], 0
    for start in starts:
        begin, end = (at + bisect_left(returns, at) for at in (start + head, start + len(old) - tail))
        pieces += [text[done:begin], new.replace("\n", _line_end(text, begin)) if returns and "\n" in new else new]
        done = end
    return "".join([*pieces, text[done:]]).encode(codec, errors), len(starts)


def shared(old: Sequence[str], new: Sequence[str]) -> int:
    """The length of the beginning that they have in common."""
    return next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def _occurrences(text: str, name: str, old: str, everywhere: bool) -> list[int]:
    starts, at = [], text.find(old)
    while at >= 0:
        starts.append(at)
        if len(starts) > MAX_REPLACEMENTS:
            raise ToolError(f"The text occurs over {MAX_REPLACEMENTS:,} times in {name}. Include surrounding lines.")
        if len(starts) > 1 and not everywhere:
            raise ToolError(
                f"The text occurs {max(2, text.count(old))} times in {name}. "
                "Include surrounding lines to select one, or set replace_all."
            )
        at = text.find(old, at + (len(old) if everywhere else 1))
    if starts:
        return starts
    if "\ufffd" in old:
        raise ToolError(f"The text is not in {name}. \ufffd stands for a byte that is not UTF-8: leave it out.")
    if old.strip() and "".join(old.split()) in "".join(text.split()):
        raise ToolError(f"The text is in {name} only with other spacing. Read the file, and copy it exactly.")
    raise ToolError(f"The text is not in {name}. Read the file, and copy the text exactly.")


def _line_end(text: str, at: int) -> str:
    """That of the line at this offset, or of the one before if it has none."""
    found = found if (found := text.find("\n", at)) >= 0 else text.rfind("\n")
    return "\r\n" if text[found - 1 : found] == "\r" else "\n"
