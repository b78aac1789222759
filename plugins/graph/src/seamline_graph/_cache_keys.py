"""What a cached result depends on. Two runs share one only if all that the node could read is equal."""

from __future__ import annotations

import hashlib
import inspect
import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from seamline import Agent, Run
from seamline_graph._contents import captured, exact_digest, partial_digest
from seamline_graph._context_variables import context_variables
from seamline_graph._parts import Edge, Node
from seamline_graph._plan import Plan

# What a function may use of its run and still be cached: it is in the address, or it tells nothing of the session.
_SHAREABLE = {"tenant", "user", "deps", "agent", "tools", "model_info", "replaying", "idempotency_key"}
_SHAREABLE |= {"emit", "progress", "record", "count", "step", "call_model", "call_tool", "spawn"}
_agent_digests: WeakKeyDictionary[Agent[Any], str] = WeakKeyDictionary()


class WatchedRun:
    """Stands in for a cached function's `run`, and notes each use of something that the address does not cover."""

    def __init__(self, run: Run, reads: Sequence[set[str]]) -> None:
        self._run = run
        self._reads = reads

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:  # for isinstance
        return Run

    def within(self, name: str) -> WatchedRun:
        return WatchedRun(self._run.within(name), self._reads)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._run, name)
        if name not in _SHAREABLE:
            for reads in self._reads:
                reads.add(name)
        return value


def address_of(plan: Plan, node: Node, run: Run, inputs: Any) -> str:
    """The key of a result among its tenant's. Raises `Incomparable` if the node can read deps that have no digest."""
    parts = [plan.name, node, node.holds, run.user, run.agent.model, inputs]
    code = [node.work]
    if _reaches_run(node):
        parts += [exact_digest(run.deps), run.agent.settings.model_dump(mode="json")]
        ancestor: Run | None = run
        while ancestor:
            parts.append(_agent_digest(ancestor.agent))
            code.append(ancestor.agent)
            ancestor = ancestor.parent
    parts.append(exact_digest([variable.get(None) for variable in context_variables(*code)]))
    return hashlib.sha256(json.dumps(parts, default=_identity, sort_keys=True).encode()).hexdigest()


def _reaches_run(node: Node) -> bool:
    if node.kind == "graph":
        return any(map(_reaches_run, node.work.nodes.values()))
    return node.kind == "agent" or "run" in node.takes


def _agent_digest(agent: Agent[Any]) -> str:
    """Taken once, since a tool may count its calls in its closure."""
    if agent not in _agent_digests:
        _agent_digests[agent] = partial_digest(agent)
    return _agent_digests[agent]


def _identity(value: Any) -> Any:
    """Code and its settings as JSON that is the same in every process."""
    match value:
        case Node():
            return [value.name, value.work, value.prompt, value.into, value.each, value.history, value.attachments]
        case Edge():
            return [value.targets, value.rules or getattr(value.choose, "function", value.choose)]
        case Plan():
            return [value.name, value.input, value.output, value.state, value.nodes, value.edges, value.conditions]
        case Agent():
            return value.describe(unused=False)
        case partial():
            return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    found: list[Any] = [getattr(value, "__qualname__", type(value).__qualname__)]
    with suppress(OSError, TypeError):
        found.append(inspect.getsource(value if inspect.isroutine(value) else type(value)))
    held = list(getattr(value, "__dict__", {}).values())
    if inspect.isfunction(value):
        held += [value.__code__.co_code.hex(), *value.__code__.co_consts, *captured(value)]
    # `Node.holds` has the rest as it first was. These may have been set anew since.
    return [*found, *(item for item in held if isinstance(item, str | int | float))]
