"""For those who write a store, or work on stored runs without their agent."""

from seamline._driver import enqueue_run
from seamline._memory import MemoryJournal
from seamline._recording import Recording
from seamline._state import SessionState, fold
from seamline._store import Journal, Lease, Letter, RunInfo, SessionInfo
from seamline._stored_runs import answer_run, cancel_run, inspect_run

__all__ = [
    "Journal",
    "Lease",
    "Letter",
    "MemoryJournal",
    "Recording",
    "RunInfo",
    "SessionInfo",
    "SessionState",
    "answer_run",
    "cancel_run",
    "enqueue_run",
    "fold",
    "inspect_run",
]
