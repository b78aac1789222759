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


def numbered(run: StoredRun, after: int, since: int) -> list[Line]:
    """Only the lines that are wanted are made, since a live feed asks again after each message."""
    lines = []
    number = after
    for line, aside in _in_order(run):
        number += not (aside or line.aside)
        if number < since:
            continue
        if aside and aside.spawned:
            lines.append(replace(line, number=number, aside=True, call_id=aside.spawned.call_id))
        else:
            lines.append(replace(line, number=number))
    return lines


def _in_order(run: StoredRun) -> Iterator[tuple[Line, StoredRun | None]]:
    """A child's lines stand where it was spawned. Each comes with the outermost child that makes it an aside."""
    holder_had_last_word = False
    for item in run.log:
        if isinstance(item, Line):
            if not (holder_had_last_word and item is run.last_word):
                yield item, None
        elif item.has_conversation:
            lines = list(_in_order(item))
            said = [line.message for line, aside in lines if not (aside or line.aside)]
            holder_had_last_word = _is_answered_by(run, item, said)
            yield from lines
        else:
            yield from ((line, item) for line, _ in _in_order(item))


def _is_answered_by(run: StoredRun, holder: StoredRun, said: list[Message]) -> bool:
    """Whether the run's output only repeats its holder's last reply."""
    if not (said and said[-1].role == "assistant" and run.ended and holder.ended):
        return False
    return holder.ended.status == "completed" and holder.ended.output == run.ended.output
