"""What tools did in the part of a session that a fork or a rewind leaves behind."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from seamline import Message
from seamline import entries as e
from seamline.journal import Journal
from seamline_sessions._export import call_text, one_line
from seamline_sessions._stored import StoredCall, StoredRun
from seamline_sessions._tail import read_family

NOTE = (
    "The conversation was rewound to this point. These calls were made after it, and what they did was not undone. "
    "Do not repeat one without telling the user that it was made already:"
)
MAX_LISTED = 100
MAX_CALL_CHARS = 500
_OUTCOMES = {"ok": "done", "error": "failed, perhaps halfway"}


async def left_behind(journal: Journal, tenant: str, entries: Sequence[e.Entry], cut: int) -> list[str]:
    """A line for each call from position `cut` on that may have changed something, nested calls and children's too."""
    timed: list[tuple[float, str]] = []
    for entry in entries[cut:]:
        match entry:
            case e.Recorded(plugin="sessions", name="left_behind"):  # by an earlier rewind, and now cut off in turn
                timed += [(entry.at, line) for line in entry.data]
    for started, start, end in _stretches(entries):
        if end <= cut:
            continue
        run = StoredRun(started.run_id, "")
        run.extend(entries[:end])
        for child in run.children:
            await read_family(journal, tenant, child)
        # A child that began before the cut may have gone on after it, and only the clock can tell how far.
        kept = entries[start:cut]
        kept_steps = {entry.key for entry in kept if isinstance(entry, e.StepStarted)}
        since = kept[-1].at if kept else 0
        for member in run.family():
            for key, stored in member.calls.items():
                if stored.started_at is None or not _may_change_things(stored):
                    continue
                if stored.started_at >= since and not (member is run and key in kept_steps):
                    timed.append((stored.started_at, _line(member, stored)))
    return [line for _, line in sorted(timed, key=lambda item: item[0])]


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


def _stretches(entries: Sequence[e.Entry]) -> Iterator[tuple[e.RunStarted, int, int]]:
    """Each run with its first position and the one after its last. Runs that a fork copied are among them."""
    bounds = [position for position, entry in enumerate(entries) if isinstance(entry, e.RunStarted | e.Forked)]
    for start, end in zip(bounds, [*bounds[1:], len(entries)], strict=False):
        first = entries[start]
        if isinstance(first, e.RunStarted):
            yield first, start, end


def _may_change_things(stored: StoredCall) -> bool:
    if stored.tool is None or stored.tool.effects is None:
        return True
    return bool(set(stored.tool.effects) - {"read"})


def _line(run: StoredRun, stored: StoredCall) -> str:
    # The result is left out: it is a tool's text, and this goes into a message in the user's role.
    who = "".join(f"{name} > " for name in run.path)
    outcome = stored.result.outcome if stored.result else ""
    call = one_line(who + call_text(stored.call.replace(arguments=stored.arguments)), MAX_CALL_CHARS)
    return f"{call} ({_OUTCOMES.get(outcome, 'outcome unknown')})"
