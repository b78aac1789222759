"""The per-step policy: what it is shown, and what it may choose."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from seamline import ConfigError, Request, Run
from seamline_routing._search import no_such_tool


@dataclass(frozen=True)
class Step:
    """A turn that is about to begin. `request.model` is what the other options chose, for `reason`."""

    run: Run
    request: Request
    turn: int
    """The first is 1."""
    reason: str
    failures: int
    """Failed turns in a row."""
    tokens: int
    """An estimate of the request's size."""


class Choice(BaseModel):
    """What a policy changes, for one turn."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    model: str | None = None
    settings: dict[str, Any] = {}
    """Changes to the request's settings."""
    tool_choice: str | None = None
    tools: tuple[str, ...] | None = None
    """The tools that may be called. The model still sees the others, and their calls are denied."""
    reason: str = ""
    """For the journal."""


def follow(given: object, step: Step) -> tuple[Request, Choice]:
    """The request as a policy's answer changes it, and that answer, checked."""
    request = step.request
    if not isinstance(given, str | Mapping | Choice):
        raise _mistake(f"returned {given!r:.80}. Return a Choice, a dictionary of its fields, a model's name or None.")
    try:
        choice = Choice.model_validate({"model": given} if isinstance(given, str) else given)
        changes = choice.settings | ({"tool_choice": choice.tool_choice} if choice.tool_choice else {})
        settings = request.settings.replace(**changes) if changes else request.settings
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())
        raise _mistake(f"made an invalid choice ({problems}). Fix it.") from None
    known = [tool.name for tool in step.run.tools]
    for name in choice.tools or ():
        if name not in known:
            raise _mistake(f"allows {no_such_tool(name, known)}")
    if "tool_choice" in changes and (forced := settings.tool_choice) not in ("auto", "none"):
        if forced != "required" and forced not in known:
            raise _mistake(f"sets tool_choice to {no_such_tool(forced, ['auto', 'none', 'required', *known])}")
        if forced != "required" and all(tool.name != forced for tool in request.tools):
            raise _mistake(f"sets tool_choice to '{forced}', which is not offered. Add it to routing.always_tools.")
        if choice.tools is not None and not (choice.tools if forced == "required" else forced in choice.tools):
            raise _mistake(f"sets tool_choice to '{forced}', but allows no such call. Add the tool to `tools`.")
    return request.replace(model=choice.model or request.model, settings=settings), choice


def _mistake(problem: str) -> ConfigError:
    return ConfigError(f"The function routing.policy {problem}")
