"""A run goes on only in the folder where it began, since the relative paths of the agent's own tools start there."""

import os

from seamline import PolicyChanged, Run
from seamline_workspace._names import parse, show


def require_same_folder(run: Run) -> None:
    """A folder that the caller has accepted stays so for the rest of the run."""
    if run.replaying or not run.agent.tools:  # the workspace's own tools start at its root
        return
    folders: list[str] = run.state.get("folders", [])  # a run of release 0.1 has none, and goes on anywhere
    if any(_is_current(parse(folder)) for folder in folders):
        return
    try:
        current = show(os.getcwd())
    except OSError:  # it has been deleted, so no relative path leads anywhere
        return
    if folders and not run.allow_changed:
        raise PolicyChanged([f"the current folder was {folders[-1]} and is now {current}"])
    run.state["folders"] = [*folders, current]


def _is_current(folder: str) -> bool:
    try:
        return os.path.samefile(folder, ".")
    except OSError:
        return False
