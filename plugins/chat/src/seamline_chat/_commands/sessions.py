"""Commands that move between sessions."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rich.console import RenderableType

from seamline import ConfigError
from seamline.entries import RunStarted
from seamline_chat._state import ChatState
from seamline_chat._wording import short, table, usage_line
from seamline_frontend import Move
from seamline_sessions import NotFound

LISTED = 20


async def _stored(state: ChatState) -> str:
    if not await state.is_stored():
        raise ConfigError("This session is empty. Send a message first.")
    return state.session_id


async def new(state: ChatState, text: str) -> None:
    """Start a new session."""
    await state.open_session()


async def sessions(state: ChatState, text: str) -> RenderableType:
    """List the latest sessions, or those that mention a phrase."""
    if text:
        found = [each.session for each in await state.sessions.search_sessions(text, limit=LISTED)]
    else:
        found = list(await state.sessions.list(limit=LISTED))
    rows = []
    for info in found:
        last = await state.sessions.runs(session=info.session_id, limit=1)
        name = f"{'*' if info.session_id == state.session_id else ' '} {info.session_id}"
        when = time.strftime("%b %d %H:%M", time.localtime(info.updated))
        rows.append((name, when, last[0].status if last else "", short(info.metadata["title"], 40)))
    return table(rows) if rows else "No session was found."


async def session(state: ChatState, text: str) -> str | None:
    """Show this session, or change to another."""
    if not text:
        place = "" if state.durable else ", only in memory"
        return f"Session {state.session_id}{place} · {usage_line(state.view.usage)}"
    await state.open_session(await state.sessions.expand_session(text, to_change=True))
    return None


async def _session_of(state: ChatState, typed: str) -> str:
    """The session that is named, or that of the run which is."""
    sessions = state.sessions
    # A whole id of either kind comes before a shortened one.
    with suppress(NotFound):
        return (await sessions.root(typed)).session_id
    with suppress(NotFound):
        return await sessions.expand_session(typed, to_change=True)
    with suppress(NotFound):
        return (await sessions.root(await sessions.expand_run(typed, to_change=True))).session_id
    raise NotFound(f"There is no run or session '{short(typed)}'. /sessions lists them.")


async def resume(state: ChatState, text: str) -> str | None:
    """Go on with an unfinished run, or with the last session."""
    state.require_idle()
    words = text.split()
    name = " ".join(word for word in words if word != "--allow-changed")
    if name:
        session_id = await _session_of(state, name)
        if session_id != state.session_id:
            await state.switch_to(session_id)
    elif not await state.is_stored():
        await state.switch_to(await state.first_session(None, latest=True))
    await state.wait()  # a plugin may have begun a run on entering
    run = await state.conversation.unfinished()
    if run is None:
        return "No run of this session is unfinished. Send a message to continue."
    state.resume(run.run_id, "--allow-changed" in words)
    return None


async def fork(state: ChatState, text: str) -> str:
    """Go on in a copy of this session."""
    move = Move("fork", await _stored(state))
    await state.check_move(move)
    copy = await state.sessions.fork(move.source, title=text or None)
    await state.move(replace(move, target=copy.session_id))
    return f"This is a fork. /session {move.source} goes back."


async def rewind(state: ChatState, text: str) -> str:
    """Go on in a copy without the last N runs (default: 1)."""
    if text and not (text.isdecimal() and len(text) < 10):
        raise ConfigError("/rewind takes a number of runs, as in /rewind 2.")
    source, count = await _stored(state), int(text or 1)
    entries = await state.sessions.journal.read(state.tenant, source)
    run_ids = [entry.run_id for entry in entries if isinstance(entry, RunStarted)]
    if not 0 < count <= len(run_ids):
        raise ConfigError(f"The session has {len(run_ids)} run(s), so it cannot go back by {count}.")
    move = Move("rewind", source, dropped_runs=tuple(run_ids[-count:]))
    await state.check_move(move)
    copy = await state.sessions.rewind(source, before=move.dropped_runs[0])
    warning = ""
    if "left_behind" in copy.metadata:
        listed = "".join(f"\n  {line}" for line in copy.metadata["left_behind"])
        warning = f"These calls are left behind, and what they did is not undone:{listed}"
    await state.move(replace(move, target=copy.session_id), warning)
    return f"Rewound. /session {source} goes back."


async def _ids(state: ChatState) -> list[str]:
    return [info.session_id for info in await state.sessions.list(limit=200)]


COMMANDS: dict[str, Callable[..., Any]] = {
    "new": new,
    "sessions [PHRASE]": sessions,
    "session [ID]": session,
    "resume [RUN|SESSION]": resume,
    "fork [TITLE]": fork,
    "rewind [N]": rewind,
}
CHOICES: dict[Any, Any] = {session: _ids, resume: _ids}
