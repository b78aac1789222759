"""Sequences of messages, and what makes one well formed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar, overload

from seamline._values.messages import Message, ToolResult

T = TypeVar("T")
MAX_CONVERSIONS = 16


class Transcript(Sequence[Message]):
    """An immutable sequence of messages.

    A session's successive transcripts share one list, and each knows how much of it is its own. So taking one costs
    nothing, however long the session is.
    """

    __slots__ = ("_conversions", "_items", "_length")

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self._items: Any = list(messages)
        self._length = len(self._items)
        self._conversions: dict[Hashable, list[Any]] = {}

    def map(self, key: Hashable, convert: Callable[[Message, int], T]) -> Sequence[T]:
        """`convert(message, index)` for each message, computed once for each `key`.

        This is how a provider encodes only what is new. The results outlive the run, so the key must name all else that
        `convert` depends on. Use the returned list at once: it may grow with the session.
        """
        if key not in self._conversions and len(self._conversions) >= MAX_CONVERSIONS:
            self._conversions.clear()
        done = self._conversions.setdefault(key, [])
        for index in range(len(done), self._length):
            done.append(convert(self._items[index], index))
        if len(done) > self._length:
            return done[: self._length]
        return done

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Any:
        found = range(self._length)[index]
        if isinstance(found, int):
            return self._items[found]
        return [self._items[position] for position in found]

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Message]:
        return islice(self._items, self._length)

    def __add__(self, more: Iterable[Message]) -> Transcript:
        return Transcript([*self, *more])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __reduce__(self) -> Any:
        return Transcript, (list(self),)

    def __repr__(self) -> str:
        return f"Transcript({list(self)!r})"


def extended(newest: Transcript, message: Message) -> Transcript:
    """The next transcript of a session. It adds to the shared list, so only the newest may be passed."""
    newest._items.append(message)
    longer = object.__new__(Transcript)
    longer._items = newest._items
    longer._length = newest._length + 1
    longer._conversions = newest._conversions
    return longer


def loaded_on_demand(length: int, load: Callable[[], list[Message]]) -> Transcript:
    """A transcript whose messages are read only if somebody looks at one. Those added later need no reading."""
    transcript = Transcript()
    transcript._items = _OnDemand(length, load)
    transcript._length = length
    return transcript


class _OnDemand:
    def __init__(self, length: int, load: Callable[[], list[Message]]) -> None:
        self._length = length
        self._load = load
        self._earlier: list[Message] = []
        self._later: list[Message] = []
        self.append = self._later.append

    def __getitem__(self, index: int) -> Message:
        if index >= self._length:
            return self._later[index - self._length]
        if not self._earlier:
            self._earlier = self._load()
        return self._earlier[index]


def malformation(messages: Iterable[Message], ids_may_repeat: bool = False) -> str | None:
    """Why a strict server would refuse these messages, or None."""
    awaited: list[str] = []  # the ids of calls whose results must come next
    seen: set[str] = set()
    role = None
    for index, message in enumerate(messages):
        if not isinstance(message, Message):
            return f"item {index} is not a Message"
        role = message.role
        if awaited:
            call_id = awaited.pop(0)
            result = message.result
            if role != "tool" or result is None or len(message.parts) > 1 or result.call_id != call_id:
                return f"message {index} should be the result of call {call_id}"
        elif role == "tool" or any(isinstance(part, ToolResult) for part in message.parts):
            return f"message {index} is a result that follows no call"
        for call in message.calls:
            if role != "assistant" or not call.id or (call.id in seen and not ids_may_repeat):
                return f"message {index} holds a call that is misplaced, or whose id is missing or used twice"
            seen.add(call.id)
            awaited.append(call.id)
    if awaited:
        return f"call {awaited[0]} has no result"
    if role not in ("user", "tool"):
        return "the last message is neither a user's nor a result"
    return None


def without_open_turn(messages: list[Message]) -> list[Message]:
    """The messages, less a last reply whose calls do not all have results yet."""
    for index in reversed(range(len(messages))):
        if messages[index].role != "tool":
            results = len(messages) - index - 1
            if len(messages[index].calls) > results:
                return messages[:index]
            break
    return messages
