"""How the other agents are declared."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from seamline import Agent, Message, agent_file_schema, agent_folder, import_object, suggest
from seamline_subagents._filters import FILTERS

NAME = "subagents"


def _usable(name: str) -> str:
    if not (0 < len(name) <= 52 and name.isascii() and name.replace("_", "a").replace("-", "a").isalnum()):
        raise ValueError("the name becomes a tool's, so it takes 1 to 52 letters, digits, _ and -")
    return name


Name = Annotated[str, AfterValidator(_usable)]


def refuse_unknown_keys(given: Iterable[Any], own: Collection[str]) -> None:
    """For a flat table, whose keys are either its own or an agent's."""
    for key in given:
        if key not in own and key not in _agent_keys():
            raise ValueError(f"there is no key '{key}'. {suggest(str(key), [*own, *_agent_keys()])}".rstrip(".?"))


@cache
def _agent_keys() -> frozenset[str]:
    return frozenset(["file", *agent_file_schema()["properties"]])


class _Declared(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)

    description: str = ""
    """What the agent is for. The model chooses by it."""

    @model_validator(mode="before")
    @classmethod
    def _from_table(cls, given: Any) -> Any:
        """In one flat table, the keys that are not ours are the agent's."""
        if not isinstance(given, Mapping):
            return {"agent": given}
        refuse_unknown_keys(given, cls.model_fields)
        if "agent" in given:
            if others := given.keys() - cls.model_fields.keys():
                raise ValueError(f"'agent' names a whole agent, so leave out {', '.join(sorted(others))}")
            return given
        own = {key: value for key, value in given.items() if key in cls.model_fields}
        return {**own, "agent": {key: value for key, value in given.items() if key not in own}}

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        """The flat table, for editors that check agent files."""
        nested = handler.resolve_ref_schema(handler(schema))
        return {"anyOf": [{"type": "string"}, {"type": "object", "properties": nested["properties"]}]}


class Subagent(_Declared):
    """An agent that is given tasks, and sees nothing else of the conversation."""

    agent: Annotated[Any, AfterValidator(lambda given: given if given == "self" else Agent.load(given))]
    """An `Agent`, what `Agent.load` takes, or "self" for the agent that has this plugin."""
    needs_approval: bool = False
    """Whether each task must be approved."""
    attachments: bool = True
    """Whether the images and files of the run's input go with each task."""


class Handoff(_Declared):
    """An agent that can take the conversation over."""

    agent: Agent
    filter: Callable[[list[Message]], Any] | str | None = None
    """Chooses what it sees of the conversation: "text", "last", a function of the messages, or its import path."""
    to: tuple[str, ...] | None = None
    """The other handoffs that it may pass the conversation on to. The default is all."""
    back: bool = True
    """Whether it may hand the conversation back. A workflow or a team does so when it ends."""

    @model_validator(mode="after")
    def _with_function(self) -> "Handoff":
        if isinstance(self.filter, str) and self.filter not in FILTERS:
            if ":" not in self.filter:
                raise ValueError(f"filter takes 'text', 'last' or module:function, not '{self.filter}'")
            if not callable(function := import_object(self.filter, agent_folder())):
                raise ValueError(f"the filter '{self.filter}' is not a function")
            self.__dict__["filter"] = function
        return self


class Options(BaseModel):
    """The options of the plugin `subagents`."""

    model_config = ConfigDict(defer_build=True)

    agents: Mapping[Name, Subagent] = {}
    """Each becomes a tool of its name, which takes a task."""
    handoffs: Mapping[Name, Handoff] = {}
    """Each becomes a tool `transfer_to_NAME`."""
    background: bool = False
    """Whether `agents` can also be started as jobs."""
    max_depth: int = Field(5, ge=1)
    """How many generations may lie below a run."""
    max_children: int = Field(200, ge=1)
    """How many tasks and jobs a run and its descendants may start in all."""
    max_jobs: int = Field(16, ge=1)
    """How many jobs a run may have at once."""
    max_handoffs: int = Field(10, ge=1)
    """How often the conversation may change hands in one run."""


def options_of(agent: Agent[Any]) -> Options | None:
    """The agent's `subagents` plugin, or its subclass."""
    return next((plugin for plugin in agent.wiring.with_role(NAME).values() if isinstance(plugin, Options)), None)


def named(agent: Agent[Any], name: str) -> Agent[Any]:
    """Events and questions show the agent under the name that its parent knows it by."""
    return agent if agent.name == name else agent.clone(name=name)
