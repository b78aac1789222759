"""Checks of what a plugin's class declares: its hooks, also those that its options switch off, and its options."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from seamline import KernelSeams, Plugin, hooks_of, seams_of, suggest
from seamline_devkit._check.report import Report

_SECRET = re.compile(r"(^|_)((api|access|secret|private)_?key|token|secret|password)$", re.IGNORECASE)


def check_hooks(report: Report, cls: type[Plugin], companions: Iterable[Plugin]) -> None:
    declared = [specs for specs in (KernelSeams, cls.seams, *(other.seams for other in companions)) if specs]
    seams = {seam.name: seam for specs in declared for seam in seams_of(specs)}
    hooks = hooks_of(cls)
    methods = {name for name, _ in inspect.getmembers_static(cls, inspect.isroutine)}
    for name in sorted((methods & seams.keys()) - {hook.method for hook in hooks}):
        problem = f"{cls.__name__}.{name} is named after a seam, but is never called."
        report.add("hooks", problem, "Mark it with @hookimpl.")
    for hook in hooks:
        place = f"{cls.__name__}.{hook.method}"
        if hook.seam not in seams:
            if not hook.optional:
                remedy = f"{suggest(hook.seam, seams)} For another plugin's seam, `require` it or pass optional=True."
                report.add("hooks", f"{place} is a hook, but there is no seam '{hook.seam}'.", remedy)
            continue
        method = getattr(cls, hook.method)
        if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
            report.add("hooks", f"{place} yields.", "Return the value. To wrap, take call_next and await it.")
        given = seams[hook.seam].parameters
        for name in hook.parameters:
            if name not in given:
                report.add("hooks", f"{place} takes '{name}', which the seam does not give.", suggest(name, given))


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
