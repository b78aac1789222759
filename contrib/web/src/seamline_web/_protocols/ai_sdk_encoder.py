"""A run as the AI SDK's UI message stream, and a session as its messages."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from seamline import Call, Citation, File, Image, Message, Question, Reasoning, RunResult, Text, ToolResult, events
from seamline_web._protocols.encoder import Chunks, Encoder, Kind, call_of, is_for_people, new_id
from seamline_web._protocols.request import STORED

# The client runs every call that lacks this mark, so a call loses it only when the run waits for its result.
_ON_THE_SERVER = {"providerExecuted": True}
WAITING = "This call is not finished: the run waits for an approval."


class AiSdkEncoder(Encoder):
    """A run as the UI message stream that `useChat` reads. One encoder serves one response.

    Args:
        message_id: Of the client's message that this response adds to. The default is a new one, with the run's id.
        other_message_ids: Of the client's other messages. It would replace one whose id the response had.
        known_replies: How many of the run's replies the message has.
        known_calls: The ids of its calls.
        last_steps_calls: The ids of those in its last step.
        may_approve: If False, approvals are shown as waiting for staff.
    """

    headers: ClassVar[Mapping[str, str]] = {**Encoder.headers, "x-vercel-ai-ui-message-stream": "v1"}

    def __init__(
        self,
        *,
        message_id: str = "",
        other_message_ids: Iterable[str] = (),
        known_replies: int = 0,
        known_calls: Iterable[str] = (),
        last_steps_calls: Iterable[str] = (),
        may_approve: bool = True,
    ) -> None:
        super().__init__(known_calls=known_calls, may_approve=may_approve)
        self._message_id = message_id
        self._other_message_ids = set(other_message_ids)
        self._known_replies = known_replies
        self._has_step = False
        self._is_in_reply = False
        self._refused_calls: set[str | None] = set()
        self._latest_calls = set(last_steps_calls)  # the client can change the input of these alone
        self._unfinished_calls: list[str] = []  # among those

    def encode(self, event: events.Event) -> str:
        # Only a call for which the client was asked can be shown as denied. Any other gets an error.
        if isinstance(event, events.QuestionAnswered) and not event.answer and self._was_asked(event.question):
            self._refused_calls.add(event.question.call_id)
        text = super().encode(event)
        return f"{text}data: [DONE]\n\n" if isinstance(event, events.Finished) else text

    def _was_asked(self, question: Question) -> bool:
        return self._may_approve and question.kind == "approval" and question.about == "call"

    def catch_up(self, past: Sequence[events.Event]) -> str:
        missed, known = [], self._known_replies
        for event in past:
            if known and not event.path and isinstance(event, events.TextDelta | events.Reply):
                known -= isinstance(event, events.Reply)
            else:
                missed.append(event)
        return super().catch_up(missed)

    def _begin(self, run_id: str) -> Chunks:
        own_id = new_id() if run_id in self._other_message_ids else run_id
        yield {"type": "start", "messageId": self._message_id or own_id, "messageMetadata": {"run_id": run_id}}

    def _in_reply(self) -> Chunks:
        """Each reply is a step, which lasts until the next so as to hold its calls' results."""
        if not self._is_in_reply:
            yield from self._new_step()
            self._is_in_reply = True

    def _new_step(self) -> Chunks:
        if self._has_step:
            yield {"type": "finish-step"}
        yield {"type": "start-step"}
        self._has_step = True
        self._latest_calls.clear()
        self._unfinished_calls.clear()

    def _block_begins(self, kind: Kind, id: str) -> Chunks:
        yield from self._in_reply()
        yield {"type": f"{kind}-start", "id": id}

    def _block_grows(self, kind: Kind, id: str, text: str) -> Chunks:
        yield {"type": f"{kind}-delta", "id": id, "delta": text}

    def _block_ends(self, kind: Kind, id: str) -> Chunks:
        yield {"type": f"{kind}-end", "id": id}

    def _call_begins(self, call_id: str, name: str) -> Chunks:
        yield from self._in_reply()
        yield {"type": "tool-input-start", "toolCallId": call_id, "toolName": name, **_ON_THE_SERVER}

    def _call_grows(self, call_id: str, text: str) -> Chunks:
        yield {"type": "tool-input-delta", "toolCallId": call_id, "inputTextDelta": text}

    def _call_ends(self, call: Call, streamed: str) -> Chunks:
        self._latest_calls.add(call.id)
        yield from self._call_runs(call)

    def _call_runs(self, call: Call) -> Chunks:
        if call.id in self._latest_calls:
            self._unfinished_calls.append(call.id)
            yield _input(call) | _ON_THE_SERVER

    def _result(self, result: ToolResult) -> Chunks:
        call = {"toolCallId": result.call_id}
        self._unfinished_calls = [id for id in self._unfinished_calls if id != result.call_id]
        if result.call_id in self._refused_calls and result.outcome == "denied":
            yield {"type": "tool-output-denied", **call}
        elif result.is_error:
            yield {"type": "tool-output-error", **call, "errorText": result.text, **_ON_THE_SERVER}
        else:
            yield {"type": "tool-output-available", **call, "output": _output(result), **_ON_THE_SERVER}
        for part in result.content:
            if isinstance(part, Image | File):
                yield _file(part)

    def _attachment(self, part: Image | File) -> Chunks:
        yield from self._in_reply()
        yield _file(part)

    def _partial_output(self, value: Any) -> Chunks:
        yield {"type": "data-output", "id": "output", "data": value}

    def _discard(self) -> Chunks:
        if self._is_in_reply:
            yield {"type": "reset-step"}

    def _reply_ends(self, message: Message) -> Chunks:
        yield from map(_source, message.citations)
        self._is_in_reply = False

    def _end(self, result: RunResult[Any]) -> Chunks:
        problem = self._problem(result)
        if problem:
            yield {"type": "error", "errorText": problem}
        elif result.status == "cancelled":
            yield {"type": "abort"}
        elif result.status == "completed" and result.output is not None and not isinstance(result.output, str):
            yield from self._partial_output(result.output)
        elif result.status == "paused":
            yield from self._ask(result.questions)
        if self._has_step:
            yield {"type": "finish-step"}
        reason = "error" if problem else {"completed": "stop", "paused": "tool-calls"}.get(result.status, "other")
        questions = [self._question_json(question) for question in result.questions]
        metadata = {"run_id": result.run_id, "status": result.status, "questions": questions}
        yield {"type": "finish", "finishReason": reason, "messageMetadata": metadata}

    def _ask(self, questions: Sequence[Question]) -> Chunks:
        """Questions that fit no call's part are only in the message's metadata."""
        asked: set[str] = set()
        for question in questions:
            call = call_of(question)
            if call is None or call.id in asked or not self._may_answer(question):
                continue
            asked.add(call.id)
            if question.kind == "result":
                yield _input(call) | {"providerExecuted": False}
            else:
                yield _input(call) | _ON_THE_SERVER
                request = {"approvalId": question.id, "toolCallId": call.id, "reason": question.reason}
                yield {"type": "tool-approval-request", **request}
        if any(question.kind == "approval" and question.call_id in asked for question in questions):
            # The client sends an approval only once every other call of the step has an outcome. Some get theirs only
            # after it, such as the next in line, so they are given one for the meantime.
            for call_id in dict.fromkeys(self._unfinished_calls):
                if call_id not in asked:
                    yield {"type": "tool-output-error", "toolCallId": call_id, "errorText": WAITING, **_ON_THE_SERVER}
        if self._message_id and not self._has_step and not asked:
            # The client sends again for as long as its last step has answers. It has nothing more to give.
            yield from self._new_step()


