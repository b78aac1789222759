"""Checks of what a plugin's class declares: its hooks, also those that its options switch off, and its options."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from seamline import HookInfo, KernelSeams, Plugin, SeamInfo, hooks_of, seams_of, suggest
from seamline.cli import installed
from seamline_devkit._check.names import Neighbours, looks_misspelt
from seamline_devkit._check.report import Report

_ROLE_LISTS = ("require", "provides", "before", "after")
_SPELL = "check the spelling."
_SECRET = re.compile(r"(^|_)((api|access|secret|private)_?key|token|secret|password)$", re.IGNORECASE)


def check_hooks(report: Report, cls: type[Plugin], companions: Iterable[Plugin]) -> None:
    """`companions` are the plugins that it requires."""
    declared = [specs for specs in (KernelSeams, cls.seams, *(other.seams for other in companions)) if specs]
    seams = {seam.name: seam for specs in declared for seam in seams_of(specs)}
    neighbours = Neighbours(cls)
    _check_unmarked(report, cls, seams, neighbours)
    for hook in hooks_of(cls):
        _check_hook(report, cls, hook, seams, neighbours)
    _check_roles(report, cls, neighbours)


def _check_unmarked(report: Report, cls: type[Plugin], seams: Mapping[str, SeamInfo], neighbours: Neighbours) -> None:
    marked = {hook.method for hook in hooks_of(cls)}
    for name, method in inspect.getmembers_static(cls, inspect.isroutine):
        if name in marked or name.startswith("_") or hasattr(Plugin, name):
            continue
        problem = f"{cls.__name__}.{name} is named after a seam, but is never called."
        if name in seams:
            report.add("hooks", problem, "Mark it with @hookimpl.")
        elif name in neighbours.seams and inspect.isfunction(method):
            # With other arguments than the seam's, it is an ordinary method that happens to have the name.
            arguments = list(inspect.signature(method).parameters)[1:]
            if set(arguments) <= set(neighbours.seams[name].parameters):
                report.add("hooks", problem, "Mark it with @hookimpl(optional=True), or rename it.")


def _check_hook(
    report: Report, cls: type[Plugin], hook: HookInfo, seams: Mapping[str, SeamInfo], neighbours: Neighbours
) -> None:
    place = f"{cls.__name__}.{hook.method}"
    if hook.optional and hook.seam not in seams:
        seams = {**neighbours.seams, **seams}
    if hook.seam not in seams:
        problem = f"{place} is a hook, but there is no seam '{hook.seam}'."
        if not hook.optional:
            remedy = f"{suggest(hook.seam, seams)} For another plugin's seam, `require` it or pass optional=True."
            report.add("hooks", problem, remedy)
        elif looks_misspelt(hook.seam, seams):
            report.add("hooks", f"{problem} It is optional, so it is never called.", suggest(hook.seam, seams))
        else:
            report.skip(
                f"No installed plugin declares the seam '{hook.seam}'. Install that plugin, or {_SPELL}", "hooks"
            )
        return
    method = getattr(cls, hook.method)
    if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
        report.add("hooks", f"{place} yields.", "Return the value. To wrap, take call_next and await it.")
    given = seams[hook.seam].parameters
    for name in hook.parameters:
        if name not in given:
            remedy = suggest(name, given) if given else "The seam has no arguments: remove it."
            report.add("hooks", f"{place} takes '{name}', which the seam does not give.", remedy)


def _check_roles(report: Report, cls: type[Plugin], neighbours: Neighbours) -> None:
    """The kernel passes over a name in `before`, `after` or `provides` that no enabled plugin has."""
    for attribute in [*cls.__class_vars__, *cls.model_fields]:
        if attribute in ("requires", "required_plugins", "provide"):
            problem = f"{cls.__name__}.{attribute} means nothing to the kernel."
            report.add("hooks", problem, suggest(attribute, _ROLE_LISTS))
    for attribute in _ROLE_LISTS:
        place = f"{cls.__name__}.{attribute}"
        names = getattr(cls, attribute)
        if attribute in cls.model_fields:
            report.add("hooks", f"{place} has a type, which makes it an option.", "Remove the type, or use ClassVar.")
        elif not isinstance(names, tuple | list) or not all(isinstance(name, str) for name in names):
            remedy = f'Write it as {attribute} = ("NAME",), with the comma.'
            report.add("hooks", f"{place} is {names!r:.80}, not a tuple of names.", remedy)
        elif attribute != "require":  # which the kernel checks
            for name in names:
                if name in installed("plugins") or name in neighbours.roles:
                    continue
                if looks_misspelt(name, neighbours.roles):
                    problem = f"{place} names '{name}', which is no plugin or role, so it has no effect."
                    report.add("hooks", problem, suggest(name, neighbours.roles))
                elif attribute != "provides":  # which may begin a new role
                    report.skip(f"{place} names '{name}', which is not installed. Install it, or {_SPELL}", "hooks")


def check_options(report: Report, cls: type[Plugin]) -> None:
    if cls.model_config.get("extra") != "forbid":
        report.add("options", "A misspelt option is accepted in silence.", "Remove `extra` from model_config.")
    if not cls.model_config.get("frozen"):
        report.add("options", "Options can be changed while runs use them.", "Remove `frozen` from model_config.")
    for name, option in cls.model_fields.items():
        if name == "enabled":
            report.add("options", "An agent file keeps 'enabled' for itself, so it cannot be set.", "Rename it.")
        if _SECRET.search(name) and str in (option.annotation, *get_args(option.annotation)):
            remedy = "Type it as pydantic.SecretStr, and read it with get_secret_value()."
            report.add("options", f"The option '{name}' looks like a secret, and shows in a repr or a log.", remedy)
        if isinstance(option.default, str | int | float | None) and not _fits(option.annotation, option.default):
            problem = f"The default of the option '{name}' does not fit its type."
            report.add("options", problem, "Change the default, or widen the type, as in `int | None`.")


def _fits(annotation: Any, default: Any) -> bool:
    try:
        TypeAdapter(annotation).validate_python(default)
    except ValidationError:
        return False
    except Exception:  # pydantic cannot judge this type on its own
        return True
    return True
