"""From a YAML file to a graph."""

from __future__ import annotations

import operator
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Required, TypeVar

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from seamline import Agent, ConfigError, import_object, suggest
from seamline_formats.yaml_files import Value, read_yaml
from seamline_graph import _conditions as conditions
from seamline_graph._builder import MAX_NESTING, Builder, NodeOptions
from seamline_graph._parts import START, Approval, Node
from seamline_graph._state import Data, Shape, problems

_KEYS = (
    "name",
    "description",
    "state",
    "input",
    "output",
    "max_visits",
    "keep",
    "rounds",
    "conditions",
    "start",
    "nodes",
)
_KINDS = ("call", "agent", "graph", "approve", "ask")
_TYPES: dict[str, Any] = {"str": str, "int": int, "float": float, "bool": bool, "list": list, "dict": dict, "any": Any}
_MERGES = {
    "append": (operator.add, (list,)),
    "add": (operator.add, (int, float, str)),
    "update": (operator.or_, (dict,)),
    "max": (max, (int, float)),
    "min": (min, (int, float)),
}
B = TypeVar("B", bound=Builder[Any])
_loading: ContextVar[tuple[Path, ...]] = ContextVar("loading", default=())


def load(path: Path, cls: type[B]) -> B:
    outer, path = _loading.get(), path.resolve()
    if path in outer or len(outer) > MAX_NESTING:
        loop = " > ".join(file.name for file in (*outer, path))
        raise ConfigError(f"Workflows include each other, or nest over {MAX_NESTING} deep: {loop}. Use a cycle.")
    token = _loading.set((*outer, path))
    try:
        return _graph(read_yaml(path), cls)
    finally:
        _loading.reset(token)


def _graph(root: Value, cls: type[B]) -> B:
    if root.is_null:
        raise root.error("The file is empty. A workflow needs `nodes`.")
    top = root.table(_KEYS)
    shape = _shape(top["state"]) if "state" in top else Shape(TypedDict("State", {}))  # type: ignore[operator]
    settings: Data = {"name": root.path.stem}
    for key in [key for key in ("name", "input", "output", "max_visits", "keep", "rounds") if key in top]:
        settings[key] = _setting(key, top[key])
        with top[key].blamed():
            cls(shape, **settings)  # type: ignore[arg-type]
    graph = cls(shape, **settings)  # type: ignore[arg-type]
    named = graph._conditions
    for name, item in (top["conditions"].table() if "conditions" in top else {}).items():
        named[name] = conditions.parse(item, shape, named)
    if "start" in top:
        _edges(graph, START, top["start"], named)
    for name, item in (top["nodes"].table() if "nodes" in top else {}).items():
        table = item.table([*_KINDS, *NodeOptions.__annotations__, "detail", "description", "next"])
        graph._place = item.place
        with item.blamed():
            graph.node(name, _work(name, item, table), **_options(table))
        if "next" in table:
            _edges(graph, name, table["next"], named)
    graph._place = root.place
    graph.check()
    return graph


def _setting(key: str, item: Value) -> Any:
    if key == "max_visits":
        return item.data()
    if key == "rounds":
        return _typed(item, bool)
    if key == "keep":
        return item.data() if isinstance(item.data(), bool) else _names(item)
    return item.text()


