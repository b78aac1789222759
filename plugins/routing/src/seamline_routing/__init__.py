"""Chooses the model and the tools for each step of a run."""

from seamline_routing._plugin import Routing
from seamline_routing._policy import Choice, Step
from seamline_routing._rules import Rule

__all__ = ["Choice", "Routing", "Rule", "Step"]
