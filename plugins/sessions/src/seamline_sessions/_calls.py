"""A stored call or question, joined with what became of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from seamline import Answer, Call, Question, ToolResult, ToolSpec
from seamline import entries as e


@dataclass
class StoredQuestion:
    """A question with its answer. An answer that is not `taken` is in the inbox, and the run has yet to read it."""

    question: Question
    asked_at: float
    answer: Answer | None = None
    answered_at: float | None = None
    taken: bool = False


@dataclass
class StoredCall:
    """A tool call with its verdicts, questions and result. Times are in seconds since the epoch.

    `call` is as it was written. A `nested` call was made by the tool of the call `caller_id`, or else by a hook of
    `plugin`. `tool` is None unless the run offered that tool to the model. The gates judge again on each resume, so
    `verdicts` may have several rounds. `seconds` leaves out pauses, and attempts that a crash cut short.
    A `hosted` one only stands for a provider's own tool while the gates judge it, and never gets a result.
    """

    call: Call
    at: float
    turn: int
    tool: ToolSpec | None = None
    nested: bool = False
    caller_id: str | None = None
    plugin: str | None = None
    changes: list[e.CallChanged] = field(default_factory=list)
    verdicts: list[e.Judged] = field(default_factory=list)
    questions: list[StoredQuestion] = field(default_factory=list)
    attempts: int = 0
    started_at: float | None = None
    position: int | None = None  # of the entry that first started it, in its session
    finished_at: float | None = None
    seconds: float | None = None
    result: ToolResult | None = None
    author: str = ""  # of the result, as in `Message`; a nested call's is not recorded
    based_on: str = ""
    hosted: bool = False

    @property
    def arguments(self) -> dict[str, Any]:
        """What the gates and the tool were given."""
        return self.changes[-1].arguments if self.changes else self.call.arguments
