"""Submitting runs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

import anyio

from seamline import Agent, ConfigError, Message, SessionBusy, SessionPaused, Settings
from seamline.journal import Journal, answer_run, enqueue_run
from seamline_sessions import Sessions
from seamline_temporal._options import NAME, journal_agent, options_of, queue_of, require_shared
from seamline_temporal._remote_run import Prompt, RemoteRun, attach
from seamline_temporal._server import Server

RIVAL_SECONDS = 2  # how long another submitter of the same run id may take to store it


class Client:
    """A way to submit an agent's runs to workers. Use it in `async with`.

    It opens the agent's journal alone, so it needs no model key and starts no server. Only to cancel a run does it open
    the rest, and only if a plugin logs commits.
    """

    def __init__(self, agent: Agent[Any]) -> None:
        self._agent, self._options = agent, options_of(agent)
        self._store = journal_agent(agent)
        self._logging_agent = agent if agent.wiring.filling("on_commit") else None
        self._opened: tuple[Journal, Server] | None = None

    async def __aenter__(self) -> Self:
        server = Server(self._options)
        await self._store.__aenter__()
        try:
            self._opened = require_shared(await self._store.journal()), server
        except BaseException:
            await self._store.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._opened = None
        await self._store.__aexit__()

    async def submit(
        self,
        prompt: Prompt,
        *,
        run_id: str | None = None,
        session_id: str | None = None,
        tenant: str = "",
        user: str | None = None,
        model: str | None = None,
        settings: Settings | Mapping[str, Any] | None = None,
        history: Iterable[Message] | None = None,
        max_turns: int | None = None,
        on_busy: Literal["raise", "wait"] = "raise",
        on_paused: Literal["raise", "queue", "deny"] = "raise",
        metadata: Mapping[str, Any] | None = None,
        by: str = "caller",
    ) -> RemoteRun:
        """Store a run and have a worker execute it. Repeating a `run_id` with the same prompt gives the same run.

        If the session has a run in progress, `on_busy` raises SessionBusy, or waits here until that run has ended.
        `user`, `model`, `settings` and `history` are as for `Agent.run`, and are stored with the run.
        """
        if on_busy not in ("raise", "wait"):
            raise ConfigError(f"on_busy is 'raise' or 'wait', not {on_busy!r:.80}.")
        (journal, server), agent = self._open(), self._agent
        await server.client()  # first, so that a wrong address stores nothing
        patience = anyio.current_time() + (0 if run_id is None else RIVAL_SECONDS)
        run_id = os.urandom(8).hex() if run_id is None else run_id
        # Storing a run calls no hook, so a paused run that it displaces is cancelled here, where the logs hear of it.
        cancels_paused = on_paused == "deny" and self._logging_agent is not None
        earlier = None if history is None else list(history)  # each try reads it
        while True:
            try:
                run_id = await enqueue_run(
                    journal,
                    agent,
                    prompt,
                    executor=f"{NAME}:{queue_of(agent)}",
                    run_id=run_id,
                    session_id=session_id,
                    tenant=tenant,
                    user=user or "",
                    model=model,
                    settings=settings,
                    history=earlier,
                    max_turns=max_turns,
                    on_paused="raise" if cancels_paused else on_paused,
                    metadata=metadata,
                    by=by,
                )
                break
            except SessionPaused as paused:
                if not cancels_paused:
                    raise
                denials = {question.id: False for question in paused.questions}
                await answer_run(journal, paused.run_id, denials, tenant=tenant, by=by)
                await Sessions(journal, tenant, agent=agent).cancel(paused.run_id)
            except SessionBusy as error:
                if on_busy == "raise" and anyio.current_time() >= patience:
                    error.add_note('nothing was stored: pass on_busy="wait" (--on-busy), or steer that run')
                    raise
                await anyio.sleep(0.2)
        run = await self.attach(run_id, tenant=tenant)
        await run._place()
        return run

    async def attach(self, run_id: str, *, tenant: str = "", user: str | None = None) -> RemoteRun:
        """A run that was submitted earlier, from here or elsewhere. With a `user`, another's is not found."""
        return await attach(*self._open(), run_id, tenant, self._logging_agent, user)

    def _open(self) -> tuple[Journal, Server]:
        if self._opened is None:
            raise ConfigError("The client is not open. Use it inside `async with Client(agent) as client`.")
        return self._opened
