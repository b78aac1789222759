"""Following, answering and cancelling a submitted run, from any machine."""

from __future__ import annotations

import logging
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import anyio

from seamline import Agent, Answer, ConfigError, File, Image, JournalError, Message, RunResult, Text
from seamline.events import Event, Finished, Notice, Started
from seamline.journal import Journal, RunInfo, answer_run
from seamline_sessions import Sessions, Tail
from seamline_temporal._errors import TemporalUnavailable
from seamline_temporal._options import NAME, heartbeat
from seamline_temporal._refusals import refusal
from seamline_temporal._server import Server
from seamline_temporal._workflow import Ticket, Wake

log = logging.getLogger("seamline.temporal")
Prompt = str | Message | Sequence[str | Text | Image | File]
FINAL = ("completed", "cancelled")
FASTEST_POLL, SLOWEST_POLL = 0.05, 0.5
QUIET_SECONDS = 2  # between looks for the reason why a run does not move
UNATTENDED_SECONDS = 10
OUTAGE_SECONDS = 120  # how long a follower bears with a journal that fails


async def attach(
    journal: Journal, server: Server, run_id: str, tenant: str, agent: Agent[Any] | None = None, user: str | None = None
) -> RemoteRun:
    """A handle on a submitted run. A cancel through it is told to `agent`."""
    sessions = Sessions(journal, tenant, user=user, agent=agent)
    info = await sessions.run(run_id)
    run = await sessions.read(run_id)
    executor, _, queue = run.started.executor.partition(":")
    if executor != NAME:
        remedy = f"Name its root, {info.parent_run_id}." if info.parent_run_id else "Use `kernel resume` for it."
        raise ConfigError(f"Run {run_id} was not submitted to Temporal. {remedy}")
    policy = run.state.configured.policy if run.state.configured else {}
    ticket = Ticket(tenant, run_id, heartbeat(server.options, policy), server.options.recheck_seconds)
    return RemoteRun(sessions, server, queue, ticket, info)


class RemoteRun:
    """A handle on a submitted run, good while its client is open. Dropping it leaves the run going."""

    def __init__(self, sessions: Sessions, server: Server, queue: str, ticket: Ticket, info: RunInfo) -> None:
        self.run_id = info.run_id
        self.session_id = info.session_id
        self.tenant = ticket.tenant
        self.task_queue = queue
        self._sessions = sessions
        self._journal = sessions.journal
        self._server = server
        self._ticket = ticket
        self._info = info

    async def inspect(self) -> RunResult[object]:
        """The run as it stands. One that waits for a worker is `running`."""
        return await self._sessions.inspect(self.run_id)

    async def wait(self) -> RunResult[object]:
        """The result, of any status, once the run has ended or needs a person. Its output is plain JSON."""
        async for event in self.events():
            if isinstance(event, Notice):
                log.warning("%s", event.data["text"])
        assert isinstance(event, Finished)
        return event.result

    async def events(self) -> AsyncIterator[Event]:
        """The run's events from its start, as they are committed. The last is `Finished`, with what `wait` gives."""
        tail = Tail(self._journal, self.tenant, self.session_id, self.run_id)
        gap = FASTEST_POLL
        was_taken = False  # by any worker
        last_notice = None
        began = heard = looked = anyio.current_time()
        while True:
            found: list[Event] = []
            result = None
            try:
                found += await tail.read()
                if tail.run.state.run.status != "running":
                    result = await self._settled()
                if result:
                    found += await tail.read()
                elif not found and anyio.current_time() > looked + QUIET_SECONDS:
                    looked = anyio.current_time()
                    notice = await self._why_quiet(unattended=not was_taken and looked > began + UNATTENDED_SECONDS)
                    if notice and notice != last_notice:
                        found.append(notice)
                        last_notice = notice
                heard = anyio.current_time()
            except JournalError:
                if anyio.current_time() > heard + OUTAGE_SECONDS:
                    raise
                result = None
            gap = FASTEST_POLL if found else min(gap * 1.5, SLOWEST_POLL)
            for event in found:
                was_taken = was_taken or isinstance(event, Started)
                yield event
            if result:
                yield Finished(result, run_id=self.run_id, agent=self._info.agent)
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
        run = await self._sessions.read(self.run_id)
        if run.state.run.status in FINAL:
            return
        if run.followed_by:
            raise ConfigError(f"Run {self.run_id} cannot be resumed, since run {run.followed_by} has followed it.")
        await self._server.start(self.task_queue, self._ticket, Wake(by, run.state.length, allow_changed, max_turns))

    async def steer(self, message: Prompt, *, follow_up: bool = False) -> bool:
        """Give the model a message at its next turn or when it would otherwise finish. False if the run is over."""
        content = Message.user(message)
        try:
            await self._sessions.steer(self.run_id, content, follow_up=follow_up)
        except ConfigError:
            return False
        return True

    async def cancel(self) -> None:
        """End the run for good. This works while Temporal is down."""
        with suppress(ConfigError):  # it is over already: deleted, or followed by another run
            await self._sessions.cancel(self.run_id)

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
        text = await refusal(self._journal, self.tenant, self._info)
        if text:
            return Notice(NAME, "refused", {"text": text}, run_id=self.run_id)
        if not unattended:
            return None
        text = f"No worker has taken the run yet. Either none serves task queue '{self.task_queue}', or all are busy."
        with suppress(TemporalUnavailable):
            if not await self._server.is_open(self.task_queue, self._ticket):
                text = f"The run is stored, but Temporal has no workflow for it. Queue it: kernel resume {self.run_id}"
        return Notice(NAME, "waiting", {"text": text}, run_id=self.run_id)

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
