"""Pointing all of an agent's workspaces at another folder than its own, as an editor does."""

import os
from pathlib import Path
from typing import Any

from seamline import Agent, Plugin


class WorkFolder(Plugin):
    """Make the relative roots of this agent's workspace, and of all its descendants', start at one folder."""

    path: Path
    """The folder, relative to the agent's."""


def root_path(root: Path, agent: Agent[Any], first: Agent[Any]) -> Path:
    """Where the `root` of an agent's workspace leads, when `first` is the agent at the top of the run."""
    root = Path(os.path.expanduser(root))
    usual = Path(os.path.normpath(agent.folder / root))
    chosen = next((plugin for plugin in first.plugins.values() if isinstance(plugin, WorkFolder)), None)
    if chosen is None or root.is_absolute():
        return agent.folder / root
    # In agents/reviewer.toml, ".." means the first agent's folder. It must not become the work folder's parent.
    if ".." in root.parts and usual.is_relative_to(first.folder):
        root = usual.relative_to(first.folder)
    return first.folder / os.path.expanduser(chosen.path) / root
