"""Tools that read, search and change the files of one folder, and run commands in it."""

from seamline_workspace._executor import Command, Executor, Launch
from seamline_workspace._plugin import Workspace
from seamline_workspace._rules import Rules

__all__ = ["Command", "Executor", "Launch", "Rules", "Workspace"]
