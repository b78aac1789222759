"""Durable workflows over typed state."""

from seamline_graph._graph import Graph
from seamline_graph._parts import END, START, Approval, WorkflowError
from seamline_graph._plugin import Workflow

__all__ = ["END", "START", "Approval", "Graph", "Workflow", "WorkflowError"]
