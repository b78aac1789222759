"""A file's conditions. They are data that is compared with the state, never code."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from pydantic_core import to_jsonable_python

from seamline import suggest
from seamline_formats.yaml_files import Value
from seamline_graph._state import Data, Shape
from seamline_graph._templates import MISSING, as_text, look_up

_ORDERS = {"above": operator.gt, "at_least": operator.ge, "below": operator.lt, "at_most": operator.le}
_TESTS: dict[str, Callable[[Any, Any], Any]] = {
    "equals": operator.eq,
    "not_equals": operator.ne,
    "one_of": lambda value, options: value in options,
    "contains": lambda value, part: value is not None and part in value,
    "starts_with": lambda value, start: value is not None and value.startswith(start),
    "empty": lambda value, wanted: (value in (None, "", [], {})) == wanted,
    **_ORDERS,
}
_JOINS = ("all", "any", "not")


def parse(item: Value, shape: Shape, named: dict[str, Data]) -> Data:
    """A condition: the name of one, the name of a field that must be true, a test of a field, or a join of others."""
    if not item.is_table:
        if (name := item.text()) in named:
            return {"named": name}
        if name not in shape.types:
            raise item.error(
                f"{name!r:.80} is neither a named condition nor a field. {suggest(name, [*named, *shape.types])} "
                "Expressions are not evaluated: write a test such as {field: score, at_least: 8}."
            )
        return {"field": name}
    table = item.table(["field", *_TESTS, *_JOINS])
    if join := next((key for key in _JOINS if key in table), None):
        if len(table) > 1:
            raise item.error(f"`{join}` stands alone. Put the other tests inside it, or both under `all`.")
        return {join: [parse(part, shape, named) for part in table[join].items()]}
    if "field" not in table:
        raise item.error("A test needs a `field`, as in {field: score, at_least: 8}.")
    path = (field := table.pop("field")).text()
    if (top := path.partition(".")[0]) not in shape.types:
        raise field.error(f"The state has no field {top!r:.80}. {suggest(top, shape.types)}")
    return {"field": path} | {test: _operand(test, given, shape.types.get(path)) for test, given in table.items()}


def _operand(test: str, item: Value, kind: Any) -> Any:
    if test == "one_of":
        return [_operand("equals", part, kind) for part in item.items()]
    if test == "starts_with" or (kind is str and test != "empty"):
        if test in _ORDERS and not isinstance(item.data(), str):
            raise item.error(f"`{test}` compares a number with a field of text. Make the field an int or a float.")
        return item.text()
    value = item.data()
    if (test == "empty" or kind is bool) and not isinstance(value, bool):
        raise item.error(f"`{test}` takes true or false here, not {value!r:.80}.")
    if kind in (int, float) and test != "empty" and type(value) not in (int, float):
        raise item.error(f"`{test}` takes a number here, such as 1000 or 0.5, not {value!r:.80}.")
    return value


def caption(rule: Data) -> str:
    if "named" in rule:
        return str(rule["named"])
    for join in rule.keys() & _JOINS:
        return f"{join} ({', '.join(map(caption, rule[join]))})"
    tests = (f"{test.replace('_', ' ')} {as_text(value)}" for test, value in rule.items() if test != "field")
    return f"{rule['field']} {' and '.join(tests)}".strip()


def holds(rule: Data, data: Data, known: dict[str, bool]) -> bool:
    if "named" in rule:
        return known[rule["named"]]
    for join in rule.keys() & _JOINS:
        results = (holds(part, data, known) for part in rule[join])
        return all(results) if join == "all" else any(results) == (join == "any")
    value = None if (value := look_up(data, rule["field"])) is MISSING else value
    value = value.strip() if isinstance(value, str) else value  # a model's answer often ends in a line break
    tests = [(test, operand) for test, operand in rule.items() if test != "field"]
    if value is None and rule.keys() & _ORDERS:
        return False
    return all(_TESTS[test](value, operand) for test, operand in tests) if tests else bool(value)


def first_that_holds(cases: dict[str, Data | None], named: dict[str, Data], state: Any) -> list[str]:
    data = to_jsonable_python(state, by_alias=False)
    known = _Named(named, data)
    return next(([label] for label, rule in cases.items() if rule is None or holds(rule, data, known)), [])


class _Named(dict[str, bool]):
    """Each named condition is worked out when it is first needed, and only once."""

    def __init__(self, rules: dict[str, Data], data: Data) -> None:
        self._rules, self._data = rules, data

    def __missing__(self, name: str) -> bool:
        return self.setdefault(name, holds(self._rules[name], self._data, self))
