"""A chat's agent, session and run."""

from __future__ import annotations

import os
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup

from seamline import Agent, ConfigError, Image, PolicyChanged, RunResult, SessionBusy, SessionPaused, Usage
from seamline.cli import AgentOptions, result_json, user_name
from seamline.journal import MemoryJournal
from seamline_chat._screen import Screen
from seamline_chat._view import View
from seamline_chat._wording import problem, question_lines
from seamline_sessions import CannotResume, Conversation, NotFound, Sessions

Prompt = list[str | Image]


class ChatState:
    """At most one piece of work, a run or the answering of another process's, goes on in the background."""

    sessions: Sessions
    conversation: Conversation
    _tasks: TaskGroup

    def __init__(self, options: AgentOptions, tenant: str, reasoning: bool) -> None:
        self.options, self.tenant, self.view = options, tenant, View(reasoning)
        self.agent = options.agent()
        self.session_id = ""
        self.images: list[Image] = []
        self.result: RunResult[Any] | None = None
        self.leaving = self.busy = False
        self.began = 0.0
        self._model, self._modes = options.model, dict[str, str]()
        self._scope: anyio.CancelScope | None = None
        self._is_answering = False  # for another process
        self._idle: anyio.Event | None = None

    @asynccontextmanager
    async def opened(self, screen: Screen) -> AsyncIterator[None]:
        self.view.screen = screen
        await self.agent.__aenter__()
        try:
            await self._connect()
            async with anyio.create_task_group() as self._tasks:
                yield
        finally:
            await self.agent.__aexit__()

    async def _connect(self) -> None:
        """Call this whenever the agent or the session has changed."""
        screen = self.view.screen
        self.conversation = Conversation(
            self.agent,
            self.session_id,
            tenant=self.tenant,
            by=user_name(),
            show=self.view.show,
            ask=screen.ask if screen.attended else None,
            options=self.options,
            any_agent=True,
            as_recorded=True,
            change_folder=True,
        )
        self.sessions = await self.conversation.sessions()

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
        return agent if self.durable else self.agent.clone(model=agent.model, plugins=agent.wiring.enabled.values())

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
            await agent.journal()
            self.agent, agent = agent, self.agent
            await self._connect()
            self._model, self._modes = model or self._model, self._modes | (modes or {})
        finally:
            await agent.__aexit__()

    # The session

    async def enter(self, session_id: str | None, *, latest: bool = False, recall: bool = True) -> None:
        if latest:
            if not (found := await self.sessions.list(limit=1)):
                raise ConfigError("There is no session to go on with. Start one with a message.")
            session_id = found[0].session_id
        self.session_id = session_id or os.urandom(8).hex()
        await self._connect()
        self.view.usage = await self.sessions.usage(self.session_id)
        self.view.todo = []
        self.result = None
        self.view.note(f"Session {self.session_id}")
        if recall and self.view.screen.attended and await self.is_stored():
            self.view.recall(await self.sessions.messages(self.session_id))

    async def is_stored(self) -> bool:
        """A session is in the journal only once it has had a run."""
        try:
            await self.sessions.session(self.session_id)
        except NotFound:
            return False
        return True

    async def offer_unfinished(self) -> None:
        """Put the session's open questions to the user, or say what else is unfinished."""
        unfinished = await self.conversation.unfinished()
        if unfinished is None:
            return
        if unfinished.questions and self.view.screen.attended:
            self.resume(unfinished.run_id)
        else:
            run = await self.sessions.run(unfinished.run_id)
            self.view.note(f"Run {run.run_id} is {run.status}. /resume goes on with it.", "yellow")

    # The run

    async def send(self, text: str) -> None:
        prompt: Prompt = [text, *self.images]
        if self.conversation.steer(prompt):
            self.view.note("  The model gets this at its next turn.")
        elif self._is_answering:
            raise ConfigError("Not sent, since a question is open. Answer it, or leave it with Ctrl-C.")
        else:
            await self.wait()
            self._start(partial(self._begin, prompt))
        self.images = []

    def resume(self, run_id: str, allow_changed: bool = False) -> None:
        self._start(partial(self._resume, run_id, allow_changed=allow_changed))

    def cancel(self) -> None:
        """Cancel the run for good. Another process's run is only left alone."""
        if not self.conversation.interrupt() and self._scope:
            self._scope.cancel()

    def leave(self) -> None:
        """A run at a question pauses. Any other is stopped, so that it can be resumed."""
        self.leaving = True
        self.conversation.leave()

    async def wait(self) -> None:
        if self._idle:
            await self._idle.wait()

    def _start(self, work: Callable[[], Awaitable[None]]) -> None:
        idle = self._idle = anyio.Event()
        scope = self._scope = anyio.CancelScope()
        self.busy, self.began = True, anyio.current_time()
        self.view.begin()

        async def guarded() -> None:
            try:
                with scope:
                    await work()
            except Exception as error:
                self.view.note(f"Error: {problem(error)}", "red")
            finally:
                self.busy = False
                self.view.screen.settle()
                self.view.screen.remember_typed(not self.view.was_objected_to)
                idle.set()

        self._tasks.start_soon(guarded)

    async def _begin(self, prompt: Prompt) -> None:
        result = self.result = await self.conversation.send(prompt)
        if isinstance(result.exception, SessionPaused) and self.view.screen.attended:
            self.view.note("This session is waiting for an answer. Your message follows it.", "yellow")
            await self.sessions.steer(result.exception.run_id, prompt)
            await self._resume(result.exception.run_id)
        elif isinstance(result.exception, SessionBusy) and not self.conversation.started:
            remedy = "Try again later, /resume to answer its questions, /cancel it, or /fork."
            self.view.note(f"Not sent: another process is running this session. {remedy}", "red")
        else:
            self._report(result)

    async def _resume(self, run_id: str, *, allow_changed: bool = False) -> None:
        result = self.result = await self.conversation.resume(run_id, allow_changed=allow_changed, more_turns=True)
        refusal = None if self.conversation.started else result.exception
        if isinstance(refusal, CannotResume):
            await self._answer_for_another(run_id, str(refusal))
        elif isinstance(refusal, SessionBusy):
            await self._answer_for_another(run_id, f"Another process is running {run_id}.")
        elif isinstance(refusal, PolicyChanged) and not (await self.sessions.started(run_id)).origin:
            await self._answer_for_another(run_id, f"Only the program that started run {run_id} can go on with it.")
        else:
            self._report(result)
            if isinstance(result.exception, PolicyChanged):
                remedy = "/resume --allow-changed goes on with this chat's agent, and /cancel ends the run."
                self.view.note(remedy, "yellow")

    async def _answer_for_another(self, run_id: str, why: str) -> None:
        self.view.note(why, "yellow")
        self.view.activity = "Waiting"
        asked = (await self.sessions.inspect(run_id)).questions
        self._is_answering = True
        try:
            answers = await self.conversation.answer_for_another(run_id)
        finally:
            self._is_answering = False
        still_open = (await self.sessions.inspect(run_id)).questions
        for question in asked:
            if question.id in answers:
                self.view.note("  The answer is stored.")
            elif question not in still_open:
                self.view.note("  Answered elsewhere.")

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
