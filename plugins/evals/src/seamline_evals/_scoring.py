"""Putting checks to a sample."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import anyio

from seamline_evals import checks
from seamline_evals._case import Case
from seamline_evals._check import Check, CheckLike, Verdict, as_check
from seamline_evals._results import CheckResult
from seamline_evals._sample import Sample, as_text, explain

SAME_MEANING = 'It agrees with the "expected" answer in all that matters. Its wording may differ.'


@dataclass
class Scorecard:
    """What has become of one sample so far. `label` starts what is said of a turn, as in "turn 2: "."""

    case: Case
    results: list[CheckResult] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    is_error: bool = False

    def ended_as(self, sample: Sample, status: str, label: str) -> bool:
        run = sample.result
        if run.status in ("failed", "cancelled"):
            self.is_error = True
            self.reasons.append(label + (run.error or "The run was cancelled."))
        elif run.status != status:
            why = run.stop_reason or "; ".join(question.reason for question in run.questions)
            self.reasons.append(f"{label}The run is {run.status}, not {status}" + (f": {why}" if why else "."))
        return run.status == status

    async def check(self, sample: Sample, listed: Sequence[CheckLike], expected: Any, label: str = "") -> None:
        sample = replace(sample, expected=expected)
        for check in [*self._comparison(expected), *map(as_check, listed)]:
            verdict = await self._verdict(check, sample)
            name = label + check.name
            self.results.append(
                CheckResult(name=name, passed=verdict.passed, reason=verdict.reason, score=verdict.score)
            )
            if not verdict.passed:
                self.reasons.append(f"{name}: {verdict.reason}")

    def _comparison(self, expected: Any) -> list[Check]:
        case = self.case
        if expected is None or case.match == "none":
            return []
        if case.match == "judge":
            return [replace(checks.judge(SAME_MEANING), name="expected")]
        if case.match == "contains":
            return [checks.contains(as_text(expected), ignore_case=case.ignore_case)]
        return [checks.equals(expected, ignore_case=case.ignore_case)]

    async def _verdict(self, check: Check, sample: Sample) -> Verdict:
        try:
            with anyio.move_on_after(self.case.timeout):
                return await check.decide(sample)
            problem = f"It did not end within the timeout of {self.case.timeout:g} s."
        except (Exception, SystemExit) as error:
            problem = explain(error)
        self.is_error = True
        return Verdict(False, problem)
