"""Commands about runs."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from rich.console import Group, RenderableType

from seamline import ConfigError
from seamline_chat._state import ChatState
from seamline_chat._wording import plain, question_lines, short, table, usage_line, who
from seamline_frontend import Action, Content, Panel, Row, rows_of


async def _named(state: ChatState, text: str) -> str:
    if text:
        return await state.sessions.expand_run(text)
    run = await state.conversation.last_run()
    if run:
        return run.run_id
    raise ConfigError("This session has had no run yet. Send a message, or name a run.")


async def inspect(state: ChatState, text: str) -> RenderableType:
    """Show what happened in the last run, or in another."""
    run_id = await _named(state, text)
    status = (await state.sessions.run(run_id)).status
    result = await state.sessions.inspect(run_id)
    rows = [
        (time.strftime("%H:%M:%S", time.localtime(moment.at)), moment.kind, short(who(moment.path) + moment.text))
        for moment in await state.sessions.timeline(run_id)
    ]
    heading = plain(f"Run {run_id}: {status} · {usage_line(result.usage)}", "bold")
    return Group(heading, table(rows), *(line for question in result.questions for line in question_lines(question)))


async def why(state: ChatState, text: str) -> str:
    """Explain the last run, another, or a call by its tool or id."""
    from seamline_audit import explain_call, explain_run, explanation_text

    journal, tenant, words = state.sessions.journal, state.tenant, text.split()
    is_run = words and await journal.runs(tenant, prefix=words[0], limit=1)
    run_id = await _named(state, words.pop(0) if is_run else "")
    if words:
        return explanation_text(await explain_call(journal, run_id, " ".join(words), tenant=tenant))
    return explanation_text(await explain_run(journal, run_id, tenant=tenant))


async def _cancellable(state: ChatState) -> dict[str, tuple[Panel, Row, Action]]:
    """The rows of pinned panels that have the action "cancel", by their numbers."""
    found: dict[str, tuple[Panel, Row, Action]] = {}
    for panel, content in await state.view.extensions.pinned(state):
        for number, row in enumerate(rows_of(content), 1):
            for action in row.actions:
                if action.name == "cancel":
                    found.setdefault(str(number), (panel, row, action))
    return found


async def _cancel_row(state: ChatState, text: str) -> Content:
    for number, (panel, row, action) in (await _cancellable(state)).items():
        if text in (number, row.id):
            return await panel.perform_asking(state, action, row)
    raise ConfigError(f"There is no job '{short(text)}' that can be cancelled. Give the number in front of one.")


async def cancel(state: ChatState, text: str) -> Content | None:
    """Cancel the session's run, or one job."""
    if text:
        return await _cancel_row(state, text)
    if state.busy:
        state.cancel()
        await state.wait()
        if state.result and state.result.status == "cancelled":
            return None
    if await state.conversation.unfinished() is None:
        return "There is no run to cancel."
    state.result = None
    run = await state.conversation.cancel()
    if run is None or run.status == "completed":
        return "There is no run to cancel."
    if run.status == "cancelled":
        return f"Run {run.run_id} is cancelled."
    return f"Run {run.run_id} is being cancelled by the process that runs it."


async def _run_ids(state: ChatState) -> list[str]:
    return [run.run_id for run in await state.sessions.journal.runs(state.tenant, session_id=state.session_id)]


COMMANDS: dict[str, Callable[..., Any]] = {
    "inspect [RUN]": inspect,
    "why [RUN] [CALL]": why,
    "cancel [JOB]": cancel,
}
CHOICES: dict[Any, Any] = {inspect: _run_ids, why: _run_ids, cancel: _cancellable}
