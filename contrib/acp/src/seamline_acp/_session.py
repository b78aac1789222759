"""A session that the editor has open, and its prompt turns."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import anyio
from acp import Client, RequestError, schema
from pydantic import ValidationError

from seamline import (
    Agent,
    Answer,
    ConfigError,
    Message,
    PolicyChanged,
    Question,
    RunResult,
    SessionBusy,
    Stream,
    Text,
    events,
)
from seamline.cli import question_text, say, user_name
from seamline.journal import Journal, cancel_run, fold, inspect_run
from seamline_acp import _asking
from seamline_acp._agents import Agents
from seamline_acp._view import View
from seamline_sessions import Sessions

_COMMANDS = schema.AvailableCommandsUpdate(
    available_commands=[
        schema.AvailableCommand(name="resume", description="Go on with a run that paused, stopped or failed"),
        schema.AvailableCommand(name="cancel", description="Give up a run that paused, stopped or failed"),
    ]
)
_RESUME, _RESUME_CHANGED, _CANCEL = "/resume", "/resume --allow-changed", "/cancel"


@dataclass
class _Turn:
    stream: Stream[Any] | None = None
    cancelled: bool = False
    left: bool = False
    asking: bool = False
    shown: defaultdict[str, anyio.Event] = field(default_factory=lambda: defaultdict(anyio.Event))  # by question
    over: anyio.Event = field(default_factory=anyio.Event)


class Session:
    def __init__(
        self,
        client: Client,
        agents: Agents,
        agent: Agent[Any],
        journal: Journal,
        name: str,
        cwd: str,
        capabilities: schema.ClientCapabilities,
    ) -> None:
        self.id, self.agent, self._cwd = name, agent, cwd
        self._client, self._agents, self._journal = client, agents, journal
        self._forms = bool(capabilities.elicitation and capabilities.elicitation.form)
        shows_usage = bool(capabilities.session and capabilities.session.token_usage)
        self._view = View(client, journal, name, shows_usage=shows_usage)
        self._turn: _Turn | None = None
        self._dismissed = self._has_commands = False

    @property
    def busy(self) -> bool:
        return self._turn is not None

    async def replay(self) -> None:
        await self._view.replay(await self._journal.read("", self.id))
        await self._offer_commands()
        if run := await self._unfinished():
            await self._explain(run)

    async def prompt(self, message: Message) -> schema.PromptResponse:
        if self._turn:
            raise SessionBusy("This session is still answering a prompt. Wait for it, or cancel it.")
        turn = self._turn = _Turn()
        self._dismissed = False
        try:
            await self._offer_commands()
            result = await self._take(turn, message)
            if result and result.status not in ("cancelled", "completed") and not turn.cancelled:
                if result.status == "failed":
                    raise _failure(result)
                await self._explain(result)
            if turn.cancelled and result and result.status == "paused":
                await self._give_up()
            return _response(result, turn.cancelled or self._dismissed)
        finally:
            self._turn = None
            turn.over.set()

    async def cancel(self) -> None:
        if turn := self._turn:
            turn.cancelled = True
            if turn.stream:
                turn.stream.cancel()
        elif self._dismissed:  # the editor withdrew its question first, so the run has paused already
            self._dismissed = False
            await self._give_up()

    async def leave(self) -> None:
        """The editor has gone. A run at a question pauses there, and any other stops so that it can be resumed."""
        if turn := self._turn:
            turn.left, grace = True, self.agent.shutdown_grace
            with anyio.move_on_after(grace if turn.asking else 0):
                await turn.over.wait()
            if turn.stream and not turn.over.is_set():
                turn.stream.shut_down(grace)
            await turn.over.wait()

    async def wait(self) -> None:
        if self._turn:
            await self._turn.over.wait()

    async def _take(self, turn: _Turn, message: Message) -> RunResult[Any] | None:
        run = await self._unfinished()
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
        if run and (run.status == "paused" or run.questions):
            if question := _wanting_text(run.questions):
                if not only_text:
                    raise ConfigError("The agent is waiting for an answer, which can only be text. Send it as text.")
                return await self._resume(turn, run, {question.id: Answer(message.text, by=user_name())})
            return await self._resume(turn, run, steer=message)
        stream = self.agent.stream(
            message, session_id=self.id, approver=self._ask, by=user_name(), metadata={"cwd": self._cwd}
        )
        return await self._follow(turn, stream)

    async def _resume(
        self,
        turn: _Turn,
        run: RunResult[Any],
        answers: dict[str, Answer] | None = None,
        *,
        steer: Message | None = None,
        allow_changed: bool = False,
    ) -> RunResult[Any] | None:
        """A run that began elsewhere had another workspace or other servers, and ends with the agent that began it."""
        state = fold(await self._journal.read("", self.id)).run
        limit = state.max_turns or self.agent.max_turns
        more = state.turns + self.agent.max_turns if state.turns >= limit and run.status == "stopped" else None

        async def attempt(agent: Agent[Any]) -> RunResult[Any] | None:
            stream = agent.resume_stream(
                run.run_id, answers, approver=self._ask, by=user_name(), allow_changed=allow_changed, max_turns=more
            )
            if steer:
                stream.steer(steer)
            return await self._follow(turn, stream)

        result = await attempt(agent := self.agent)
        refused = result and isinstance(result.exception, PolicyChanged)
        if refused and (first := self._agents.that_began(state.started.origin)):
            result = await attempt(agent := first)
        if not (_is_held(result) and run.questions):
            return result
        if steer:
            await Sessions(self._journal).steer(run.run_id, steer)
            steer = None
        if not answers:
            if not (answers := await self._ask_for_another(turn, run.questions)):
                await self._explain(run)
                return None
            if not _is_held(result := await attempt(agent)):  # the holder has left meanwhile
                return result
        await self._view.note("The answer is stored, and the process that has the run goes on with it.")
        return None

    async def _ask_for_another(self, turn: _Turn, questions: Sequence[Question]) -> dict[str, Answer]:
        answers = {}
        for question in questions:
            turn.shown[question.id].set()
            if not turn.cancelled and (answer := await self._ask(question)) is not None:
                answers[question.id] = answer
        return answers

    async def _follow(self, turn: _Turn, stream: Stream[Any]) -> RunResult[Any] | None:
        if turn.cancelled or turn.left:
            return None
        turn.stream = stream
        async with stream:
            async for event in stream:
                await self._view.show(event)
                if isinstance(event, events.QuestionAsked):
                    turn.shown[event.question.id].set()
        return await stream.wait()

    async def _ask(self, question: Question) -> Answer | None:
        turn = self._turn
        assert turn
        turn.asking = True
        try:
            await turn.shown[question.id].wait()  # so that the editor has all that led to it
            if self._dismissed or turn.left:
                return None
            if question.kind == "approval":
                return await _asking.permission(self._client, self.id, question, await self._view.asking(question))
            return await _asking.form(self._client, self.id, question) if self._forms else None
        except _asking.Dismissed:
            self._dismissed = True
        except (RequestError, ValidationError) as error:
            say(f"The editor gave no usable answer to question {question.id}, which stays open: {error}")
        except ConnectionError:
            turn.left = True
        finally:
            turn.asking = turn.left  # once the editor has gone, the run is on its way to a pause
        return None

    async def _unfinished(self) -> RunResult[Any] | None:
        latest = await self._journal.runs("", session_id=self.id, limit=1)
        if latest and latest[0].status not in ("completed", "cancelled"):
            return await inspect_run(self._journal, latest[0].run_id)
        return None

    async def _give_up(self) -> None:
        if run := await self._unfinished():
            await cancel_run(self._journal, run.run_id)
            await self._view.abandon_calls()

    async def _explain(self, run: RunResult[Any]) -> None:
        if question := _wanting_text(run.questions):
            asked = f"{question.reason}\n\n{question.detail}".strip()
            await self._view.note("The agent asks this, and your next message is the answer:", asked)
        elif run.questions:
            waiting = "\n\n".join(map(question_text, run.questions))
            await self._view.note("The run is waiting for approval. Send `/resume` to decide, or `/cancel`.", waiting)
        elif run.status == "running":
            await self._view.note("A run is going on elsewhere, or was interrupted. If it was, send `/resume`.")
        else:
            why = run.stop_reason or run.error or ""
            await self._view.note(f"The run has {run.status}. Send `/resume` to go on, or a new message.", why)

    async def _offer_commands(self) -> None:
        """Not on `session/new`, since until that is answered the editor does not know the session's id."""
        if not self._has_commands:
            self._has_commands = True
            await self._view.send(_COMMANDS)


def _is_held(result: RunResult[Any] | None) -> bool:
    """By another process, as a chat that has a question on its screen. Any answers were stored for that one."""
    return result is not None and isinstance(result.exception, SessionBusy)


def _wanting_text(questions: Sequence[Question]) -> Question | None:
    return next((question for question in questions if question.kind == "input"), None)


def _failure(result: RunResult[Any]) -> RequestError:
    remedy = ""
    if isinstance(result.exception, PolicyChanged):
        remedy = f"\nHere, send {_RESUME_CHANGED} to go on with this agent, or {_CANCEL} to give the run up."
    return RequestError(-32603, f"{result.error}{remedy}", {"runId": result.run_id})


def _response(result: RunResult[Any] | None, cancelled: bool) -> schema.PromptResponse:
    reason: schema.StopReason = "end_turn"
    why = (result and result.stop_reason) or ""
    if cancelled or (result and result.status == "cancelled"):
        reason = "cancelled"
    elif why.startswith("max_turns"):
        reason = "max_turn_requests"
    elif "max_tokens" in why or "output limit" in why:
        reason = "max_tokens"
    elif "Denied by" in why or "refus" in why:
        reason = "refusal"
    return schema.PromptResponse(stop_reason=reason)
