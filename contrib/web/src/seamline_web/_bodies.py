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
MemoryScope = Literal["user", "project", "agent"]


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


class NoteText(Body):
    text: Words = Field(examples=["Prefers tea."])


class NewNote(NoteText):
    scope: MemoryScope | None = None
    kind: Name = "fact"
    tags: list[Name] = Field(default=[], max_length=100)
    pinned: bool = Field(default=True, description="A pinned note stands in the prompt. Others are found by searching.")


class NewSchedule(Body):
    prompt: Words
    cron: Name | None = Field(default=None, description="Give one of cron, every and at.", examples=["0 9 * * 1-5"])
    every: Name | None = Field(default=None, description="An interval, such as 15m or 1h30m.")
    at: Name | None = Field(default=None, description="One time, such as 2031-01-05T09:00 or +2h.")
    timezone: Name | None = Field(default=None, description="An IANA name. Default: the server's.")
    name: Words = ""
    missed: Literal["once", "skip"] = Field(default="once", description="What becomes of occurrences that were missed.")


def _image(number: int, text: str) -> Image:
    try:
        return Image.from_bytes(base64.b64decode(re.sub(r"^data:[^,]{0,100},|\s", "", text), validate=True))
    except ValueError:
        raise ConfigError(f"images.{number} is not base64. Send the image's bytes, since no URL is fetched.") from None
    except ConfigError as error:
        raise ConfigError(f"images.{number}: {error}") from None
