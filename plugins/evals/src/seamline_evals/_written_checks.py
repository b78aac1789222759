"""From the values of a YAML file or a data set to checks."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from seamline import import_object
from seamline_evals import checks
from seamline_evals._answers import SWITCHES
from seamline_evals._check import Check, as_check
from seamline_formats.yaml_files import Unquoted, Value


def scalar(value: Value) -> Any:
    """A number or a switch, where quotes make no difference."""
    word = value.as_typed().strip().lower()
    # A spreadsheet may write 0,8 or 80% for 0.8, and pandas 5.0 for 5. Only after 0 is a comma sure to be a point.
    number = re.fullmatch(r"(?P<amount>[0-9]{0,20}\.[0-9]+|0,[0-9]+|[0-9]{1,20}(?=\s*%))\s*(?P<percent>%)?", word)
    if number:
        amount = float(number["amount"].replace(",", ".")) / (100 if number["percent"] else 1)
        return int(amount) if amount.is_integer() else amount
    return SWITCHES.get(word, Unquoted(word).value)


def _unresolved(value: Value) -> Any:
    """Unquoted text stays so, until it is known what it is compared with."""
    return value.data(lambda text: text)


def switch(value: Value) -> bool:
    switch = scalar(value)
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


def expected_value(value: Value) -> Any:
    if isinstance(value.content, str):
        value.as_typed()  # refuses a missing value
    return _unresolved(value)


def _names(value: Value) -> list[str]:
    return [item.as_typed() for item in value.items()]


def _function(value: Value) -> Any:
    return import_object(value.as_typed(), value.path.parent.resolve())


# By check: how its value is read, and the options that may stand beside it.
_SIMPLE: dict[str, tuple[Callable[[Value], Any], tuple[str, ...]]] = {
    "contains": (Value.as_typed, ("ignore_case",)),
    "regex": (Value.as_typed, ("ignore_case",)),
    "equals": (expected_value, ("ignore_case",)),
    "shape": (_schema, ()),
    "tool_called": (Value.as_typed, ("arguments", "times", "attempted")),
    "tool_not_called": (Value.as_typed, ("arguments", "attempted")),
    "tool_order": (_names, ("exactly",)),
    "agent_ran": (Value.as_typed, ("times",)),
    "agent_order": (_names, ("exactly",)),
    "answered_by": (Value.as_typed, ()),
    "node_ran": (Value.as_typed, ("times",)),
    "node_order": (_names, ("exactly",)),
    "score": (_function, ("at_least", "name")),
    "max_turns": (scalar, ()),
    "max_tokens": (scalar, ()),
    "max_usd": (scalar, ()),
    "judge": (Value.as_typed, ("model", "at_least")),
}
_OPTIONS: dict[str, Callable[[Value], Any]] = {
    "ignore_case": switch,
    "attempted": switch,
    "arguments": _arguments,
    "times": scalar,
    "exactly": switch,
    "at_least": scalar,
    "name": Value.as_typed,
    "model": Value.as_typed,
}
KINDS = (*_SIMPLE, "no_error", "python", "all_of", "any_of", "not", "weighted")


def read_check(value: Value, beside: tuple[str, ...] = ()) -> Check:
    if value.content == "no_error":
        return checks.no_error()
    keys = value.content if isinstance(value.content, dict) else {}
    if len(kinds := [key for key in keys if key in KINDS]) != 1:
        value.table(KINDS if not kinds else keys)
        raise value.error("An item is one check. Start each with a dash of its own.")
    (kind,) = kinds
    options = _SIMPLE[kind][1] if kind in _SIMPLE else ("threshold",) if kind == "weighted" else ()
    fields = value.table((kind, *options, *beside), options if kind == "weighted" else ())
    with (main := fields[kind]).blamed():
        match kind:
            case "no_error":
                return checks.no_error() if switch(main) else checks.not_(checks.no_error())
            case "python":
                return as_check(_function(main))
            case "not":
                if len(main.items()) != 1:
                    raise main.error("`not` takes one check. Put several under any_of or all_of.")
                return checks.not_(read_check(main.items()[0]))
            case "all_of" | "any_of":
                return (checks.all_of if kind == "all_of" else checks.any_of)(*map(read_check, main.items()))
            case "weighted":
                pairs = [(_weight(item), read_check(item, ("weight",))) for item in main.items()]
                return checks.weighted(*pairs, threshold=scalar(fields["threshold"]))
        given = {name: _OPTIONS[name](fields[name]) for name in options if name in fields}
        made: Check = getattr(checks, kind)(_SIMPLE[kind][0](main), **given)
        return made


def _weight(item: Value) -> Any:
    return scalar(item.content["weight"]) if isinstance(item.content, dict) and "weight" in item.content else 1
