"""What became of a check, a sample and a case."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, computed_field

from seamline import Usage
from seamline_evals._statistics import wilson

Text = Annotated[str, AfterValidator(lambda text: text.encode(errors="backslashreplace").decode())]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Spending(Frozen):
    input_tokens: int = 0
    output_tokens: int = 0
    requests: int = 0
    cost_usd: float | None = 0

    @classmethod
    def of(cls, parts: list[Any]) -> Spending:
        """The sum, whose cost is unknown if that of any part is."""
        usages = [Usage(p.input_tokens, p.output_tokens, requests=p.requests, cost_usd=p.cost_usd) for p in parts]
        whole = sum(usages, Usage(cost_usd=0.0))
        return cls(**{name: getattr(whole, name) for name in cls.model_fields})


class CheckResult(Frozen):
    name: Text
    passed: bool
    reason: Text = ""
    score: float | None = None


class SampleResult(Frozen):
    """`reason` says why it did not pass. `usage` is the agent's, and `judge_usage` its judges'."""

    outcome: Literal["passed", "failed", "error"]
    reason: Text = ""
    output: Text = ""
    earlier_outputs: tuple[Text, ...] = ()
    run_id: str | None = None
    checks: tuple[CheckResult, ...] = ()
    tools: tuple[Text, ...] = ()
    turns: int = 0
    seconds: float = 0
    usage: Spending = Field(default_factory=Spending)
    judge_usage: Spending = Field(default_factory=Spending)


def mean_scores(samples: Iterable[SampleResult]) -> dict[str, float]:
    """By check, over the samples that have a score from it."""
    scores = defaultdict[str, list[float]](list)
    for sample in samples:
        for check in sample.checks:
            if check.score is not None:
                scores[check.name].append(check.score)
    return {name: fmean(values) for name, values in scores.items()}


class CaseResult(Frozen):
    name: Text
    prompt: Text
    model: Text | None
    threshold: float
    samples: tuple[SampleResult, ...] = Field(min_length=1)
    tags: tuple[Text, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def scores(self) -> dict[str, float]:
        """The mean of each check's scores."""
        return mean_scores(self.samples)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passes(self) -> int:
        return sum(sample.outcome == "passed" for sample in self.samples)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.meets(self.threshold)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the pass rate."""
        return wilson(*self.count)

    @property
    def count(self) -> tuple[int, int]:
        return self.passes, len(self.samples)

    def meets(self, threshold: float) -> bool:
        return self.passes / len(self.samples) >= threshold - 1e-9
