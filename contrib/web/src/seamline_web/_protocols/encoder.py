"""What the protocols share on the way out: which of a run's events a chat shows, and in what order."""

from __future__ import annotations

import json
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, ClassVar, Literal

from pydantic_core import to_jsonable_python
from starlette.responses import StreamingResponse

from seamline import Call, File, HostedUse, Image, Message, Question, RunResult, ToolResult, events
from seamline_web._shapes import question_json, without_held_reply

Chunks = Iterator[dict[str, Any]]
Kind = Literal["text", "reasoning"]


class Encoder(ABC):
    """Turns events into the server-sent events of one response.

    Args:
        known_calls: The ids of the calls that the client has from earlier responses. It gets the results of no others.
        may_approve: If False, approvals are shown as waiting for staff.
    """

    headers: ClassVar[Mapping[str, str]] = {"cache-control": "no-store", "x-accel-buffering": "no"}

    def __init__(self, *, known_calls: Iterable[str] = (), may_approve: bool = True) -> None:
        self._known_calls = set(known_calls)
        self._may_approve = may_approve
        self._has_begun = False
        self._speaker = ""  # the run whose text is the answer
        self._block: tuple[Kind, str] | None = None  # the text or reasoning that is being streamed, with its id
        self._drafts: dict[str, str] = {}  # the arguments so far of the coming reply's calls, by id
        self._results_given: set[str | None] = set()  # ids of calls

    def encode(self, event: events.Event) -> str:
        """The text to send for an event, which may be none. `Finished` ends the response."""
        # ASCII on one line, so that no text can end an event early.
        return "".join(f"data: {json.dumps(as_json(chunk))}\n\n" for chunk in self._chunks(event))

    def response(self, stream: AsyncIterable[events.Event]) -> StreamingResponse:
        """For a route of your own. If the client leaves, a run's stream is left too, so the run stops."""

        async def body() -> AsyncIterator[str]:
            async with AsyncExitStack() as stack:
                if isinstance(stream, AbstractAsyncContextManager):
                    await stack.enter_async_context(stream)
                async for event in stream:
                    text = self.encode(event)
                    if text:
                        yield text

        return StreamingResponse(body(), headers=self.headers, media_type="text/event-stream")

    def catch_up(self, past: Sequence[events.Event]) -> str:
        """The text to send for a run's events so far, some of which the client may have."""
        return "".join(map(self.encode, past))

    def _chunks(self, event: events.Event) -> Chunks:
        if not self._has_begun:
            self._has_begun = True
            yield from self._begin(event.run_id)
        match event:
            case events.Started() if event.foreground or not event.path:
                self._speaker = event.run_id
            case events.ToolStarted() if event.call_id in self._known_calls:
                yield from self._call_runs(Call(event.name, event.arguments, event.call_id))
            case events.ToolFinished() if event.result.call_id in self._known_calls:
                yield from self._result(event.result)
            case events.QuestionAnswered() if event.question.kind == "result":
                self._results_given.add(event.question.call_id)
            case events.MessageRefused():
                yield from self._refused(event.reason)
            case events.Finished():
                yield from self._close_block()
                yield from self._end(event.result)
            case _ if event.run_id == self._speaker:
                yield from self._spoken(event)

    def _spoken(self, event: events.Event) -> Chunks:
        match event:
            case events.TextDelta():
                yield from self._say("text", event.text)
            case events.ReasoningDelta():
                yield from self._say("reasoning", event.text)
            case events.ArgumentsDelta():
                yield from self._close_block()
                yield from self._draft_call(event.call_id, event.name, event.text)
            case events.PartialOutput():
                yield from self._partial_output(event.value)
            case events.Discard():
                yield from self._close_block()
                yield from self._discard()
                self._drafts.clear()
            case events.Reply():
                yield from self._close_block()
                yield from self._reply(event.message)

    def _say(self, kind: Kind, text: str) -> Chunks:
        if not text:
            return
        if self._block is None or self._block[0] != kind:
            yield from self._close_block()
            self._block = (kind, new_id())
            yield from self._block_begins(*self._block)
        yield from self._block_grows(*self._block, text)

    def _close_block(self) -> Chunks:
        if self._block:
            yield from self._block_ends(*self._block)
            self._block = None

    def _draft_call(self, call_id: str, name: str, text: str) -> Chunks:
        if call_id not in self._drafts:
            self._drafts[call_id] = ""
            yield from self._call_begins(call_id, name)
        if text:
            self._drafts[call_id] += text
            yield from self._call_grows(call_id, text)

    def _whole_call(self, call: Call) -> Chunks:
        if not self._drafts.get(call.id):
            yield from self._draft_call(call.id, call.name, json.dumps(call.arguments))
        yield from self._call_ends(call, self._drafts.pop(call.id))
        self._known_calls.add(call.id)

    def _reply(self, message: Message) -> Chunks:
        for part in message.parts:
            if isinstance(part, Call):
                yield from self._whole_call(part)
            elif isinstance(part, HostedUse):
                call = Call(part.tool, {"input": part.input}, new_id())
                yield from self._whole_call(call)
                yield from self._result(ToolResult.of(part.output).replace(call_id=call.id, name=call.name))
            elif isinstance(part, Image | File):
                yield from self._attachment(part)
        yield from self._reply_ends(message)
        self._drafts.clear()

    def _may_answer(self, question: Question) -> bool:
        return self._may_approve or question.kind != "approval"

    def _question_json(self, question: Question) -> dict[str, Any]:
        data = question_json(question)
        if not self._may_approve:
            data = without_held_reply(data)
        return data | {"for_staff": not self._may_answer(question)}

    def _problem(self, result: RunResult[Any]) -> str | None:
        """What the client must report as an error."""
        if result.status in ("failed", "stopped"):
            return result.error or result.stop_reason or f"The run has {result.status}."
        for question in result.questions:
            # Were it only asked again, a browser would give the same result again, for ever.
            if question.kind == "result" and question.call_id in self._results_given:
                return question.reason
        return None

    # What each protocol sends

    def _refused(self, reason: str) -> Chunks:
        """A guardrail has kept a message from the model, and the run goes on."""
        yield from ()

    @abstractmethod
    def _begin(self, run_id: str) -> Chunks: ...

    @abstractmethod
    def _block_begins(self, kind: Kind, id: str) -> Chunks: ...

    @abstractmethod
    def _block_grows(self, kind: Kind, id: str, text: str) -> Chunks: ...

    @abstractmethod
    def _block_ends(self, kind: Kind, id: str) -> Chunks: ...

    @abstractmethod
    def _call_begins(self, call_id: str, name: str) -> Chunks: ...

    @abstractmethod
    def _call_grows(self, call_id: str, text: str) -> Chunks: ...

    @abstractmethod
    def _call_ends(self, call: Call, streamed: str) -> Chunks: ...

    @abstractmethod
    def _call_runs(self, call: Call) -> Chunks:
        """A plugin or an approver may have changed its arguments."""

    @abstractmethod
    def _result(self, result: ToolResult) -> Chunks: ...

    @abstractmethod
    def _attachment(self, part: Image | File) -> Chunks: ...

    @abstractmethod
    def _partial_output(self, value: Any) -> Chunks: ...

    @abstractmethod
    def _discard(self) -> Chunks: ...

    @abstractmethod
    def _reply_ends(self, message: Message) -> Chunks: ...

    @abstractmethod
    def _end(self, result: RunResult[Any]) -> Chunks: ...


def new_id() -> str:
    return os.urandom(8).hex()


def as_json(value: Any) -> Any:
    return to_jsonable_python(value, inf_nan_mode="strings", serialize_unknown=True)


def call_of(question: Question) -> Call | None:
    """The call that a question is about, with the arguments that would run. Those may not be the model's."""
    if question.call_id and question.tool and (question.about == "call" or question.kind == "result"):
        return Call(question.tool, question.arguments or {}, question.call_id)
    return None


def is_for_people(message: Message) -> bool:
    """What plugins tell the model in the user's role is no part of a chat."""
    return message.role != "user" or message.author in ("user", "")
