"""From the values of a YAML file to cases."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from seamline import import_object
from seamline_evals import checks
from seamline_evals._case import Case, require_valid
from seamline_evals._check import Check, as_check
from seamline_evals._yaml import Misplaced, Value, read_documents

_SETTINGS = ("samples", "threshold", "model", "timeout", "approve", "status")
_TEXTS = ("name", "prompt", "model", "status")


def _switch(value: Value) -> bool:
    if not isinstance(switch := value.scalar(), bool):
        raise value.error(f"Write true or false, not {switch!r:.80}.")
    return switch


def _arguments(value: Value) -> Any:
    if not isinstance(value.content, dict):
        raise value.error("Give the arguments by name, as in {order: A1}.")
    return value.data()


def _schema(value: Value) -> Any:
    return (
        import_object(value.text(), value.path.parent.resolve())
        if isinstance(value.content, str)
        else value.data(resolved=True)
    )


def _expected(value: Value) -> Any:
    if isinstance(value.content, str):
        value.text()  # refuses a missing value
    return value.data()


# By check: how its value is read, and the options that may stand beside it.
_SIMPLE: dict[str, tuple[Callable[[Value], Any], tuple[str, ...]]] = {
    "contains": (Value.text, ("ignore_case",)),
    "regex": (Value.text, ("ignore_case",)),
    "equals": (_expected, ("ignore_case",)),
    "shape": (_schema, ()),
    "tool_called": (Value.text, ("arguments", "times", "attempted")),
    "tool_not_called": (Value.text, ("arguments", "attempted")),
    "max_turns": (Value.scalar, ()),
    "max_tokens": (Value.scalar, ()),
    "max_usd": (Value.scalar, ()),
    "judge": (Value.text, ("model",)),
}
_OPTIONS: dict[str, Callable[[Value], Any]] = {
    "ignore_case": _switch,
    "attempted": _switch,
    "arguments": _arguments,
    "times": Value.scalar,
    "model": Value.text,
}
_KINDS = (*_SIMPLE, "no_error", "python", "all_of", "any_of", "not", "weighted")


def _check(value: Value, beside: tuple[str, ...] = ()) -> Check:
    if value.content == "no_error":
        return checks.no_error()
    keys = value.content if isinstance(value.content, dict) else {}
    if len(kinds := [key for key in keys if key in _KINDS]) != 1:
        value.fields(_KINDS if not kinds else keys)
        raise value.error("An item is one check. Start each with a dash of its own.")
    (kind,) = kinds
    options = _SIMPLE[kind][1] if kind in _SIMPLE else ("threshold",) if kind == "weighted" else ()
    fields = value.fields((kind, *options, *beside), options if kind == "weighted" else ())
    with (main := fields[kind]).blamed():
        match kind:
            case "no_error":
                return checks.no_error() if _switch(main) else checks.not_(checks.no_error())
            case "python":
                return as_check(import_object(main.text(), value.path.parent.resolve()))
            case "not":
                if len(main.items()) != 1:
                    raise main.error("`not` takes one check. Put several under any_of or all_of.")
                return checks.not_(_check(main.items()[0]))
            case "all_of" | "any_of":
                return (checks.all_of if kind == "all_of" else checks.any_of)(*map(_check, main.items()))
            case "weighted":
                pairs = [(_weight(item), _check(item, ("weight",))) for item in main.items()]
                return checks.weighted(*pairs, threshold=fields["threshold"].scalar())
        given = {name: _OPTIONS[name](fields[name]) for name in options if name in fields}
        made: Check = getattr(checks, kind)(_SIMPLE[kind][0](main), **given)
        return made


def _weight(item: Value) -> Any:
    return item.content["weight"].scalar() if isinstance(item.content, dict) and "weight" in item.content else 1


def _settings(fields: dict[str, Value]) -> dict[str, Any]:
    found = {}
    for name, value in fields.items():
        if name in (*_SETTINGS, *_TEXTS):
            found[name] = value.text() if name in _TEXTS else value.scalar()
            with value.blamed():
                require_valid(name, found[name])
    return found


def read_yaml(path: Path) -> tuple[list[Case], Path | None]:
    """The cases, and the agent file if one is named."""
    if len(documents := read_documents(path)) > 1:
        raise documents[1].error("A second document starts here. Put all cases in one list, or use two files.")
    if not documents:
        raise Misplaced(path, 1, "The file is empty. List cases under `cases`.")
    (root,) = documents
    top = {"cases": root} if isinstance(root.content, list) else root.fields(("cases", "agent", *_SETTINGS), ["cases"])
    defaults, cases = _settings(top), dict[str, Case]()
    if not (isinstance(top["cases"].content, list) and top["cases"].content):
        raise top["cases"].error("List at least one case here, each starting with a dash.")
    for item in top["cases"].items():
        fields = item.fields(("name", "prompt", "checks", *_SETTINGS), ("name", "prompt"))
        listed = [_check(check) for check in fields["checks"].items()] if "checks" in fields else []
        case = Case(checks=listed, **defaults | _settings(fields))
        if cases.setdefault(case.name, case) is not case:
            raise fields["name"].error(f"Another case is named {case.name!r:.80}. Give each a name of its own.")
    agent = path.parent / Path(top["agent"].text()).expanduser() if "agent" in top else None
    if agent and not agent.is_file():
        raise top["agent"].error(f"There is no agent file {agent}. The path starts at this file's folder.")
    return list(cases.values()), agent and agent.resolve()
