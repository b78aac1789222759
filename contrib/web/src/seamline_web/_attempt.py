"""A run's stretch in this process, from its start or resumption to its end, turned into a feed."""

from __future__ import annotations

import math
import time
from typing import Any

import anyio
from pydantic_core import to_jsonable_python

from seamline import JournalError, Stream, events
from seamline.cli import result_json
from seamline.journal import Journal
from seamline_web._feed import Feed
from seamline_web._refusals import log
from seamline_web._shapes import question_json
from seamline_web._tail import Tail

_AFTER_A_COMMIT = (events.Reply, events.ToolStarted, events.ToolFinished, events.QuestionAsked)


class Attempt:
    """`decided` is set once the run has begun or was refused, and `done` once it has ended."""

    def __init__(self, stream: Stream[Any], journal: Journal, tenant: str, grace: float) -> None:
        self.stream: Stream[Any] | None = stream
        self.run_id, self.session_id, self.grace = stream.run_id, "", grace
        self.feed, self.decided, self.done = Feed(), anyio.Event(), anyio.Event()
        self.result: dict[str, Any] = {}
        self.refusal: BaseException | None = None
        self.ended_at = math.inf
        self._journal, self._tenant = journal, tenant
        self._tail: Tail | None = None
        self._speaker, self._between_replies = "", True

    async def attend(self) -> None:
        assert self.stream
        try:
            async with self.stream as stream:
                async for event in stream:
                    if isinstance(event, events.TextDelta | events.ReasoningDelta):
                        foreground = event.run_id == self._speaker
                        if foreground and self._between_replies:
                            await self._open_reply(event)
                        self.feed.add_delta(event.type.removesuffix("_delta"), event.text, event.path, foreground)
                        continue
                    try:
                        await self._publish(event)
                    except Exception:  # what a plugin put in an event must end neither the run nor the server
                        log.exception("A %s event of run %s could not be sent.", event.type, self.run_id)
        finally:
            self.stream = self._tail = None  # a kept feed must not keep the whole session alive
            self.ended_at = time.time()
            self.feed.close()
            self.decided.set()
            self.done.set()

    async def _open_reply(self, event: events.Event) -> None:
        self._between_replies = False
        await self._catch_up()
        if event.path:  # a child's earlier reply is no message of this session, so nothing has replaced its draft
            self.feed.add("discard", path=event.path, foreground=True)

    async def _catch_up(self) -> None:
        if self._tail:
            try:
                await self._tail.read()
            except JournalError as error:
                log.warning("The messages of run %s could not be read: %s", self.run_id, error)
            for message in self._tail.messages():
                self.feed.add("message", message=message)

    async def _publish(self, event: events.Event) -> None:
        add, path = self.feed.add, event.path
        if isinstance(event, events.Reply):
            self._between_replies |= event.run_id == self._speaker
            if self._tail and not path:
                self._tail.replies += 1
        if isinstance(event, _AFTER_A_COMMIT) and not path:
            await self._catch_up()
        match event:
            case events.Started():
                self._speaker = event.run_id if event.foreground or not path else self._speaker
                add("started", run_id=event.run_id, session_id=event.session_id, resumed=event.resumed, path=path)
                if not self.session_id:
                    self.session_id = event.session_id
                    self._tail = Tail(self._journal, self._tenant, event.session_id, event.run_id)
                    self._tail.replies = 0
                    self.decided.set()
            case events.Discard():
                add("discard", path=path, foreground=event.run_id == self._speaker)
            case events.ToolStarted():
                add("tool_started", call_id=event.call_id, name=event.name, arguments=event.arguments, path=path)
            case events.ToolProgress():
                add("tool_progress", call_id=event.call_id, text=event.text, fraction=event.fraction, path=path)
            case events.ToolFinished(result=result):
                add("tool_finished", call_id=result.call_id, name=result.name, is_error=result.is_error, path=path)
            case events.QuestionAsked():
                add("question", question=question_json(event.question))
            case events.QuestionAnswered():
                add("answered", question_id=event.question.id, value=event.answer.value, by=event.answer.by)
            case events.UsageCounted():
                add("usage", usage=vars(event.usage), model=event.model, path=path)
            case events.Notice():
                data = to_jsonable_python(event.data, inf_nan_mode="strings", serialize_unknown=True)
                add("notice", plugin=event.plugin, name=event.name, data=data, path=path)
            case events.MessageRefused():
                add("refused", reason=event.reason)
            case events.ChildFinished():
                add("child_finished", run_id=event.result.run_id, status=event.result.status, path=path)
            case events.Finished(result=ended):
                self.result, self.refusal = result_json(ended), None if self.session_id else ended.exception
                if self._tail:
                    self._tail.replies = math.inf
                    if self._tail.next < len(ended.messages):
                        await self._catch_up()
                add("finished", result=self.result, interrupted=False)
