"""A run's stretch in this process, from its start or resumption to its end, turned into a feed."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from pydantic_core import to_jsonable_python

from seamline import Answer, Call, JournalError, Question, RunResult, events
from seamline_sessions import Conversation, Line, StoredRun
from seamline_web._access import DepsFor
from seamline_web._feed import Feed
from seamline_web._guard import Caller
from seamline_web._messages import MessageCursor, shown
from seamline_web._protocols.declared import Declared, declared_now
from seamline_web._readings import Readings
from seamline_web._refusals import log
from seamline_web._served import CHOSEN_MODEL, Served
from seamline_web._shapes import question_json, result_json, usage_json

Action = Callable[[Conversation], Awaitable[RunResult[Any]]]
_Delta = events.TextDelta | events.ReasoningDelta | events.ArgumentsDelta | events.PartialOutput
_AFTER_A_COMMIT = (events.Reply, events.ToolStarted, events.ToolFinished, events.QuestionAsked)


class Attempt:
    """One `send`, `act` or `resume` of a conversation.

    Args:
        stored: The run as it was read just before, if it exists already.
        ask: Gets the questions of a command's run, which cannot pause. Such a run's result is kept in `outcome`.
        deps_for: Gives the deps of a run whose owner is not the caller, or brought none.

    Attributes:
        listener: Gets each event as it is, for a reader that speaks another protocol.
        declared: What an AG-UI client has declared, for the agent's `ag_ui` plugin.
        decided: Set once the run has started or was refused. `refusal` is then the reason, if it was.
        done: Set once `result` is there.
        quotes_held_text: Whether the feed has a guardrail's question, whose text may since have been denied.
    """

    def __init__(
        self,
        served: Served,
        readings: Readings,
        caller: Caller,
        run_id: str,
        session_id: str,
        stored: StoredRun | None = None,
        ask: Callable[[Question], Awaitable[Answer | None]] | None = None,
        deps_for: DepsFor | None = None,
    ) -> None:
        self.key = (served.agent.name, caller.tenant, run_id)
        self.run_id = run_id
        self.caller = caller
        self.conversation = Conversation(
            served.agent,
            session_id,
            tenant=caller.tenant,
            user=caller.user,
            staff=caller.staff,
            by=caller.by,
            deps=caller.deps,
            deps_for=deps_for,
            show=self._show,
            ask=ask,
            options=served.options,
        )
        self.feed = Feed()
        self.listener: Callable[[events.Event], None] | None = None
        self.declared: Declared | None = None
        self.decided = anyio.Event()
        self.done = anyio.Event()
        self.result: dict[str, Any] = {}
        self.outcome: RunResult[Any] | None = None
        self.refusal: BaseException | None = None
        self.ended_at = math.inf
        self.quotes_held_text = False
        self._extensions = served.extensions
        self._choice = served.choice
        self._is_a_commands = ask is not None
        self._readings = readings
        self._cursor: MessageCursor | None = None
        self._earlier_messages = sum(not line.aside for line in stored.lines()) if stored else 0
        self._replies_due = Counter[str]()  # by run, replies whose deltas are in the feed, and whose message is not
        self._speaker = ""  # the run whose text is the answer
        self._between_replies = True

    @property
    def session_id(self) -> str:
        return self.conversation.session_id

    @property
    def started(self) -> bool:
        return self.conversation.started

    async def execute(self, action: Action) -> None:
        declared_now.set(self.declared)  # in this attempt's own task
        try:
            self._readings.share(await self.conversation.agent.journal(), self.caller.tenant, self.session_id)
            outcome = await action(self.conversation)
            if self._is_a_commands:  # otherwise a kept feed would keep the whole session alive
                self.outcome = outcome
        except Exception as error:  # it must not end the server
            self.refusal = error
        finally:
            self._cursor = None  # a kept feed must not keep the whole session alive
            self.listener = self.declared = None
            self.ended_at = time.time()
            self.feed.close()
            self.decided.set()
            self.done.set()

    async def _show(self, event: events.Event) -> None:
        try:
            if self.listener:
                self.listener(event)
            if isinstance(event, _Delta):
                await self._publish_delta(event)
            else:
                await self._publish(event)
        except Exception:  # what a plugin put in an event must not end the run
            log.exception("A %s event of run %s could not be sent.", event.type, self.run_id)

    async def _publish_delta(self, event: _Delta) -> None:
        foreground = event.run_id == self._speaker
        if foreground and self._between_replies:
            self._between_replies = False
            await self._publish_messages()
            if event.path:  # a member's earlier reply is no message, so nothing has replaced its draft
                self.feed.add("discard", path=event.path, foreground=True)
        place = {**_origin(event), "foreground": foreground}
        if isinstance(event, events.PartialOutput):
            self.feed.add_latest("partial_output", value=event.value, **place)
        elif isinstance(event, events.ArgumentsDelta):
            self.feed.add_delta("arguments", event.text, call_id=event.call_id, name=event.name, **place)
        else:
            self.feed.add_delta(event.type.removesuffix("_delta"), event.text, **place)

    async def _publish_messages(self) -> None:
        cursor = self._cursor
        if cursor is None:
            return
        try:
            await cursor.read()
        except JournalError as error:
            log.warning("The messages of run %s could not be read: %s", self.run_id, error)
        for message in cursor.take(self._claim_reply):
            self.feed.add("message", message=message)

    def _claim_reply(self, line: Line, place: int) -> bool:
        """The journal may be ahead of the events, and a reply must not overtake its own deltas."""
        if place < self._earlier_messages or self.result:
            return True
        if self._replies_due[line.run_id] < 1:
            return False
        self._replies_due[line.run_id] -= 1
        return True

    async def _publish(self, event: events.Event) -> None:
        add, path, origin = self.feed.add, event.path, _origin(event)
        if isinstance(event, events.Reply):
            self._between_replies |= event.run_id == self._speaker
            self._replies_due[event.run_id] += 1
        if isinstance(event, _AFTER_A_COMMIT) and (not path or event.run_id == self._speaker):
            await self._publish_messages()
        match event:
            case events.Started():
                await self._publish_start(event)
            case events.Discard():
                add("discard", **origin, foreground=event.run_id == self._speaker)
            case events.ToolStarted():
                drawn = shown(self._extensions.render_call(Call(event.name, event.arguments, id=event.call_id)))
                add(
                    "tool_started",
                    call_id=event.call_id,
                    name=event.name,
                    arguments=event.arguments,
                    defaults=event.defaults,
                    **origin,
                    **drawn,
                )
            case events.ToolProgress():
                add("tool_progress", call_id=event.call_id, text=event.text, fraction=event.fraction, **origin)
            case events.ToolFinished(result=result):
                ending = {"is_error": result.is_error, "outcome": result.outcome}
                add("tool_finished", call_id=result.call_id, name=result.name, **ending, **origin)
            case events.QuestionAsked():
                self.quotes_held_text |= _is_a_guardrails(event.question)
                add("question", question=question_json(event.question))
            case events.QuestionAnswered():
                answer = event.answer
                changes = {"arguments": answer.arguments} if answer.arguments else {}
                add("answered", question_id=event.question.id, value=answer.value, by=answer.by, **changes)
            case events.UsageCounted():
                add("usage", usage=usage_json(event.usage), model=event.model, path=path)
            case events.Notice():
                data = to_jsonable_python(event.data, inf_nan_mode="strings", serialize_unknown=True)
                drawn = shown(self._extensions.render_notice(event))
                add("notice", plugin=event.plugin, name=event.name, data=data, **origin, **drawn)
            case events.MessageRefused():
                add("refused", reason=event.reason)
            case events.ChildFinished():
                add("child_finished", status=event.result.status, **origin)
            case events.Finished():
                await self._publish_end(event.result)

    async def _publish_start(self, event: events.Started) -> None:
        if event.foreground or not event.path:
            self._speaker = event.run_id
        self.feed.add("started", session_id=event.session_id, resumed=event.resumed, **_origin(event))
        if self._cursor is None:
            journal, tenant = await self.conversation.agent.journal(), self.caller.tenant
            if self._choice and not event.resumed:  # it may have been made before the session was stored
                await journal.annotate(tenant, event.session_id, {CHOSEN_MODEL: self._choice})
            stored = await self._readings.read(journal, tenant, event.session_id)
            self._cursor = MessageCursor(journal, tenant, stored, event.run_id, self._extensions)
            self.decided.set()

    async def _publish_end(self, result: RunResult[Any]) -> None:
        self.result = result_json(result)
        self.quotes_held_text |= any(map(_is_a_guardrails, result.questions))
        if not self.started:
            self.refusal = result.exception
        await self._publish_messages()
        self.feed.add("finished", result=self.result, interrupted=False)


def _origin(event: events.Event) -> dict[str, Any]:
    """A sub-agent that is called twice has one path, so each event also names its run and the call that started it."""
    return {"path": event.path, "run_id": event.run_id, "parent_call_id": event.parent_call_id}


def _is_a_guardrails(question: Question) -> bool:
    return question.about in ("input", "reply")
