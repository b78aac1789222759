"""`Conversation`: what every front end does to start, answer, resume, steer and cancel runs."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import anyio

from seamline import (
    Agent,
    Answer,
    ConfigError,
    File,
    Image,
    Message,
    PolicyChanged,
    Question,
    Run,
    RunResult,
    SeamlineError,
    SessionBusy,
    Stream,
    Text,
    events,
)
from seamline.cli import AgentOptions
from seamline.journal import answer_run
from seamline_sessions._ids import WHERE, NotFound, checked
from seamline_sessions._origins import CannotResume, executor_of, flags_of, in_its_folder, rebuilt_agent, require_needs
from seamline_sessions._runs import FINAL, RunRow
from seamline_sessions._sessions import Sessions
from seamline_sessions._stored import StoredRun

Prompt = str | Message | Sequence[str | Text | Image | File]
POLL_SECONDS = 0.3
HANDOVER_TRIES, HANDOVER_SECONDS = 100, 0.05


class Conversation:
    """A front end's handle on a session, which executes one run at a time. Use it inside `async with agent`.

    `send`, `act` and `resume` return once the run has ended or paused. A refusal is a failed result too: its
    `exception` says why, and `started` is then False. If their task is cancelled, the run stops and can be resumed.

    Args:
        session_id: Without one, `send` starts a new session and `resume` adopts its run's.
        user: Owns the sessions that it starts, and finds no other's sessions or runs.
        staff: The `user` may reach every session of the tenant. A run always acts for its session's owner.
        deps: For the runs of `user`, or without one for those that have no owner. Another's run never gets them.
        deps_for: Gives the deps of any other run from its tenant and owner, sync or async. "" is no owner.
        by: Who is recorded as answering and resuming.
        show: Gets each event, sync or async. The last of a `send` or `resume` is its one `Finished`.
        ask: Gets a question once `show` has returned for all the events before it. With None for an answer, or
            without `ask`, the run pauses. It is cancelled if the question is answered elsewhere.
        options: The flags that built `agent`. With them, a run that had other options goes on with both.
        any_agent: Also go on with a run of another trusted agent file. Only for the person who owns the machine.
        as_recorded: Try the run's own agent without `options` first. Not for a server, whose flags may be stricter.
        change_folder: Change the process's folder for a run that began in another. Without it, that run is refused.
    """

    def __init__(
        self,
        agent: Agent[Any],
        session_id: str = "",
        *,
        tenant: str = "",
        user: str | None = None,
        staff: bool = False,
        by: str = "caller",
        deps: Any = None,
        deps_for: Callable[[str, str], Any] | None = None,
        show: Callable[[events.Event], Awaitable[None] | None] | None = None,
        ask: Callable[[Question], Awaitable[Answer | None]] | None = None,
        options: AgentOptions | None = None,
        any_agent: bool = False,
        as_recorded: bool = False,
        change_folder: bool = False,
    ) -> None:
        self.agent = agent
        self.session_id = session_id
        self.tenant = tenant
        self.user = None if user is None else checked("A user's name", user)
        self.started = False
        """Whether the latest `send` or `resume` got as far as executing its run."""
        self._by = by
        self._only_user = None if staff else user
        self._deps = deps
        self._deps_for = deps_for
        self._show = show
        self._ask = ask
        self._options = options
        self._any_agent = any_agent
        self._as_recorded = as_recorded
        self._change_folder = change_folder
        self._idle: anyio.Event | None = None  # exists while a `send` or `resume` is under way
        self._stream: Stream[Any] | None = None
        self._waits: set[anyio.CancelScope] = set()  # for a person, or for an executor
        self._last_act: tuple[str, Callable[..., Stream[Any]]] | None = None  # its run's id, and what goes on with it
        self._interrupted = False
        self._left = False

    async def sessions(self) -> Sessions:
        """The stored runs and sessions that this conversation may reach."""
        return Sessions(await self.agent.journal(), self.tenant, user=self._only_user, agent=self.agent)

    async def last_run(self) -> RunRow | None:
        """The session's latest run, if it has had one."""
        sessions = await self.sessions()
        latest = await sessions.journal.runs(self.tenant, session_id=self.session_id, limit=1)
        with suppress(NotFound):
            return await sessions.run(latest[0].run_id) if latest else None
        return None

    async def unfinished(self) -> RunResult[object] | None:
        """The session's latest run as it stands, unless that is completed or cancelled."""
        last = await self.last_run()
        if last is None or last.status in FINAL:
            return None
        return await (await self.sessions()).inspect(last.run_id)

    # Executing

    async def send(self, prompt: Prompt, **options: Any) -> RunResult[Any]:
        """Start a run. `options` are those of `Agent.stream`, such as `run_id`, `model`, `settings` and `history`."""
        with self._busy():
            return await self._finish(await self._begin(partial(self.agent.stream, prompt), options))

    async def act(self, function: Callable[[Run], Any], prompt: Prompt | None = None, **options: Any) -> RunResult[Any]:
        """Run a function in place of the loop, and show and answer it like any run. See `Agent.act` for `options`.

        No journal stores the function. So only this conversation can `resume` it, and any other goes on with it by
        calling `act` with the same function, its `run_id` and any `answers`.
        """
        with self._busy():
            start = partial(self.agent.act_stream, function, prompt, plugin=options.pop("plugin", None))
            result = await self._begin(start, options)
            if self.started:
                self._last_act = (result.run_id, start)
            return await self._finish(result)

    async def resume(
        self,
        run_id: str,
        answers: Mapping[str, Answer] | None = None,
        *,
        steer: Prompt | None = None,
        allow_changed: bool = False,
        max_turns: int | None = None,
        more_turns: bool = False,
    ) -> RunResult[Any]:
        """Go on with a run, or with a child's root: with its own agent and in its own folder, or at its executor.

        `answers` are by question id, and `steer` is a message for the model's next turn. With `more_turns`, a run that
        has used up its turns gets as many again. If the `exception` is SessionBusy, the answers and the message are
        stored for the process that has the run. If it is CannotResume, another process must go on.
        """
        with self._busy():
            try:
                sessions = await self.sessions()
                run = await sessions.read((await sessions.root(run_id)).run_id)
                self.session_id = self.session_id or run.session_id
                state = run.state.run
                is_used_up = state.status == "stopped" and state.turns >= (state.max_turns or self.agent.max_turns)
                if more_turns and is_used_up and max_turns is None:
                    max_turns = state.turns + self.agent.max_turns
                how = {"allow_changed": allow_changed, "max_turns": max_turns}
                if self._last_act and self._last_act[0] == run.run_id:
                    start = self._last_act[1]
                    deps = await self._deps_of(run.started.user)
                    result = await self._follow(start, deps, run_id=run.run_id, answers=answers, steer=steer, **how)
                elif run.started.executor and state.status not in FINAL:
                    result = await self._hand_over(sessions, run, answers, steer, how)
                else:
                    result = await self._resume_here(sessions, run, answers, steer, how)
            except SeamlineError as error:
                result = RunResult("failed", run_id, self.session_id, error=str(error), exception=error)
            return await self._finish(result)

    async def answer_for_another(self, run_id: str) -> dict[str, Answer]:
        """Put a run's open questions to `ask`, and store the answers for whoever goes on with it."""
        sessions = await self.sessions()

        async def dismiss_once_answered(question: Question, scope: anyio.CancelScope) -> None:
            while question in (await sessions.inspect(run_id)).questions:
                await anyio.sleep(POLL_SECONDS)
            scope.cancel()

        answers = {}
        for question in (await sessions.inspect(run_id)).questions:
            answer = None
            async with anyio.create_task_group() as race:
                race.start_soon(dismiss_once_answered, question, race.cancel_scope)
                answer = await self._put(question)
                race.cancel_scope.cancel()
            if answer is not None:
                await answer_run(sessions.journal, run_id, {question.id: answer}, tenant=self.tenant, by=self._by)
                answers[question.id] = answer
        return answers

    # Reaching a run

    def steer(self, prompt: Prompt) -> bool:
        """Give the run that is being executed a message at its next turn. False if there is none."""
        return self._stream is not None and self._stream.steer(prompt)

    def interrupt(self) -> bool:
        """Cancel for good the run of the `send` or `resume` that is under way. False if there is none."""
        if self._idle is None:
            return False
        self._interrupted = True
        if self._stream:
            self._stream.cancel()
        else:
            self._end_waits()
        return True

    def leave(self) -> None:
        """The user has gone, so nothing more is asked. A run at a question pauses, and any other stops."""
        self._left = True
        if self._stream and not self._waits:
            self._stream.shut_down(self.agent.shutdown_grace)
        self._end_waits()

    async def cancel(self, run_id: str | None = None, *, alone: bool = False) -> RunRow | None:
        """Cancel a run for good, through its own agent so that its logs record it. See `Sessions.cancel`.

        Without an id, it is the session's latest, whether it is being executed here, elsewhere or not at all.
        """
        idle = self._idle
        if idle and (run_id is None or (self._stream and self._stream.run_id == run_id)):
            self.interrupt()
            await idle.wait()
        if run_id is None:
            last = await self.last_run()
            if last is None or last.status in FINAL:
                return last
            run_id = last.run_id
        sessions = await self.sessions()
        run = await sessions.read((await sessions.root(run_id)).run_id)
        agent = self.agent
        if run.state.run.origin != agent.origin:
            agent = next(iter(await self._rebuilt_agents(run)), agent)
        return await Sessions(sessions.journal, self.tenant, agent=agent).cancel(run_id, alone=alone)

    # Owners

    async def _begin(self, start: Callable[..., Stream[Any]], options: dict[str, Any]) -> RunResult[Any]:
        """Start a run for the session's owner, who for a new session is the user."""
        if options.setdefault("user", self.user) != self.user:
            raise ConfigError("A conversation has one user. Name them in Conversation(user=...).")
        try:
            owner = await self._owner(options.get("run_id"))
            deps = await self._deps_of(owner)
            if deps is None and self._deps is not None:
                raise ConfigError("This session is another's, and a run in it needs their deps. Give deps_for=.")
        except SeamlineError as error:
            run_id = options.get("run_id") or ""
            return RunResult("failed", run_id, self.session_id, error=str(error), exception=error)
        options["user"] = owner or None
        return await self._follow(start, deps, session_id=self.session_id or None, **options)

    async def _owner(self, run_id: str | None) -> str:
        journal = await self.agent.journal()
        run = await journal.find_run(self.tenant, run_id) if run_id else None  # it is then taken up again
        session_id = run.session_id if run else self.session_id
        session = await journal.find_session(self.tenant, session_id) if session_id else None
        if session is None:
            return self.user or ""
        if self._only_user not in (None, session.user):
            named = f"run '{run_id}'" if run else f"session '{session_id}'"
            raise NotFound(f"There is no {named}. {WHERE}")
        return session.user

    async def _deps_of(self, owner: str) -> Any:
        if owner == (self.user or "") and self._deps is not None:
            return self._deps
        if self._deps_for is None:
            return None
        try:
            deps = self._deps_for(self.tenant, owner)
            return await deps if inspect.isawaitable(deps) else deps
        except Exception as error:
            raise ConfigError(f"The deps of the session's owner could not be made: {error!r}") from error

    async def _deps_to_resume(self, run: StoredRun, answers: Mapping[str, Answer] | None) -> Any:
        """If the run needs deps that cannot be had, the answers are stored for a process that has them."""
        if run.state.run.status in FINAL:
            return None
        try:
            deps = await self._deps_of(run.started.user)
            require_needs(run, deps)
        except ConfigError as error:
            if "deps" in run.started.needs and answers:
                await answer_run(await self.agent.journal(), run.run_id, answers, tenant=self.tenant, by=self._by)
            if isinstance(error, CannotResume):
                raise
            raise CannotResume(run.run_id, str(error)) from error
        return deps

    # Resuming

    async def _hand_over(
        self,
        sessions: Sessions,
        run: StoredRun,
        answers: Mapping[str, Answer] | None,
        steer: Prompt | None,
        how: dict[str, Any],
    ) -> RunResult[Any]:
        # These are stored first, so that they stand whatever becomes of the executor.
        await answer_run(sessions.journal, run.run_id, answers or {}, tenant=self.tenant, by=self._by)
        if steer:
            await sessions.steer(run.run_id, steer)
        executor = executor_of(run, self.agent, self._options)
        if not self._interrupted:
            with self._waiting():
                return await executor.go_on(sessions.journal, run.run_id, tenant=self.tenant, by=self._by, **how)
        if self._interrupted:
            await sessions.cancel(run.run_id)
        return await sessions.inspect(run.run_id)

    async def _resume_here(
        self,
        sessions: Sessions,
        run: StoredRun,
        answers: Mapping[str, Answer] | None,
        steer: Prompt | None,
        how: dict[str, Any],
    ) -> RunResult[Any]:
        deps = await self._deps_to_resume(run, answers)

        async def attempt(agent: Agent[Any]) -> RunResult[Any]:
            for _ in range(HANDOVER_TRIES):
                result = await self._follow(partial(agent.resume_stream, run.run_id, answers), deps, steer=steer, **how)
                # The answers are stored. A holder that is not executing the run is about to do so, or to leave.
                if not (answers and self._was_held(result)) or (await sessions.run(run.run_id)).status == "running":
                    break
                await anyio.sleep(HANDOVER_SECONDS)
            return result

        with self._place_for(run, how["allow_changed"]):
            # An agent from another folder may look the same, and yet mean other files by its relative paths.
            origin = run.state.run.origin or {}
            is_from_elsewhere = origin.get("folder") != (self.agent.origin or {}).get("folder")
            rebuilt = await self._rebuilt_agents(run) if is_from_elsewhere and not how["allow_changed"] else []
            result = await attempt(rebuilt[0] if rebuilt else self.agent)
            if self._has_changed(result):
                for agent in [*rebuilt[1:], self.agent] if rebuilt else await self._rebuilt_agents(run):
                    other = await attempt(agent)
                    if not self._has_changed(other):
                        result = other
                        break
        if steer and self._was_held(result):
            await sessions.steer(run.run_id, steer)
        return result

    def _place_for(self, run: StoredRun, allow_changed: bool) -> AbstractContextManager[None]:
        if run.state.run.status in FINAL:  # resuming only gives its result
            return nullcontext()
        if not run.started.cwd and run.started.origin == self.agent.origin:  # our own run, from format 1
            return nullcontext()
        return in_its_folder(run, may_change=self._change_folder, allow_changed=allow_changed)

    async def _rebuilt_agents(self, run: StoredRun) -> list[Agent[Any]]:
        """The run's own agent: as it was recorded, if allowed, and with the flags, which may hold its secrets."""
        origin, mine = run.state.run.origin, self.agent.origin or {}
        # A rebuilt agent would not share a journal that is in memory.
        if not (origin and self._options and self.agent.wiring.filling("journal")):
            return []
        if not self._any_agent and any(origin.get(key) != mine.get(key) for key in ("file", "preset", "folder")):
            return []
        agents = []
        no_flags = flags_of(origin, self._options.debug) if self._as_recorded else None
        for flags in filter(None, [no_flags, self._options]):
            with suppress(ConfigError):
                agent = await anyio.to_thread.run_sync(rebuilt_agent, run, flags)
                # A run that was copied to this journal still names the agent of the one that it came from.
                if flags is self._options or _journal_options(agent) == _journal_options(self.agent):
                    agents.append(agent)
        return agents

    def _has_changed(self, result: RunResult[Any]) -> bool:
        return isinstance(result.exception, PolicyChanged) and not self.started

    def _was_held(self, result: RunResult[Any]) -> bool:
        return isinstance(result.exception, SessionBusy) and not self.started

    # Events and questions

    async def _follow(
        self, start: Callable[..., Stream[Any]], deps: Any, steer: Prompt | None = None, **options: Any
    ) -> RunResult[Any]:
        shown = defaultdict[str, anyio.Event](anyio.Event)  # by question id

        async def approver(question: Question) -> Answer | None:
            await shown[question.id].wait()
            del shown[question.id]
            return await self._put(question)

        options |= {"tenant": self.tenant, "by": self._by, "deps": deps}
        stream = self._stream = start(approver=approver if self._ask else None, **options)
        if steer:
            stream.steer(steer)
        if self._interrupted:
            stream.cancel()
        elif self._left:
            stream.shut_down(0)
        try:
            async with stream:
                async for event in stream:
                    if isinstance(event, events.Started):
                        self.started = True
                        self.session_id = self.session_id or event.session_id
                    if not isinstance(event, events.Finished):  # another attempt may follow
                        await self._tell(event)
                    if isinstance(event, events.QuestionAsked):
                        shown[event.question.id].set()
            return await stream.wait()
        finally:
            self._stream = None

    async def _finish(self, result: RunResult[Any]) -> RunResult[Any]:
        await self._tell(events.Finished(result, run_id=result.run_id, agent=self.agent.name))
        return result

    async def _tell(self, event: events.Event) -> None:
        showing = self._show(event) if self._show else None
        if inspect.isawaitable(showing):
            await showing

    async def _put(self, question: Question) -> Answer | None:
        if self._ask:
            with self._waiting():
                await anyio.lowlevel.checkpoint_if_cancelled()
                return await self._ask(question)
        return None

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        """Surrounds a wait that ends when the user leaves."""
        with anyio.CancelScope() as scope:
            if self._left:
                scope.cancel()
            self._waits.add(scope)
            try:
                yield
            finally:
                self._waits.remove(scope)

    def _end_waits(self) -> None:
        for scope in self._waits:
            scope.cancel()

    @contextmanager
    def _busy(self) -> Iterator[None]:
        if self._idle:
            raise SessionBusy("This conversation is still executing a run. Wait for it, steer it or cancel it.")
        idle = self._idle = anyio.Event()
        self.started = self._interrupted = False
        try:
            yield
        finally:
            self._idle = None
            idle.set()


def _journal_options(agent: Agent[Any]) -> list[dict[str, Any]]:
    return [plugin.model_dump() for plugin in agent.wiring.filling("journal").values()]
