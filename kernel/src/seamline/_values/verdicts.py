"""What gates, people and `turn_end` hooks may say."""

from __future__ import annotations

from typing import Any, Literal

from seamline._values.errors import ConfigError
from seamline._values.messages import Message, Prompt, ToolResult
from seamline._values.records import Record, Stored, scrub


class Deny(Record):
    """Refuse. Nothing lifts it, and the model is told the reason."""

    reason: str = ""


class Ask(Record):
    """Go on only with a recorded approval. Expiry, in seconds, denies.

    `detail`, such as a diff, is shown with the question and is part of what is approved: if it changes, it asks again.
    `offer` says what an answer of "always" would allow from then on; the gate finds that answer with `run.answers`.
    It is shown only if every gate that asks makes one, since the others would ask again.
    """

    reason: str = ""
    detail: str = ""
    expires_in: float | None = None
    offer: str = ""


class Stop(Record):
    """End the run as `stopped`. It can be resumed."""

    reason: str


class Continue(Record):
    """Give the model this message, and another turn."""

    message: Prompt


class Finish(Record):
    """Complete the run with this output, which must have a JSON form."""

    output: Any = None


class Turn(Record):
    """A reply, and the results of its calls in call order. The first turn's `number` is 1."""

    number: int
    message: Message
    results: tuple[ToolResult, ...]


class Answer(Stored):
    """True approves, False refuses, and text answers a request for input. It is truthy unless it refuses.

    An approval with `always` also accepts the question's `offer`.
    """

    value: bool | str
    reason: str = ""
    by: str = ""
    always: bool = False

    def __bool__(self) -> bool:
        return self.value is not False


AnswerLike = bool | str | Deny | Answer


class Question(Stored):
    """What a run is waiting for. `subject` is the call, message or step that it is about, and `binding` its content."""

    id: str
    kind: Literal["approval", "input"]
    reason: str
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    detail: str = ""
    asked_by: tuple[str, ...] = ()
    expires_at: float | None = None
    run_id: str = ""
    path: tuple[str, ...] = ()
    subject: str = ""
    binding: str = ""
    offer: str = ""


def to_answer(question: Question, given: object, by: str) -> Answer:
    """Only True itself approves: a text such as "no" must never pass for it."""
    if isinstance(given, Deny):
        given = Answer(False, given.reason)
    answer = given if isinstance(given, Answer) else Answer(given)  # type: ignore[arg-type]
    value, approval = answer.value, question.kind == "approval"
    if not (value is False or (value is True if approval else isinstance(value, str))):
        wanted = "True (kernel approve)" if approval else "text (kernel answer)"
        raise ConfigError(
            f"Question {question.id} takes {wanted}, False or Deny(reason) (kernel deny), not {value!r:.80}."
        )
    if answer.always and not (value is True and question.offer):
        raise ConfigError(f"Question {question.id} cannot be answered with 'always'. Answer it just this once.")
    value = scrub(value) if isinstance(value, str) else value
    return Answer(value, scrub(answer.reason), answer.by or by, answer.always)
