"""For those who write a store, or work on stored runs without their agent."""

from seamline._engine.driver import enqueue_run
from seamline._engine.state import SessionState, fold
from seamline._journals.memory import MemoryJournal
from seamline._journals.recording import Recording
from seamline._journals.store import Journal, Lease, Letter, RunInfo, SessionInfo
from seamline._journals.stored_runs import answer_run, cancel_run, inspect_run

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
