"""Whether a scheduler may go on with a run that has begun."""

from __future__ import annotations

import os
from typing import Any

from seamline import Agent
from seamline.entries import RunEnded, RunResumed, RunStarted
from seamline_sessions import StoredRun

MOST_CRASHES = 5  # in a row; the run may be what kills its process


def why_not_resume(run: StoredRun, agent: Agent[Any]) -> str | None:
    """The reason to leave a run to a person, with the remedy."""
    if run.state.run.status in ("completed", "cancelled"):  # resuming only gives its result
        return None
    remedy = f"To resume it: kernel resume {run.run_id}"
    crashes = 0
    for entry in run.entries:
        if isinstance(entry, RunStarted | RunResumed):
            crashes += 1
        elif isinstance(entry, RunEnded):
            crashes = 0
    if crashes >= MOST_CRASHES:
        return f"It was interrupted {crashes} times in a row. {remedy}"
    folder = other_folder(run, agent)
    if folder:
        return f"It began in the folder {folder}, and this scheduler is in another. {remedy}"
    return None


def other_folder(run: StoredRun, agent: Agent[Any]) -> str | None:
    """The folder that the run's relative paths start at, unless that is the current one or is on another machine."""
    origin = run.started.origin
    folder = run.started.cwd  # format 1 did not record it
    if not folder:
        return None
    if os.path.isdir(folder):
        return None if os.path.samefile(folder, ".") else folder
    is_this_installation = origin is not None and origin == agent.origin
    return folder if is_this_installation else None
