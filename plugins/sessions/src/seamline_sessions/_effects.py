"""What tools did in the part of a session that a fork or a rewind leaves behind."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from seamline import Message
from seamline import entries as e
from seamline_sessions._calls import StoredCall
from seamline_sessions._cuts import Cuts
from seamline_sessions._export import call_text, one_line
from seamline_sessions._stored import StoredRun
from seamline_sessions._whole import StoredSession

NOTE = (
    "The conversation was rewound to this point. These calls were made after it, and what they did was not undone. "
    "Do not repeat one without telling the user that it was made already:"
)
MAX_LISTED = 100
MAX_CALL_CHARS = 500
_OUTCOMES = {"ok": "done", "error": "failed, perhaps halfway"}


def left_behind(stored: StoredSession, cuts: Cuts) -> list[str]:
    """A line for each call after the cuts that may have changed something, nested calls and children's too."""
    timed: list[tuple[float, str]] = []
    for entry in stored.entries[stored.session_id][cuts[stored.session_id] :]:
        match entry:
            case e.Recorded(plugin="sessions", name="left_behind"):  # by an earlier rewind, and now cut off in turn
                timed += [(entry.at, line) for line in entry.data]
    for run in stored.runs:
        timed += _calls_after(run, cuts, math.inf)
    return [line for _, line in sorted(timed, key=lambda item: item[0])]


def _calls_after(run: StoredRun, cuts: Cuts, since: float) -> Iterator[tuple[float, str]]:
    cut = cuts.get(run.session_id, 0)
    for call in run.calls.values():
        if call.started_at is None or call.position is None or not _may_change_things(call):
            continue
        if call.position >= cut or call.started_at >= since:
            yield call.started_at, _line(run, call)
    # A job that began before the cut may have gone on after it, and only the clock can tell how far.
    cut_at = run.entries[cut - run.start - 1].at if run.start < cut < run.end else math.inf
    for child in run.children:
        yield from _calls_after(child, cuts, since if child.has_conversation else min(since, cut_at))


def shortened(lines: Sequence[str]) -> list[str]:
    if len(lines) <= MAX_LISTED:
        return list(lines)
    return [f"{len(lines) - MAX_LISTED:,} earlier calls, which are not listed", *lines[-MAX_LISTED:]]


def telling(lines: Sequence[str]) -> list[e.Entry]:
    """The entries that tell a fork's model, and a later fork."""
    if not lines:
        return []
    text = NOTE + "".join(f"\n- {line}" for line in shortened(lines))
    return [e.Recorded("sessions", "left_behind", list(lines)), e.MessageAdded(Message.user(text, "sessions"))]


def _may_change_things(stored: StoredCall) -> bool:
    declared = stored.verdicts[-1].effects if stored.verdicts else None
    if declared is None and stored.tool:
        declared = stored.tool.effects
    return declared is None or bool(set(declared) - {"read"})


def _line(run: StoredRun, stored: StoredCall) -> str:
    # The result is left out: it is a tool's text, and this goes into a message in the user's role.
    who = "".join(f"{name} > " for name in run.path)
    outcome = stored.result.outcome if stored.result else ""
    call = one_line(who + call_text(stored.call.replace(arguments=stored.arguments)), MAX_CALL_CHARS)
    return f"{call} ({_OUTCOMES.get(outcome, 'outcome unknown')})"
