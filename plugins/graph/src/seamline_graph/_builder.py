"""Adding nodes and edges to a graph, and checking it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Generic, Self, TypedDict, TypeVar, Unpack, overload

from pydantic import ValidationError

from seamline import Agent, ConfigError, suggest
from seamline_graph._contents import partial_digest
from seamline_graph._mermaid import draw
from seamline_graph._parts import END, START, Approval, Edge, Node, Replay, Text, label
from seamline_graph._plan import Plan
from seamline_graph._state import Shape, problems

S = TypeVar("S")
F = TypeVar("F", bound=Callable[..., Any])
Name = str | Callable[..., Any]
Names = Name | Sequence[Name]
MAX_NODES, MAX_NESTING = 1000, 32


class NodeOptions(TypedDict, total=False):
    prompt: Text
    into: str
    each: str
    timeout: float
    retries: int
    backoff: float
    replay: Replay
    cache: float
    cache_by: Sequence[str]
    on_error: Name
    on_denied: Name
    failed_into: str
    history: bool | int
    attachments: bool
    edit: Sequence[str]


_NOT_FOR = {
    "function": {"prompt", "on_denied", "history", "attachments", "edit"},
    "agent": {"on_denied", "cache_by", "edit"},
    "graph": {"retries", "backoff", "replay", "on_denied", "history", "attachments", "edit"},
    "approval": NodeOptions.__optional_keys__ - {"into", "timeout", "on_denied", "edit"},
}


class Builder(Generic[S]):
    """All of `Graph` that needs neither a file nor the plugin, both of which are built on this."""

    def __init__(
        self,
        state: type[S],
        *,
        name: str = "workflow",
        input: str | None = None,
        output: str | None = None,
        max_visits: int = 100,
        keep: bool | Sequence[str] = (),
        rounds: bool = False,
    ) -> None:
        self._shape = state if isinstance(state, Shape) else Shape(state)
        if isinstance(keep, bool):
            keep = list(self._shape.types) if keep else []
        self._keep = [keep] if isinstance(keep, str) else list(keep)
        self._rounds = rounds
        for field in (input, output, *self._keep):
            if field is not None and field not in self._shape.types:
                raise ConfigError(f"The state has no field '{field}'. {suggest(field, self._shape.types)}")
        if type(max_visits) is not int or max_visits < 1:
            raise ConfigError(f"max_visits must be a whole number of at least 1, not {max_visits!r:.80}.")
        self.name, self._input, self._output, self._max_visits = name, input, output, max_visits
        self._nodes: dict[str, Node] = {}
        self._edges: list[Edge] = []
        self._conditions: dict[str, Any] = {}  # the named ones of a file
        self._place = ""  # in a file, of what is being added

    @overload
    def node(self, function: F, /, **options: Unpack[NodeOptions]) -> F: ...
    @overload
    def node(self, name: str | None = None, /, **options: Unpack[NodeOptions]) -> Callable[[F], F]: ...
    @overload
    def node(
        self,
        name: str,
        work: Callable[..., Any] | Agent[Any] | Builder[Any] | Approval,
        /,
        **options: Unpack[NodeOptions],
    ) -> str: ...
    def node(self, name: Any = None, work: Any = None, /, **options: Any) -> Any:
        """Add a function, an agent, a graph or an `Approval`. For a function it is also a decorator.

        A function takes the state, and by name `run`, `item` and `error` if it wants them. It returns a dict of the
        fields to change or None, or with `into` that field's value.
        """

        def decorate(function: F) -> F:
            self._add(name if isinstance(name, str) else getattr(function, "__name__", ""), function, options)
            return function

        if work is not None:
            self._add(name, work, options)
            return name
        return decorate if name is None or isinstance(name, str) else decorate(name)

    def _add(self, name: str, work: Any, options: dict[str, Any]) -> None:
        if not (isinstance(name, str) and 0 < len(name) <= 200 and name.isprintable()) or name in (START, END):
            raise ConfigError(
                f"A node's name is 1 to 200 printable characters, other than START and END, not {name!r:.80}. "
                "In Python, write node(NAME, WORK)."
            )
        if name in self._nodes:
            raise ConfigError(f"There are two nodes named '{name}'. Rename one.")
        if len(self._nodes) >= MAX_NODES:
            raise ConfigError(f"A graph takes {MAX_NODES:,} nodes. Move some into a subgraph.")
        kinds = ((Agent, "agent"), (Builder, "graph"), (Approval, "approval"))
        kind = next((kind for cls, kind in kinds if isinstance(work, cls)), "function")
        for key in options:
            if key not in NodeOptions.__optional_keys__:
                raise ConfigError(f"Node '{name}' has no option '{key}'. {suggest(key, NodeOptions.__annotations__)}")
            if key in _NOT_FOR[kind]:
                remedy = "Set it on the subgraph's own nodes." if kind == "graph" else "Remove it."
                raise ConfigError(f"Node '{name}': {key} does not apply to {kind} nodes. {remedy}")
        options = options | {key: self._name(options[key]) for key in ("on_error", "on_denied") if options.get(key)}
        if kind == "function":
            options["takes"] = _takes(name, work, "each" in options)
            options["is_async"] = inspect.iscoroutinefunction(work)
        elif kind == "agent":
            work = work.clone(name=name) if work.name == "agent" else work
        gives_a_value = kind == "agent" or (kind == "approval" and work.text)
        if "into" not in options and (gives_a_value or "each" in options):
            if name in self._shape.types:
                options["into"] = name
            elif gives_a_value:
                raise ConfigError(f"Node '{name}' needs a field for its result. Name one with into.")
        if "failed_into" in options and not options.keys() >= {"each", "on_error"}:
            raise ConfigError(f"Node '{name}' has failed_into, which needs each and on_error.")
        if "edit" in options and work.text:
            raise ConfigError(f"Node '{name}' asks for text, so it has nothing to edit. Remove edit or text.")
        if kind == "graph" and work._keep:
            raise ConfigError(f"Node '{name}' is a graph with keep. Give this graph those fields, and keep them here.")
        if kind == "graph" and options.keys() & {"each", "prompt"} and not work._input:
            raise ConfigError(f"Node '{name}' has a prompt or items to give, so its graph needs an input field.")
        if "cache_by" in options and "cache" not in options:
            raise ConfigError(f"Node '{name}' has cache_by without cache. Say for how many seconds to keep results.")
        if "cache" in options:
            options["holds"] = partial_digest(_code_of(work))
        try:
            self._nodes[name] = Node(name=name, kind=kind, work=work, place=self._place, **options)  # type: ignore[arg-type]
        except ValidationError as error:
            raise ConfigError(f"Node '{name}': {problems(error)}.") from None

    def edge(
        self, source: Names, target: Names, *, when: Callable[[S], Any] | None = None, otherwise: Names = ()
    ) -> Self:
        """After `source` comes `target`, or with `when` either it or `otherwise`.

        Several targets run side by side. A node that several branches lead to waits for them, and runs once.
        """
        if when is None and otherwise:
            raise ConfigError("An edge with otherwise= needs when=.")
        targets = {"yes": self._names(target), "no": self._names(otherwise)} if when else {"": self._names(target)}
        return self._link(source, targets, when and _Either(when))

    def chain(self, *steps: Names) -> Self:
        """An edge from each step to the next. A list among them fans out, and merges at the step after it."""
        for source, target in pairwise(steps):
            self.edge(source, target)
        return self

    def route(self, source: Names, choose: Callable[[S], Any], targets: Sequence[Name] | Mapping[Any, Names]) -> Self:
        """After `source`, `choose(state)` picks one of `targets`, or a list of them: by name, or by a mapping's key."""
        labelled = targets if isinstance(targets, Mapping) else {name: name for name in self._names(targets)}
        return self._link(source, {label(key): self._names(to) for key, to in labelled.items()}, choose)

    def _link(self, source: Names, targets: dict[str, tuple[str, ...]], choose: Any, rules: Any = None) -> Self:
        if not any(targets.values()) or not (choose is None or callable(choose)):
            raise ConfigError("An edge needs a target, such as END, and its condition must be a function of the state.")
        for name in self._names(source):
            self._edges.append(Edge(source=name, targets=targets, choose=choose, rules=rules, place=self._place))
        return self

    def _names(self, given: Names) -> tuple[str, ...]:
        many = isinstance(given, Iterable) and not isinstance(given, str)
        return tuple(map(self._name, given if many else [given]))  # type: ignore[arg-type]

    def _name(self, given: Any) -> str:
        if isinstance(given, str):
            return given
        found = [node.name for node in self._nodes.values() if node.work is given]
        if len(found) > 1 or not (found or hasattr(given, "__name__")):
            raise ConfigError(f"{given!r:.80} does not stand for exactly one node. Give the node's name.")
        return found[0] if found else str(given.__name__)

    def check(self) -> None:
        """Raise ConfigError for unknown or unreachable nodes, unknown fields, a sure conflict or no way to finish."""
        self._plan()

    def mermaid(self) -> str:
        """The graph as a Mermaid flowchart."""
        return draw(self._plan())

    def _plan(self, outer: tuple[Builder[Any], ...] = ()) -> Plan:
        if self in outer or len(outer) > MAX_NESTING:
            loop = " > ".join(graph.name for graph in (*outer, self))
            raise ConfigError(f"Graphs contain each other, or nest over {MAX_NESTING} deep: {loop}. Use a cycle.")
        nodes, edges = dict(self._nodes), dict[str, list[Edge]]()
        for name, node in self._nodes.items():
            if node.kind == "graph":
                nodes[name] = node.model_copy(update={"work": node.work._plan((*outer, self))})
                if node.cache and nodes[name].work.asks:
                    raise ConfigError(f"{node.place}Node '{name}' asks a person, so it cannot be cached.")
        for edge in self._edges:
            edges.setdefault(edge.source, []).append(edge)
        edges.setdefault(START, [Edge(source=START, targets={"": tuple(nodes)[:1]})])
        return Plan(
            self.name,
            self._input,
            self._output,
            self._max_visits,
            nodes,
            edges,
            self._conditions,
            self._shape,
            self._place,
            self._keep,
            self._rounds,
        )


def _code_of(work: Any, outer: tuple[Any, ...] = ()) -> Any:
    """A function or an agent itself, or all those of a graph."""
    if not isinstance(work, Builder):
        return work
    if len(outer) > MAX_NESTING or work in outer:  # `check` refuses it later
        return None
    nodes = [(_code_of(node.work, (*outer, work)), node.prompt) for node in work._nodes.values()]
    return nodes, [edge.choose for edge in work._edges]


class _Either:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __call__(self, state: Any) -> Any:
        async def later() -> str:
            return "yes" if await holds else "no"

        holds = self.function(state)
        return later() if inspect.isawaitable(holds) else "yes" if holds else "no"


def _takes(name: str, function: Any, each: bool) -> tuple[str, ...]:
    try:
        signature = inspect.signature(function)
        takes = tuple(key for key in list(signature.parameters)[1:] if key in ("run", "error", *["item"] * each))
        signature.bind(None, **dict.fromkeys(takes))
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"Node '{name}' must be an agent, a graph, an Approval, or a function that takes the state and then at "
            f"most run, error and (with each) item: {error}."
        ) from None
    return takes
