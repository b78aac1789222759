"""Command hooks: programs that get an event as JSON on their standard input."""

from __future__ import annotations

import json
import logging
import os
import shlex
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from seamline import Ask, Deny, Run
from seamline_audit._masking import Masker
from seamline_audit._program import Program, ProgramFailed, complaint

STOP_SECONDS = 10  # what the kernel allows for a run's last event
MAX_REASON = 2000
logger = logging.getLogger("seamline.audit")


class CommandHook(BaseModel):
    """A program to run at some point of a run, in the agent's folder and with no shell."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    on: Literal["before_tool", "after_tool", "stop", "notice"]
    command: tuple[str, ...] = Field(min_length=1)
    """The program and its arguments. A text is split into words as a shell would, and nothing in it is expanded."""
    tools: tuple[str, ...] = Field(default=("*",), min_length=1)
    """Patterns of the tools' names that it is for."""
    timeout: float = Field(default=10, gt=0, le=3600)
    pure: bool = False
    """It only reads, so a replay may consult it."""

    @field_validator("command", mode="before")
    @classmethod
    def _words(cls, command: Any) -> Any:
        return shlex.split(command) if isinstance(command, str) else command

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if self.pure and self.on != "before_tool":
            raise ValueError("only a before_tool hook can be pure")
        if self.tools != ("*",) and not self.on.endswith("_tool"):
            raise ValueError(f"a {self.on} hook takes no tools")
        if self.on == "stop" and self.timeout > STOP_SECONDS:
            raise ValueError(f"a stop hook has at most {STOP_SECONDS} seconds")
        return self


def matches(hook: CommandHook, tool: str) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in hook.tools)


def label(hook: CommandHook) -> str:
    """Without its arguments, which may hold a secret."""
    return f"the {hook.on} hook '{Path(hook.command[0]).name}'"


def words(hook: CommandHook) -> list[str]:
    return [os.path.expanduser(hook.command[0]), *hook.command[1:]]


def _start(hook: CommandHook, run: Run, fields: dict[str, Any]) -> Program:
    who = {"run_id": run.id, "session_id": run.session_id, "tenant": run.tenant, "agent": run.agent.name}
    event = {"event": hook.on, **who, "replaying": run.replaying, **fields}
    return Program(words(hook), json.dumps(event).encode() + b"\n", hook.timeout, run.owner.agent.folder)


async def consult(hook: CommandHook, run: Run, fields: dict[str, Any]) -> Deny | Ask | None:
    """Only status 0 passes, and only if the output is no verdict to the contrary."""
    try:
        done = await _start(hook, run, fields).wait()
    except ProgramFailed as error:
        return Deny(f"{label(hook)} {error}")
    if done.returncode:
        return Deny(Masker.of(run, MAX_REASON).text(f"{label(hook)} {complaint(done)}"))
    if not done.stdout.startswith("{") and '"decision"' not in done.stdout:
        return None
    try:
        verdict = json.loads(done.stdout)
        decision, reason = verdict["decision"], str(verdict.get("reason") or f"{label(hook)} says so")
    except (ValueError, LookupError, TypeError, RecursionError):
        decision = None
    if decision == "pass":
        return None
    if decision in ("deny", "ask"):
        return (Deny if decision == "deny" else Ask)(Masker.of(run, MAX_REASON).text(reason))
    return Deny(f'{label(hook)} printed something other than one object whose "decision" is pass, ask or deny')


async def tell(hook: CommandHook, run: Run, fields: dict[str, Any]) -> None:
    """A failure is logged, and changes nothing."""
    try:
        done = await _start(hook, run, fields).wait()
        problem = complaint(done) if done.returncode else ""
    except ProgramFailed as error:
        problem = str(error)
    if problem:
        logger.warning("audit: %s %s", label(hook), Masker.of(run, MAX_REASON).text(problem))
