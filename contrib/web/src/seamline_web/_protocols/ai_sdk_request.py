"""What the AI SDK's `useChat` posts."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import Any, Literal

from pydantic import BaseModel, Field, StrictBool

from seamline import Answer, File, Image, Message, Question
from seamline_web._bodies import Name, Words, attachment
from seamline_web._protocols.ai_sdk_encoder import WAITING, AiSdkEncoder
from seamline_web._protocols.request import MAX_NEW_MESSAGES, STORED, Choices, Said, answer_from, last_prompt


class UiApproval(BaseModel):
    id: str
    approved: StrictBool | None = None
    reason: Words | None = None


class UiPart(BaseModel):
    type: str
    text: Words = ""
    url: str = ""
    media_type: str = Field(default="", alias="mediaType", max_length=200)
    filename: str | None = Field(default=None, max_length=255)
    call_id: str = Field(default="", alias="toolCallId")
    state: str = ""
    output: Any = None
    error: Words | None = Field(default=None, alias="errorText")
    approval: UiApproval | None = None


class UiMessage(BaseModel):
    id: Name
    role: Literal["system", "user", "assistant"]
    parts: list[UiPart]


class AiSdkRequest(Choices):
    """What `useChat` posts. Of its `messages`, only the user's new ones and answers to open questions count."""

    session_id: Name = Field(alias="id", description="The chat's id, which is the session's.")
    messages: list[UiMessage]
    given: dict[str, Any] = Field(default={}, alias="answers", description="More answers, by question id.")

    def choices(self) -> Choices:
        return Choices(model=self.model, settings=self.settings)

    def said(self) -> list[Said]:
        """The user's messages at the end of the chat, the last one first."""
        found = []
        for message in reversed(self.messages[-MAX_NEW_MESSAGES:]):
            if message.role != "user" or message.id.startswith(STORED):
                break
            parts: list[str | Image | File] = []
            for part in message.parts:
                if part.type == "text" and part.text:
                    parts.append(part.text)
                elif part.type == "file":
                    place = f"The attachment {part.filename or part.media_type!r}"
                    parts.append(attachment(place, part.url, part.media_type, part.filename or ""))
            found.append(Said(message.id, parts))
        return found

    def prompt(self) -> Message:
        """For a route of your own: the user's last message. Raises ConfigError if there is none at the end."""
        return last_prompt(self.said())

    def answers(self, questions: Sequence[Question]) -> dict[str, Answer]:
        """What the client says to these open questions, by their ids."""
        replies = [message for message in self.messages if message.role == "assistant"]
        parts = {part.call_id: part for reply in replies for part in reply.parts if part.call_id}
        found = {}
        for question in questions:
            answer = None
            if question.id in self.given:
                answer = answer_from(question, self.given[question.id])
            elif question.call_id in parts:
                answer = _answer_in(parts[question.call_id], question)
            if answer is not None:
                found[question.id] = answer
        return found

    def encoder(self, *, may_approve: bool = True) -> AiSdkEncoder:
        """For the response, which adds to the last message if that is the assistant's."""
        if not self.messages or self.messages[-1].role != "assistant":
            return AiSdkEncoder(other_message_ids=[message.id for message in self.messages], may_approve=may_approve)
        last = self.messages[-1]
        types = [part.type for part in last.parts]
        # Each reply began a step, and a step that has no parts was no reply.
        replies = sum(this == "step-start" and following != "step-start" for this, following in pairwise(types))
        last_step = takewhile(lambda part: part.type != "step-start", reversed(last.parts))
        return AiSdkEncoder(
            message_id=last.id,
            known_replies=replies,
            known_calls=[part.call_id for part in last.parts if part.call_id],
            last_steps_calls=[part.call_id for part in last_step if part.call_id],
            may_approve=may_approve,
        )


def _answer_in(part: UiPart, question: Question) -> Answer | None:
    if question.kind == "result" and part.state == "output-available":
        return Answer(result=part.output)
    if question.kind == "result" and part.state == "output-error" and part.error != WAITING:
        return Answer(False, part.error or "")
    approval = part.approval
    # An approval names its question, so one for other arguments, or from an earlier round, answers nothing.
    if question.kind == "approval" and approval and approval.id == question.id and approval.approved is not None:
        return Answer(approval.approved, approval.reason or "")
    return None
