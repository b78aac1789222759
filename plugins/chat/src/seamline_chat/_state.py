"""A chat's agent, session and run."""

from __future__ import annotations

import os
import shlex
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup

from seamline import (
    Agent,
    Answer,
    ConfigError,
    Image,
    Plugin,
    PolicyChanged,
    Question,
    RunResult,
    SessionBusy,
    SessionPaused,
    Stream,
    Usage,
    entries,
)
from seamline.cli import AgentOptions, result_json, user_name
from seamline.journal import MemoryJournal, RunInfo, answer_run, fold
from seamline_chat._screen import Screen
from seamline_chat._view import View
from seamline_chat._wording import problem, question_lines
from seamline_sessions import Sessions

POLL_SECONDS = 0.3
Prompt = list[str | Image]


def listed_plugins(agent: Agent[Any]) -> list[Plugin]:
    return [plugin for name, plugin in agent.plugins.items() if name not in ("agent", "output")]


class ChatState:
    """At most one piece of work, a run or the answering of another process's, goes on in the background."""

    sessions: Sessions
    _tasks: TaskGroup

    def __init__(self, options: AgentOptions, tenant: str, reasoning: bool) -> None:
        self.options, self.tenant, self.view = options, tenant, View(reasoning)
        self.agent, self.session_id = options.agent(), ""
        self.images: list[Image] = []
        self.result: RunResult[Any] | None = None
        self.leaving = self.busy = False
        self.began = 0.0
        self._model, self._modes = options.model, dict[str, str]()
        self._stream: Stream[Any] | None = None
        self._scope: anyio.CancelScope | None = None
        self._idle: anyio.Event | None = None

    @asynccontextmanager
    async def opened(self, screen: Screen) -> AsyncIterator[None]:
        self.view.screen = screen
        await self.agent.__aenter__()
        try:
            self.sessions = Sessions(await self.agent.journal(), self.tenant)
            async with anyio.create_task_group() as self._tasks:
                yield
        finally:
            await self.agent.__aexit__()

    @property
    def durable(self) -> bool:
        return not isinstance(self.sessions.journal, MemoryJournal)

    def count(self, usage: Usage) -> None:
        self.view.usage += usage

    # The agent

    def _flags(self, model: str | None, sets: Sequence[str] = ()) -> AgentOptions:
        o = self.options
        return AgentOptions(o.file, o.preset, o.profile, model, o.plugins, [*o.sets, *sets], o.env_file, False, o.debug)

    def variant(self, model: str | None = None, modes: dict[str, str] | None = None) -> Agent[Any]:
        """Built from flags, and not cloned, so that its runs record an origin from which any process can rebuild it."""
        sets = [f"{plugin}.mode={mode}" for plugin, mode in (self._modes | (modes or {})).items()]
        agent = self._flags(model or self._model, sets).agent()
        # Only a clone shares a journal that is in memory, and there no other process can see the run.
        return agent if self.durable else self.agent.clone(model=agent.model, plugins=listed_plugins(agent))

    async def change(self, model: str | None = None, modes: dict[str, str] | None = None) -> None:
        """If the new agent cannot work, the old one stays."""
        agent = self.variant(model, modes)
        await agent.__aenter__()
        try:
            if model:
                prefix, _, name = model.partition(":")
                if prefix not in (providers := await agent.providers()):
                    raise ConfigError(f"Nothing serves the prefix '{prefix}'. Write PREFIX:NAME; /provider lists them.")
                providers[prefix].check(name)
            self.sessions = Sessions(await agent.journal(), self.tenant)
            self.agent, agent = agent, self.agent
            self._model, self._modes = model or self._model, self._modes | (modes or {})
        finally:
            await agent.__aexit__()

    # The session

    async def enter(self, session_id: str | None, *, latest: bool = False, recall: bool = True) -> None:
        if latest:
            if not (found := await self.sessions.list(limit=1)):
                raise ConfigError("There is no session to go on with. Start one with a message.")
            session_id = found[0].session_id
        session_id = session_id or os.urandom(8).hex()
        stored = await self.sessions.journal.read(self.tenant, session_id)
        self.session_id, self.view.usage, self.view.todo = session_id, await self._spent(stored), []
        self.result = None
        self.view.note(f"Session {session_id}")
        if recall and self.view.screen.attended:
            self.view.recall(fold(stored).messages)

    async def _spent(self, stored: Sequence[entries.Entry]) -> Usage:
        usage = Usage()
        for entry in stored:
            if isinstance(entry, entries.Spent):
                usage += entry.usage
            elif isinstance(entry, entries.Spawned):
                usage += await self._spent(await self.sessions.journal.read(self.tenant, entry.run_id))
            elif isinstance(entry, entries.Forked):
                usage = Usage()
        return usage

    async def last_run(self) -> RunInfo | None:
        return next(iter(await self.sessions.journal.runs(self.tenant, session_id=self.session_id, limit=1)), None)

    async def take_up(self) -> None:
        """Put the session's open questions to the user, or say what else is unfinished."""
        if (run := await self.last_run()) and run.status not in ("completed", "cancelled"):
            if (await self.sessions.inspect(run.run_id)).questions and self.view.screen.attended:
                self.resume(run.run_id)
            else:
                self.view.note(f"Run {run.run_id} is {run.status}. /resume goes on with it.", "yellow")

    # The run

    async def send(self, text: str) -> None:
        prompt: Prompt = [text, *self.images]
        if self._stream and self._stream.steer(prompt):
            self.view.note("  The model gets this at its next turn.")
        elif self.busy and not self._stream and self.view.activity == "Waiting":
            raise ConfigError("Not sent, since a question is open. Answer it, or leave it with Ctrl-C.")
        else:
            await self.wait()
            self._start(self._begin, prompt)
        self.images = []

    def resume(self, run_id: str, allow_changed: bool = False) -> None:
        self._start(self._resume, run_id, allow_changed)

    def cancel(self) -> None:
        if self._stream:
            self._stream.cancel()
        elif self._scope:
            self._scope.cancel()

    def leave(self, *, at_question: bool = False) -> None:
        """A run at a question pauses. Any other is stopped, so that it can be resumed."""
        self.leaving = True
        if self._stream and not at_question:
            self._stream.shut_down(self.agent.shutdown_grace)

    async def wait(self) -> None:
        if self._idle:
            await self._idle.wait()

    def _start(self, work: Any, *arguments: Any) -> None:
        idle = self._idle = anyio.Event()
        scope = self._scope = anyio.CancelScope()
        self.busy, self.began = True, anyio.current_time()
        self.view.begin()

        async def guarded() -> None:
            try:
                with scope:
                    await work(*arguments)
            except Exception as error:
                self.view.note(f"Error: {problem(error)}", "red")
            finally:
                self.busy = False
                self.view.screen.settle()
                idle.set()

        self._tasks.start_soon(guarded)

    def _how(self) -> dict[str, Any]:
        return {"tenant": self.tenant, "by": user_name(), "approver": self._ask if self.view.screen.attended else None}

    async def _ask(self, question: Question) -> Answer | None:
        await anyio.sleep(0.02)  # lets earlier events reach the screen
        return None if self.leaving else await self.view.screen.ask(question)

    async def _follow(self, stream: Stream[Any]) -> RunResult[Any]:
        self._stream = stream
        if self.leaving:
            stream.shut_down(0)
        try:
            async with stream:
                async for event in stream:
                    self.view.show(event)
            self.result = await stream.wait()
            return self.result
        finally:
            self._stream = None

    async def _begin(self, prompt: Prompt) -> None:
        result = await self._follow(self.agent.stream(prompt, session_id=self.session_id, **self._how()))
        run = None if self.view.started else await self.last_run()
        if run and isinstance(result.exception, SessionPaused) and self.view.screen.attended:
            self.view.note("This session is waiting for an answer. Your message follows it.", "yellow")
            await self.sessions.steer(run.run_id, prompt)
            await self._resume(run.run_id, False)
        elif run and isinstance(result.exception, SessionBusy):
            remedy = "Try again later, /resume to answer its questions, /cancel it, or /fork."
            self.view.note(f"Not sent: another process is running this session. {remedy}", "red")
        else:
            self._report(result)

    async def _resume(self, run_id: str, allow_changed: bool) -> None:
        how: dict[str, Any] = {**self._how(), "allow_changed": allow_changed}
        started = await self.sessions.started(run_id)
        run = fold(await self.sessions.journal.read(self.tenant, self.session_id)).run
        if run.status == "stopped" and run.turns >= (run.max_turns or self.agent.max_turns):
            how["max_turns"] = run.turns + self.agent.max_turns
        result = await self._follow(self.agent.resume_stream(run_id, **how))
        rebuilt = self._rebuilt(started.origin)
        while isinstance(result.exception, PolicyChanged) and (own := next(rebuilt, None)):
            result = await self._follow(own.resume_stream(run_id, **how))
        if started.needs or (isinstance(result.exception, PolicyChanged) and not started.origin):
            self.view.note(f"Only the program that started run {run_id} can go on with it.", "yellow")
            return await self._answer_for_another(run_id)
        if isinstance(result.exception, SessionBusy) and not self.view.started:
            self.view.note(f"Another process is running {run_id}.", "yellow")
            return await self._answer_for_another(run_id)
        self._report(result)
        if isinstance(result.exception, PolicyChanged):
            self.view.note(
                "/resume --allow-changed goes on with this chat's agent, and /cancel ends the run.", "yellow"
            )
        return None

    def _rebuilt(self, origin: dict[str, Any] | None) -> Iterator[Agent[Any]]:
        """A run's own agent: as recorded, and then with this chat's flags, which may hold its secrets."""
        # Naming a preset only keeps ./agent.toml from being looked for.
        bare = AgentOptions(None, "default", None, None, (), (), None, False, self.options.debug)
        for flags in (bare, self._flags(None)) if origin else ():
            with suppress(ConfigError):
                if agent := flags.rebuild(origin):
                    yield agent

    async def _answer_for_another(self, run_id: str) -> None:
        async def is_open(question: Question) -> bool:
            return question in (await self.sessions.inspect(run_id)).questions

        async def dismiss_once_answered(question: Question, scope: anyio.CancelScope) -> None:
            while await is_open(question):
                await anyio.sleep(POLL_SECONDS)
            self.view.note("  Answered elsewhere.")
            scope.cancel()

        self.view.activity = "Waiting"
        for question in (await self.sessions.inspect(run_id)).questions:
            answer = None
            async with anyio.create_task_group() as race:
                race.start_soon(dismiss_once_answered, question, race.cancel_scope)
                answer = await self._ask(question)
                race.cancel_scope.cancel()
            if answer is not None:
                await answer_run(self.sessions.journal, run_id, {question.id: answer}, tenant=self.tenant)
                self.view.note("  The answer is stored.")

    def _report(self, result: RunResult[Any]) -> None:
        self.view.end(result, result_json(result)["output"])
        if result.status != "paused":
            return
        for question in () if self.view.screen.attended else result.questions:
            for line in question_lines(question):
                self.view.screen.show(line)
        if not self.durable:
            self.view.note("Paused, in a journal that is only in memory. With -p sqlite it could wait.", "yellow")
            return
        self.view.note("The run is paused. Answer it in a chat on this session, or with:", "yellow")
        for question in result.questions:
            verb, text = ("approve", "") if question.kind == "approval" else ("answer", " TEXT")
            flags = self.options.flags(self.tenant)
            self.view.note(f"kernel {verb} {shlex.quote(result.run_id)}{text} --question {question.id}{flags}", "")
