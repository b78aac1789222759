"""`@hookimpl` and `@hookspec`, and reading what they have marked."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, TypeVar, get_args, overload

import pluggy

from seamline._values.errors import ConfigError, require_known, suggest
from seamline._values.records import Record

F = TypeVar("F", bound=Callable[..., Any])
Mode = Literal["collect", "exclusive", "around", "gate", "pipeline", "notify"]


class HookInfo(Record):
    """A hook, as a plugin's class declares it: its seam, its method's name, its arguments and its options."""

    seam: str
    method: str
    parameters: tuple[str, ...]
    tryfirst: bool = False
    trylast: bool = False
    inherit: bool | Literal["innermost"] = False
    optional: bool = False
    when: Callable[[Any], object] | None = None


class SeamInfo(Record):
    """A seam, as a class of `@hookspec` methods declares it."""

    name: str
    mode: Mode
    parameters: tuple[str, ...]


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
    """A decorator that makes a method, sync or async, a hook on the seam of its name (or of `specname`).

    Args:
        tryfirst: Run before the other plugins' hooks on this seam.
        trylast: Run after them.
        inherit: Also apply to child runs, as gates always do. The hook runs outside the child's own hooks or, with
            "innermost", inside them.
        optional: Do not fail if the plugin that declares the seam is not enabled.
        when: A function of the plugin. The hook is off unless it returns true.
    """
    if options.keys() & {"wrapper", "hookwrapper"}:
        raise ConfigError("@hookimpl has no option 'wrapper'. To wrap, use a seam that takes call_next.")
    require_known(
        options, ("tryfirst", "trylast", "inherit", "optional", "specname", "when"), "@hookimpl has no option"
    )

    def mark(method: Any) -> Any:
        method.seamline_hook = options
        return method

    return mark if function is None else mark(function)


def hookspec(mode: Mode) -> Callable[[F], F]:
    """A decorator that declares a seam.

    In a pipeline, the last argument is the value that the hooks change. In an around seam, it is `call_next`.
    """
    if mode not in get_args(Mode):
        raise ConfigError(f"@hookspec needs a mode, as in @hookspec('collect'). {suggest(str(mode), get_args(Mode))}")

    def mark(method: Any) -> Any:
        method.seamline_mode = mode
        return pluggy.HookspecMarker("seamline")(method)

    return mark


def methods_of(cls: type) -> dict[str, Any]:
    """A class's functions by name, inherited and static ones included. No descriptor is run."""
    members: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        members.update(vars(base))
    functions = {name: getattr(value, "__func__", value) for name, value in members.items() if name[:2] != "__"}
    return {name: function for name, function in functions.items() if inspect.isfunction(function)}


def hooks_of(plugin: object) -> list[HookInfo]:
    """The hooks of a plugin's class or, for an instance, those that its options leave on."""
    if isinstance(plugin, type):
        return list(_declared_hooks(plugin))
    cls: type = type(plugin)
    return [hook for hook in _declared_hooks(cls) if hook.when is None or hook.when(plugin)]


@cache
def _declared_hooks(cls: type) -> list[HookInfo]:
    hooks = []
    for name, function in methods_of(cls).items():
        if hasattr(function, "seamline_hook"):
            options = dict(function.seamline_hook)
            seam = options.pop("specname", None) or name
            parameters = tuple(inspect.signature(function).parameters)
            if not isinstance(inspect.getattr_static(cls, name), staticmethod):
                parameters = parameters[1:]
            hooks.append(HookInfo(seam, name, parameters, **options))
    return hooks


@cache
def seams_of(specs: type) -> tuple[SeamInfo, ...]:
    """The seams that a class declares, such as `KernelSeams` or a plugin's `seams`."""
    return tuple(
        SeamInfo(name, spec.seamline_mode, spec.__code__.co_varnames[1 : spec.__code__.co_argcount])
        for name, spec in methods_of(specs).items()
        if hasattr(spec, "seamline_mode")
    )
