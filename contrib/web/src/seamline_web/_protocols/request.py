"""What the protocols share on the way in.

A client sends the whole chat each time, and may have written any of it. So only two things are read from it: the
user's messages at its end, and answers to the questions that the journal has open.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from seamline import Answer, ConfigError, File, Image, Message, Question
from seamline_web._bodies import MAX_FILES, Name, Words
from seamline_web._protocols.encoder import Encoder

STORED = "stored-"  # begins the id of a message that a client got from the journal
MAX_NEW_MESSAGES = 20


@dataclass(frozen=True)
class Said:
    """A user's message, with the id that its client gave it."""

    id: str
    parts: Sequence[str | Image | File]

    def __post_init__(self) -> None:
        if sum(not isinstance(part, str) for part in self.parts) > MAX_FILES:
            raise ConfigError(f"A message may have {MAX_FILES} attachments. Send the rest in another.")


class Choices(BaseModel):
    """What a request chooses for its run."""

    model: Name | None = None
    settings: dict[str, Any] = {}


class ClientRequest(Protocol):
    @property
    def session_id(self) -> str: ...

    def choices(self) -> Choices: ...

    def said(self) -> list[Said]: ...

    def answers(self, questions: Sequence[Question]) -> dict[str, Answer]: ...

    def encoder(self, *, may_approve: bool = True) -> Encoder: ...


def last_prompt(said: Sequence[Said]) -> Message:
    if not said:
        raise ConfigError("The chat does not end with a message from the user. Send one.")
    return Message.user(list(said[0].parts))


class Approval(BaseModel):
    """The answer to an approval."""

    model_config = ConfigDict(strict=True, extra="forbid")

    approved: bool
    reason: Words = ""
    always: bool = False
    arguments: dict[str, Any] | None = Field(default=None, alias="editedArgs")


def answer_from(question: Question, payload: Any) -> Answer:
    """The answer that a client's JSON gives to a question."""
    if question.kind == "result":
        return Answer(result=payload)
    if question.kind == "input" and isinstance(payload, str):
        return Answer(payload)
    if isinstance(payload, bool):
        payload = {"approved": payload}
    try:
        approval = Approval.model_validate(payload)
    except ValidationError:
        wanted = "text" if question.kind == "input" else 'true, false or {"approved", "reason", "editedArgs", "always"}'
        raise ConfigError(f"Question {question.id} takes {wanted}, not {payload!r:.80}.") from None
    return Answer(approval.approved, approval.reason, always=approval.always, arguments=approval.arguments)
