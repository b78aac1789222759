"""From the values of a YAML file to cases."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from seamline import import_object
from seamline_evals import checks
from seamline_evals._case import Case, require_valid
from seamline_evals._check import Check, as_check
from seamline_formats.yaml_files import Unquoted, Value, read_yaml

_SETTINGS = ("samples", "threshold", "model", "timeout", "approve", "status")
_TEXTS = ("name", "prompt", "model", "status")


def _scalar(value: Value) -> Any:
    """A number or a switch, where quotes make no difference."""
    word = value.as_typed().strip().lower()
    if re.fullmatch(r"[0-9]{0,20}\.[0-9]+", word):
        return float(word)
    return {"yes": True, "no": False, "on": True, "off": False}.get(word, Unquoted(word).value)


def _unresolved(value: Value) -> Any:
    """Unquoted text stays so, until it is known what it is compared with."""
    return value.data(lambda text: text)


def _switch(value: Value) -> bool:
    switch = _scalar(value)
    if not isinstance(switch, bool):
        raise value.error(f"Write true or false, not {switch!r:.80}.")
    return switch


def _arguments(value: Value) -> Any:
    if not isinstance(value.content, dict):
        raise value.error("Give the arguments by name, as in {order: A1}.")
    return _unresolved(value)


def _schema(value: Value) -> Any:
    if isinstance(value.content, str):
        return import_object(value.as_typed(), value.path.parent.resolve())
    return value.data()


def _expected(value: Value) -> Any:
    if isinstance(value.content, str):
        value.as_typed()  # refuses a missing value
    return _unresolved(value)


# By check: how its value is read, and the options that may stand beside it.
_SIMPLE: dict[str, tuple[Callable[[Value], Any], tuple[str, ...]]] = {
    "contains": (Value.as_typed, ("ignore_case",)),
    "regex": (Value.as_typed, ("ignore_case",)),
    "equals": (_expected, ("ignore_case",)),
    "shape": (_schema, ()),
    "tool_called": (Value.as_typed, ("arguments", "times", "attempted")),
    "tool_not_called": (Value.as_typed, ("arguments", "attempted")),
    "max_turns": (_scalar, ()),
    "max_tokens": (_scalar, ()),
    "max_usd": (_scalar, ()),
    "judge": (Value.as_typed, ("model",)),
}
_OPTIONS: dict[str, Callable[[Value], Any]] = {
    "ignore_case": _switch,
    "attempted": _switch,
    "arguments": _arguments,
    "times": _scalar,
    "model": Value.as_typed,
}
_KINDS = (*_SIMPLE, "no_error", "python", "all_of", "any_of", "not", "weighted")


def _check(value: Value, beside: tuple[str, ...] = ()) -> Check:
    if value.content == "no_error":
        return checks.no_error()
    keys = value.content if isinstance(value.content, dict) else {}
    if len(kinds := [key for key in keys if key in _KINDS]) != 1:
        value.table(_KINDS if not kinds else keys)
        raise value.error("An item is one check. Start each with a dash of its own.")
    (kind,) = kinds
    options = _SIMPLE[kind][1] if kind in _SIMPLE else ("threshold",) if kind == "weighted" else ()
    fields = value.table((kind, *options, *beside), options if kind == "weighted" else ())
    with (main := fields[kind]).blamed():
        match kind:
            case "no_error":
                return checks.no_error() if _switch(main) else checks.not_(checks.no_error())
            case "python":
                return as_check(import_object(main.as_typed(), value.path.parent.resolve()))
            case "not":
                if len(main.items()) != 1:
                    raise main.error("`not` takes one check. Put several under any_of or all_of.")
                return checks.not_(_check(main.items()[0]))
            case "all_of" | "any_of":
                return (checks.all_of if kind == "all_of" else checks.any_of)(*map(_check, main.items()))
            case "weighted":
                pairs = [(_weight(item), _check(item, ("weight",))) for item in main.items()]
                return checks.weighted(*pairs, threshold=_scalar(fields["threshold"]))
        given = {name: _OPTIONS[name](fields[name]) for name in options if name in fields}
        made: Check = getattr(checks, kind)(_SIMPLE[kind][0](main), **given)
        return made


def _weight(item: Value) -> Any:
    return _scalar(item.content["weight"]) if isinstance(item.content, dict) and "weight" in item.content else 1


def _settings(fields: dict[str, Value]) -> dict[str, Any]:
    found = {}
    for name, value in fields.items():
        if name in (*_SETTINGS, *_TEXTS):
            found[name] = value.as_typed() if name in _TEXTS else _scalar(value)
            with value.blamed():
                require_valid(name, found[name])
    return found


def read_cases(path: Path) -> tuple[list[Case], Path | None]:
    """The cases, and the agent file if one is named."""
    root = read_yaml(path)
    if root.is_null:
        raise root.error("The file is empty. List cases under `cases`.")
    top = {"cases": root} if isinstance(root.content, list) else root.table(("cases", "agent", *_SETTINGS), ["cases"])
    defaults, cases = _settings(top), dict[str, Case]()
    if not (isinstance(top["cases"].content, list) and top["cases"].content):
        raise top["cases"].error("List at least one case here, each starting with a dash.")
    for item in top["cases"].items():
        fields = item.table(("name", "prompt", "checks", *_SETTINGS), ("name", "prompt"))
        listed = [_check(check) for check in fields["checks"].items()] if "checks" in fields else []
        case = Case(checks=listed, **defaults | _settings(fields))
        if cases.setdefault(case.name, case) is not case:
            raise fields["name"].error(f"Another case is named {case.name!r:.80}. Give each a name of its own.")
    agent = path.parent / Path(top["agent"].as_typed()).expanduser() if "agent" in top else None
    if agent and not agent.is_file():
        raise top["agent"].error(f"There is no agent file {agent}. The path starts at this file's folder.")
    return list(cases.values()), agent and agent.resolve()
