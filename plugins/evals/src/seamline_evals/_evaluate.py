"""Running the samples of cases side by side."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import anyio

from seamline import Agent, ConfigError, Provider, Question, RunResult, Usage, gather
from seamline_evals._case import Case
from seamline_evals._check import Verdict, as_check
from seamline_evals._isolation import isolated, remembers
from seamline_evals._judge import grade, judging_agent
from seamline_evals._report import Report
from seamline_evals._results import CaseResult, CheckResult, SampleResult, Spending
from seamline_evals._sample import Sample, explain, observe

MAX_CONCURRENCY = 1_000
NOT_KEPT = "[not kept, since a guardrail did not admit it]"
Model = str | Provider | None


async def evaluate(
    agent: Agent[Any],
    cases: Iterable[Case],
    *,
    concurrency: int = 4,
    keep: bool = False,
    on_sample: Callable[[Case, SampleResult], object] | None = None,
) -> Report:
    """Run every sample in a session of its own. An error fails only its own sample.

    Unless `keep` is set, a sample is stored in no journal, and has an empty memory that is then erased.
    """
    cases = list(cases)
    if not cases or not all(isinstance(case, Case) for case in cases):
        raise ConfigError("There is nothing to evaluate. Give a list of Case.")
    for name, count in Counter(case.name for case in cases).items():
        if count > 1:
            raise ConfigError(f"{count} cases are named {name!r:.80}. Give each a name of its own.")
    if not 1 <= concurrency <= MAX_CONCURRENCY:
        raise ConfigError(f"concurrency must be from 1 to {MAX_CONCURRENCY:,}, not {concurrency}.")
    started, began = datetime.now(UTC).isoformat(timespec="seconds"), time.monotonic()

    async def take(case: Case) -> SampleResult:
        result = await bench.take(case)
        if on_sample:
            on_sample(case, result)
        return result

    async with AsyncExitStack() as stack:
        bench = _Bench(agent, keep, stack)
        for case in cases:
            await bench.hold(case)
        jobs = [partial(take, case) for case in cases for _ in range(case.samples)]
        taken = iter(await gather(jobs, concurrency))
    results = [
        CaseResult(
            name=case.name,
            prompt=NOT_KEPT if case.name in bench.refused else case.prompt,
            model=type(case.model).__name__ if isinstance(case.model, Provider) else case.model or agent.model,
            threshold=case.threshold,
            samples=tuple(next(taken) for _ in range(case.samples)),
        )
        for case in cases
    ]
    return Report(started=started, seconds=round(time.monotonic() - began, 3), cases=tuple(results))


def _key(model: Model) -> object:
    return id(model) if isinstance(model, Provider) else model


def _was_refused(result: RunResult[Any]) -> bool:
    objected = result.stop_kind == "guardrail" or any(question.about == "input" for question in result.questions)
    return objected and not result.messages


class _Bench:
    """The agents of one evaluation. Samples share their servers, connections and loaded models."""

    def __init__(self, agent: Agent[Any], keep: bool, stack: AsyncExitStack) -> None:
        self.agent, self.keep, self.stack = agent, keep, stack
        self.subjects: dict[object, Callable[[Path], Agent[Any]] | Exception] = {}
        self.judges: dict[object, Agent[Any]] = {}
        self.refused: set[str] = set()  # the cases whose prompt a guardrail denied or held

    async def hold(self, case: Case) -> None:
        if (key := _key(case.model)) in self.subjects:
            return
        try:
            agent = self.agent.clone(model=case.model) if case.model else self.agent
            folder = Path(self.stack.enter_context(TemporaryDirectory(prefix="seamline-eval-")))
            held = agent if self.keep else isolated(agent, folder)
            with anyio.move_on_after(case.timeout), suppress(Exception):  # each sample then tries, and reports it
                await self.stack.enter_async_context(held)
            self.subjects[key] = partial(isolated, held) if not self.keep and remembers(held) else lambda _: held
        except ConfigError as error:
            self.subjects[key] = error

    async def take(self, case: Case) -> SampleResult:
        def approver(question: Question) -> bool | None:
            return case.approve if question.kind == "approval" else None

        if isinstance(subject := self.subjects[_key(case.model)], Exception):
            return SampleResult(outcome="error", reason=explain(subject))
        began = time.monotonic()
        options = {"deps": case.deps, "approver": None if case.approve is None else approver, "by": "eval"}
        try:
            with TemporaryDirectory(prefix="seamline-eval-", ignore_cleanup_errors=True) as folder:
                agent = subject(Path(folder))
                sample = await observe(agent, case.prompt, case.timeout, metadata={"eval": case.name}, **options)
            if _was_refused(sample.result):
                self.refused.add(case.name)
            return await self._score(case, sample, round(time.monotonic() - began, 3))
        except Exception as error:
            return SampleResult(outcome="error", reason=explain(error))

    async def _score(self, case: Case, sample: Sample, seconds: float) -> SampleResult:
        spent: list[Usage] = []

        async def consult(criterion: str, model: Model, judged: Sample) -> Verdict:
            if _key(model) not in self.judges:
                judge = self.judges[_key(model)] = judging_agent(self.agent, model)
                await self.stack.enter_async_context(judge)
            return await grade(self.judges[_key(model)], criterion, judged, spent)

        run, checked = sample.result, []
        broken = run.status in ("failed", "cancelled")
        if broken:
            reason = run.error or "The run was cancelled."
        elif run.status != case.status:
            why = run.stop_reason or "; ".join(question.reason for question in run.questions)
            reason = f"The run is {run.status}, not {case.status}" + (f": {why}" if why else ".")
        else:
            for check in map(as_check, case.checks):
                try:
                    with anyio.move_on_after(case.timeout) as clock:
                        verdict = await check.decide(replace(sample, _consult=consult))
                    if clock.cancelled_caught:
                        verdict, broken = (
                            Verdict(False, f"It did not end within the timeout of {case.timeout:g} s."),
                            True,
                        )
                except (Exception, SystemExit) as error:
                    verdict, broken = Verdict(False, explain(error)), True
                checked.append(CheckResult(name=check.name, passed=verdict.passed, reason=verdict.reason))
            reason = "\n".join(f"{result.name}: {result.reason}" for result in checked if not result.passed)
        return SampleResult(
            outcome="error" if broken else "failed" if reason else "passed",
            reason=reason,
            output=sample.text,
            run_id=run.run_id if self.keep else None,
            checks=tuple(checked),
            tools=tuple(call.name for call in sample.calls if call.ran),
            turns=sample.turns,
            seconds=seconds,
            usage=Spending.of([sample.usage]),
            judge_usage=Spending.of(spent),
        )
