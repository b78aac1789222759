"""A session that the editor has open, and its prompt turns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import anyio
from acp import Client, RequestError, schema
from pydantic import ValidationError

from seamline import Agent, Answer, ConfigError, Message, PolicyChanged, Question, RunResult, SessionBusy, Text
from seamline.cli import AgentOptions, question_text, say, typed_answer, user_name
from seamline.journal import answer_run
from seamline_acp._asking import Asker, Dismissed
from seamline_acp._handle import EditorHandle
from seamline_acp._menus import Menus
from seamline_acp._view import View
from seamline_frontend import Content, Handle, Move, Variant, blocks, is_command, mode_command, model_command, problem
from seamline_sessions import CannotResume, Conversation, Sessions

_RESUME_CHANGED, _CANCEL = "/resume --allow-changed", "/cancel"
_STORED = "The answer is stored, and the process that has the run will resume it."
_STOP_REASONS: dict[str | None, schema.StopReason] = {  # by a result's `stop_kind`
    "max_turns": "max_turn_requests",
    "output_limit": "max_tokens",
    "refusal": "refusal",
    "guardrail": "refusal",
}


@dataclass
class _Turn:
    cancelled: bool = False
    allow_changed: bool | None = None
    """Set by /resume, whose run is executed once the command has returned."""
    command: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    over: anyio.Event = field(default_factory=anyio.Event)


class Session:
    """`options` are the command's flags, and `flags` those that built `agent`, with the editor's folder and servers."""

    def __init__(
        self,
        client: Client,
        options: AgentOptions,
        flags: AgentOptions,
        agent: Agent[Any],
        sessions: Sessions,
        name: str,
        cwd: str,
        capabilities: schema.ClientCapabilities,
    ) -> None:
        self.id = name
        self.agent = agent
        self._cwd = cwd
        self._asker = Asker(client, name, has_forms=bool(capabilities.elicitation and capabilities.elicitation.form))
        shows_usage = bool(capabilities.session and capabilities.session.token_usage)
        self._view = View(client, sessions, name, cwd, shows_usage=shows_usage)
        self._conversation = Conversation(
            agent,
            name,
            user=sessions.user,
            by=user_name(),
            show=self._view.show,
            ask=self._ask,
            options=options,
            any_agent=True,
        )
        self._chat = EditorHandle(self._conversation, self._view, self._asker, Variant(flags), self._adopt)
        self.menus = Menus()
        self._choosing = anyio.Lock()
        self._turn: _Turn | None = None
        self._dismissed = False  # whether the editor has withdrawn a question of the latest turn
        self._left = False
        self._offered: list[schema.AvailableCommand] | None = None
        self._has_entered = False

    @property
    def busy(self) -> bool:
        return self._turn is not None

    async def collect(self) -> None:
        """Take what the agent's plugins add. Call it before anything else."""
        own = {
            "resume [--allow-changed]": self._resume_command,
            "cancel": self._cancel_command,
            "model [MODEL]": model_command,
            "mode [MODE]": self._mode_command,
        }
        await self._view.use(self._chat, own)
        await self.menus.read(self.agent, self._view.extensions.modes)

    async def choose(self, menu_id: str | None, value: object) -> None:
        """Take a choice from one of the editor's menus."""
        async with self._choosing:
            if self._turn:
                raise SessionBusy("This cannot be changed while a prompt is answered. Wait for its end, or cancel it.")
            await self.menus.choose(self._chat, menu_id, value)

    async def replay(self) -> None:
        await self._view.replay()
        await self.offer_commands()
        run = await self._conversation.unfinished()
        if run:
            await self._explain(run)

    async def prompt(self, message: Message) -> schema.PromptResponse:
        if self._turn:
            raise SessionBusy("This session is still answering a prompt. Wait for it, or cancel it.")
        turn = self._turn = _Turn()
        self._dismissed = False
        try:
            async with self._choosing:  # a choice that was made just before holds for this prompt
                pass
            async with self._chat.turn():
                await self.offer_commands()
                if not self._has_entered:  # only now, since a plugin may ask something
                    self._has_entered = True
                    await self._view.extensions.entered(self._chat, Move("start", target=self.id))
                result = await self._command_or_message(turn, message)
                while self._chat.unsent and not self._left and (result is None or result.status == "completed"):
                    await self._view.flush()
                    result = await self._take(turn, self._chat.unsent.pop(0))
                await self.offer_commands()
            return schema.PromptResponse(stop_reason=await self._conclude(turn, result))
        finally:
            self._turn = None
            turn.over.set()

    async def cancel(self) -> None:
        """End the turn's run for good."""
        if self._turn:
            self._turn.cancelled = True
            self._conversation.interrupt()
            self._chat.stop_asking()
            if not self._chat.busy:  # otherwise the command's run ends it
                self._turn.command.cancel()
        elif self._dismissed:  # the editor withdrew its question first, so the run has paused already
            self._dismissed = False
            await self._give_up()

    async def leave(self) -> None:
        """The editor has gone. A run at a question pauses there, and any other stops so that it can be resumed."""
        self._left = True
        self._chat.stop_asking()
        turn = self._turn
        while turn and not turn.over.is_set():
            # The first call may only end a question. A tool that runs beside it then keeps the run from pausing.
            self._conversation.leave()
            with anyio.move_on_after(max(self.agent.shutdown_grace, 1)):
                await turn.over.wait()
            turn.command.cancel()
        if self._has_entered:
            self._has_entered = False
            await self._view.extensions.left(self._chat, Move("exit", self.id))

    async def _command_or_message(self, turn: _Turn, message: Message) -> RunResult[Any] | None:
        """A line that names no command is a message, as an answer such as /tmp must be."""
        extensions, line = self._view.extensions, message.text.strip()
        is_known = is_command(line) and line[1:].split()[0] in extensions.commands
        if not (is_known and all(isinstance(part, Text) for part in message.parts)):
            return await self._take(turn, message)
        if turn.cancelled:
            return None
        try:
            with turn.command:
                self._view.queue(blocks(await extensions.run_command(self._chat, line)))
        except Exception as error:
            self._view.queue(problem(error))
        await self._view.update_plan()
        if turn.allow_changed is None:
            return None
        run = await self._conversation.unfinished()
        if run is None:
            await self._view.note("This session has no unfinished run.")
            return None
        with self._chat.running():
            return await self._resume(turn, run, allow_changed=turn.allow_changed)

    def _resume_command(self, chat: Handle, text: str) -> None:
        """Go on with a run that paused, stopped or failed"""
        if text not in ("", "--allow-changed"):
            raise ConfigError("/resume takes nothing but --allow-changed.")
        if self._turn:
            self._turn.allow_changed = bool(text)

    async def _cancel_command(self, chat: Handle, text: str) -> str:
        """Give up a run that paused, stopped or failed"""
        if await self._conversation.unfinished() is None:
            return "This session has no unfinished run."
        await self._give_up()
        return "The run is cancelled."

    async def _mode_command(self, chat: Handle, text: str) -> Content:
        """Show or change what the agent may do without asking"""
        return await mode_command(chat, text, self._view.extensions.modes)

    async def _adopt(self, agent: Agent[Any]) -> None:
        old = self.agent
        self.agent = self._conversation.agent = self._chat.agent = agent
        self._offered = None
        with anyio.CancelScope(shield=True):
            await old.__aexit__()
            await self.collect()
            await self.offer_commands()
            await self._view.send(schema.ConfigOptionUpdate(config_options=self.menus.options))
            modes = self.menus.mode_state
            if modes:
                await self._view.send(schema.CurrentModeUpdate(current_mode_id=modes.current_mode_id))

    async def _take(self, turn: _Turn, message: Message) -> RunResult[Any] | None:
        run = await self._conversation.unfinished()
        if turn.cancelled:
            return None
        with self._chat.running():
            if not (run and (run.status == "paused" or run.questions)):
                return await self._conversation.send(message, metadata={"cwd": self._cwd})
            question = _wanting_text(run.questions)
            if question is None:
                return await self._resume(turn, run, steer=message)
            if not all(isinstance(part, Text) for part in message.parts):
                raise ConfigError("The agent is waiting for an answer, which can only be text. Send it as text.")
            answer = Answer(message.text, by=user_name())
            if question.kind == "result":
                answer = typed_answer(question, message.text.strip())
            return await self._resume(turn, run, {question.id: answer})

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
                return await self._asker.permission(question, await self._view.asking(question))
            if question.kind == "result":
                return await self._asker.result(question)
            return await self._asker.input(question)
        except Dismissed:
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
        if question and question.kind == "result":
            note = "Your next message is this call's result, as JSON, or `n` to refuse:"
            await self._view.note(note, question_text(question))
        elif question:
            asked = f"{question.reason}\n\n{question.detail}".strip()
            if question.choices:
                asked += f"\n\nOne of: {', '.join(question.choices)}"
            await self._view.note("The agent asks this, and your next message is the answer:", asked)
        elif run.questions:
            waiting = "\n\n".join(map(question_text, run.questions))
            await self._view.note("The run is waiting for approval. Send `/resume` to decide, or `/cancel`.", waiting)
        elif run.status != "running":
            why = run.stop_reason or run.error or ""
            await self._view.note(f"The run has {run.status}. Send `/resume` to continue, or a new message.", why)
        elif await self._last_status() == "interrupted":
            await self._view.note("The run was interrupted. Send `/resume` to continue, or a new message.")
        else:
            await self._view.note("A run is in progress elsewhere. Load the session again to see how it ends.")

    async def _last_status(self) -> str | None:
        last = await self._conversation.last_run()
        return last.status if last else None

    async def offer_commands(self) -> None:
        """Tell the editor of the commands, unless it has them. A handoff may change them."""
        await self._view.extensions.follow(self._chat)
        offered = []
        for name, command in self._view.extensions.commands.items():
            hint = command.usage.partition(" ")[2]
            takes = schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=hint)) if hint else None
            offered.append(schema.AvailableCommand(name=name, description=command.help, input=takes))
        if offered != self._offered:
            self._offered = offered
            await self._view.send(schema.AvailableCommandsUpdate(available_commands=offered))


def _wanting_text(questions: Sequence[Question]) -> Question | None:
    return next((question for question in questions if question.kind != "approval"), None)


def _failure(result: RunResult[Any]) -> RequestError:
    remedy = ""
    if isinstance(result.exception, PolicyChanged):
        remedy = f"\nHere, send {_RESUME_CHANGED} to resume with this agent, or {_CANCEL} to give the run up."
    elif isinstance(result.exception, CannotResume):
        remedy = f"\nHere, send {_CANCEL} to give the run up."
    return RequestError(-32603, f"{result.error}{remedy}", {"runId": result.run_id})
