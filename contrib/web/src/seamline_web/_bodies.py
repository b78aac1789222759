"""What clients send."""

from __future__ import annotations

import base64
import re
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from seamline import ConfigError, Image, Message

MAX_IMAGES = 20
Name = Annotated[str, Field(min_length=1, max_length=200)]
Words = Annotated[str, Field(min_length=0)]  # any constraint makes pydantic refuse lone surrogates
Count = Annotated[int, Field(ge=1, le=1_000_000)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Said(Body):
    message: Words = Field(description="It may be empty if there is an image.", examples=["Hello."])
    images: list[Words] = Field(
        default=[], max_length=MAX_IMAGES, description="PNG, JPEG, GIF or WebP, each as base64 or as a data: URL."
    )

    def prompt(self) -> Message:
        images = [_image(number, text) for number, text in enumerate(self.images)]
        return Message.user([self.message, *images] if self.message else images)


class Chat(Said):
    session_id: Name | None = Field(
        default=None, description="Start this session or go on with it. Default: a new one."
    )
    run_id: Name | None = Field(
        default=None, description="Makes the request safe to repeat: it joins the run of this id."
    )
    on_paused: Literal["raise", "queue", "deny"] = Field(
        default="raise",
        description="If the session waits for answers: refuse with 409, queue the message, or deny them.",
    )
    max_turns: Count | None = None
    wait: bool = Field(default=True, description="With false, the answer is 202 as soon as the run has begun.")


class Steer(Said):
    follow_up: bool = Field(default=False, description="Deliver it when the model would otherwise finish.")


class GoOn(Body):
    allow_changed: bool = Field(default=False, description="Go on though the agent has changed since the run began.")
    wait: bool = Field(default=True, description="With false, the answer is 202 as soon as the run goes on.")


class Resume(GoOn):
    max_turns: Count | None = None


class Verdict(GoOn):
    question_id: Name | None = Field(
        default=None,
        description="Default: the only open one. Give it, so that a repeated request answers no later question.",
    )


class Approve(Verdict):
    always: bool = Field(default=False, description="Also accept the question's offer.")


class Deny(Verdict):
    reason: Words = Field(default="", description="The model is told this.")


class Reply(Verdict):
    text: Words


class Rename(Body):
    title: Name


class Fork(Body):
    keep: int | None = Field(default=None, ge=0, le=10**9, description="How many messages to keep. Default: all.")
    title: Name | None = None


class Place(Body):
    session_id: Name | None = Field(default=None, description="Default: a new one.")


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


def _image(number: int, text: str) -> Image:
    try:
        return Image.from_bytes(base64.b64decode(re.sub(r"^data:[^,]{0,100},|\s", "", text), validate=True))
    except ValueError:
        raise ConfigError(f"images.{number} is not base64. Send the image's bytes, since no URL is fetched.") from None
    except ConfigError as error:
        raise ConfigError(f"images.{number}: {error}") from None
