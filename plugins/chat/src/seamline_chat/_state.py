"""A chat's agent, session and run."""

from __future__ import annotations

import os
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup

from seamline import (
    Agent,
    ConfigError,
    File,
    Image,
    PolicyChanged,
    Run,
    RunResult,
    SessionBusy,
    SessionPaused,
    Usage,
    events,
)
from seamline.cli import AgentOptions, folder_metadata, last_session, result_json, user_name
from seamline.journal import MemoryJournal
from seamline_chat._plugin_work import PluginWork
from seamline_chat._reloading import modules_forgotten
from seamline_chat._screen import Screen
from seamline_chat._view import View
from seamline_chat._wording import question_lines, short
from seamline_frontend import (
    Block,
    Command,
    Content,
    Extensions,
    Handle,
    Move,
    Variant,
    as_json,
    blocks,
    opened_in_place_of,
    problem,
)
from seamline_sessions import CannotResume, Conversation, NotFound, Sessions

Prompt = list[str | Image | File]
_CHANGING = (events.Notice, events.ToolFinished, events.Reply)  # after which a status or a panel may be another
_WAYS_TO_ANSWER = {"approval": ("approve", ""), "input": ("answer", " TEXT"), "result": ("answer", " --result JSON")}


class ChatState(Handle):
    """At most one piece of work, a run or the answering of another process's, goes on in the background."""

    sessions: Sessions
    conversation: Conversation
    durable: bool
    _tasks: TaskGroup
    _plugin_work: PluginWork

    def __init__(self, options: AgentOptions, tenant: str, owner: str | None, reasoning: bool) -> None:
        self.options, self.tenant, self.view = options, tenant, View(reasoning)
        self.agent = options.agent()
        self.variant = Variant(options)
        self.session_id, self.user = "", user_name()
        if owner == "":
            raise ConfigError("--user takes a name. Leave it out for none.")
        self.owner = owner or ""
        self.images: list[Image] = []
        self.result: RunResult[Any] | None = None
        self.leaving = self.busy = False
        self.began = 0.0
        self._own_commands: Mapping[str, Callable[..., Any]] = {}
        self._pinned_before: dict[str, list[Block]] = {}  # by name, what each pinned panel had when the last run ended
        self._is_acting = False
        self._scope: anyio.CancelScope | None = None
        self._is_answering = False  # for another process
        self._idle: anyio.Event | None = None

    @asynccontextmanager
    async def opened(self, screen: Screen, own_commands: Mapping[str, Callable[..., Any]]) -> AsyncIterator[None]:
        self.view.screen, self._own_commands = screen, own_commands
        await self.agent.__aenter__()
        try:
            await self._connect()
            self.view.extensions = await self._extensions_of(self.agent)
            async with anyio.create_task_group() as self._tasks:
                self._plugin_work = PluginWork(self, self.view, self._tasks)
                yield
        finally:
            await self.agent.__aexit__()

    async def _connect(self) -> None:
        """Call this whenever the agent or the session has changed."""
        screen = self.view.screen
        self.durable = not isinstance(await self.agent.journal(), MemoryJournal)
        self.conversation = Conversation(
            self.agent,
            self.session_id,
            tenant=self.tenant,
            user=self.owner or None,
            by=self.user,
            show=self._show_event,
            ask=screen.ask if screen.attended else None,
            options=self.options if self.durable else None,
            any_agent=True,
            as_recorded=True,
            change_folder=True,
        )
        self.sessions = await self.conversation.sessions()

    def _show_event(self, event: events.Event) -> None:
        self.view.show(event)
        if isinstance(event, _CHANGING):
            self.refresh()

    def require_idle(self) -> None:
        if self.busy:
            raise ConfigError("That cannot be used during a run. Wait for its end, or cancel it with Ctrl-C.")

    # The screen, for plugins

    @property
    def commands(self) -> Mapping[str, Command]:
        return self.view.extensions.commands

    def show(self, content: Content) -> None:
        self.view.draw(blocks(content))

    async def ask(self, text: str, choices: Sequence[str] = (), *, default: str = "") -> str | None:
        return await self.view.screen.ask_for_plugin(text, choices, default)

    def draft(self, text: str) -> None:
        self.view.screen.draft(text)

    def refresh(self) -> None:
        self._plugin_work.refresh()

    def count(self, usage: Usage) -> None:
        self.view.usage += usage

    # The agent

    async def _extensions_of(self, agent: Agent[Any]) -> Extensions:
        return await Extensions.collect(agent, partial(self.view.note, style="yellow"), self._own_commands)

    async def reconfigure(
        self,
        *,
        model: str | None = None,
        profile: str | None = None,
        options: Mapping[str, Any] | None = None,
        reload: bool = False,
    ) -> None:
        self.require_idle()
        variant = self.variant.changed(model, profile, options)
        with modules_forgotten(self.agent.folder) if reload else nullcontext():
            agent = variant.agent()
        agent = await opened_in_place_of(self.agent, agent)
        try:
            await agent.journal()
            extensions = await self._extensions_of(agent)
            self.require_idle()  # a plugin may have sent a message meanwhile
            with anyio.CancelScope(shield=True):
                self._plugin_work.stop()
                self.agent, agent = agent, self.agent
                self.variant, self.view.extensions = variant, extensions
                await self._connect()
                self._plugin_work.start()
        finally:
            with anyio.CancelScope(shield=True):
                await agent.__aexit__()

    # The session

    async def first_session(self, session_id: str | None, latest: bool = False) -> str:
        if not latest:
            return session_id or _new_id()
        found = await last_session(self.sessions.journal, self.tenant, self.owner)
        if found:
            return found
        for info in await self.sessions.list(limit=200):  # one from a program, the page or an editor has no folder
            if "folder" not in info.metadata and info.user == self.owner:
                return info.session_id
        raise ConfigError("There is no session to continue in this folder. Start one with a message.")

    async def open_session(self, session_id: str | None = None) -> None:
        with self._plugin_work.outliving():
            if session_id is None:
                await self.check_move(Move("new", self.session_id))
                await self.move(Move("new", self.session_id, _new_id()))
            else:
                await self.switch_to((await self.sessions.session(session_id)).session_id)
                await self.offer_unfinished()

    async def switch_to(self, session_id: str) -> None:
        move = Move("switch", self.session_id, session_id)
        await self.check_move(move)
        await self.move(move)

    async def check_move(self, move: Move) -> None:
        self.require_idle()
        await self.view.extensions.before_move(self, move)

    async def move(self, move: Move, warning: str = "") -> None:
        """Leave this session and enter `move.target`, once `check_move` has passed."""
        self._plugin_work.stop()
        try:
            await self.view.extensions.left(self, move)
            await self.wait()
            await self.enter(move.target, recall=move.kind != "fork")
        except BaseException:
            self._plugin_work.start()
            raise
        if warning:
            self.view.note(warning, "yellow")
        await self.announce(move)

    async def enter(self, session_id: str, *, recall: bool = True) -> None:
        with anyio.CancelScope(shield=True):
            self.session_id = session_id
            await self._connect()
        is_stored = await self.is_stored()
        self.view.usage = await self.sessions.usage(self.session_id) if is_stored else Usage()
        self.view.statuses, self.view.pinned = [], []
        self._pinned_before = await self._pinned()
        self.result = None
        self.view.note(f"Session {self.session_id}")
        if recall and self.view.screen.attended and is_stored:
            self.view.recall(await self.sessions.transcript(self.session_id))

    async def announce(self, move: Move) -> None:
        """Tell the plugins that the session has been entered."""
        try:
            await self.view.extensions.entered(self, move)
        finally:
            self._plugin_work.start()

    async def exit(self) -> None:
        """Wait for the run's end, and tell the plugins."""
        self.leaving = True
        self._plugin_work.stop()
        await self.wait()
        await self._connect()  # a conversation that was left would stop a plugin's `act` at once
        await self.view.extensions.left(self, Move("exit", self.session_id))
        await self.wait()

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
        if unfinished is None or self.busy:
            return
        if unfinished.questions and self.view.screen.attended:
            self.resume(unfinished.run_id)
        elif not (await self.sessions.started(unfinished.run_id)).is_act:  # a command's run cannot be resumed
            run = await self.sessions.run(unfinished.run_id)
            self.view.note(f"Run {run.run_id} is {run.status}. /resume continues it.", "yellow")

    # The run

    async def send(self, text: str, images: Sequence[Image] = ()) -> None:
        self.view.note(f"› {short(text)}")  # the user did not type it, and should know what was sent
        await self.submit(text, images)

    async def submit(self, text: str, attached: Sequence[Image | File] = ()) -> None:
        prompt: Prompt = [text, *attached, *self.images]
        if self._is_answering:
            raise ConfigError("Not sent, since a question is open. Answer it, or leave it with Ctrl-C.")
        if not self._is_acting and self.conversation.steer(prompt):
            self.view.note("  The model gets this at its next turn.")
        else:
            await self.wait()
            if self.leaving:
                raise ConfigError("Not sent, since the chat is ending.")
            self._start(partial(self._begin, prompt))
        self.images = []

    async def run_act(self, function: Callable[[Run], Any], **options: Any) -> RunResult[Any]:
        """In the background like any run, so that Ctrl-C and leaving reach it in the same way."""
        result: RunResult[Any] = RunResult("cancelled", "", self.session_id)

        async def work() -> None:
            nonlocal result
            result = await self.conversation.act(function, metadata=folder_metadata(), **options)

        self._is_acting = True
        self._start(work)
        self.view.shows_results = False
        with anyio.CancelScope(shield=True):
            await self.wait()
        self._is_acting = False
        return result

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
        while self._idle and not self._idle.is_set():
            await self._idle.wait()

    def _start(self, work: Callable[[], Awaitable[None]]) -> None:
        idle = self._idle = anyio.Event()
        scope = self._scope = anyio.CancelScope()
        self.busy, self.began = True, anyio.current_time()
        self.view.begin()
        self.refresh()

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
                self.refresh()
                idle.set()

        self._tasks.start_soon(guarded)

    async def _begin(self, prompt: Prompt) -> None:
        result = self.result = await self.conversation.send(prompt, metadata=folder_metadata())
        if isinstance(result.exception, SessionPaused) and self.view.screen.attended:
            self.view.note("This session is waiting for an answer. Your message follows it.", "yellow")
            await self.sessions.steer(result.exception.run_id, prompt)
            await self._resume(result.exception.run_id)
        elif isinstance(result.exception, SessionBusy) and not self.conversation.started:
            remedy = "Try again later, /resume to answer its questions, /cancel it, or /fork."
            self.view.note(f"Not sent: another process is running this session. {remedy}", "red")
        else:
            await self._report(result)

    async def _resume(self, run_id: str, *, allow_changed: bool = False) -> None:
        result = self.result = await self.conversation.resume(run_id, allow_changed=allow_changed, more_turns=True)
        refusal = None if self.conversation.started else result.exception
        if isinstance(refusal, CannotResume):
            await self._answer_for_another(run_id, str(refusal))
        elif isinstance(refusal, SessionBusy):
            await self._answer_for_another(run_id, f"Another process is running {run_id}.")
        elif isinstance(refusal, PolicyChanged) and not (await self.sessions.started(run_id)).origin:
            await self._answer_for_another(run_id, f"Only the program that started run {run_id} can resume it.")
        else:
            await self._report(result)
            if isinstance(result.exception, PolicyChanged):
                remedy = "/resume --allow-changed resumes with this chat's agent, and /cancel ends the run."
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

    async def _pinned(self) -> dict[str, list[Block]]:
        return {panel.name: content for panel, content in await self.view.extensions.pinned(self)}

    async def _report(self, result: RunResult[Any]) -> None:
        before, self._pinned_before = self._pinned_before, await self._pinned()
        changed = []
        for name, content in self._pinned_before.items():
            if as_json(content) != as_json(before.get(name)):
                changed += content
        self.view.end(result, result_json(result)["output"], changed)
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
            verb, text = _WAYS_TO_ANSWER[question.kind]
            flags = self.options.flags(self.tenant)
            self.view.note(f"kernel {verb} {shlex.quote(result.run_id)}{text} --question {question.id}{flags}", "")


def _new_id() -> str:
    return os.urandom(8).hex()
