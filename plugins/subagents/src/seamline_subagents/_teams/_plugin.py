"""The `team` plugin: its options, and the choice of formation."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, model_validator

from seamline import Agent, ConfigError, Finish, Plugin, Provider, Run, agent_folder, hookimpl, import_object
from seamline_subagents._teams._chain import chain
from seamline_subagents._teams._hierarchy import supervised
from seamline_subagents._teams._members import Contribution, Member
from seamline_subagents._teams._parallel import merged, voted
from seamline_subagents._teams._work import Work

MAX_MEMBERS = 1000
_BELONGS_TO = {"merge": "parallel", "max_parallel": "parallel", "supervisor": "hierarchical"}


def _merge(given: Any) -> Any:
    if isinstance(given, str) and not given.endswith(".toml"):
        if given in ("join", "vote"):
            return given
        if ":" not in given:
            raise ValueError(f"'{given}' is no way to merge. Give join, vote, module:function or an agent")
        given = import_object(given, agent_folder())
    return given if callable(given) else Agent.load(given)


Merge = Annotated[
    Literal["join", "vote"] | Agent[Any] | Callable[[list[Contribution]], Any],
    PlainValidator(_merge, json_schema_input_type=str | dict[str, Any]),
]


class Team(Plugin):
    """Make the agent a team: its members do the work, in one of four formations."""

    members: Mapping[str, Member] = {}
    """By name. Given no options at all, the plugin does nothing."""
    formation: Literal["sequential", "pipeline", "parallel", "hierarchical"] = "sequential"
    order: tuple[str, ...] = ()
    """The members' names, in the order in which they work. By default, as they are listed."""
    description: str = ""
    """What the team is good for, which `suggest` reads."""
    supervisor: Agent[Any] | None = None
    """By default, an agent with the team's model."""
    merge: Merge = "join"
    """A function gets the contributions that have an answer."""
    confidence: float = Field(default=0.95, gt=0.5, le=1)
    """Where a vote stops asking. At 1, every member is asked."""
    max_parallel: int = Field(default=100, ge=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.members) > MAX_MEMBERS:
            raise ValueError(f"a team has at most {MAX_MEMBERS} members. Split it into teams of teams")
        for name, member in self.members.items():
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
                raise ValueError(f"{name!r:.80} is no name for a member. Use up to 64 letters, digits, _ and -")
            if member.required and self.formation == "hierarchical":
                raise ValueError(f"'{name}' cannot be required, since the supervisor decides what follows a failure")
        for option, formation in _BELONGS_TO.items():
            if self.formation != formation and getattr(self, option) != Team.model_fields[option].default:
                raise ValueError(f"'{option}' does nothing in a {self.formation} team. Set formation to '{formation}'")
        if "confidence" in self.model_fields_set and self.merge != "vote":
            raise ValueError("'confidence' is for a vote. Set merge to 'vote'")
        if self.order and sorted(self.order) != sorted(self.members):
            raise ValueError(f"'order' must name each member once: {', '.join(self.members)}")
        if self.model_fields_set and not self.members:
            raise ValueError("the team has no members. Add one, as [plugins.team.members.NAME] in an agent file")
        self.__dict__["order"] = self.order or tuple(self.members)  # so that a resume notices members changing places
        return self

    def check_agent(self, agent: Agent[Any]) -> None:
        if not self.members:
            return
        if agent.tools:
            names = ", ".join(tool.name for tool in agent.tools)
            raise ConfigError(
                f"The team '{agent.name}' has tools ({names}), but only its members call any. "
                "Give each tool to the members that need it."
            )
        unused = self._unused_plugins(agent)
        if unused:
            raise ConfigError(
                f"The team '{agent.name}' has plugins whose tools or instructions no member would get: "
                f"{', '.join(unused)}. Give each to the members that need it instead. "
                f"To leave out a preset's, set enabled = false under [plugins.{unused[0]}]."
            )

    def _unused_plugins(self, team: Agent[Any]) -> list[str]:
        """Members inherit the compaction. And a gate has a use, if a member has the same plugin for its tools."""
        wiring = team.wiring
        workers = [member.agent for member in self.members.values()] + ([self.supervisor] if self.supervisor else [])
        used = set(wiring.filling("compact"))
        for name in wiring.filling("before_tool_call"):
            if any(worker.wiring.with_role(name) for worker in workers):
                used.add(name)
        hooks = [hook for seam in ("tools", "instructions") for hook in wiring.hooks(seam) if not hook.info.inherit]
        return sorted({hook.plugin for hook in hooks if hook.plugin in wiring.enabled} - used)

    def as_agent(self, model: str | Provider | None = None, **arguments: Any) -> Agent[Any]:
        """The agent that is this team. Its model serves members that have none, and its instructions reach them all."""
        return Agent(model, **{"name": "team", **arguments, "plugins": [*arguments.get("plugins", ()), self]})

    @hookimpl(trylast=True, when=lambda self: self.members)
    async def wrap_run(self, run: Run) -> Finish:
        work = Work(run, {name: self.members[name] for name in self.order}, await run.accept_input())
        details: dict[str, Any] = {"formation": self.formation}
        try:
            if self.formation == "hierarchical":
                return Finish(await supervised(work, self.supervisor or Agent()))
            if self.formation != "parallel":
                return Finish(await chain(work, pipeline=self.formation == "pipeline"))
            while True:
                if self.merge == "vote":
                    output, details["vote"] = await voted(work, self.confidence, self.max_parallel)
                else:
                    output = await merged(work, self.merge, self.max_parallel)
                if not await work.begin_again_if_steered():
                    return Finish(output)
        finally:
            details["contributions"] = [given.model_dump(mode="json") for given in work.contributions()]
            run.state["details"] = details
