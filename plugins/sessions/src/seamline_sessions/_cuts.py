"""Where a session and its descendants' sessions are cut for a fork, and the copies that the fork gets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from seamline import ConfigError
from seamline import entries as e
from seamline.journal import child_session_id, fold
from seamline_sessions._ids import NotFound
from seamline_sessions._stored import Line, StoredRun
from seamline_sessions._whole import StoredSession

Cuts = dict[str, int]
"""By session id, how many entries the fork keeps. It gets nothing of a session that is not there."""


def at_the_end(stored: StoredSession) -> Cuts:
    return _with_children(stored, {stored.session_id: len(stored.entries[stored.session_id])})


def before_run(stored: StoredSession, runs: int, before: str | None) -> Cuts:
    if before is not None:
        positions = {run.run_id: run.start for run in stored.runs}
        if before not in positions:
            raise NotFound(f"There is no run '{before}'. Name one of this session's.")
        return _with_children(stored, {stored.session_id: positions[before]})
    # An act, such as a command, is no exchange that a person would count.
    exchanges = [run.start for run in stored.runs if run.run_id and not run.started.is_act]
    if not 0 < runs <= len(exchanges):
        raise ConfigError(f"The session has {len(exchanges)} run(s), so it cannot go back by {runs}.")
    return _with_children(stored, {stored.session_id: exchanges[-runs]})


def after_message(stored: StoredSession, keep: int) -> Cuts:
    lines = [line for line in stored.lines() if not line.aside]
    if keep > len(lines):
        raise ConfigError(f"The session has {len(lines)} messages, so {keep} cannot be kept.")
    if not keep:
        return {stored.session_id: 0}
    run = lines[keep - 1].run
    cut = _end_of_turn(stored.entries[run.session_id], lines[keep - 1].position)
    cuts = {run.session_id: cut}
    following = next((line for line in lines[keep:] if not is_kept(line, cuts)), None)
    while run.parent:  # the message is a holder's
        cut = _in_parent(run, run.parent, cut, following)
        run = run.parent
        cuts[run.session_id] = cut
    return _with_children(stored, cuts)


def is_kept(line: Line, cuts: Cuts) -> bool:
    return line.position <= cuts.get(line.run.session_id, 0)


def _end_of_turn(entries: Sequence[e.Entry], cut: int) -> int:
    """The cut never parts a call from its stored result, or the fork would be told that the call did not run."""
    state = fold(entries[:cut])
    for entry in entries[cut:]:
        closes_turn = isinstance(entry, e.TurnEnded | e.StateChanged | e.Recorded | e.RunEnded)
        if not (state.unanswered() or closes_turn):
            break
        state.apply(entry)
    return state.length


def _in_parent(holder: StoredRun, parent: StoredRun, holders_cut: int, following: Line | None) -> int:
    """The parent as it was when its holder had come this far."""
    is_over = isinstance(holder.entries[min(holders_cut, holder.end) - holder.start - 1], e.RunEnded)
    limit = following.position - 1 if following and following.run is parent else parent.end
    cut = holder.spawned_at
    for entry in parent.entries[cut - parent.start : limit - parent.start]:
        # The state that was committed with the spawn says who has the conversation.
        if isinstance(entry, e.Spawned | e.Forked) or not (is_over or isinstance(entry, e.StateChanged)):
            break
        cut += 1
    return cut


def _with_children(stored: StoredSession, given: Cuts) -> Cuts:
    """Any other child that was spawned before the cut is kept whole."""
    cuts = dict(given)
    runs = list(stored.runs)
    for run in runs:
        for child in run.children:
            if child.entries and child.spawned_at <= cuts[run.session_id]:
                if child.session_id not in given:
                    cuts[child.session_id] = max(child.end, cuts.get(child.session_id, 0))
                runs.append(child)
    return cuts


def copies(stored: StoredSession, cuts: Cuts, new_id: str, user: str) -> Iterator[tuple[str, list[e.Entry]]]:
    """Each of a fork's sessions with its entries, its own first. They name none of the source's children."""
    new_ids = {stored.session_id: new_id}
    old_ids = [stored.session_id]
    for old_id in old_ids:
        entries = []
        for entry in stored.entries[old_id][: cuts[old_id]]:
            if isinstance(entry, e.Spawned):
                child = entry.child_session_id
                if child not in new_ids:
                    new_ids[child] = child_session_id(new_ids[old_id], entry.session or entry.run_id)
                    if child in cuts:
                        old_ids.append(child)
                entry = entry.replace(session_id=new_ids[child])
            entries.append(entry)
        yield new_ids[old_id], [*entries, e.Forked(old_id, user)]
