"""Telling the model what the user has undone."""

from contextlib import suppress
from typing import Any

import anyio

from seamline import Run, UnknownOutcome
from seamline_checkpoints._plans import listed, name_of
from seamline_checkpoints._snapshots import abandon
from seamline_checkpoints._states import ABSENT, CheckpointError
from seamline_checkpoints._store import Session, Store

_OPENINGS = {
    "undo": "The user has undone changes to these files. Read a file again before you rely on it, "
    "and do not make the changes again unless you are asked to.",
    "redo": "The user has taken back an undo, so these files have changed again. Read a file before you rely on it.",
}


async def tell_of_undos(run: Run, store: Store) -> None:
    """At the start of each attempt, since files are put back only between two."""
    told_until = run.session_state.get("told_until", 0)
    key = f"undone after {told_until}, at turn {run.turns}"
    news = None
    if run.replaying:
        with suppress(UnknownOutcome):  # the recorded run had no news
            news = await run.step(key, dict, replay="idempotent")
    elif store.path.exists():
        with suppress(CheckpointError):  # the first snapshot reports it, and a run that changes nothing needs none
            news = await anyio.to_thread.run_sync(_news, store, Session(run.tenant, run.session_id), told_until)
        if news:
            await run.step(key, lambda: news, replay="idempotent")
    if news:
        run.session_state["told_until"] = news["at"]
        run.state["news"] = news["text"]
        run.add_message(news["text"])


def tell_descendant(run: Run) -> None:
    """After a handoff, it is a child that holds the conversation."""
    text = run.owner.state.get("news")
    if text and run.state.get("news") != text:
        run.state["news"] = text
        run.add_message(text)


def _news(store: Store, session: Session, told_until: float) -> dict[str, Any] | None:
    lines = []
    with store.transaction(write=False) as tables:
        has_crashed = tables.db.execute("SELECT 1 FROM watches WHERE tenant = ? AND session_id = ?", session).fetchone()
        undos = [each for each in tables.checkpoints(session) if each.kind != "agent" and each.at > told_until]
        for undo in undos:
            files = []
            for change in tables.changes([undo]):
                name = name_of(change.path, undo.root, "folder" in (change.before.kind, change.after.kind))
                files.append(f"{name} ({'removed' if change.after == ABSENT else 'restored'})")
            lines += listed(_OPENINGS[undo.kind], files)
    if has_crashed:
        with store.transaction() as tables:
            abandon(tables, session)
    if not lines:
        return None
    return {"at": undos[-1].at, "text": "\n".join(lines)}
