"""Running the samples of cases side by side."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import anyio

from seamline import Agent, ConfigError, Provider, RunResult, Usage, gather
from seamline_evals._answers import Approver, never_asked
from seamline_evals._case import Case
from seamline_evals._check import Verdict
from seamline_evals._isolation import isolated, remembers
from seamline_evals._judge import grade, judging_agent
from seamline_evals._report import Report
from seamline_evals._results import CaseResult, SampleResult, Spending
from seamline_evals._sample import Sample, explain, joined, observe
from seamline_evals._scoring import Scorecard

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
    stop: anyio.Event | None = None,
) -> Report:
    """Run every sample in a session of its own. An error fails only its own sample.

    Unless `keep` is set, a sample is stored in no journal, and has empty stores that are then erased.
    Setting `stop` cancels the samples that have not finished, and gives the report of those that have.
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

    taken: dict[str, dict[int, SampleResult]] = {case.name: {} for case in cases}

    async def take(case: Case, number: int) -> None:
        result = taken[case.name][number] = await bench.take(case)
        if on_sample:
            on_sample(case, result)

    async def take_all() -> None:
        for case in cases:
            await bench.hold(case)
        await gather([partial(take, case, number) for case in cases for number in range(case.samples)], concurrency)

    async with AsyncExitStack() as stack:
        bench = _Bench(agent, keep, stack)
        await _until(stop or anyio.Event(), take_all)
    results = [
        CaseResult(
            name=case.name,
            prompt=NOT_KEPT
            if case.name in bench.refused
            else "\n\n".join(turn.message().text for turn in case.conversation()),
            tags=tuple(case.tags),
            model=type(case.model).__name__ if isinstance(case.model, Provider) else case.model or agent.model,
            threshold=case.threshold,
            samples=tuple(sample for _, sample in sorted(taken[case.name].items())),
        )
        for case in cases
        if taken[case.name]
    ]
    unfinished = sum(case.samples - len(taken[case.name]) for case in cases)
    seconds = round(time.monotonic() - began, 3)
    return Report(started=started, seconds=seconds, cases=tuple(results), unfinished=unfinished)


async def _until(stop: anyio.Event, work: Callable[[], Awaitable[None]]) -> None:
    """`gather` raises an error of the work as it is, where a task group would wrap it."""
    scope, done = anyio.CancelScope(), anyio.CancelScope()

    async def watch() -> None:
        with done:
            await stop.wait()
            scope.cancel()

    async def act() -> None:
        try:
            with scope:
                await work()
        finally:
            done.cancel()

    await gather([watch, act])


def _key(model: Model) -> object:
    return id(model) if isinstance(model, Provider) else model


def _was_refused(result: RunResult[Any], earlier_messages: int) -> bool:
    objected = result.stop_kind == "guardrail" or any(question.about == "input" for question in result.questions)
    return objected and len(result.messages) <= earlier_messages


class _Bench:
    """The agents of one evaluation. Samples share their servers, connections and loaded models."""

    def __init__(self, agent: Agent[Any], keep: bool, stack: AsyncExitStack) -> None:
        self.agent, self.keep, self.stack = agent, keep, stack
        self.subjects: dict[object, Callable[[Path], Agent[Any]] | Exception] = {}
        self.judges: dict[object, Agent[Any]] = {}
        self.refused: set[str] = set()  # the cases with a prompt that a guardrail denied or held

    async def hold(self, case: Case) -> None:
        if (key := _key(case.model)) in self.subjects:
            return
        try:
            agent = self.agent.clone(model=case.model) if case.model else self.agent
            folder = Path(self.stack.enter_context(TemporaryDirectory(prefix="seamline-eval-")))
            held = agent if self.keep else isolated(agent, folder)
            with anyio.move_on_after(case.timeout), suppress(Exception):  # each sample then tries, and reports it
                await self.stack.enter_async_context(held)
            is_stateful = not self.keep and remembers(held, folder)
            self.subjects[key] = partial(isolated, held) if is_stateful else lambda _: held
        except ConfigError as error:
            self.subjects[key] = error

    async def take(self, case: Case) -> SampleResult:
        subject = self.subjects[_key(case.model)]
        if isinstance(subject, Exception):
            return SampleResult(outcome="error", reason=explain(subject))
        try:
            with TemporaryDirectory(prefix="seamline-eval-", ignore_cleanup_errors=True) as folder:
                return await self._converse(subject(Path(folder)), case)
        except Exception as error:
            return SampleResult(outcome="error", reason=explain(error))

    async def _converse(self, agent: Agent[Any], case: Case) -> SampleResult:
        """Send each turn and check it, until one ends in another way than it should."""
        turns = case.conversation()
        card = Scorecard(case)
        approver = Approver(case.answers, case.approve)
        judge_usage: list[Usage] = []
        exchanges: list[Sample] = []
        seconds = 0.0
        options: dict[str, Any] = {"deps": case.deps, "user": case.user, "by": "eval", "metadata": {"eval": case.name}}
        if case.approve is not None or case.answers or any(turn.answers for turn in turns):
            options["approver"] = approver.answer
        session: dict[str, Any] = {"history": case.history or None}

        for number, turn in enumerate(turns, 1):
            label = f"turn {number}: " if case.turns else ""
            approver.of_turn = list(turn.answers)
            began = time.monotonic()
            sample = await observe(agent, turn.message(), case.timeout, **options, **session)
            seconds += time.monotonic() - began
            session = {"session_id": sample.result.session_id, "on_paused": "deny"}
            if _was_refused(sample.result, len(exchanges[-1].result.messages if exchanges else case.history)):
                self.refused.add(case.name)
            sample = replace(sample, metadata=case.metadata, _consult=partial(self._consult, judge_usage))
            exchanges.append(sample)
            if not card.ended_as(sample, turn.status or (case.status if number == len(turns) else "completed"), label):
                break
            card.reasons += [label + reason for reason in never_asked(approver.of_turn)]
            await card.check(replace(sample, exchanges=tuple(exchanges)), turn.checks, turn.expected, label)
        else:
            card.reasons += never_asked(approver.of_case)
            await card.check(joined(exchanges), case.checks, case.expected)

        whole = joined(exchanges)
        outcome: Literal["passed", "failed"] = "failed" if card.reasons else "passed"
        return SampleResult(
            outcome="error" if card.is_error else outcome,
            reason="\n".join(card.reasons),
            output=whole.text,
            earlier_outputs=tuple(each.text for each in exchanges[:-1]),
            run_id=whole.result.run_id if self.keep else None,
            checks=tuple(card.results),
            tools=tuple(call.name for call in whole.calls if call.ran),
            turns=whole.turns,
            seconds=round(seconds, 3),
            usage=Spending.of([whole.usage]),
            judge_usage=Spending.of(judge_usage),
        )

    async def _consult(self, spent: list[Usage], criterion: str, model: Model, sample: Sample, scored: bool) -> Verdict:
        if _key(model) not in self.judges:
            judge = self.judges[_key(model)] = judging_agent(self.agent, model)
            await self.stack.enter_async_context(judge)
        return await grade(self.judges[_key(model)], criterion, sample, spent, scored=scored)
