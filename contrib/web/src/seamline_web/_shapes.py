"""What clients get."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

import seamline
import seamline.cli
import seamline.entries

Status = Literal[seamline.entries.Status, "interrupted"]


class Error(BaseModel):
    error: str = Field(description="The cause and the remedy.")
    code: str = Field(description="409: busy, paused, policy_changed or conflict. 403: staff_only or forbidden.")
    run_id: str | None = Field(None, description="With the code paused, the run that waits.")


class Agent(BaseModel):
    name: str
    model: str | None
    plugins: list[str]
    routes: list[str] = Field(description="Those that plugins add for it, such as GET /api/memory/ID.")
    durable: bool = Field(description="Whether its sessions outlast the server.")


class Agents(BaseModel):
    agents: list[Agent]


class Limits(BaseModel):
    max_body_bytes: int
    max_runs: int
    max_streams: int


class Info(Agents):
    version: str
    user: str = Field(description="Who is recorded as answering.")
    owner: str | None = Field(description="The user who owns the sessions that the caller starts.")
    staff: bool
    may_approve: bool
    model: str | None = Field(description="What the caller's runs have in place of the agent's model.")
    allowed_models: list[str]
    allowed_settings: dict[str, list[Any]]
    tenant: str
    default_agent: str
    limits: Limits


class Question(BaseModel):
    id: str
    kind: Literal["approval", "input", "result"] = Field(description="With result, an external tool waits for one.")
    about: Literal["call", "input", "reply", "repeat", "plugin"] = Field(
        description="With input or reply, a guardrail asks, and `detail` is the text that it holds back."
    )
    tool: str | None
    call_id: str | None
    arguments: dict[str, Any] | None
    defaults: list[str] = Field(description="The names of the arguments that have their default.")
    reason: str
    detail: str = Field(description="Such as a diff. It is part of what is approved.")
    choices: list[str] = Field(description="If there are any, the answer must be one of them.")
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
    user: str = Field(description="Its owner, or empty.")


class ListedRun(Run):
    usage: dict[str, int | float | None] | None = Field(None, exclude_if=lambda usage: usage is None)


class Runs(BaseModel):
    runs: list[ListedRun]


class WaitingRun(Run):
    questions: list[Question] = Field(description="If there are none, it waits to be resumed.")
    served_by: str = Field(description="The agent to name in requests about it.")


class Inbox(BaseModel):
    runs: list[WaitingRun]
    more: bool = Field(description="Whether newer runs are left out.")


class HtmlBlock(BaseModel):
    line: int = Field(description="Where it starts in the text, from 0.")
    html: str


class Rendered(BaseModel):
    texts: list[list[HtmlBlock]]


class Moment(BaseModel):
    at: float
    run_id: str
    path: list[str]
    kind: str
    text: str
    data: dict[str, Any] = Field(description="By `kind`: model (cost_usd, turn), recorded (value), child (run_id).")


class Timeline(BaseModel):
    moments: list[Moment]


class Session(BaseModel):
    session_id: str
    title: str
    created: float
    updated: float
    user: str = Field(description="Its owner, or empty.")
    forked_from: str | None
    root: str | None = Field(description="For a child's session, the one whose conversation it is part of.")
    left_behind: list[str] = Field(description="Of a fork: calls after its point whose effects have not been undone.")
    status: Status | None = Field(description="Of its last run.")
    agent: str | None = Field(description="Of its last run.")


class Sessions(BaseModel):
    sessions: list[Session]
    more: bool


class Deleted(BaseModel):
    forks: list[Session] = Field(description="They stay, with their copy of the messages.")


class Erased(BaseModel):
    sessions: list[str] = Field(description="Those that are gone or, in a dry run, would be.")


class WaitingMessage(BaseModel):
    id: str
    parts: list[dict[str, Any]]


class SessionDetail(Session):
    """Plugins may add fields."""

    model_config = ConfigDict(extra="allow")

    messages: int = Field(description="How many there are.")
    run: Result | None = Field(description="The last run, with the questions that are pending.")
    usage: dict[str, int | float | None] = Field(description="Of all its runs, with their children.")
    waiting: list[WaitingMessage] = Field(description="Messages that were accepted, and that no run has read yet.")
    served_by: str = Field(description="The agent that answers in it.")
    act: str | None = Field(description="The last run's title if that is a command's, which cannot be resumed here.")


class Aside(BaseModel):
    run_id: str
    path: list[str]
    call_id: str | None = Field(description="The call that it is part of.")


class Message(BaseModel):
    index: int
    run_id: str
    asides: list[Aside] = Field(description="Work in the background that followed it. Events leave this empty.")
    role: Literal["user", "assistant", "tool"]
    author: str
    speaker: str = Field(description="The name of the agent that said it. It is empty for the user's role.")
    path: list[str] = Field(description="For an agent that was handed the conversation, the names down to it.")
    draft: bool
    parts: list[dict[str, Any]] = Field(
        description="By `type`: text (text, and any citations: url, title, quote), reasoning (text), "
        "image (media_type, data), file (name, media_type, data), hosted_use (tool, input, output), "
        "call (id, name, arguments), "
        "result (call_id, name, is_error, outcome, content). A call and its result may have `changed_arguments` and "
        "`approvals` (approved, by, detail). "
        "A result has a `diff` if its tool recorded one. "
        "A part that a plugin draws has `shown`: blocks, or none to hide it."
    )


class Messages(BaseModel):
    messages: list[Message]
    total: int


class Hit(BaseModel):
    session_id: str
    title: str
    index: int | None = Field(description="The message's, or null for a match in the title.")
    role: str
    speaker: str
    excerpt: str


class Hits(BaseModel):
    hits: list[Hit]
    more: bool = Field(description="Whether a higher `limit` may find more sessions.")


class Shown(BaseModel):
    content: list[dict[str, Any]] = Field(
        description="Blocks, by `type`: text, markdown and diff (text), checklist (items), table (rows, header), "
        "rows (rows, actions, empty)."
    )


class Visit(BaseModel):
    visit_id: str
    session_id: str = Field(description="A new session is stored once it has had a run.")


class Command(BaseModel):
    name: str
    usage: str
    help: str
    panel: str | None = Field(description="The panel that it shows, if that is all it does.")


class StatusLine(BaseModel):
    text: str
    title: bool = Field(description="Whether it is for the window's title.")


class Panel(Shown):
    name: str
    title: str
    pinned: bool
    searchable: bool


class Surroundings(BaseModel):
    session_id: str
    model: str | None
    commands: list[Command]
    status: list[StatusLine]
    panels: list[Panel] = Field(description="Only the pinned ones have their content here.")


class News(BaseModel):
    news: list[dict[str, Any]] = Field(
        description="Each has a `number`, and by `type`: show (content), draft (text), "
        "ask (id, text, choices, default), question (id, question), dismiss (id), run (run_id, session_id), "
        "session (session_id, is_new), problem (text), refresh."
    )


def question_json(question: seamline.Question) -> dict[str, Any]:
    return {name: getattr(question, name) for name in Question.model_fields}


def result_json(result: seamline.RunResult[Any]) -> dict[str, Any]:
    return seamline.cli.result_json(result) | {"questions": [question_json(question) for question in result.questions]}


def without_held_reply(question: dict[str, Any]) -> dict[str, Any]:
    """For a caller who may not approve: a reply that waits for approval is not theirs to read yet."""
    return question | {"detail": ""} if question["about"] == "reply" else question


def usage_json(usage: seamline.Usage) -> dict[str, Any]:
    """Without the cost of the part that has a price, which would be taken for the total."""
    return {name: value for name, value in vars(usage).items() if name != "priced_part_usd"}
