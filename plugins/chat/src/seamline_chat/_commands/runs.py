"""Commands about runs and background jobs."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rich.console import Group, RenderableType

from seamline import ConfigError
from seamline_chat._state import ChatState
from seamline_chat._wording import plain, question_lines, short, table, usage_line, who

if TYPE_CHECKING:
    from seamline_subagents import Job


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


async def _jobs(state: ChatState) -> list[Job]:
    from seamline_subagents import Job

    found = await Job.read(state.sessions.journal, state.session_id, tenant=state.tenant)
    if not found and not state.agent.wiring.with_role("subagents"):
        raise ConfigError("Jobs need the subagents plugin. List it in the agent file, with its agents.")
    return found


async def _job(state: ChatState, text: str) -> Job:
    """Agents that hold a session in turn number their own jobs, so the latest of a number is meant."""
    for found in reversed(await _jobs(state)):
        if text in (found.id, found.run_id):
            return found
    raise ConfigError(f"There is no job '{short(text)}'. Give one of the numbers that /jobs lists.")


async def jobs(state: ChatState, text: str) -> RenderableType:
    """List the session's background jobs."""
    rows = [(found.id, found.agent, found.status, short(found.task)) for found in await _jobs(state)]
    return table(rows) if rows else "This session has no jobs."


async def job(state: ChatState, text: str) -> RenderableType:
    """Show a job's task, progress and result."""
    found = await _job(state, text)
    parts: list[RenderableType] = [plain(f"Job {found.id} ({found.agent}): {found.status}\n{found.task}")]
    if await state.sessions.journal.find_run(state.tenant, found.run_id):
        result = await state.sessions.inspect(found.run_id)
        parts += [await inspect(state, found.run_id), plain(str(result.output) if result.status == "completed" else "")]
    return Group(*parts)


async def cancel(state: ChatState, text: str) -> str | None:
    """Cancel the session's run, or one job."""
    if text:
        if (found := await _job(state, text)).status not in ("running", "paused", "stopped"):
            return f"Job {found.id} is {found.status} already."
        if await state.sessions.journal.find_run(state.tenant, found.run_id):
            await state.conversation.cancel(found.run_id, alone=True)
        else:  # it has yet to begin
            await found.cancel(state.sessions.journal, tenant=state.tenant)
        return f"Job {found.id} is being cancelled."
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


async def _job_ids(state: ChatState) -> list[str]:
    return [found.id for found in await _jobs(state)]


COMMANDS: dict[str, Callable[..., Any]] = {
    "inspect [RUN]": inspect,
    "why [RUN] [CALL]": why,
    "jobs": jobs,
    "job ID": job,
    "cancel [JOB]": cancel,
}
CHOICES: dict[Any, Any] = {inspect: _run_ids, why: _run_ids, job: _job_ids, cancel: _job_ids}
