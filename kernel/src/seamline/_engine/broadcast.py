"""A run's events, on their way to its stream and its `on_event` hooks."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import anyio

from seamline._seams.dispatch import Hook, log, notify
from seamline._values.json_values import scrub
from seamline._values.messages import Message, Reasoning, Text
from seamline.events import Discard, Event, ReasoningDelta, TextDelta, ToolProgress

OBSERVERS_GRACE = 10
Listener = Callable[[Event], None]


class Broadcast:
    """Sends one run's events, marked with who speaks, and remembers what readers have seen of the coming reply."""

    def __init__(self, listener: Listener | None, **speaker: Any) -> None:
        self.listeners = [listener] if listener else []
        self.speaker = speaker
        self.draft: list[str] = []  # the text that has been streamed in this turn
        self.held_progress: list[ToolProgress] = []  # what awaits the output guardrails

    def emit(self, event: Event) -> None:
        event.__dict__.update(self.speaker)  # in place, since a copy would cost each delta as much again
        for listener in self.listeners:
            listener(event)

    def discard_draft(self) -> None:
        if self.draft:
            self.draft.clear()
            self.emit(Discard())

    def show(self, message: Message) -> None:
        """See that readers get a reply's text, though it was held back, never streamed, or changed by a wrapper."""
        if not self.draft or scrub("".join(self.draft)) != message.text:
            self.discard_draft()
            for part in message.parts:
                if isinstance(part, Text) and part.text:
                    self.emit(TextDelta(part.text))
                elif isinstance(part, Reasoning) and part.text:
                    self.emit(ReasoningDelta(part.text))
        self.draft.clear()

    @asynccontextmanager
    async def observed_by(self, hooks: Sequence[Hook]) -> AsyncIterator[None]:
        """Meanwhile, feed the `on_event` hooks from a task of their own, so that none can delay a turn."""
        if not hooks:
            yield
            return
        sender, receiver = anyio.create_memory_object_stream[Event](math.inf)
        feeding = anyio.CancelScope(shield=True)

        async def feed() -> None:
            with feeding, receiver:
                async for event in receiver:
                    await notify(hooks, {"event": event})
            if feeding.cancelled_caught:
                log.warning("An on_event hook was still busy %d s after the run, and missed events.", OBSERVERS_GRACE)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(feed)
            self.listeners.append(sender.send_nowait)
            try:
                yield
            finally:
                self.listeners.pop()
                sender.close()
                feeding.deadline = anyio.current_time() + OBSERVERS_GRACE
