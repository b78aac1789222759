"""Who is in a team, and what each of them gave."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from seamline import Agent, RunResult, Usage
from seamline.entries import Status
from seamline_subagents._options import refuse_unknown_keys


class Member(BaseModel):
    """An agent with a place in a team. In a table, the keys that are not a member's describe its agent."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)

    agent: Agent[Any] = Field(default_factory=lambda: Agent())
    """By default, one with the team's model and no tools."""
    role: str = ""
    goal: str = ""
    reliability: float = Field(default=0.7, gt=0.5, lt=1)
    """How often it is right, which weighs its vote."""
    required: bool = False
    """Whether the team fails when this member does. Unless it is set, that is so for each stage of a pipeline, and
    for the last member of a sequential team."""

    @model_validator(mode="before")
    @classmethod
    def _with_agent_inline(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given if isinstance(given, Member) else {"agent": given}
        if "agent" in given:
            return given
        own = {key: value for key, value in given.items() if key in cls.model_fields}
        rest = {key: value for key, value in given.items() if key not in own}
        refuse_unknown_keys(rest, cls.model_fields)
        return own | {"agent": rest} if rest else own

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        """What an agent file may hold, for editors that check it."""
        properties = handler.resolve_ref_schema(handler(schema))["properties"]
        return {"anyOf": [{"type": "string"}, {"type": "object", "properties": properties}]}

    def introduction(self) -> str:
        """The role and the goal, as the member and its supervisor are told them."""
        return "\n".join(f"{label}: {text}" for label, text in (("Role", self.role), ("Goal", self.goal)) if text)


class Contribution(BaseModel):
    """One piece of a member's work. `output` is JSON, and `error` says why there is none."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    member: str
    role: str
    status: Status
    output: Any
    error: str | None
    run_id: str
    usage: Usage

    @property
    def text(self) -> str:
        """The output as text, or what went wrong."""
        if self.status != "completed":
            return f"No answer ({self.status}): {self.error}"
        return self.output if isinstance(self.output, str) else json.dumps(self.output, ensure_ascii=False)


def contributions(result: RunResult[Any]) -> list[Contribution]:
    """What a team's members gave so far, in the order they were asked. It reads a result of any status."""
    return [Contribution.model_validate(item) for item in result.details.get("team", {}).get("contributions", ())]
