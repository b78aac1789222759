"""A session's state between two runs, stored so that a new process need not fold the history behind a compaction.

A snapshot is only a shortcut: the entries say the same, and one that cannot be read is ignored.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from seamline import entries as e
from seamline._journal.cache import Folded
from seamline._journal.state import FINAL, fold
from seamline._values.errors import JournalError
from seamline._values.messages import Message
from seamline._values.records import Stored
from seamline._values.transcript import loaded_on_demand


class Snapshot(Stored):
    """`summary` is a short list of entries whose fold has the session's view, queue, configuration and state."""

    length: int
    last: e.Entry
    summary: tuple[e.Entry, ...]
    message_count: int
    sent: int
    delivered: tuple[str, ...]
    letters_done: int
    session_id: str = ""  # a child's
    children: tuple[Snapshot, ...] = ()


def take_snapshot(folded: Folded, session_id: str = "") -> Snapshot:
    """The snapshot of a session whose latest run is final, with its children's."""
    state = folded.state
    assert state.last and state.configured and state.run.ended
    summary = (
        state.run.started,
        state.configured,
        e.Prepared(state.instructions, state.tools),
        *map(e.MessageAdded, state.view),
        e.RequestAltered(state.marks),
        *(e.StateChanged(plugin, "session", values) for plugin, values in state.plugin_state.items()),
        *state.queue.values(),
        state.run.ended,
    )
    children = [take_snapshot(child, key) for key, child in folded.children.items() if child.state.run.status in FINAL]
    counts = (len(state.messages), state.sent, tuple(state.delivered), folded.letters_done)
    return Snapshot(state.length, state.last, summary, *counts, session_id, tuple(children))


def restore_snapshot(snapshot: Snapshot, session_id: str, read_all: Callable[[str], Sequence[e.Entry]]) -> Folded:
    """The state that a snapshot holds. Its `runs` is empty, and its old messages are read if somebody looks at one."""

    def old_messages() -> list[Message]:
        entries = read_all(session_id)[: snapshot.length]
        if not entries or entries[-1] != snapshot.last:
            raise JournalError("The session has been deleted, so its earlier messages can no longer be read.")
        return list(fold(entries).messages)

    state = fold(snapshot.summary)
    if state.run.status == "cancelled":
        state.cancelled_before = set(state.runs)
    state.runs = {}
    state.length = snapshot.length
    state.last = snapshot.last
    state.messages = loaded_on_demand(snapshot.message_count, old_messages)
    state.sent = snapshot.sent
    state.delivered = set(snapshot.delivered)
    children = {child.session_id: restore_snapshot(child, child.session_id, read_all) for child in snapshot.children}
    return Folded(state, snapshot.letters_done, snapshot.length, children)
