"""The base class of plugins, and the markers for their hooks and seams."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar, get_args, overload

import pluggy
from pydantic import BaseModel, ConfigDict, ValidationError

from seamline._values.errors import ConfigError, suggest

F = TypeVar("F", bound=Callable[..., Any])
Mode = Literal["collect", "exclusive", "around", "gate", "pipeline", "notify"]


class NotAnOption:
    """What may stand in a plugin's class body without being taken for a field."""


class Plugin(BaseModel):
    """A capability. Its fields are its options; type the secret ones as `SecretStr`.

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

    require: ClassVar[tuple[str, ...]] = ()
    """Plugins that are enabled with this one. "PREFIX:" stands for the plugin that serves those models."""
    before: ClassVar[tuple[str, ...]] = ()
    """Plugins whose hooks run after (inside) this one's, if they are enabled."""
    after: ClassVar[tuple[str, ...]] = ()
    """Plugins whose hooks run before (outside) this one's, if they are enabled."""
    seams: ClassVar[type | None] = None
    """A class whose `@hookspec` methods are seams that this plugin declares."""

    if not TYPE_CHECKING:  # type checkers make the signature from the fields

        def __init__(self, /, **options: Any) -> None:
            try:
                super().__init__(**options)
            except ValidationError as error:
                raise ConfigError(f"Plugin {type(self).__name__}: {option_problems(error, type(self))}") from None

    def required(self) -> Iterable[str]:
        """`require`. Override this where it depends on the options."""
        return self.require


@overload
def hookimpl(function: F, /) -> F: ...
@overload
def hookimpl(
    *,
    tryfirst: bool = False,
    trylast: bool = False,
    inherit: bool | Literal["innermost"] = False,
    optional: bool = False,
    specname: str | None = None,
    when: Callable[[Any], object] | None = None,
) -> Callable[[F], F]: ...
def hookimpl(function: F | None = None, /, **options: Any) -> Any:
    """Mark a method, sync or async, as a hook on the seam of its name (or of `specname`).

    `tryfirst` and `trylast` move it. With `inherit` it also applies to descendant runs, outermost, as gates always do;
    with `inherit="innermost"`, inside the descendants' own hooks.
    `optional` allows for a seam whose plugin is not enabled. The hook is off unless `when(plugin)` is true.
    """
    for name in options.keys() - (known := {"tryfirst", "trylast", "inherit", "optional", "specname", "when"}):
        remedy = "To wrap, use a seam that takes call_next." if "wrapper" in name else suggest(name, known)
        raise ConfigError(f"@hookimpl has no option '{name}'. {remedy}")

    def mark(method: F) -> F:
        method.seamline_hook = options  # type: ignore[attr-defined]
        return method

    return mark if function is None else mark(function)


def hookspec(mode: Mode) -> Callable[[F], F]:
    """Declare a seam. A pipeline passes on its last argument; an around seam's last argument is `call_next`."""
    if mode not in get_args(Mode):
        raise ConfigError(f"@hookspec needs a mode, as in @hookspec('collect'). {suggest(str(mode), get_args(Mode))}")

    def mark(method: F) -> F:
        method.seamline_mode = mode  # type: ignore[attr-defined]
        return pluggy.HookspecMarker("seamline")(method)

    return mark


def option_problems(error: ValidationError, model: Any) -> str:
    problems = []
    for item in error.errors():
        place, last = ".".join(map(str, item["loc"])), str(item["loc"][-1:] and item["loc"][-1])
        if item["type"] == "extra_forbidden":
            known = model.model_fields if len(item["loc"]) == 1 else _nested_fields(model.__pydantic_core_schema__)
            problems.append(f"there is no option '{place}'. {suggest(last, known)}")
        else:
            problems.append(f"option '{place}': {item['msg']}." if place else f"{item['msg']}.")
    return " ".join(problems)


def _nested_fields(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict) and isinstance(schema.get("fields"), dict):
        yield from schema["fields"]
    for child in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _nested_fields(child)
