"""Background jobs, as the front ends show them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from seamline import ConfigError, Plugin
from seamline.journal import fold, inspect_run
from seamline_frontend import Action, Block, Handle, Panel, Row, Rows
from seamline_subagents._job import Job

RECENT_CALLS = 10


async def _jobs(chat: Handle) -> list[Job]:
    return await Job.read(await chat.agent.journal(), chat.session_id, tenant=chat.tenant)


def panel(plugin: Plugin) -> Panel:
    async def read(chat: Handle, phrase: str) -> Rows | None:
        """List the session's background jobs."""
        if not await chat.session_state(plugin):  # which spares most sessions the reading of all their entries
            return None
        rows = [_row(job) for job in await _jobs(chat)]
        return Rows(rows) if rows else None

    return Panel("jobs", "Jobs", read, pinned=True)


def _row(job: Job) -> Row:
    actions = []
    if job.status in ("running", "paused", "stopped"):
        actions.append(Action("cancel", partial(_cancel, job), label="Cancel the job"))
    return Row(job.run_id, job.task, title=job.agent, status=job.status, actions=actions)


async def _cancel(job: Job, chat: Handle) -> str:
    journal = await chat.agent.journal()
    if await journal.find_run(chat.tenant, job.run_id):
        await chat.first.agent.cancel(job.run_id, tenant=chat.tenant)  # whose logs are to record it
    else:  # it has yet to begin
        await job.cancel(journal, tenant=chat.tenant)
    return f"Job {job.id} is being cancelled."


async def _numbered(chat: Handle) -> dict[str, Job]:
    """By their numbers in the panel. Agents that hold a session in turn each count their own ids from 1."""
    return {str(number): job for number, job in enumerate(await _jobs(chat), 1)}


async def _show(chat: Handle, text: str) -> list[Block]:
    """Show a job's task, progress and result."""
    jobs = await _numbered(chat)
    job = jobs.get(text) or next((job for job in jobs.values() if job.run_id == text), None)
    if job is None:
        raise ConfigError(f"There is no job {text!r:.80}. Give one of the numbers that /jobs lists.")
    content: list[Block] = [f"Job {text} ({job.agent}): {job.status} · run {job.run_id}", job.task]
    journal = await chat.agent.journal()
    run = await journal.find_run(chat.tenant, job.run_id)
    if run:
        messages = fold(await journal.read(chat.tenant, run.session_id)).messages
        calls = [call.name for message in messages for call in message.calls]
        if calls:
            content.append(f"{len(calls):,} call(s), the latest being: {', '.join(calls[-RECENT_CALLS:])}")
        result = await inspect_run(journal, job.run_id, tenant=chat.tenant)
        content += [f"It waits for an answer: {question.reason}" for question in result.questions]
        content.append(str(result.output) if result.status == "completed" else result.error or "")
    return content


vars(_show)["choices"] = _numbered
COMMANDS: dict[str, Callable[[Handle, str], Any]] = {"job N": _show}
