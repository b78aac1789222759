"""A visit: one open page's stay with an agent. It is the `chat` that plugins' commands, status lines and panels get."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import anyio

from seamline import Agent, Answer, ConfigError, Image, Message, Plugin, Question, Run, RunResult
from seamline_frontend import Content, Extensions, Handle, Move, Table, as_json
from seamline_web._access import require_staff
from seamline_web._attempt import Action, Attempt
from seamline_web._claims import Claim
from seamline_web._context import RequestContext
from seamline_web._refusals import Refusal
from seamline_web._served import CHOSEN_MODEL, ModelChoice
from seamline_web._shapes import question_json

MAX_NEWS = 1_000


def new_id() -> str:
    return os.urandom(8).hex()


class Visit(Handle):
    """What plugins do with it becomes `news`, which the page fetches.

    Attributes:
        context: Of the visit's latest request, whose caller gives the `deps`.
        seen_at: When that came.
    """

    extensions: Extensions

    def __init__(self, context: RequestContext, session_id: str) -> None:
        self.id = new_id()
        self.context = context
        self.session_id = session_id
        self.tenant = context.tenant
        self.user = context.caller.by
        self.owner = context.user or ""
        self.staff = context.staff
        self.may_approve = context.may_approve
        self.model, self.settings = context.caller.model, context.caller.settings
        self.seen_at = anyio.current_time()
        self.news: deque[dict[str, Any]] = deque(maxlen=MAX_NEWS)
        self.has_entered = False
        self.session_is_deleted = False
        self._told = 0
        self._is_closed = False
        self._open_questions: dict[str, anyio.Event] = {}
        self._answers: dict[str, Answer] = {}
        self._background = anyio.CancelScope()
        self._collected_for: Agent[Any] | None = None
        self._restored_for = ""  # a session's id

    @property
    def agent(self) -> Agent[Any]:  # type: ignore[override]
        return self.context.served_in(self.session_id).agent

    @property
    def busy(self) -> bool:  # type: ignore[override]
        return self._attempt_under_way() is not None

    def _attempt_under_way(self) -> Attempt | None:
        for attempt in self.context.service.runner.attempts():
            is_ours = attempt.key[:2] == (self.agent.name, self.tenant) and attempt.session_id == self.session_id
            if is_ours and not attempt.done.is_set():
                return attempt
        return None

    async def collect(self) -> None:
        """Gather the plugins' commands and panels, if the session's agent is another than last time."""
        if self._restored_for != self.session_id:
            self._restored_for = self.session_id
            try:
                await self.context.restore_choice(self.session_id)
            except ConfigError as error:  # the visit goes on, so that another model can be chosen
                self._warn(str(error))
        served = self.context.served_in(self.session_id)
        if served.agent is self._collected_for:
            return
        self.extensions = await Extensions.collect(served.host, self._warn, {"help": self._help}, has_buttons=True)
        self._collected_for = served.agent
        if self.has_entered:
            self._restart_background()

    def _help(self, chat: Handle, text: str) -> Table:
        """List the commands."""
        return Table([(f"/{command.usage}", command.help) for command in self.extensions.commands.values()])

    async def session_state(self, plugin: Plugin) -> dict[str, Any]:
        stored = await self.context.stored(self.session_id)  # which the page has had read already
        return deepcopy(stored.state.plugin_state.get(self.agent.wiring.name_of(plugin), {}))

    # Telling and asking

    def _tell(self, type: str, **data: Any) -> None:
        self._told += 1
        self.news.append({"number": self._told, "type": type, **data})

    def _warn(self, text: str) -> None:
        self._tell("problem", text=text)

    def show(self, content: Content) -> None:
        self._tell("show", content=as_json(content))

    def draft(self, text: str) -> None:
        self._tell("draft", text=str(text))

    def refresh(self) -> None:
        if not (self.news and self.news[-1]["type"] == "refresh"):
            self._tell("refresh")

    async def ask(self, text: str, choices: Sequence[str] = (), *, default: str = "") -> str | None:
        answer = await self._put("ask", text=text, choices=list(choices), default=default)
        if answer is not None and isinstance(answer.value, str) and (not choices or answer.value in choices):
            return answer.value
        return None

    async def _ask_for_run(self, question: Question) -> Answer | None:
        return await self._put("question", question=question_json(question))

    async def _put(self, type: str, **data: Any) -> Answer | None:
        if self._is_closed:
            return None
        id = new_id()
        self._open_questions[id] = anyio.Event()
        self._tell(type, id=id, **data)
        try:
            await self._open_questions[id].wait()
            return self._answers.pop(id, None)
        finally:
            del self._open_questions[id]
            self._tell("dismiss", id=id)

    def answer(self, id: str, answer: Answer | None) -> None:
        answered = self._open_questions.get(id)
        if answered is None or answered.is_set():
            raise Refusal(404, f"There is no open question {id!r:.80}. It may have been answered already.")
        if answer is not None:
            self._answers[id] = answer
        answered.set()

    # Runs

    async def send(self, text: str, images: Sequence[Image] = ()) -> None:
        message = Message.user([text, *images] if text else list(images))
        attempt = self._attempt_under_way()
        if attempt and await self._may_reach(attempt) and attempt.conversation.steer(message):
            return
        if attempt:
            await attempt.done.wait()
        run_id = new_id()
        options = await self.context.run_options(self.session_id, None, {})
        options |= {"run_id": run_id, "metadata": Claim(run_id).as_metadata()}
        await self._start(run_id, lambda conversation: conversation.send(message, **options))

    async def _may_reach(self, attempt: Attempt) -> bool:
        await attempt.decided.wait()  # by then its session is stored, with an owner
        return not await self.context.is_anothers(self.session_id)

    async def run_act(self, function: Callable[[Run], Any], **options: Any) -> RunResult[Any]:
        # It may write a mode or a grant into the session's state, which no gate would see.
        self.context.service.access.require_approver(self.context.caller, "use a command that acts in the session")
        options = await self.context.run_options(self.session_id, None, {}) | options
        run_id = new_id()
        attempt = await self._start(
            run_id, lambda conversation: conversation.act(function, run_id=run_id, **options), self._ask_for_run
        )
        await attempt.done.wait()
        if attempt.outcome is None:
            raise attempt.refusal or ConfigError("The command's run gave no result.")
        return attempt.outcome

    async def _start(self, run_id: str, action: Action, ask: Any = None) -> Attempt:
        context = self.context
        attempt = context.attempt(run_id, self.session_id, None, ask)
        context.service.runner.start(attempt, action)
        await attempt.decided.wait()
        if attempt.refusal:
            raise attempt.refusal
        self._tell("run", run_id=run_id, session_id=self.session_id)
        return attempt

    async def reconfigure(
        self,
        *,
        model: str | None = None,
        profile: str | None = None,
        options: Mapping[str, Any] | None = None,
        reload: bool = False,
    ) -> None:
        if reload:
            raise ConfigError("A server does not reload code, since all its callers share that. Restart it.")
        self._require_idle()
        context, session_id = self.context, self.session_id
        if profile or options:
            require_staff(context.caller, "change the agent's profile or options")
        if not context.staff and model != context.usual_model:
            context.service.access.check_model(model)
        variants, current = context.service.variants, context.served_in(session_id)
        changed = await variants.changed(current, model, profile, options)
        choice = None if profile else current.choice  # a profile brings its own model
        if model or changed.agent.model != current.agent.model:
            choice = ModelChoice(model=changed.agent.model or "", by_staff=context.staff)
        variants.by_session[context.key(session_id)] = replace(changed, choice=choice)
        if await context.journal.find_session(self.tenant, session_id):  # or else its first run stores the choice
            await context.journal.annotate(self.tenant, session_id, {CHOSEN_MODEL: choice})
        await self.collect()
        self.refresh()

    def _require_idle(self) -> None:
        if self.busy:
            raise ConfigError("This cannot be done during a run. Wait for its end, or cancel it.")

    # Moving between sessions

    async def open_session(self, session_id: str | None = None) -> None:
        self._require_idle()
        # A plugin's background work may be the caller, and leaving the session cancels that.
        with anyio.CancelScope(shield=True):
            await self.go_to(session_id)

    async def go_to(self, session_id: str | None) -> None:
        if session_id is not None:
            await self.context.session(session_id)
        move = Move("switch" if session_id else "new", self.session_id, session_id or "")
        await self.check(move)
        await self.move(replace(move, target=session_id or new_id()))

    async def check(self, move: Move) -> None:
        """Raises if a plugin keeps the user in the session."""
        if self.has_entered and not self.session_is_deleted:
            await self.extensions.before_move(self, move)

    async def move(self, move: Move) -> None:
        await self._leave(move)
        variants, key = self.context.service.variants.by_session, self.context.key
        if move.kind in ("new", "fork", "rewind") and key(move.source) in variants:
            variants[key(move.target)] = variants[key(move.source)]
        self.session_id, self.session_is_deleted = move.target, False
        self._tell("session", session_id=self.session_id, is_new=move.kind == "new")
        await self.collect()
        await self.enter(move)

    async def enter(self, move: Move) -> None:
        self.has_entered = True
        await self.extensions.entered(self, move)
        self._restart_background()

    async def _leave(self, move: Move) -> None:
        self._background.cancel()
        if self.has_entered:
            self.has_entered = False
            await self.extensions.left(self, move)

    async def close(self) -> None:
        self._is_closed = True
        for answered in self._open_questions.values():
            answered.set()
        await self._leave(Move("exit", self.session_id))

    def _restart_background(self) -> None:
        async def work(scope: anyio.CancelScope) -> None:
            with scope:
                await self.extensions.background(self)

        self._background.cancel()
        if not self._is_closed:
            self._background = anyio.CancelScope()
            self.context.service.tasks.start_soon(work, self._background)
