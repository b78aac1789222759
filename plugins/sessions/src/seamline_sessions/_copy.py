"""Copying a session, with all that belongs to it, to another journal."""

from __future__ import annotations

import heapq
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import anyio

from seamline import PluginError, SessionBusy
from seamline.entries import Entry, Spawned
from seamline.journal import Journal, Lease, Letter, RunInfo, SessionInfo
from seamline_sessions._changes import log
from seamline_sessions._twins import Twin

BATCH_BYTES = 16_000_000
ROUNDS = 5  # letters and metadata need no lease, so they may arrive during a copy


@dataclass(frozen=True)
class Copied:
    """What became of one session. "ahead" means that the target has all of it, and has gone on since.

    `reason` says why one was not copied: it is "busy" or "conflicting", or a plugin "refused" it.
    `unfinished` are the runs that can still go on.
    """

    session_id: str
    outcome: Literal["copied", "unchanged", "ahead", "busy", "conflicting", "refused"]
    reason: str = ""
    unfinished: tuple[str, ...] = ()


@dataclass
class _Stored:
    info: SessionInfo | None = None
    root: str | None = None
    entries: Sequence[Entry] = ()
    lines: list[str] = field(default_factory=list)  # the entries as JSON, where 1, 1.0 and true differ
    runs: Sequence[RunInfo] = ()
    letters: dict[str, Letter] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)


class _Conflict(Exception):
    pass


async def copy(
    source: Journal,
    target: Journal,
    tenant: str,
    root: str,
    children: Sequence[str],
    move: bool,
    on_arrival: Callable[[Sequence[Entry]], Awaitable[None]],
) -> Copied:
    """Both leases are held throughout. A copy that was cut short is a prefix, which the next one completes."""
    try:
        async with (
            _holding(source, tenant, root, "the source") as old,
            _holding(target, tenant, root, "the target, unless that is the source itself") as new,
        ):
            wrote = False
            for _ in range(ROUNDS):
                family = await _family(source, tenant, root, children)
                there = {name: await _load(target, tenant, name) for name in family}
                ahead = await _compare(target, tenant, family, there)
                if not there[root].lines:
                    await on_arrival(family[root].entries)
                try:
                    was_behind = not ahead and await _write(target, new, tenant, family, there)
                finally:  # a copy that was cut short shares the plugins' data too
                    with anyio.CancelScope(shield=True):
                        _note_twins(tenant, family[root].info, await target.find_session(tenant, root))
                if was_behind:
                    wrote = True
                    continue
                # All that the source had was just read back from the target.
                if not move:
                    break
                await new.append(root, len(there[root].lines), [], sync=True)
                # No lease stops a letter. The first check is for a store that cannot make the second.
                seen = len(family[root].letters)
                if len(await source.inbox(tenant, root)) == seen and await old.delete_if_no_new_letters(seen):
                    _note_move(tenant, family[root].info, there[root].info)
                    break
            else:
                raise SessionBusy("It kept changing during the copy. Copy it again.")
    except SessionBusy as error:
        return Copied(root, "busy", str(error))
    except PluginError as error:
        return Copied(root, "refused", str(error))
    except _Conflict as error:
        return Copied(root, "conflicting", f"{error} Delete it in one journal, or fork it and copy the fork.")
    unfinished = tuple(run.run_id for run in there[root].runs[-1:] if run.status not in ("completed", "cancelled"))
    return Copied(root, "ahead" if ahead else "copied" if wrote else "unchanged", unfinished=unfinished)


def _note_twins(tenant: str, old: SessionInfo | None, new: SessionInfo | None) -> None:
    if old and new:
        try:
            Twin(tenant, old).note()
            Twin(tenant, new).note()
        except OSError as error:  # a server may have no folder that it can write, and then no plugin's data in one
            problem = "The copy of session %s cannot be noted under SEAMLINE_HOME, so delete neither: use --move. %s"
            log.warning(problem, old.session_id, error)


def _note_move(tenant: str, old: SessionInfo | None, new: SessionInfo | None) -> None:
    assert old and new
    Twin(tenant, old).forget()
    moved = Twin(tenant, new)
    if not moved.has_others():
        moved.forget()


@asynccontextmanager
async def _holding(journal: Journal, tenant: str, session_id: str, where: str) -> AsyncIterator[Lease]:
    try:
        lease = await journal.acquire(tenant, session_id)
    except SessionBusy as error:
        raise SessionBusy(f"A run holds it in {where}. Copy it once that has paused or ended.") from error
    try:
        yield lease
    finally:
        with anyio.CancelScope(shield=True):
            await lease.release()


