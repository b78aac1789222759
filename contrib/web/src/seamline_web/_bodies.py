"""What clients send."""

from __future__ import annotations

import base64
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from seamline import ConfigError, File, Image, Message

MAX_IMAGES = MAX_FILES = 20
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
Name = Annotated[str, Field(min_length=1, max_length=200)]
Words = Annotated[str, Field(min_length=0)]  # any constraint makes pydantic refuse lone surrogates
Count = Annotated[int, Field(ge=1, le=1_000_000)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Attached(Body):
    data: Words = Field(description="As base64, or as a data: URL.")
    media_type: Name = Field(examples=["application/pdf"])
    name: str = Field(default="", max_length=255)


class Said(Body):
    message: Words = Field(description="It may be empty if something is attached.", examples=["Hello."])
    images: list[Words] = Field(
        default=[], max_length=MAX_IMAGES, description="PNG, JPEG, GIF or WebP, each as base64 or as a data: URL."
    )
    files: list[Attached] = Field(default=[], max_length=MAX_FILES, description="Documents and recordings.")

    def prompt(self) -> Message:
        parts: list[str | Image | File] = [self.message] if self.message else []
        for number, data in enumerate(self.images):
            parts.append(attachment(f"images.{number}", data, None))
        for number, file in enumerate(self.files):
            parts.append(attachment(f"files.{number}", file.data, file.media_type, file.name))
        return Message.user(parts)


class Chat(Said):
    session_id: Name | None = Field(default=None, description="Start this session or continue it. Default: a new one.")
    run_id: Name | None = Field(
        default=None, description="Makes the request safe to repeat: it joins the run of this id."
    )
    on_paused: Literal["raise", "queue", "deny"] = Field(
        default="raise",
        description="If the session waits for answers: refuse with 409, queue the message, or deny them.",
    )
    max_turns: Count | None = None
    model: Name | None = Field(default=None, description="For this run: one of the app's `allowed_models`.")
    settings: dict[str, Any] = Field(default={}, description="For this run, from the app's `allowed_settings`.")
    wait: bool = Field(default=True, description="With false, the answer is 202 as soon as the run has begun.")


class SessionMessage(Said):
    id: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{16,100}$")] = Field(
        description="Random. A request that repeats it changes nothing. If a run starts, this is its id."
    )
    is_first: bool = Field(default=False, description="Start the session. Without it, an unknown session is a 404.")


class Steer(Said):
    follow_up: bool = Field(default=False, description="Deliver it when the model would otherwise finish.")


class GoOn(Body):
    allow_changed: bool = Field(default=False, description="Resume even if the agent changed since the run began.")
    wait: bool = Field(default=True, description="With false, the answer is 202 as soon as the run resumes.")


class Resume(GoOn):
    max_turns: Count | None = None


class Verdict(GoOn):
    question_id: Name | None = Field(
        default=None,
        description="Default: the only open one. Give it, so that a repeated request answers no later question.",
    )


class Approve(Verdict):
    always: bool = Field(default=False, description="Also accept the question's offer.")
    arguments: dict[str, Any] | None = Field(
        default=None, description="Those to change. The call then meets validation and the gates again."
    )


class Deny(Verdict):
    reason: Words = Field(default="", description="The model is told this.")


class Reply(Verdict):
    text: Words


class ExternalResult(Verdict):
    result: Any = Field(description="Any JSON. If it does not fit the tool's return type, the run asks again.")


class Rename(Body):
    title: Name


class Fork(Body):
    keep: int | None = Field(default=None, ge=0, le=10**9, description="How many messages to keep. Default: all.")
    title: Name | None = None


class Place(Body):
    session_id: Name | None = Field(default=None, description="Default: a new one.")


class ModelChoice(Body):
    model: Name


class Texts(Body):
    texts: list[Words] = Field(max_length=100)


class CommandLine(Body):
    line: Words = Field(examples=["/help"])


class PanelAction(Body):
    action: Name
    row_id: Words = Field(default="", description="Empty for an action on the whole list.")
    values: dict[str, Words] = Field(default={}, description="By the names of the action's fields.")
    q: Words = Field(default="", description="The phrase with which the panel was shown.")


class VisitAnswer(Body):
    value: bool | Words | None = Field(description="A text, true or false for an approval, or null for no answer.")
    reason: Words = ""
    always: bool = False


def attachment(place: str, data: str, media_type: str | None, name: str = "") -> Image | File:
    """From base64 or a data: URL. Without a media type, it must be an image. `place` says where it was, for errors."""
    try:
        content = base64.b64decode(re.sub(r"^data:[^,]{0,200},|\s", "", data), validate=True)
    except ValueError:
        raise ConfigError(f"{place} is not base64. Send its bytes, since no URL is fetched.") from None
    try:
        if media_type is None or media_type.lower() in _IMAGE_TYPES:
            return Image.from_bytes(content)
        return File.from_bytes(content, media_type or "application/octet-stream", name)
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from None
