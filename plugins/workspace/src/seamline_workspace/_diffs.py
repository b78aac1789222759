"""A change as a unified diff, for the person who approves it."""

import difflib
import re
from collections.abc import Iterator

from seamline_workspace._near_misses import shared
from seamline_workspace._text import Decoded
from seamline_workspace._withholding import Withholder

MAX_CHARACTERS = 50_000
_CONTEXT = 3
_MAX_COMPARED = 2000  # difflib is quadratic at best, so a longer stretch is shown as replaced whole
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def diff(name: str, before: bytes | None, after: bytes, secret: bool, withhold: Withholder) -> str:
    """Questions are stored, so it shows no key that the file has now, and of a `secret` file no line."""
    out = [f"--- {'/dev/null' if before is None else name}", f"+++ {name}"]
    old, new = Decoded.of(before or b""), Decoded.of(after)
    if old is None or new is None:
        return "\n".join([*out, f"[Binary: {len(before or b''):,} bytes become {len(after):,}.]"])
    hide = withhold.only_those_in(old.text)
    size = 0
    for line in _hunks(_LINE.findall(old.text), _LINE.findall(new.text)):
        line = hide(line)
        if secret and line.startswith((" ", "-", "+")):
            line = line[0] + "[hidden]"
        out.append(_visible(line[: MAX_CHARACTERS - size]))
        if (size := size + len(line) + 1) > MAX_CHARACTERS:
            out.append(f"[The diff is cut at {MAX_CHARACTERS:,} characters. The call's arguments hold the rest.]")
            break
    return "\n".join(out)


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    skipped = max(0, shared(old, new) - _CONTEXT)
    old, new = old[skipped:], new[skipped:]
    after = max(0, shared(old[_CONTEXT:][::-1], new[_CONTEXT:][::-1]) - _CONTEXT)
    old, new = old[: len(old) - after], new[: len(new) - after]
    if max(len(old), len(new)) > _MAX_COMPARED:
        groups = [[("replace", 0, len(old), 0, len(new))]]
    else:
        groups = [list(group) for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT)]
    for group in groups:
        (_, a, _, b, _), (_, _, a_end, _, b_end) = group[0], group[-1]
        yield f"@@ -{skipped + a + (a_end > a)},{a_end - a} +{skipped + b + (b_end > b)},{b_end - b} @@"
        for tag, a, a_end, b, b_end in group:
            sides = [(" ", old[a:a_end])] if tag == "equal" else [("-", old[a:a_end]), ("+", new[b:b_end])]
            for sign, lines in sides:
                for line in lines:
                    yield sign + line.removesuffix("\n").removesuffix("\r")
                    if not line.endswith("\n"):
                        yield "\\ No newline at end of file"


def _visible(line: str) -> str:
    return line if line.isprintable() else "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in line)
