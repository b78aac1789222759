"""Changes as a unified diff."""

import difflib
from collections.abc import Iterable, Iterator

from seamline_checkpoints._plans import by_path, name_of
from seamline_checkpoints._states import ABSENT, UNCOPIED, Change, State
from seamline_checkpoints._store import Tables

MAX_CHARACTERS = 500_000
MAX_LINES = 20_000  # difflib takes quadratic time


def unified_diff(tables: Tables, changes: Iterable[Change], root: str) -> str:
    from seamline_workspace import withhold_keys

    parts, length = [], 0
    for path, chain in by_path(changes).items():
        for before, after in _stretches(chain):
            parts.append(withhold_keys("".join(_file_diff(tables, name_of(path, root), before, after))))
            length += len(parts[-1])
        if length > MAX_CHARACTERS:
            return "".join(parts)[:MAX_CHARACTERS] + f"\n[The diff is cut at {MAX_CHARACTERS:,} characters.]\n"
    return "".join(parts)


def _stretches(chain: list[Change]) -> Iterator[tuple[State, State]]:
    """The changes joined, except across an edit of the user's, which is no part of the diff."""
    before, after = chain[0].before, chain[0].after
    for change in chain[1:]:
        if change.before != after:
            yield before, after
            before = change.before
        after = change.after
    yield before, after


def _file_diff(tables: Tables, name: str, before: State, after: State) -> Iterator[str]:
    for state in (before, after):
        if not state.is_known:
            yield f"Changed, and not shown since {UNCOPIED[state.kind]}: {name}\n"
            return
    if before == after:
        return
    if before.kind == after.kind and before.mode != after.mode:
        yield f"Mode changed from {before.mode:o} to {after.mode:o}: {name}\n"
    if before.blob == after.blob:
        return
    old, new = _lines(tables, before), _lines(tables, after)
    yield "--- /dev/null\n" if before == ABSENT else f"--- a/{name}\n"
    yield "+++ /dev/null\n" if after == ABSENT else f"+++ b/{name}\n"
    if old is None or new is None:
        yield f"[It is not UTF-8 text, or has over {MAX_LINES:,} lines.]\n"
        return
    for line in list(difflib.unified_diff(old, new))[2:]:
        yield line if line.endswith("\n") else line + "\n\\ No newline at end of file\n"


def _lines(tables: Tables, state: State) -> list[str] | None:
    data = tables.load(state.blob)
    if state.kind == "link":
        data = b"[link to " + data + b"]\n"
    if b"\0" in data or data.count(b"\n") > MAX_LINES:
        return None
    try:
        *lines, rest = data.decode().split("\n")
    except UnicodeDecodeError:
        return None
    return [line + "\n" for line in lines] + ([rest] if rest else [])
