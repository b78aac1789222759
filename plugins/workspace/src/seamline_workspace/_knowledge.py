"""What the model knows of each file, so that it never replaces what it has not seen.

It is kept in the session's state, so it outlasts a pause and a process, a fork has it, and a child has its own. A
file's record has these fields:

- `version`: the fingerprint of what the model read or wrote.
- `since`: the position in the conversation at which it first read that version, or None if it knows all of it. Which
  lines it saw is taken from the results since then, as a plugin may redact a result after the tool has returned it.
- `whole_at`: the position at which read_file last returned all of it.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from seamline import Message, Run, ToolError, ToolResult
from seamline_workspace._names import show
from seamline_workspace._text import Decoded
from seamline_workspace._writing import Original

_NUMBERED = re.compile(r"\d+\t(.*)")  # a line as read_file gives it with line_numbers


def note_read(run: Run, original: Original, shown: object) -> None:
    record = _record(run, original) or {"version": original.fingerprint, "since": len(run.messages)}
    decoded = Decoded.of(original.data or b"")
    if decoded and decoded.text == shown:
        record = {**record, "whole_at": len(run.messages)}
    run.session_state[_key(original)] = record


def note_change(run: Run, original: Original, version: str, known: bool) -> None:
    """After a write. `known` says that the model knows all of the new version."""
    record = _record(run, original)
    if known:
        run.session_state[_key(original)] = {"version": version, "since": None}
    elif record:
        run.session_state[_key(original)] = {"version": version, "since": record["since"]}


def note_altered(run: Run, sent: Sequence[Message]) -> None:
    """Before a request: the new results that the model will not get as they are, as when compaction cuts one."""
    arriving = {result.call_id: result.text for result in _newest_results(sent)}
    for result in _newest_results(run.messages):
        if arriving.get(result.call_id) != result.text:
            run.session_state[f"altered {result.call_id}"] = True


def ignorance(run: Run, original: Original) -> ToolError | None:
    """Why the model may not replace the whole file, or None if it may."""
    place, record = original.place, _record(run, original)
    if original.data is None:
        return None
    if record is None and _key(original) in run.session_state:
        return ToolError(f"{place} has changed since you last read it. Read it again, so that the change is not lost.")
    if not original.data:
        return None
    if record is None and not run.turns:
        return None  # no model is writing: a program made this call, as a graph or an MCP client does
    decoded = Decoded.of(original.data)
    if decoded is None:
        return ToolError(f"{place} is not text that can be read, so it is not overwritten. Choose another path.")
    if record is None:
        return ToolError(f"{place} exists, and you have not read it. Read it first, or use edit_file.")
    if record["since"] is None or record.get("whole_at") == len(run.messages):
        return None  # the model wrote it, or the code that makes this call has just read it
    seen = _lines_seen(run, record["since"])
    for number, line in enumerate(_lines(decoded.text), 1):
        seen[line] -= 1
        if line.strip() and seen[line] < 0:
            return ToolError(
                f"Line {number} of {place} would be lost, since you have not seen it as it is. If you have not read "
                "that far, read on first. If it was shown masked, cut or garbled, use edit_file, which keeps it."
            )
    return None


def _key(original: Original) -> str:
    return f"file {show(str(original.place.target))}"


def _record(run: Run, original: Original) -> dict[str, Any] | None:
    """That of the version which is on the disk now."""
    record: dict[str, Any] | None = run.session_state.get(_key(original))
    return record if record and record["version"] == original.fingerprint else None


def _lines_seen(run: Run, since: int) -> Counter[str]:
    """The lines of the results from a position on. The model wrote its latest reply without those that follow it."""
    messages = list(run.messages[since:])
    while messages and messages[-1].role != "assistant":
        messages.pop()
    results = [part for message in messages for part in message.parts if isinstance(part, ToolResult)]
    texts = [result.text for result in results if f"altered {result.call_id}" not in run.session_state]
    lines = [line for text in texts for line in _lines(text)]
    without_numbers = [match[1] for match in map(_NUMBERED.fullmatch, lines) if match]
    return Counter(lines + without_numbers)


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").split("\n")


def _newest_results(messages: Sequence[Message]) -> list[ToolResult]:
    newest = takewhile(lambda message: message.role != "assistant", reversed(messages))
    return [part for message in newest for part in message.parts if isinstance(part, ToolResult)]
