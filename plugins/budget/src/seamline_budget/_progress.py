"""Noticing that a run is going in circles. All is read from the conversation, so it holds across resumes."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import takewhile

from seamline import Message, Text, Transcript

MEMORY = 100  # how many messages back a result still counts as seen


class Trail:
    """One run's own messages, each with a mark. It reads each once, and none of the session's earlier ones."""

    def __init__(self, session: Transcript, turns: int) -> None:
        self._start = len(session)
        turns = min(turns, MEMORY)  # a long run that is resumed need not be read from its beginning
        while turns and self._start:
            self._start -= 1
            if session[self._start].role == "assistant":
                turns -= 1
        self._messages: list[Message] = []
        self._marks: list[int | None] = []

    def circling(self, session: Transcript, floor: int, exempt: Collection[str]) -> tuple[int, int]:
        """How many turns in a row were alike, and how many brought nothing new. Those before `floor` do not count."""
        for message in session[self._start + len(self._messages) :]:
            self._marks.append(self._mark(message))
            self._messages.append(message)
        stale = list(self._stale_turns(max(floor - self._start, 0), exempt))
        return len(list(takewhile(lambda turn: turn == stale[0], stale))), len(stale)

    def _mark(self, message: Message) -> int | None:
        """For a result, a hash of it and its call. An error is the same error whatever the arguments were."""
        result = message.result
        if result is None:
            return None
        content = tuple([part.text if isinstance(part, Text) else part.data for part in result.content])
        if result.is_error:
            return hash((result.name, content))
        first = len(self._messages)
        while self._messages[first - 1].role == "tool":
            first -= 1
        arguments = self._messages[first - 1].calls[len(self._messages) - first].arguments
        return hash((result.name, content, repr(sorted(arguments.items()))))

    def _stale_turns(self, floor: int, exempt: Collection[str]) -> Iterator[object]:
        """The latest turns that brought nothing new, the last first. Each is given as its calls and results."""
        messages, marks, end = self._messages, self._marks, len(self._messages)
        while True:
            while end > floor and marks[end - 1] is None:
                if messages[end - 1].role != "user" or messages[end - 1].author == "user":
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
