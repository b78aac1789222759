"""Durable workflows over typed state."""

from seamline_graph._cache import CachedResult
from seamline_graph._effects import Effect
from seamline_graph._fork import Fork, fork
from seamline_graph._graph import Graph
from seamline_graph._history import Snapshot, history
from seamline_graph._parts import END, START, Approval, WorkflowError
from seamline_graph._plugin import Workflow, node_cache

__all__ = [
    "END",
    "START",
    "Approval",
    "CachedResult",
    "Effect",
    "Fork",
    "Graph",
    "Snapshot",
    "Workflow",
    "WorkflowError",
    "fork",
    "history",
    "node_cache",
]
