"""Modes and rules that allow, ask about or deny any tool call."""

from seamline_permissions._conditions import Match
from seamline_permissions._plugin import Permissions
from seamline_permissions._rules import Effects, Rule

__all__ = ["Effects", "Match", "Permissions", "Rule"]
