"""A file's bytes after an edit. Its encoding, its line ends and all that was not named stay as they are."""

import re
from bisect import bisect_left

from seamline import ToolError
from seamline_workspace._near_misses import nearest_passage, shared
from seamline_workspace._text import Decoded
from seamline_workspace._withholding import Withholder

MAX_FILE_BYTES = 10_000_000
MAX_REPLACEMENTS = 10_000


def rewritten(data: bytes, content: str) -> bytes:
    """New content in the form of the old: its encoding, its byte-order mark and, if all its lines end so, CRLF."""
    decoded = Decoded.of(data)
    if decoded is None:
        return content.encode(errors="replace")
    if "\r" not in content and 0 < decoded.text.count("\n") == decoded.text.count("\r\n"):
        content = content.replace("\n", "\r\n")
    return decoded.encode(content.encode(errors="replace").decode())


def edited(data: bytes, name: str, old: str, new: str, everywhere: bool, withhold: Withholder) -> tuple[bytes, int]:
    """The new bytes, and the number of replacements. In `old` and `new`, either line end stands for the file's."""
    decoded = Decoded.of(data)
    if decoded is None:
        raise ToolError(f"{name} is a binary file, or its encoding is damaged. Only text can be edited.")
    text = decoded.text
    flat, old, new = (each.replace("\r\n", "\n") for each in (text, old, new))
    if not old or old == new:
        raise ToolError("`old` is empty or the same as `new`. Give the text to change, or use write_file.")
    starts = _occurrences(flat, name, old, everywhere)
    if not starts:
        raise ToolError(_not_found(withhold(decoded.shown.replace("\r\n", "\n")), name, old))
    if len(flat) + len(starts) * (len(new) - len(old)) > MAX_FILE_BYTES:
        raise ToolError(f"{name} would grow past {MAX_FILE_BYTES:,} bytes. Make a smaller change.")
    # What the two texts share at their ends is left alone, so mixed line ends survive in it.
    head = shared(old, new)
    tail = shared(old[head:][::-1], new[head:][::-1])
    new = new[head : len(new) - tail]
    if decoded.is_foreign:
        _require_ascii_edit(flat, name, new, [start + head for start in starts])
    returns = [match.start() - index for index, match in enumerate(re.finditer("\r\n", text))]
    pieces, done = [], 0
    for start in starts:
        begin, end = (at + bisect_left(returns, at) for at in (start + head, start + len(old) - tail))
        pieces += [text[done:begin], new.replace("\n", _line_end(text, begin)) if returns and "\n" in new else new]
        done = end
    return decoded.encode("".join([*pieces, text[done:]])), len(starts)


def _require_ascii_edit(text: str, name: str, new: str, offsets: list[int]) -> None:
    """In a file whose encoding is unknown, only ASCII is sure to mean the same."""
    problem = f"{name} is not in UTF-8, and its encoding is unknown."
    if not new.isascii():
        raise ToolError(f"{problem} Text outside ASCII would mix encodings. Convert the file first, as with iconv.")
    # In Shift JIS, Big5 and GBK, what looks like a letter after such a byte is the second half of a character.
    if any(not text[max(0, at - 1) : at].isascii() and "0" <= text[at : at + 1] <= "~" for at in offsets):
        raise ToolError(f"{problem} This edit could split a character. Convert the file first, as with iconv.")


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
    return starts


def _not_found(shown: str, name: str, old: str) -> str:
    """`shown` is the file as read_file gives it, so that the answer tells nothing that reading would not."""
    if "\ufffd" in old:
        return f"The text is not in {name}. \ufffd stands for a byte that is not UTF-8: leave it out."
    if old in shown:
        return f"The text is not in {name}: part of it stands for a key that was withheld. Edit around that part."
    nearest = nearest_passage(shown, old) or "Nothing there is like it. Read the file again."
    return f"The text is not in {name}. {nearest}"


def _line_end(text: str, at: int) -> str:
    """That of the line at this offset, or of the one before if it has none."""
    found = found if (found := text.find("\n", at)) >= 0 else text.rfind("\n")
    return "\r\n" if text[found - 1 : found] == "\r" else "\n"
