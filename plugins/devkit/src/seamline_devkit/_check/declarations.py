"""Checks of what a plugin's class declares: its hooks, also those that its options switch off, and its options."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from seamline import KernelSeams, Plugin
from seamline_devkit._check.report import Report

_SECRET = re.compile(r"(^|_)((api|access|secret|private)_?key|token|secret|password)$", re.IGNORECASE)


def _methods(cls: type) -> dict[str, Any]:
    members = {name: value for base in reversed(cls.__mro__) for name, value in vars(base).items()}
    members |= {name: value.__func__ for name, value in members.items() if type(value) in (staticmethod, classmethod)}
    return {name: value for name, value in members.items() if inspect.isfunction(value)}


def _parameters(function: Any) -> list[str]:
    return [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]


def _choose(name: str, known: Iterable[str]) -> str:
    nearest = get_close_matches(name, known := sorted(known), 1)
    return f"Rename it to '{nearest[0]}'." if nearest else f"Remove it, or choose from: {', '.join(known)}."


def check_hooks(report: Report, cls: type[Plugin], companions: Iterable[Plugin]) -> None:
    declared = [specs for specs in (KernelSeams, cls.seams, *(other.seams for other in companions)) if specs]
    seams = {name: spec for specs in declared for name, spec in _methods(specs).items() if name[0] != "_"}
    for attribute, method in _methods(cls).items():
        marks, place = getattr(method, "seamline_hook", None), f"{cls.__name__}.{attribute}"
        if marks is None:
            if attribute in seams:
                report.add("hooks", f"{place} is named after a seam, but is never called.", "Mark it with @hookimpl.")
            continue
        if (seam := marks.get("specname") or attribute) not in seams:
            if not marks.get("optional"):
                remedy = f"{_choose(seam, seams)} For another plugin's seam, `require` it or pass optional=True."
                report.add("hooks", f"{place} is a hook, but there is no seam '{seam}'.", remedy)
            continue
        if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
            report.add("hooks", f"{place} yields.", "Return the value. To wrap, take call_next and await it.")
        for name in _parameters(method):
            if name not in (known := _parameters(seams[seam])):
                report.add("hooks", f"{place} takes '{name}', which the seam does not give.", _choose(name, known))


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
