"""The base class of plugins."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel, ConfigDict, ValidationError

from seamline._seams import discovery
from seamline._seams.markers import hooks_of
from seamline._values.errors import ConfigError, suggest


class NotAnOption:
    """A base class for what may stand in a plugin's class body without being taken for a field."""


class Plugin(BaseModel):
    """A capability that an agent can be given. Its fields are its options; type the secret ones as `SecretStr`.

    One instance serves concurrent runs, so keep a run's data in `run.state` and connections in the `lifespan` seam.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        arbitrary_types_allowed=True,
        defer_build=True,
        hide_input_in_errors=True,
        ignored_types=(NotAnOption,),
    )

    provides: ClassVar[tuple[str, ...]] = ()
    """Roles: the plugins that this one stands in for. It also has its own name and its base classes' as roles."""
    require: ClassVar[tuple[str, ...]] = ()
    """Plugins to enable with this one, unless another has that role. "PREFIX:" is the one that serves those models."""
    before: ClassVar[tuple[str, ...]] = ()
    """Plugins or roles whose hooks run after (inside) this one's, if they are enabled."""
    after: ClassVar[tuple[str, ...]] = ()
    """Plugins or roles whose hooks run before (outside) this one's, if they are enabled."""
    seams: ClassVar[type | None] = None
    """A class whose `@hookspec` methods are seams that this plugin declares."""

    if not TYPE_CHECKING:  # type checkers make the signature from the fields

        def __init__(self, /, **options: Any) -> None:
            try:
                super().__init__(**options)
            except ValidationError as error:
                raise ConfigError(f"Plugin {type(self).__name__}: {option_problems(error, type(self))}") from None

        def __setattr__(self, name: str, value: Any) -> None:
            try:
                super().__setattr__(name, value)
            except ValidationError as error:
                error.add_note("A plugin cannot change: declare options as fields, and keep a run's data in run.state")
                raise

    def required(self) -> Iterable[str]:
        """The plugins that this one requires. Override it where they depend on the options."""
        return self.require

    def check_agent(self, agent: Any) -> None:
        """Called when an agent with this plugin has been built. Raise ConfigError for what cannot work with it."""


def name_of(cls: type) -> str:
    """A plugin's name: that of its entry point, or else of its class."""
    point = discovery.published_as(cls)
    return point.name if point else cls.__name__


def roles_of(plugin: Plugin | type[Plugin]) -> set[str]:
    """The roles of a plugin: its name and its base classes' names, with all that they list in `provides`.

    A plugin whose `wrap_run` takes no `call_next` replaces the loop, and so has the role "loop".
    """
    cls = plugin if isinstance(plugin, type) else type(plugin)
    roles: set[str] = set()
    for base in cls.__mro__:
        if issubclass(base, Plugin) and base is not Plugin:
            roles.update([name_of(base), *base.provides])
    if any(hook.seam == "wrap_run" and "call_next" not in hook.parameters for hook in hooks_of(plugin)):
        roles.add("loop")
    return roles


def option_problems(error: ValidationError, model: Any) -> str:
    """What is wrong with the options that a model was given, in sentences."""
    sentences = []
    for item in error.errors():
        location = [str(step) for step in item["loc"]]
        place = ".".join(location)
        if item["type"] == "extra_forbidden":
            known = _nested_fields(model.__pydantic_core_schema__) if location[1:] else model.model_fields
            sentences.append(f"there is no option '{place}'. {suggest(location[-1], known)}")
        elif place:
            sentences.append(f"option '{place}': {item['msg']}.")
        else:
            sentences.append(f"{item['msg']}.")
    return " ".join(sentences)


def _nested_fields(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        if isinstance(schema.get("fields"), dict):
            yield from schema["fields"]
        schema = list(schema.values())
    if isinstance(schema, list):
        for child in schema:
            yield from _nested_fields(child)
