"""What gates, people and `turn_end` hooks may say."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel

from seamline._values.errors import ConfigError
from seamline._values.json_values import plain, scrub
from seamline._values.messages import Fields, Message, Prompt, ToolResult
from seamline._values.records import Record, Stored

MAX_ANSWER_CHARS = 2_000_000
About = Literal["call", "input", "reply", "repeat", "plugin"]


class Deny(Record):
    """A gate's refusal. No approval can override it, and the model is told the reason."""

    reason: str = ""


class Ask(Record):
    """A gate's request for approval. If nobody answers within `expires_in` seconds, the question is denied.

    `detail`, such as a diff, is shown with the question and is part of what is approved. If it changes, the run asks
    again.

    `offer` describes what an answer of "always" would allow in future. The gate reads that answer with `run.answers`.
    An offer is shown only if every gate that asks makes one, since the others would ask again.
    """

    reason: str = ""
    detail: str = ""
    expires_in: float | None = None
    offer: str = ""


class Stop(Record):
    """A `turn_end` verdict that ends the run as `stopped`. The run can be resumed."""

    reason: str


class Continue(Record):
    """A `turn_end` verdict that gives the model this message, and another turn."""

    message: Prompt


class Finish(Record):
    """A verdict, or a tool's return value, that completes the run with this output, which must have a JSON form."""

    output: Any = None


class Turn(Record):
    """A reply, and the results of its calls in call order. The first turn's `number` is 1."""

    number: int
    message: Message
    results: tuple[ToolResult, ...]


class Answer(Stored):
    """An answer to a question. True approves, False refuses, and text answers a request for input.

    It is truthy unless it refuses. An approval with `always` also accepts the question's `offer`. An approval of a call
    may change some of its `arguments`. `Answer(result=...)` gives an external tool's result, as JSON.
    """

    value: bool | str | None = None
    reason: str = ""
    by: str = ""
    always: bool = False
    arguments: dict[str, Any] | None = None
    result: Any = None

    @property
    def has_result(self) -> bool:
        """Whether this gives an external tool's result, which may itself be None."""
        return self.value is None

    def __bool__(self) -> bool:
        return self.value is not False


AnswerLike = bool | str | Fields | Deny | Answer


class Question(Stored):
    """Something that a run needs a person to approve or answer.

    `kind` says what is wanted: an "approval", text as "input", or the "result" of an external tool's call. If there are
    `choices`, the answer must be one of them.

    `about` says why it was asked. It is "call" for a gate, "input" or "reply" for a guardrail, "repeat" for work that a
    crash interrupted, and "plugin" for `run.ask`. `call_id` is the call that the question is about, or that asked it.

    `defaults` names the arguments that have their default value. `subject` is the kernel's key for the thing asked
    about, and `binding` is a hash of that thing's content.
    """

    id: str
    kind: Literal["approval", "input", "result"]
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
    about: About = "plugin"
    call_id: str | None = None
    choices: tuple[str, ...] = ()
    defaults: tuple[str, ...] = ()


class SessionPaused(ConfigError):
    """A new run was started on a session that is waiting for answers."""

    def __init__(self, run_id: str, questions: Sequence[Question]) -> None:
        super().__init__(
            f"The session's run {run_id} is waiting for {len(questions)} answer(s). "
            'Answer and resume it, or pass on_paused="queue" or "deny" (--on-paused).'
        )
        self.run_id = run_id
        self.questions = tuple(questions)


def to_answer(question: Question, given: Any, by: str) -> Answer:
    """What somebody gave, as an answer that fits the question. Only True itself approves, never a text such as "no".

    A dict or a model answers a request for input as its JSON text.
    """
    is_answer = isinstance(given, Answer)
    if isinstance(given, Deny):
        given = Answer(False, given.reason)
    elif not isinstance(given, Answer):
        given = Answer(given)
    value = given.value
    if question.kind == "input" and _has_fields(value):
        value = json.dumps(_as_json(value), ensure_ascii=False)
    if question.kind == "result":
        fits, wanted = is_answer and given.has_result, "Answer(result=...) (kernel answer)"
    elif question.kind == "approval":
        fits, wanted = value is True, "True (kernel approve)"
    elif question.choices:
        fits, wanted = value in question.choices, f"one of {list(question.choices)} (kernel answer)"
    else:
        fits, wanted = isinstance(value, str), "text (kernel answer)"
    if not fits and value is not False:
        raise ConfigError(
            f"Question {question.id} takes {wanted}, False or Deny(reason) (kernel deny), not {value!r:.80}."
        )
    if given.always and not (value is True and question.offer):
        raise ConfigError(f"Question {question.id} cannot be answered with 'always'. Answer it just this once.")
    if isinstance(value, str):
        value = scrub(value)
    result = _as_json(given.result) if given.has_result else None
    return Answer(value, scrub(given.reason), given.by or by, given.always, _changes(question, given), result)


def _changes(question: Question, given: Answer) -> dict[str, Any] | None:
    """The arguments that an approval changes, without those that it only repeats."""
    if given.arguments is None or given.value is False:
        return None
    is_editable = question.about == "call" or (question.about == "plugin" and question.arguments is not None)
    if not (question.kind == "approval" and is_editable and _has_fields(given.arguments)):
        raise ConfigError(f"Question {question.id}: only the approval of a call takes arguments, as a JSON object.")
    shown = question.arguments or {}
    arguments = _as_json(given.arguments)
    changes = {name: value for name, value in arguments.items() if name not in shown or shown[name] != value}
    if changes and given.always:
        raise ConfigError(f"Question {question.id}: changed arguments are approved just this once. Leave out 'always'.")
    return changes or None


def _has_fields(value: Any) -> bool:
    return isinstance(value, Mapping | BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, Record))


def _as_json(value: Any) -> Any:
    try:
        value = plain(dict(value) if isinstance(value, Mapping) else value)
    except ValueError as error:
        raise ConfigError(f"The answer has no JSON form: {error}") from None
    if len(json.dumps(value, ensure_ascii=False)) > MAX_ANSWER_CHARS:
        raise ConfigError(f"The answer is longer than {MAX_ANSWER_CHARS:,} characters. Give less.")
    return value
