"""How the other agents are declared."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

from seamline import Agent, Message, agent_folder, import_object
from seamline_subagents._filters import FILTERS

NAME = "subagents"


def _usable(name: str) -> str:
    if not (0 < len(name) <= 52 and name.isascii() and name.replace("_", "a").replace("-", "a").isalnum()):
        raise ValueError("the name becomes a tool's, so it takes 1 to 52 letters, digits, _ and -")
    return name


Name = Annotated[str, AfterValidator(_usable)]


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
        for key in given.keys() - cls.model_fields.keys() - {"file"}:
            for meant in get_close_matches(str(key), cls.model_fields, 1, 0.8):
                raise ValueError(f"there is no key '{key}'; did you mean '{meant}'")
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


class Handoff(_Declared):
    """An agent that can take the conversation over."""

    agent: Agent
    filter: Callable[[list[Message]], Any] | str | None = None
    """Chooses what it sees of the conversation: "text", "last", a function of the messages, or its import path."""
    to: tuple[str, ...] | None = None
    """The other handoffs that it may pass the conversation on to. The default is all."""
    back: bool = True
    """Whether it may hand the conversation back."""

    @model_validator(mode="after")
    def _with_function(self) -> "Handoff":
        if isinstance(self.filter, str) and self.filter not in FILTERS:
            if ":" not in self.filter:
                raise ValueError(f"filter takes 'text', 'last' or module:function, not '{self.filter}'")
            if not callable(function := import_object(self.filter, agent_folder())):
                raise ValueError(f"the filter '{self.filter}' is not a function")
            self.__dict__["filter"] = function
        return self


def named(agent: Agent[Any], name: str) -> Agent[Any]:
    """Events and questions show the agent under the name that its parent knows it by."""
    return agent if agent.name == name else agent.clone(name=name)
