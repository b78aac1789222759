"""Snapshots of an agent's workspace, to see and undo what it changed."""

from seamline_checkpoints._history import History
from seamline_checkpoints._plans import Outcome, Plan, Revert
from seamline_checkpoints._plugin import Checkpoints
from seamline_checkpoints._states import CheckpointError

__all__ = ["CheckpointError", "Checkpoints", "History", "Outcome", "Plan", "Revert"]
