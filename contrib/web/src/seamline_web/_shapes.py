"""What clients get."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

import seamline
import seamline.entries
from seamline_web._bodies import MemoryScope

Status = Literal[seamline.entries.Status, "interrupted"]


class Error(BaseModel):
    error: str = Field(description="The cause and the remedy.")
    code: str = Field(description="With 409: busy, paused, policy_changed or conflict.")
    run_id: str | None = Field(None, description="With the code paused, the run that waits.")


class Agent(BaseModel):
    name: str
    model: str | None
    plugins: list[str]
    memory: bool = Field(description="Whether it has memory notes.")
    durable: bool = Field(description="Whether its sessions outlast the server.")


class Agents(BaseModel):
    agents: list[Agent]


class Limits(BaseModel):
    max_body_bytes: int
    max_runs: int
    max_streams: int


class Info(Agents):
    version: str
    user: str
    tenant: str
    default_agent: str
    limits: Limits


class Question(BaseModel):
    id: str
    kind: Literal["approval", "input"]
    about: Literal["call", "input", "reply", "repeat", "plugin"] = Field(
        description="With input or reply, a guardrail asks, and `detail` is the text that it holds back."
    )
    tool: str | None
    arguments: dict[str, Any] | None
    reason: str
    detail: str = Field(description="Such as a diff. It is part of what is approved.")
    offer: str = Field(description="What an approval with `always` allows from then on.")
    asked_by: list[str]
    expires_at: float | None
    path: list[str] = Field(description="The sub-agents that lead to the one that asks.")


class Result(BaseModel):
    """What `kernel run --json` prints."""

    status: Status
    stop_reason: str | None
    stop_kind: str | None = Field(description="max_turns, output_limit, refusal, guardrail, shutdown or plugin.")
    stopped_by: str | None
    output: Any
    run_id: str
    session_id: str | None
    error: str | None
    usage: dict[str, int | float | None]
    questions: list[Question]
    details: dict[str, Any] = Field({}, exclude_if=lambda details: not details)


class Steered(BaseModel):
    run_id: str
    session_id: str


class Run(Steered):
    status: Status
    agent: str
    title: str
    started: float
    updated: float
    parent_run_id: str | None


class Runs(BaseModel):
    runs: list[Run]


class Moment(BaseModel):
    at: float
    run_id: str
    path: list[str]
    kind: str
    text: str


class Timeline(BaseModel):
    moments: list[Moment]


class Session(BaseModel):
    session_id: str
    title: str
    created: float
    updated: float
    forked_from: str | None
    left_behind: list[str] = Field(description="Of a fork: calls after its point whose effects have not been undone.")
    status: Status | None = Field(description="Of its last run.")
    agent: str | None = Field(description="Of its last run.")


class Sessions(BaseModel):
    sessions: list[Session]
    more: bool


class Job(BaseModel):
    id: str
    agent: str
    task: str
    status: Status
    run_id: str
    parent_run_id: str


class Todo(BaseModel):
    content: str
    status: Literal["pending", "in_progress", "completed", "cancelled"]


class SessionDetail(Session):
    messages: int = Field(description="How many there are.")
    run: Result | None = Field(description="The last run, with the questions that are pending.")
    usage: dict[str, int | float | None] = Field(description="Of all its runs, with their children.")
    todo: list[Todo]
    goal: dict[str, Any] | None
    jobs: list[Job]


class Message(BaseModel):
    index: int
    role: Literal["user", "assistant", "tool"]
    author: str
    draft: bool
    parts: list[dict[str, Any]] = Field(
        description="By `type`: text and reasoning (text), image (media_type, data), call (id, name, arguments), "
        "result (call_id, name, is_error, content)."
    )


class Messages(BaseModel):
    messages: list[Message]
    total: int


class Hit(BaseModel):
    session_id: str
    title: str
    index: int | None = Field(description="The message's, or null for a match in the title.")
    role: str
    excerpt: str


class Hits(BaseModel):
    hits: list[Hit]


class Note(BaseModel):
    id: str
    text: str
    scope: MemoryScope
    kind: str
    tags: list[str]
    source: str
    created: datetime | None
    expires: datetime | None
    pinned: bool


class Notes(BaseModel):
    notes: list[Note]


def question_json(question: seamline.Question) -> dict[str, Any]:
    return {name: getattr(question, name) for name in Question.model_fields}


def usage_json(usage: seamline.Usage) -> dict[str, Any]:
    """Without the cost of the part that has a price, which would be taken for the total."""
    return {name: value for name, value in vars(usage).items() if name != "priced_part_usd"}


def message_json(index: int, message: seamline.Message) -> dict[str, Any]:
    parts = [_part_json(part) for part in message.parts]
    return {"index": index, "role": message.role, "author": message.author, "draft": message.draft, "parts": parts}


def _part_json(part: object) -> dict[str, Any]:
    """A part's `opaque` is its provider's, and stays on the server."""
    match part:
        case seamline.Text() | seamline.Reasoning():
            return {"type": part.type, "text": part.text}
        case seamline.Image():
            return {"type": "image", "media_type": part.media_type, "data": part.data}
        case seamline.Call():
            return {"type": "call", "id": part.id, "name": part.name, "arguments": part.arguments}
        case seamline.ToolResult():
            named = {"call_id": part.call_id, "name": part.name, "is_error": part.is_error}
            return {"type": "result", **named, "content": [_part_json(item) for item in part.content]}
    raise TypeError(f"{type(part).__name__} is not a part of a message.")
