"""A conversation as people see it: one list of messages, whichever agent's session has each."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from seamline import Message

if TYPE_CHECKING:
    from seamline_sessions._stored import StoredCall, StoredQuestion, StoredRun


@dataclass(frozen=True)
class Line:
    """A message of a conversation, with who said it.

    Attributes:
        speaker: The agent's name. It is empty for a message in the user's role.
        number: From 1. An aside has the number of the message that it follows.
        aside: Whether it is work in the background of the conversation: that of a sub-agent, a member or a node, or a
            nested call. An agent that was handed the conversation speaks in it, like the first.
        call_id: For an aside, the call that it is part of, if there is one.
        calls: The message's calls, each with its verdicts, questions and result.
        changed_by: The plugins that changed a user's message.
        position: The length of the run's session once it had the message.
    """

    message: Message
    run: StoredRun = field(repr=False, compare=False)
    position: int
    number: int = 0
    speaker: str = ""
    aside: bool = False
    call_id: str | None = None
    calls: tuple[StoredCall, ...] = ()
    changed_by: tuple[str, ...] = ()

    @property
    def run_id(self) -> str:
        return self.run.run_id

    @property
    def path(self) -> tuple[str, ...]:
        """The names of the agents from the root's child down to the speaker."""
        return self.run.path

    @property
    def questions(self) -> tuple[StoredQuestion, ...]:
        """What was asked about the message's calls, with the answers."""
        return tuple(question for call in self.calls for question in call.questions)


def numbered(run: StoredRun, after: int) -> list[Line]:
    lines = []
    for line in _in_order(run):
        after += not line.aside
        lines.append(replace(line, number=after))
    return lines


def _in_order(run: StoredRun) -> Iterator[Line]:
    """A child's lines stand where it was spawned."""
    holder_had_last_word = False
    for item in run.log:
        if not isinstance(item, Line):
            lines = list(_in_order(item))
            if item.has_conversation:
                holder_had_last_word = _is_answered_by(run, item, lines)
                yield from lines
            else:
                call_id = item.spawned.call_id if item.spawned else None
                yield from (replace(line, aside=True, call_id=call_id) for line in lines)
        elif item.aside:  # a nested call, whose result no message holds
            yield item
            result = item.calls[0].result
            if result:
                yield replace(item, message=Message("tool", (result,)), calls=())
        elif not (holder_had_last_word and item is run.last_word):
            yield item


def _is_answered_by(run: StoredRun, holder: StoredRun, lines: list[Line]) -> bool:
    """Whether the run's output only repeats its holder's last reply."""
    said = [line.message for line in lines if not line.aside]
    if not (said and said[-1].role == "assistant" and run.ended and holder.ended):
        return False
    return holder.ended.status == "completed" and holder.ended.output == run.ended.output
