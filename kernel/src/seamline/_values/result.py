"""How a run ended."""

from __future__ import annotations

from dataclasses import field
from typing import Any, Generic, Literal, TypeVar, cast

from seamline._values.errors import NoOutput, SeamlineError
from seamline._values.records import Record
from seamline._values.transcript import Transcript
from seamline._values.usage import Usage
from seamline._values.verdicts import Question

T_co = TypeVar("T_co", covariant=True)
Status = Literal["running", "completed", "paused", "stopped", "cancelled", "failed"]
StopKind = Literal["max_turns", "output_limit", "refusal", "guardrail", "shutdown", "plugin"]


class RunResult(Record, Generic[T_co]):
    """The state that a run is in when it returns. `usage` and `questions` include those of its descendants.

    `messages` is the session up to the run's end. `details` has, by plugin, what it put in `run.state["details"]`.
    `exception` is the cause of a failure, in the process where it happened.

    For a stopped run, `stop_reason` is for people and `stop_kind` is for programs. `stopped_by` is a plugin's name,
    "kernel", whoever refused an approval, or "caller" if the caller left before the run was over.
    """

    status: Status
    run_id: str
    session_id: str
    usage: Usage = Usage()
    stop_reason: str | None = None
    error: str | None = None
    questions: tuple[Question, ...] = ()
    messages: Transcript = field(default_factory=Transcript, repr=False)
    exception: BaseException | None = field(default=None, repr=False, compare=False)
    _output: T_co | None = None
    details: dict[str, Any] = field(default_factory=dict, repr=False)
    stop_kind: StopKind | None = None
    stopped_by: str | None = None

    @property
    def output(self) -> T_co:
        """The answer of a completed run. For any other, this raises NoOutput."""
        if self.status != "completed":
            why = self._why and f" ({self._why})"
            raise NoOutput(f"Run {self.run_id} has no output: it is {self.status}{why}.")
        return cast(T_co, self._output)

    def __str__(self) -> str:
        """The output, or in brackets why there is none."""
        if self.status == "completed":
            return str(self._output)
        why = self._why and f": {self._why}"
        return f"[{self.status}{why}]"

    @property
    def _why(self) -> str:
        return self.stop_reason or self.error or "; ".join(question.reason for question in self.questions)


class RunFailed(SeamlineError):
    """A run failed. `result.error` is the cause, and the run can be resumed."""

    def __init__(self, result: RunResult[Any]) -> None:
        super().__init__(f"Run {result.run_id} failed: {result.error}")
        self.result = result