def ui_messages(messages: Sequence[Message], last_run_id: str) -> list[dict[str, Any]]:
    """A session as `useChat` holds it: all between two of the user's messages is one message."""
    shown: list[dict[str, Any]] = []
    calls: dict[str, dict[str, Any]] = {}
    for index, message in enumerate(messages):
        if not is_for_people(message):
            continue
        role = "user" if message.role == "user" else "assistant"
        if role == "user" or not shown or shown[-1]["role"] == "user":
            shown.append({"id": f"{STORED}{index}", "role": role, "parts": []})
        parts = shown[-1]["parts"]
        if message.role == "assistant":
            parts.append({"type": "step-start"})
        for part in message.parts:
            if isinstance(part, Text | Reasoning):
                parts.append({"type": part.type, "text": part.text})
            elif isinstance(part, Image | File):
                parts.append(_file(part) | ({"filename": part.name} if isinstance(part, File) else {}))
            elif isinstance(part, Call):
                named = {"type": f"tool-{part.name}", "toolCallId": part.id, **_ON_THE_SERVER}
                calls[part.id] = {**named, "state": "input-available", "input": part.arguments}
                parts.append(calls[part.id])
            elif isinstance(part, ToolResult) and part.is_error:
                calls[part.call_id] |= {"state": "output-error", "errorText": part.text}
            elif isinstance(part, ToolResult):
                calls[part.call_id] |= {"state": "output-available", "output": _output(part)}
        parts += map(_source, message.citations)
    if shown and shown[-1]["role"] == "assistant" and last_run_id:
        shown[-1]["id"] = last_run_id  # so that rejoining the run replaces this message
    return shown


def _input(call: Call) -> dict[str, Any]:
    return {"type": "tool-input-available", "toolCallId": call.id, "toolName": call.name, "input": call.arguments}


def _output(result: ToolResult) -> Any:
    """A component wants the object that the tool returned, which the journal has as JSON text."""
    if result.text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(result.text, parse_constant=str)
    return result.text


def _file(part: Image | File) -> dict[str, Any]:
    return {"type": "file", "mediaType": part.media_type, "url": f"data:{part.media_type};base64,{part.data}"}


def _source(citation: Citation) -> dict[str, Any]:
    source = {
        "sourceId": new_id(),
        "title": citation.title,
        "providerMetadata": {"seamline": {"quote": citation.quote}},
    }
    if citation.url.lower().startswith(("https://", "http://")):  # a page makes a link of it
        return {"type": "source-url", "url": citation.url, **source}
    return {"type": "source-document", "mediaType": "text/plain", **source}
