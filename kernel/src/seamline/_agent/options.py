"""The keyword arguments of `Agent` and of its runs, for type checkers and for the docs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypedDict

from seamline._agent.recording import Recording
from seamline._engine.request import OnPaused
from seamline._engine.run import Deps, Run
from seamline._seams.resolution import PluginLike
from seamline._values.messages import Message
from seamline._values.models import Settings
from seamline._values.verdicts import Question

Instructions = str | Callable[[Run], Any] | Callable[[], Any]


class AgentArguments(TypedDict, total=False):
    instructions: Instructions | Iterable[Instructions]
    tools: Iterable[Callable[..., Any]]
    plugins: Iterable[PluginLike]
    settings: Settings | Mapping[str, Any] | None
    name: str
    max_turns: int
    max_parallel_calls: int
    output_repairs: int
    shutdown_grace: float
    folder: str | os.PathLike[str] | None


class CommonOptions(TypedDict, Generic[Deps], total=False):
    """The options of both `run` and `resume`."""

    tenant: str | None
    user: str | None
    """The owner of a new session. For an existing session, give its owner or leave this out."""
    deps: Deps
    """Anything for hooks and tools, as `run.deps`. It is never stored, so `resume` takes it again."""
    max_turns: int | None
    approver: Callable[[Question], Any] | None
    """A function, sync or async, that answers each question at once. If it returns None, the run pauses."""
    allow_changed: bool
    by: str
    """Who is recorded as answering and resuming."""
    recording: Recording | None
    """Makes the run a replay."""


class RunOptions(CommonOptions[Deps], total=False):
    """The options of `run`."""

    model: str | None
    """A model's name, for this run alone. It is stored, so `resume` does not take it."""
    settings: Settings | Mapping[str, Any] | None
    """Override the agent's settings for this run alone. They are stored too."""
    history: Iterable[Message] | None
    """The earlier messages of a new session. Guardrails and `transform_input` hooks do not see them."""
    session_id: str | None
    run_id: str | None
    """Repeating a finished run's id gives its result, and an unfinished one's resumes it."""
    on_paused: OnPaused
    """If the session is waiting for answers: "raise", "queue" this message for the paused run, or "deny" them."""
    metadata: Mapping[str, Any] | None
    """JSON values to merge into the session's metadata."""
