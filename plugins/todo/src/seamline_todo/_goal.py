"""A session's goal, and its revisions."""

from dataclasses import asdict, dataclass
from typing import Literal

from seamline import Run

MAX_GOAL_CHARS = 10_000
Status = Literal["active", "met", "blocked", "dropped"]
Author = Literal["user", "model"]


@dataclass(frozen=True)
class Goal:
    """One revision of a goal. `owner` set the goal, and `by` made this revision. The first `revision` is 1."""

    text: str
    status: Status
    note: str
    owner: Author
    by: Author
    revision: int

    def __str__(self) -> str:
        return f"Goal ({self.status}): {self.text}" + (f"\nNote: {self.note}" if self.note else "")


def current_goal(run: Run) -> Goal | None:
    stored = run.session_state.get("goal")
    return Goal(**stored) if stored else None


def revise(run: Run, text: str, status: Status, note: str = "", *, owner: Author, by: Author) -> Goal:
    """Record and show a revision, unless it changes nothing, as when a call is repeated after a crash."""
    old = current_goal(run)
    if old and (old.text, old.status, old.note, old.owner) == (text, status, note, owner):
        return old
    goal = Goal(text, status, note, owner, by, old.revision + 1 if old else 1)
    run.session_state["goal"] = asdict(goal)
    run.record("goal", asdict(goal))
    run.emit("goal", {"text": str(goal), "goal": asdict(goal)})
    return goal
