"""Noticing that a run is going in circles. All is read from the conversation, so it holds across resumes."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import takewhile

from seamline import Message, Text, Transcript

MEMORY = 100  # how many messages back a result still counts as seen


def _marks(messages: Transcript) -> list[int | None]:
    """For each result, a hash of it and its call. An error is the same error whatever the arguments were."""

    def mark(message: Message, index: int) -> int | None:
        if (result := message.result) is None:
            return None
        content = tuple([part.text if isinstance(part, Text) else part.data for part in result.content])
        if result.is_error:
            return hash((result.name, content))
        first = index
        while messages[first - 1].role == "tool":
            first -= 1
        arguments = messages[first - 1].calls[index - first].arguments
        return hash((result.name, content, repr(sorted(arguments.items()))))

    return messages.map("budget marks", mark)  # type: ignore[return-value]


def _stale_turns(messages: Transcript, turns: int, floor: int, exempt: Collection[str]) -> Iterator[object]:
    """The latest turns that brought nothing new, the last first. Each is given as its calls and results."""
    marks, end = _marks(messages), len(messages)
    for _ in range(turns):
        while end > floor and marks[end - 1] is None:
            if (message := messages[end - 1]).role != "user" or message.author == "user":
                return
            end -= 1
        start = end
        while start > floor and marks[start - 1] is not None:
            start -= 1
        if start <= floor:
            return
        calls, seen = messages[start - 1].calls, marks[max(start - MEMORY, 0) : start]
        if any(mark not in seen for mark in marks[start:end]) or all(call.name in exempt for call in calls):
            return
        yield [(call.name, call.arguments) for call in calls], marks[start:end]
        end = start - 1


def circling(messages: Transcript, turns: int, floor: int, exempt: Collection[str]) -> tuple[int, int]:
    """How many turns in a row were alike, and how many brought nothing new. Messages before `floor` do not count."""
    if not (stale := list(_stale_turns(messages, turns, floor, exempt))):
        return 0, 0
    return len(list(takewhile(lambda turn: turn == stale[0], stale))), len(stale)