def _shape(state: Value) -> Shape:
    if not (state.is_table or state.is_null):
        with state.blamed():
            return Shape(import_object(state.text(), state.path.parent))
    hints, defaults = dict[str, Any](), dict[str, Any]()
    for name, item in state.table().items():
        table = item.table(("type", "default", "merge", "required")) if item.is_table else {"type": item}
        if (written := table["type"].text() if "type" in table else "any") not in _TYPES:
            raise item.error(f"There is no type {written!r:.80}. {suggest(written, _TYPES)}")
        kind = hints[name] = _TYPES[written]
        if merge := table.get("merge"):
            if merge.text() not in _MERGES:
                raise merge.error(f"There is no merge {merge.text()!r:.80}. {suggest(merge.text(), _MERGES)}")
            reducer, kinds = _MERGES[merge.text()]
            if kind not in kinds:
                raise merge.error(f"`{merge.text()}` needs the type {' or '.join(k.__name__ for k in kinds)}.")
            hints[name] = Annotated[kind, reducer]
        if "required" in table and _typed(table["required"], bool):
            hints[name] = Required[hints[name]]
        elif "default" in table:
            defaults[name] = _typed(table["default"], kind)
        elif not (merge and merge.text() in ("min", "max")):  # where the first write must win over an empty 0
            defaults[name] = None if kind is Any else kind()
    return Shape(TypedDict("State", hints), defaults)  # type: ignore[operator]


def _typed(item: Value, kind: Any) -> Any:
    try:
        return item.text() if kind is str else TypeAdapter(kind).validate_python(item.data())
    except ValidationError as error:
        raise item.error(f"{item.data()!r:.80} does not fit: {problems(error)}.") from None


def _work(name: str, node: Value, table: dict[str, Value]) -> Any:
    if len(kinds := [key for key in _KINDS if key in table]) != 1:
        raise node.error(f"Node '{name}' needs exactly one of: {', '.join(_KINDS)}.")
    kind, item, folder = kinds[0], table[kinds[0]], node.path.parent
    if kind in ("approve", "ask"):
        return Approval(item.text(), table["detail"].text() if "detail" in table else "", text=kind == "ask")
    if "detail" in table:
        raise table["detail"].error("`detail` belongs to `approve` and `ask`. Remove it.")
    with item.blamed():
        if kind == "agent":
            source = {"name": name, **item.data()} if item.is_table else item.text()
            return Agent.load(source, folder)
        if kind == "graph" and ":" not in Path(item.text()).name:
            return load(folder / item.text(), Builder)
        work = import_object(item.text(), folder)
        if not (isinstance(work, Builder) if kind == "graph" else callable(work)):
            raise ConfigError(f"'{item.text()}' is not a {'Graph' if kind == 'graph' else 'function'}.")
        return work


def _options(table: dict[str, Value]) -> Data:
    options: Data = {}
    for key, item in table.items():
        if key in ("timeout", "retries", "backoff", "cache", "replay", "history", "attachments"):
            options[key] = _typed(item, Node.model_fields[key].rebuild_annotation())
        elif key in NodeOptions.__annotations__:
            options[key] = _names(item) if key in ("cache_by", "edit") else item.text()
    return options


def _names(item: Value) -> tuple[str, ...]:
    return tuple(part.text() for part in item.items())


def _edges(graph: Builder[Any], source: str, item: Value, named: dict[str, Data]) -> None:
    """A name, a list of names that run side by side, or a list of cases of which the first that holds is taken."""
    graph._place = item.place
    with item.blamed():
        if not any(part.is_table for part in item.items()):
            graph.edge(source, _names(item))
            return
        cases: dict[str, Data | None] = {}
        targets: dict[str, tuple[str, ...]] = {}
        for part in item.items():
            case = part.table(("if", "to", "else"))
            if None in cases.values():
                raise part.error("This case comes after `else`, so it is never taken. Move it up.")
            if case.keys() not in ({"if", "to"}, {"else"}):
                raise part.error("A case is `if: CONDITION` with `to: NODE`, or last of all `else: NODE`.")
            rule = conditions.parse(case["if"], graph._shape, named) if "if" in case else None
            if (label := conditions.caption(rule) if rule else "else") in cases:
                raise part.error("An earlier case has the same condition. To run several nodes, write `to: [a, b]`.")
            cases[label], targets[label] = rule, _names(case["to" if rule else "else"])
        graph._link(source, targets, partial(conditions.first_that_holds, cases, named), list(cases.values()))
