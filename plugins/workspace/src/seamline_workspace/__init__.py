"""Tools that read, search and change the files of one folder, and run commands in it."""

from seamline_workspace._executor import Command, Executor, Launch
from seamline_workspace._files import Files
from seamline_workspace._git import tracked_though_ignored
from seamline_workspace._plugin import Workspace
from seamline_workspace._protected import protected_among
from seamline_workspace._rules import Rules
from seamline_workspace._seams import WorkspaceSeams
from seamline_workspace._secrets import secrets_among
from seamline_workspace._withholding import withhold_keys
from seamline_workspace._work_folder import WorkFolder

__all__ = [
    "Command",
    "Executor",
    "Files",
    "Launch",
    "Rules",
    "WorkFolder",
    "Workspace",
    "WorkspaceSeams",
    "protected_among",
    "secrets_among",
    "tracked_though_ignored",
    "withhold_keys",
]