async def _load(journal: Journal, tenant: str, name: str) -> _Stored:
    info = await journal.find_session(tenant, name)
    if info is None:
        return _Stored()
    entries = await journal.read(tenant, name)
    runs = [run.replace(user=info.user) for run in await journal.runs(tenant, session_id=name)]
    letters = {letter.key: letter for letter in await journal.inbox(tenant, name)}
    return _Stored(info, info.root, entries, [x.to_json() for x in entries], runs[::-1], letters, info.metadata)


async def _family(journal: Journal, tenant: str, root: str, children: Iterable[str]) -> dict[str, _Stored]:
    """The root last. `children` were listed before the lease was taken, so the entries may name more."""
    family, names = dict[str, _Stored](), [root, *children]
    for name in names:
        if name in family:
            continue
        stored = await _load(journal, tenant, name)
        if stored.lines and (name == root or stored.root == root):  # a fork names children that are not its own
            family[name] = stored
            names += [entry.child_session_id for entry in stored.entries if isinstance(entry, Spawned)]
    if root not in family:
        raise SessionBusy("It was deleted or moved meanwhile.")
    return dict(reversed(family.items()))


async def _compare(target: Journal, tenant: str, family: dict[str, _Stored], there: dict[str, _Stored]) -> bool:
    """Whether the target is ahead. Raises unless one side holds all that the other does."""
    ahead = behind = False
    for name, ours in family.items():
        theirs = there[name]
        if theirs.lines and theirs.root != ours.root:
            raise _Conflict(f"The target has another session '{name}'.")
        for position, (mine, other) in enumerate(zip(ours.lines, theirs.lines, strict=False)):
            if mine != other:
                raise _Conflict(f"The target's session '{name}' differs from entry {position} on.")
        for key, letter in ours.letters.items():
            rival = theirs.letters.get(key, letter)
            # One side may have erased the text since. Answers that each side got for itself may then differ unseen.
            is_rival_answer = letter.answer is not None and rival.at != letter.at
            if (rival.message is None or letter.message is None) and not is_rival_answer:
                rival = rival.replace(message=letter.message)
            if rival.replace(at=letter.at).to_json() != letter.to_json():
                raise _Conflict(f"Question {key} has another answer in the target.")
        indexed = {run.run_id for run in theirs.runs}
        for run in ours.runs:
            if run.run_id not in indexed and (taken := await target.find_run(tenant, run.run_id)):
                raise _Conflict(f"The target has a run '{run.run_id}' in another session, '{taken.session_id}'.")
        ahead |= len(theirs.lines) > len(ours.lines)
        behind |= len(theirs.lines) < len(ours.lines) or not ours.letters.keys() <= theirs.letters.keys()
    if ahead and behind:
        raise _Conflict("It has new entries in both journals.")
    return ahead


async def _write(
    target: Journal, lease: Lease, tenant: str, family: dict[str, _Stored], there: dict[str, _Stored]
) -> bool:
    """Whether anything was missing. Runs are indexed last, so none can be resumed without its children and answers."""
    wrote = False
    for name, ours in family.items():
        theirs = there[name]
        start, size = len(theirs.lines), 0
        for end in range(start + 1, len(ours.lines) + 1):
            size += len(ours.lines[end - 1])
            if size >= BATCH_BYTES or end == len(ours.lines):
                await lease.append(name, start, ours.entries[start:end])
                start, size, wrote = end, 0, True
        for key, letter in ours.letters.items():
            if key not in theirs.letters:
                await target.post(tenant, name, letter)
                wrote = True
        # An earlier copy may have brought along a text that a guardrail has denied since.
        erased = [key for key, letter in ours.letters.items() if letter.message is None]
        stale = [key for key in erased if key in theirs.letters and theirs.letters[key].message]
        if stale:
            await lease.erase_letters(stale)
        changes = {key: value for key, value in ours.metadata.items() if theirs.metadata.get(key) != value}
        if changes:
            await target.annotate(tenant, name, changes)
            wrote = True
    indexed = {run.run_id: run for theirs in there.values() for run in theirs.runs}
    # By time, but never out of a session's own order, which says which run is its latest.
    missing = [[run for run in ours.runs if indexed.get(run.run_id) != run] for ours in reversed(family.values())]
    for run in heapq.merge(*missing, key=lambda run: run.started):
        await lease.append(run.session_id, len(family[run.session_id].lines), [], run=run)
        wrote = True
    if wrote:
        root, ours = next(reversed(family.items()))
        await lease.append(root, len(ours.lines), [], sync=True)
    return wrote
