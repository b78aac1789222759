"""How a run ended."""

from __future__ import annotations

from dataclasses import field
from typing import Any, Generic, TypeVar

from seamline._values.errors import NoOutput
from seamline._values.messages import Transcript
from seamline._values.models import Usage
from seamline._values.records import Record
from seamline._values.verdicts import Question
from seamline.entries import Status

T_co = TypeVar("T_co", covariant=True)


class RunResult(Record, Generic[T_co]):
    """`usage` and `questions` include those of descendants, and `messages` is the session up to the run's end.

    `exception` is the cause of a failure, in the process where it happened. `details` has, by plugin, what it put in
    `run.state["details"]`.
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

    @property
    def output(self) -> T_co:
        if self.status != "completed":
            raise NoOutput(f"Run {self.run_id} has no output: it is {self.status}{self._why(' ({})')}.")
        return self._output  # type: ignore[return-value]

    def __str__(self) -> str:
        """The output, or in brackets why there is none."""
        return str(self._output) if self.status == "completed" else f"[{self.status}{self._why(': {}')}]"

    def _why(self, form: str) -> str:
        why = self.stop_reason or self.error or "; ".join(question.reason for question in self.questions)
        return why and form.format(why)
