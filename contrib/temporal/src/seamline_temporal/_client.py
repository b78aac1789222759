"""Submitting runs, and following them from any machine."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, Self

import anyio

from seamline import Agent, Answer, ConfigError, Image, JournalError, Message, RunResult, SessionBusy, Text
from seamline.events import Event, Finished, Notice
from seamline.journal import Journal, Letter, RunInfo, answer_run, cancel_run, enqueue_run, fold, inspect_run
from seamline_temporal._events import Tail
from seamline_temporal._plugin import (
    NAME,
    TemporalUnavailable,
    heartbeat,
    journal_plugins,
    options_of,
    queue_of,
    require_shared,
)
from seamline_temporal._refusals import refusal
from seamline_temporal._server import Server
from seamline_temporal._workflow import Ticket, Wake

log = logging.getLogger("seamline.temporal")
Prompt = str | Message | Sequence[str | Text | Image]
FINAL = ("completed", "cancelled")
FASTEST_POLL, SLOWEST_POLL = 0.05, 0.5
RIVAL_SECONDS = 2  # how long another submitter of the same run id may take to store it
QUIET_SECONDS = 2  # between looks for the reason why a run does not move
UNATTENDED_SECONDS = 10
OUTAGE_SECONDS = 120  # how long a follower bears with a journal that fails


class Client:
    """Use it in `async with`. It opens the agent's journal alone, so it needs no model key and starts no server."""

    def __init__(self, agent: Agent[Any]) -> None:
        self._agent, self._options = agent, options_of(agent)
        self._store = Agent(plugins=journal_plugins(agent), folder=agent.folder)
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
        max_turns: int | None = None,
        on_busy: Literal["raise", "wait"] = "raise",
        on_paused: Literal["raise", "queue", "deny"] = "raise",
        metadata: Mapping[str, Any] | None = None,
        by: str = "caller",
    ) -> RemoteRun:
        """Store a run and have a worker execute it. Repeating a `run_id` with the same prompt gives the same run.

        If the session has a run in progress, `on_busy` raises SessionBusy, or waits here until that run has ended.
        """
        if on_busy not in ("raise", "wait"):
            raise ConfigError(f"on_busy is 'raise' or 'wait', not {on_busy!r:.80}.")
        (journal, server), agent = self._open(), self._agent
        await server.client()  # first, so that a wrong address stores nothing
        patience = anyio.current_time() + (0 if run_id is None else RIVAL_SECONDS)
        run_id = os.urandom(8).hex() if run_id is None else run_id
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
                    max_turns=max_turns,
                    on_paused=on_paused,
                    metadata=metadata,
                    by=by,
                )
                break
            except SessionBusy as error:
                if on_busy == "raise" and anyio.current_time() >= patience:
                    error.add_note('nothing was stored: pass on_busy="wait" (--on-busy), or steer that run')
                    raise
                await anyio.sleep(0.2)
        run = await self.attach(run_id, tenant=tenant)
        await run._place()
        return run

    async def attach(self, run_id: str, *, tenant: str = "") -> RemoteRun:
        """A run that was submitted earlier, from here or elsewhere."""
        return await attach(*self._open(), run_id, tenant)

    def _open(self) -> tuple[Journal, Server]:
        if self._opened is None:
            raise ConfigError("The client is not open. Use it inside `async with Client(agent) as client`.")
        return self._opened


async def attach(journal: Journal, server: Server, run_id: str, tenant: str) -> RemoteRun:
    info = await journal.find_run(tenant, run_id)
    state = fold(await journal.read(tenant, info.session_id) if info else ())
    if not info or not (run := state.runs.get(run_id)):
        raise ConfigError(f"This journal has no run '{run_id}'. Check the id, the tenant and the journal.")
    executor, _, queue = run.started.executor.partition(":")
    if executor != NAME:
        remedy = f"Name its root, {info.parent_run_id}." if info.parent_run_id else "Use `kernel resume` for it."
        raise ConfigError(f"Run {run_id} was not submitted to Temporal. {remedy}")
    options, policy = server.options, state.configured.policy if state.configured else {}
    ticket = Ticket(tenant, run_id, heartbeat(options, policy), options.recheck_seconds)
    return RemoteRun(journal, server, queue, ticket, info)


