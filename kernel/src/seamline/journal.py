"""For those who write a store, or work on stored runs without their agent."""

from seamline._agent.recording import Recording
from seamline._agent.unattended import cancel_run, enqueue_run
from seamline._journal.memory import MemoryJournal
from seamline._journal.state import RunState, SessionState, fold
from seamline._journal.store import Journal, Lease, Letter, RunInfo, SessionInfo, owner_of
from seamline._journal.stored_runs import answer_run, child_session_id, descendants, inspect_run
from seamline._values.keys import Key, read_key

__all__ = [
    "Journal", "Key", "Lease", "Letter", "MemoryJournal", "Recording", "RunInfo", "RunState", "SessionInfo",
    "SessionState", "answer_run", "cancel_run", "child_session_id", "descendants", "enqueue_run", "fold", "inspect_run",
    "owner_of", "read_key",
]  # fmt: skip
