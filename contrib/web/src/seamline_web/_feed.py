"""The latest events of a run, encoded once for all its readers. Writing never waits for a reader."""

from __future__ import annotations

import json
import os
from collections import deque
from itertools import islice
from typing import Any

import anyio

WINDOW_BYTES = 2_000_000
MAX_JOINED_CHARS = 16_000


def frame(id: str, type: str, **data: Any) -> bytes:
    """One server-sent event. The JSON is ASCII on one line, so no text can end the event early."""
    return f"id: {id}\nevent: {type}\ndata: {json.dumps({'type': type, **data}, default=str)}\n\n".encode()


class Feed:
    """An event's id is `epoch`, a dot and its number from 1. A position is the number of events before it."""

    def __init__(self) -> None:
        self.epoch = os.urandom(6).hex()
        self.size, self.closed = 0, False
        self._frames: deque[bytes] = deque()
        self._dropped = 0
        self._pieces: list[str] = []  # deltas that nobody has read yet, which become one event
        self._kind: tuple[str, dict[str, Any]] = ("", {})
        self._latest: tuple[str, dict[str, Any]] | None = None  # an unread event, which a later one replaces
        self._chars = 0
        self._arrival: anyio.Event | None = None

    def add(self, type: str, **data: Any) -> None:
        self._seal()
        self._append(type, data)
        self._wake()

    def add_delta(self, type: str, text: str, **data: Any) -> None:
        kind = (type, data)
        if kind != self._kind or self._chars > MAX_JOINED_CHARS:
            self._seal()
            self._kind = kind
        self._pieces.append(text)
        self._chars += len(text)
        self._wake()

    def add_latest(self, type: str, **data: Any) -> None:
        """For an event that has all of its forerunners in it, so that sending each would take quadratic space."""
        if self._latest and (self._latest[0], self._latest[1]["run_id"]) != (type, data["run_id"]):
            self._seal()
        self._latest = (type, data)
        self._wake()

    def close(self) -> None:
        self.closed = True
        self._wake()

    def position(self, event_id: str) -> int | None:
        """The position after an event, if that is one of this feed's."""
        epoch, _, number = event_id.partition(".")
        known = epoch == self.epoch and number.isascii() and number.isdigit() and len(number) < 20
        return int(number) if known and int(number) <= self._dropped + len(self._frames) else None

    def since(self, position: int) -> list[bytes] | None:
        """The events from a position on, or None if some have left the window."""
        self._seal()
        return None if position < self._dropped else list(islice(self._frames, position - self._dropped, None))

    async def changed(self) -> None:
        self._arrival = self._arrival or anyio.Event()
        await self._arrival.wait()

    def _seal(self) -> None:
        if self._pieces:
            (type, data), text = self._kind, "".join(self._pieces)
            self._pieces, self._chars = [], 0
            self._append(type, {"text": text, **data})
        if self._latest:
            self._append(*self._latest)
            self._latest = None

    def _append(self, type: str, data: dict[str, Any]) -> None:
        self._frames.append(encoded := frame(f"{self.epoch}.{self._dropped + len(self._frames) + 1}", type, **data))
        self.size += len(encoded)
        while self.size > WINDOW_BYTES and len(self._frames) > 1:
            self.size -= len(self._frames.popleft())
            self._dropped += 1

    def _wake(self) -> None:
        if self._arrival:
            self._arrival.set()
            self._arrival = None