class RemoteRun:
    """A handle on a submitted run, good while its client is open. Dropping it leaves the run going."""

    def __init__(self, journal: Journal, server: Server, queue: str, ticket: Ticket, info: RunInfo) -> None:
        self.run_id, self.session_id, self.tenant, self.task_queue = info.run_id, info.session_id, ticket.tenant, queue
        self._journal, self._server, self._ticket, self._info = journal, server, ticket, info

    async def inspect(self) -> RunResult[object]:
        """The run as it stands. One that waits for a worker is `running`."""
        return await inspect_run(self._journal, self.run_id, tenant=self.tenant)

    async def wait(self) -> RunResult[object]:
        """The result, of any status, once the run has ended or needs a person. Its output is plain JSON."""
        async for event in self.events():
            if isinstance(event, Notice):
                log.warning("%s", event.data["text"])
        assert isinstance(event, Finished)
        return event.result

    async def events(self) -> AsyncIterator[Event]:
        """The run's events from its start, as they are committed. The last is `Finished`, with what `wait` gives."""
        tail, found = Tail(self._journal, self.tenant, self.session_id, self.run_id), list[Event]()
        gap, told = FASTEST_POLL, None
        began = heard = looked = anyio.current_time()
        while True:
            result = None
            try:
                await tail.read(found)
                if tail.status != "running" and (result := await self._settled()):
                    await tail.read(found)
                elif not found and anyio.current_time() > looked + QUIET_SECONDS:
                    looked = anyio.current_time()
                    notice = await self._why_quiet(unattended=not tail.attempts and looked > began + UNATTENDED_SECONDS)
                    if notice and notice != told:
                        found.append(told := notice)
                heard = anyio.current_time()
            except JournalError:
                if anyio.current_time() > heard + OUTAGE_SECONDS:
                    raise
                result = None
            gap = FASTEST_POLL if found else min(gap * 1.5, SLOWEST_POLL)
            for event in found:
                yield event
            found.clear()
            if result:
                yield Finished(result, run_id=self.run_id)
                return
            await anyio.sleep(gap)

    async def resume(
        self,
        answers: Mapping[str, Answer | bool | str] | None = None,
        *,
        by: str = "caller",
        allow_changed: bool = False,
        max_turns: int | None = None,
    ) -> None:
        """Store answers, by question id, and have a worker go on. If Temporal is down, the answers still stand."""
        if max_turns is not None and max_turns < 1:
            raise ConfigError(f"max_turns must be at least 1, not {max_turns}.")
        if not (0 < len(by) <= 200 and by.isprintable()):
            raise ConfigError(f"by must be 1 to 200 printable characters, not {by!r:.80}.")
        if answers:
            await answer_run(self._journal, self.run_id, answers, tenant=self.tenant, by=by)
        state = fold(await self._journal.read(self.tenant, self.session_id))
        if (await self.inspect()).status in FINAL:
            return
        if (latest := state.run.started.run_id) != self.run_id:
            raise ConfigError(f"Run {self.run_id} cannot be resumed, since run {latest} has followed it.")
        await self._server.start(self.task_queue, self._ticket, Wake(by, state.length, allow_changed, max_turns))

    async def steer(self, message: Prompt, *, follow_up: bool = False) -> bool:
        """Give the model a message at its next turn or when it would otherwise finish. False if the run is over."""
        letter = Letter("follow_up" if follow_up else "steer", self.run_id, Message.user(message))
        latest = await self._journal.runs(self.tenant, session_id=self.session_id, limit=1)
        if is_open := any(run.run_id == self.run_id and run.status not in FINAL for run in latest):
            await self._journal.post(self.tenant, self.session_id, letter)
        return is_open

    async def cancel(self) -> None:
        """End the run for good. This needs only the journal."""
        await cancel_run(self._journal, self.run_id, tenant=self.tenant)

    async def _place(self) -> None:
        if self._info.status in FINAL:
            return
        try:
            await self._server.start(self.task_queue, self._ticket)
        except (TemporalUnavailable, ConfigError) as error:
            error.add_note(f"run {self.run_id} is stored: submit that run id again, or resume it")
            raise

    async def _why_quiet(self, unattended: bool) -> Notice | None:
        if not await self._journal.find_run(self.tenant, self.run_id):
            raise ConfigError(f"Run {self.run_id} was deleted.")
        if text := await refusal(self._journal, self.tenant, self._info):
            return Notice(NAME, "refused", {"text": text}, run_id=self.run_id)
        text = f"No worker has taken the run yet. Either none serves task queue '{self.task_queue}', or all are busy."
        return Notice(NAME, "waiting", {"text": text}, run_id=self.run_id) if unattended else None

    async def _settled(self) -> RunResult[object] | None:
        """The result, unless a worker will go on with the run unasked."""
        result = await self.inspect()
        if result.status in FINAL:
            return result
        if result.status == "paused":
            return result if any(not q.expires_at or q.expires_at > time.time() for q in result.questions) else None
        with suppress(TemporalUnavailable):
            if result.status != "running" and not await self._server.is_open(self.task_queue, self._ticket):
                return await self.inspect()  # again, since the workflow may have done more before it ended
        return None
