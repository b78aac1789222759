"""Storing and cancelling runs without opening their agent."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from seamline._agent.agent import Agent
from seamline._agent.requests import run_request
from seamline._engine.driver import Driver
from seamline._engine.request import OnPaused, RunRequest
from seamline._engine.source import Source
from seamline._journal.store import Journal
from seamline._values.messages import Message, Prompt
from seamline._values.models import Settings


class _Unopened(Source):
    silent_seams = ("on_commit", "on_session")  # the only hooks that storing a run would call


async def enqueue_run(
    journal: Journal,
    agent: Agent[Any],
    prompt: Prompt,
    *,
    executor: str,
    run_id: str | None = None,
    session_id: str | None = None,
    tenant: str = "",
    user: str = "",
    model: str | None = None,
    settings: Settings | Mapping[str, Any] | None = None,
    history: Iterable[Message] | None = None,
    max_turns: int | None = None,
    on_paused: OnPaused = "raise",
    metadata: Mapping[str, Any] | None = None,
    by: str = "caller",
) -> str:
    """Store a run for another process to `resume`, and return its id. This opens no resource, and calls no hook.

    Repeating an id with the same input writes nothing. If the prompt is queued for a paused run, you get that run's id.
    """
    request = run_request(
        "" if prompt is None else prompt,
        user=user,
        model=model,
        settings=settings,
        history=history,
        session_id=session_id or "",
        tenant=tenant,
        max_turns=max_turns,
        on_paused=on_paused,
        metadata=metadata,
        by=by,
        executor=executor,
    )
    if run_id is not None:
        request = request.replace(run_id=run_id)
    return await Driver(agent.blueprint, request, _Unopened()).enqueue(journal)


async def cancel_run(journal: Journal, run_id: str, *, tenant: str = "") -> None:
    """Cancel a run, or one child. If a process is executing it, that process is told through the session's inbox.

    Otherwise the run is cancelled at once, and no hook is called, so an audit log will not record it. If you have the
    agent, use `agent.cancel` instead.
    """
    await Driver(Agent().blueprint, RunRequest(run_id=run_id, tenant=tenant), Source()).cancel(journal)
