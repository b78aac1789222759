"""A run as AG-UI's events."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from ag_ui import core as ag
from pydantic import BaseModel

from seamline import Call, File, Image, Message, Question, Reasoning, RunResult, Text, ToolResult, events
from seamline_web._messages import citation_json
from seamline_web._protocols.encoder import Chunks, Encoder, Kind, as_json, call_of, is_for_people, new_id
from seamline_web._protocols.request import STORED, Approval


class AgUiEncoder(Encoder):
    """A run as AG-UI's events. One encoder serves one response.

    Args:
        thread_id: As the client sent it.
        run_id: As the client sent it. A run that pauses goes on under several of these.
        known_calls: The ids of the calls that the client has from earlier responses.
        ignored: Gives what the request had that was not used, which the client is told at the end.
        may_approve: If False, approvals are shown as waiting for staff.
    """

    def __init__(
        self,
        thread_id: str,
        run_id: str,
        *,
        known_calls: Iterable[str] = (),
        ignored: Callable[[], Sequence[str]] = tuple,
        may_approve: bool = True,
    ) -> None:
        super().__init__(known_calls=known_calls, may_approve=may_approve)
        self._ids: dict[str, Any] = {"thread_id": thread_id, "run_id": run_id}
        self._ignored = ignored
        self._reply_id = ""  # of the message to which the coming reply's calls belong
        self._arguments: dict[str, Any] = {}  # by call id, as this response has sent them
        # The protocol cannot take anything back. A snapshot at the end puts the client's messages right.
        self._needs_snapshot = False

    def catch_up(self, past: Sequence[events.Event]) -> str:
        self._needs_snapshot = True
        return super().catch_up([event for event in past if isinstance(event, events.Started)])

    def _begin(self, run_id: str) -> Chunks:
        yield _json(ag.RunStartedEvent(**self._ids, protocol_version=ag.PROTOCOL_VERSION, metadata={"run_id": run_id}))

    def _block_begins(self, kind: Kind, id: str) -> Chunks:
        if kind == "text":
            self._reply_id = id
            yield _json(ag.TextMessageStartEvent(message_id=id, role="assistant"))
        else:
            yield _json(ag.ReasoningStartEvent(message_id=id))
            yield _json(ag.ReasoningMessageStartEvent(message_id=id, role="reasoning"))

    def _block_grows(self, kind: Kind, id: str, text: str) -> Chunks:
        event = ag.TextMessageContentEvent if kind == "text" else ag.ReasoningMessageContentEvent
        yield _json(event(message_id=id, delta=text))

    def _block_ends(self, kind: Kind, id: str) -> Chunks:
        if kind == "text":
            yield _json(ag.TextMessageEndEvent(message_id=id))
        else:
            yield _json(ag.ReasoningMessageEndEvent(message_id=id))
            yield _json(ag.ReasoningEndEvent(message_id=id))

    def _call_begins(self, call_id: str, name: str) -> Chunks:
        self._reply_id = self._reply_id or new_id()
        yield _json(ag.ToolCallStartEvent(tool_call_id=call_id, tool_call_name=name, parent_message_id=self._reply_id))

    def _call_grows(self, call_id: str, text: str) -> Chunks:
        yield _json(ag.ToolCallArgsEvent(tool_call_id=call_id, delta=text))

    def _call_ends(self, call: Call, streamed: str) -> Chunks:
        self._arguments[call.id] = Call.parse(call.name, streamed).arguments
        self._needs_snapshot |= self._arguments[call.id] != call.arguments
        yield _json(ag.ToolCallEndEvent(tool_call_id=call.id))

    def _call_runs(self, call: Call) -> Chunks:
        yield _custom("tool_started", {"toolCallId": call.id, "arguments": call.arguments})

    def _result(self, result: ToolResult) -> Chunks:
        if result.call_id in self._results_given:  # the client may have its own message for it
            self._needs_snapshot = True
            return
        content, outcome = _content(result.content), {"outcome": result.outcome}
        event = ag.ToolCallResultEvent(
            message_id=new_id(), tool_call_id=result.call_id, content=content, role="tool", metadata=outcome
        )
        yield _json(event)

    def _attachment(self, part: Image | File) -> Chunks:
        yield _custom("attachment", _json(_part(part)))

    def _partial_output(self, value: Any) -> Chunks:
        yield _custom("partial_output", value)

    def _refused(self, reason: str) -> Chunks:
        yield _custom("refused", reason)

    def _discard(self) -> Chunks:
        yield from self._drop_drafts()
        self._needs_snapshot = True
        self._reply_id = ""
        yield _custom("discard", {})

    def _drop_drafts(self) -> Chunks:
        for call_id in self._drafts:
            self._needs_snapshot = True
            yield _json(ag.ToolCallEndEvent(tool_call_id=call_id))

    def _reply_ends(self, message: Message) -> Chunks:
        yield from self._drop_drafts()
        if message.citations:
            citations = [citation_json(citation) for citation in message.citations]
            yield _custom("citations", {"messageId": self._reply_id, "citations": citations})
        self._reply_id = ""

    def _end(self, result: RunResult[Any]) -> Chunks:
        yield from self._drop_drafts()
        # The browser runs a call, and a person approves it, as the client has it. So that must be as it would run.
        waiting = [call for call in map(call_of, result.questions) if call]
        self._needs_snapshot |= any(self._arguments.get(call.id) != call.arguments for call in waiting)
        if self._needs_snapshot and result.messages:
            yield _json(ag.MessagesSnapshotEvent(messages=list(_snapshot(result.messages, waiting))))
        if self._ignored():
            yield _custom("ignored", self._ignored())
        problem = self._problem(result)
        if problem:
            yield _json(ag.RunErrorEvent(message=problem, code=result.stop_kind or result.status))
            return
        output = as_json(result.output) if result.status == "completed" else None
        yield _json(ag.RunFinishedEvent(**self._ids, result=output, outcome=self._outcome(result)))

    def _outcome(self, result: RunResult[Any]) -> Any:
        if result.status == "cancelled":
            return ag.RunFinishedCancelledOutcome()
        for_people = [question for question in result.questions if question.kind != "result"]
        if for_people:
            return ag.RunFinishedInterruptOutcome(interrupts=[self._interrupt(question) for question in for_people])
        pending = [question.call_id for question in result.questions if question.call_id]
        return ag.RunFinishedSuccessOutcome(pending_tool_call_ids=pending or None)

    def _interrupt(self, question: Question) -> ag.Interrupt:
        call = call_of(question)
        schema: dict[str, Any] | None
        if not self._may_answer(question):
            reason, schema = "waiting_for_staff", None
        elif question.kind == "approval":
            reason, schema = "tool_call" if call else "confirmation", Approval.model_json_schema()
        else:
            reason, schema = "input_required", {"type": "string"}
            if question.choices:
                schema["enum"] = list(question.choices)
        return ag.Interrupt(
            id=question.id,
            reason=reason,
            message=question.reason,
            tool_call_id=call.id if call else None,
            response_schema=schema,
            expires_at=datetime.fromtimestamp(question.expires_at, UTC).isoformat() if question.expires_at else None,
            metadata=as_json(self._question_json(question)),
        )


def _snapshot(messages: Sequence[Message], waiting: Sequence[Call]) -> Iterator[Any]:
    """The session, in which the calls that wait have the arguments that their questions show."""
    unplaced = {call.id: call for call in waiting}
    for index, message in enumerate(messages):
        id, result = f"{STORED}{index}", message.result
        if result:
            error = result.text if result.is_error else None
            yield ag.ToolMessage(id=id, tool_call_id=result.call_id, content=_content(result.content), error=error)
        elif message.role == "assistant":
            reasoning = "".join(part.text for part in message.parts if isinstance(part, Reasoning))
            if reasoning:
                yield ag.ReasoningMessage(id=f"{id}-reasoning", content=reasoning)
            calls = [_tool_call(unplaced.pop(call.id, call)) for call in message.calls]
            cited = {"citations": [citation_json(c) for c in message.citations]} if message.citations else None
            yield ag.AssistantMessage(id=id, content=message.text or None, tool_calls=calls or None, metadata=cited)
        elif is_for_people(message):
            yield ag.UserMessage(id=id, content=_content(message.parts))
    if unplaced:  # those of sub-agents, and those that a tool made
        yield ag.AssistantMessage(id=f"{STORED}{new_id()}", tool_calls=[_tool_call(c) for c in unplaced.values()])


def _tool_call(call: Call) -> ag.ToolCall:
    return ag.ToolCall(id=call.id, function=ag.FunctionCall(name=call.name, arguments=json.dumps(call.arguments)))


def _content(parts: Sequence[Any]) -> Any:
    if all(isinstance(part, Text) for part in parts):
        return "\n".join(part.text for part in parts)
    return [_part(part) for part in parts]


def _part(part: Text | Image | File) -> BaseModel:
    if isinstance(part, Text):
        return ag.TextPart(text=part.text)
    source = ag.DataSource(value=part.data, mime_type=part.media_type)
    if isinstance(part, Image):
        return ag.ImagePart(source=source)
    return ag.DocumentPart(source=source, metadata={"filename": part.name})


def _custom(name: str, value: Any) -> dict[str, Any]:
    return _json(ag.CustomEvent(name=f"seamline.{name}", value=as_json(value)))


def _json(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True)
