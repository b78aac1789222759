"""A session that the editor has open, and its prompt turns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import anyio
from acp import Client, RequestError, schema
from pydantic import ValidationError

from seamline import Agent, Answer, ConfigError, Message, PolicyChanged, Question, RunResult, SessionBusy, Text
from seamline.cli import AgentOptions, question_text, say, user_name
from seamline.journal import answer_run
from seamline_acp import _asking
from seamline_acp._view import View
from seamline_sessions import CannotResume, Conversation, Sessions

_COMMANDS = schema.AvailableCommandsUpdate(
    available_commands=[
        schema.AvailableCommand(name="resume", description="Go on with a run that paused, stopped or failed"),
        schema.AvailableCommand(name="cancel", description="Give up a run that paused, stopped or failed"),
    ]
)
_RESUME, _RESUME_CHANGED, _CANCEL = "/resume", "/resume --allow-changed", "/cancel"
_STORED = "The answer is stored, and the process that has the run goes on with it."
_STOP_REASONS: dict[str | None, schema.StopReason] = {  # by a result's `stop_kind`
    "max_turns": "max_turn_requests",
    "output_limit": "max_tokens",
    "refusal": "refusal",
    "guardrail": "refusal",
}


@dataclass
class _Turn:
    cancelled: bool = False
    over: anyio.Event = field(default_factory=anyio.Event)


class Session:
    def __init__(
        self,
        client: Client,
        options: AgentOptions,
        agent: Agent[Any],
        sessions: Sessions,
        name: str,
        cwd: str,
        capabilities: schema.ClientCapabilities,
    ) -> None:
        self.id = name
        self.agent = agent
        self._cwd = cwd
        self._client = client
        self._forms = bool(capabilities.elicitation and capabilities.elicitation.form)
        shows_usage = bool(capabilities.session and capabilities.session.token_usage)
        self._view = View(client, sessions, name, shows_usage=shows_usage)
        self._conversation = Conversation(
            agent, name, by=user_name(), show=self._view.show, ask=self._ask, options=options, any_agent=True
        )
        self._turn: _Turn | None = None
        self._dismissed = False  # whether the editor has withdrawn a question of the latest turn
        self._left = False
        self._has_commands = False

    @property
    def busy(self) -> bool:
        return self._turn is not None

    async def replay(self) -> None:
        await self._view.replay()
        await self._offer_commands()
        run = await self._conversation.unfinished()
        if run:
            await self._explain(run)

    async def prompt(self, message: Message) -> schema.PromptResponse:
        if self._turn:
            raise SessionBusy("This session is still answering a prompt. Wait for it, or cancel it.")
        turn = self._turn = _Turn()
        self._dismissed = False
        try:
            await self._offer_commands()
            result = await self._take(turn, message)
            return schema.PromptResponse(stop_reason=await self._conclude(turn, result))
        finally:
            self._turn = None
            turn.over.set()

    async def cancel(self) -> None:
        """End the turn's run for good."""
        if self._turn:
            self._turn.cancelled = True
            self._conversation.interrupt()
        elif self._dismissed:  # the editor withdrew its question first, so the run has paused already
            self._dismissed = False
            await self._give_up()

    async def leave(self) -> None:
        """The editor has gone. A run at a question pauses there, and any other stops so that it can be resumed."""
        self._left = True
        turn = self._turn
        while turn and not turn.over.is_set():
            # The first call may only end a question. A tool that runs beside it then keeps the run from pausing.
            self._conversation.leave()
            with anyio.move_on_after(max(self.agent.shutdown_grace, 1)):
                await turn.over.wait()

    async def _take(self, turn: _Turn, message: Message) -> RunResult[Any] | None:
        run = await self._conversation.unfinished()
        if turn.cancelled:
            return None
        only_text = all(isinstance(part, Text) for part in message.parts)
        command = " ".join(message.text[:100].split()) if only_text else ""
        if command in (_RESUME, _RESUME_CHANGED, _CANCEL):
            if run is None:
                await self._view.note("This session has no unfinished run.")
            elif command == _CANCEL:
                await self._give_up()
                await self._view.note("The run is cancelled.")
            else:
                return await self._resume(turn, run, allow_changed=command == _RESUME_CHANGED)
            return None
        if not (run and (run.status == "paused" or run.questions)):
            return await self._conversation.send(message, metadata={"cwd": self._cwd})
        question = _wanting_text(run.questions)
        if question is None:
            return await self._resume(turn, run, steer=message)
        if not only_text:
            raise ConfigError("The agent is waiting for an answer, which can only be text. Send it as text.")
        return await self._resume(turn, run, {question.id: Answer(message.text, by=user_name())})

    async def _resume(
        self,
        turn: _Turn,
        run: RunResult[Any],
        answers: dict[str, Answer] | None = None,
        *,
        steer: Message | None = None,
        allow_changed: bool = False,
    ) -> RunResult[Any] | None:
        conversation = self._conversation
        sessions = await conversation.sessions()
        if run.questions and await sessions.journal.is_leased("", self.id):
            # Another process has the run, as a chat that shows the question does. It needs nothing but the answers.
            if steer:
                await sessions.steer(run.run_id, steer)
                steer = None
            if answers:
                await answer_run(sessions.journal, run.run_id, answers)
            else:
                answers = await conversation.answer_for_another(run.run_id)
            if not answers or turn.cancelled:
                return await conversation.unfinished()
            if await self._last_status() not in ("paused", "interrupted"):  # or else it has left meanwhile
                await self._view.note(_STORED)
                return None
        result = await conversation.resume(
            run.run_id, answers, steer=steer, allow_changed=allow_changed, more_turns=True
        )
        if answers and isinstance(result.exception, SessionBusy):
            await self._view.note(_STORED)
            return None
        return result

    async def _conclude(self, turn: _Turn, result: RunResult[Any] | None) -> schema.StopReason:
        if turn.cancelled:
            if result and result.status == "paused":
                await self._give_up()
            return "cancelled"
        if result and result.status == "failed":
            raise _failure(result)
        if result and result.status not in ("cancelled", "completed"):
            await self._explain(result)
        if self._dismissed or self._left or (result and result.status == "cancelled"):
            return "cancelled"
        return _STOP_REASONS.get(result.stop_kind if result else None, "end_turn")

    async def _ask(self, question: Question) -> Answer | None:
        if self._dismissed or (self._turn and self._turn.cancelled):
            return None
        try:
            if question.kind == "approval":
                return await _asking.permission(self._client, self.id, question, await self._view.asking(question))
            if self._forms:
                return await _asking.form(self._client, self.id, question)
        except _asking.Dismissed:
            self._dismissed = True
        except (RequestError, ValidationError) as error:
            say(f"The editor gave no usable answer to question {question.id}, which stays open: {error}")
        except ConnectionError:
            await anyio.sleep_forever()  # `leave` follows, and pauses a run that it finds at a question
        return None

    async def _give_up(self) -> None:
        await self._conversation.cancel()
        await self._view.abandon_calls()

    async def _explain(self, run: RunResult[Any]) -> None:
        question = _wanting_text(run.questions)
        if question:
            asked = f"{question.reason}\n\n{question.detail}".strip()
            await self._view.note("The agent asks this, and your next message is the answer:", asked)
        elif run.questions:
            waiting = "\n\n".join(map(question_text, run.questions))
            await self._view.note("The run is waiting for approval. Send `/resume` to decide, or `/cancel`.", waiting)
        elif run.status != "running":
            why = run.stop_reason or run.error or ""
            await self._view.note(f"The run has {run.status}. Send `/resume` to go on, or a new message.", why)
        elif await self._last_status() == "interrupted":
            await self._view.note("The run was interrupted. Send `/resume` to go on, or a new message.")
        else:
            await self._view.note("A run is going on elsewhere. Load the session again to see how it ends.")

    async def _last_status(self) -> str | None:
        last = await self._conversation.last_run()
        return last.status if last else None

    async def _offer_commands(self) -> None:
        """Not on `session/new`, since until that is answered the editor does not know the session's id."""
        if not self._has_commands:
            self._has_commands = True
            await self._view.send(_COMMANDS)


def _wanting_text(questions: Sequence[Question]) -> Question | None:
    return next((question for question in questions if question.kind == "input"), None)


def _failure(result: RunResult[Any]) -> RequestError:
    remedy = ""
    if isinstance(result.exception, PolicyChanged):
        remedy = f"\nHere, send {_RESUME_CHANGED} to go on with this agent, or {_CANCEL} to give the run up."
    elif isinstance(result.exception, CannotResume):
        remedy = f"\nHere, send {_CANCEL} to give the run up."
    return RequestError(-32603, f"{result.error}{remedy}", {"runId": result.run_id})
