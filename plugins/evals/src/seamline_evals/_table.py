"""A report and its comparison as text for a terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from seamline.cli import printable
from seamline_evals._changes import Change, Comparison
from seamline_evals._report import Report
from seamline_evals._results import Spending


def _line(text: str) -> str:
    """Text from a model or a file cannot pose as a row of its own."""
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def _spending(spent: Spending) -> list[str]:
    return [
        f"{spent.input_tokens + spent.output_tokens:,}",
        "unknown" if spent.cost_usd is None else f"${spent.cost_usd:.4f}",
    ]


def _scores(means: dict[str, float]) -> str:
    return _line(", ".join(f"{name:.40}: {mean:.3g}" for name, mean in means.items()))


def _tag_rows(report: Report) -> Iterator[list[str]]:
    for tag in report.tags:
        part = report.tagged(tag)
        yield [_line(tag), f"{sum(case.passed for case in part.cases)}/{len(part.cases)}", _scores(part.scores)]


def results(report: Report) -> Iterator[str]:
    rows = [["case", "model", "result", "passes", "95% interval", "needs", "errors", "tokens", "cost"]]
    for case in report.cases:
        spent = Spending.of([part for sample in case.samples for part in (sample.usage, sample.judge_usage)])
        errors = sum(sample.outcome == "error" for sample in case.samples)
        score = ["{}/{}".format(*case.count), "{:.0%} to {:.0%}".format(*case.interval), f"{case.threshold:.0%}"]
        names = [_line(case.name), _line(case.model or "-")]
        rows.append([*names, "pass" if case.passed else "FAIL", *score, str(errors), *_spending(spent)])
    if report.scores:
        for row, scores in zip(rows, ["scores", *(_scores(case.scores) for case in report.cases)], strict=True):
            row.append(scores)
    yield from _aligned(rows)
    if report.tags:
        yield ""
        yield from _aligned([["tag", "cases passed", "scores" if report.scores else ""], *_tag_rows(report)])
    for case in report.cases:
        reasons = Counter(sample.reason for sample in case.samples if sample.outcome != "passed")
        if reasons:
            yield f"\n{_line(case.name)}:"
        for reason, count in reasons.most_common(3):
            yield f"  {count} x " + "\n      ".join(f"{_line(line):.400}" for line in reason.split("\n")[:10])
        if len(reasons) > 3:
            yield f"  and {len(reasons) - 3} more reasons, which --save keeps"
    samples = [sample for case in report.cases for sample in case.samples]
    yield (
        f"\n{sum(case.passed for case in report.cases)} of {len(report.cases)} cases passed "
        f"({sum(case.passes for case in report.cases)} of {len(samples)} samples) in {report.seconds:.1f} s. "
        + "Tokens: {}. Cost: {}.".format(*_spending(report.usage))
    )
    if report.scores:
        yield f"Mean scores: {_scores(report.scores)}."
    if (judged := Spending.of([sample.judge_usage for sample in samples])).requests:
        yield "Of that, judging took {} tokens. Its cost: {}.".format(*_spending(judged))


def _row(change: Change) -> list[str]:
    points = 100 * (change.after[0] / change.after[1] - change.before[0] / change.before[1])
    if change.regressed:
        finding = "REGRESSION" if change.significant else "REGRESSION: below its threshold, though within noise"
    else:
        finding = "better" if change.significant else "within noise" if points else "same"
    interval = f"{100 * change.interval[0]:+.0f} to {100 * change.interval[1]:+.0f}"
    counts = ["{}/{}".format(*count) for count in (change.before, change.after)]
    return [_line(change.name), *counts, f"{points:+.0f}", interval, finding]


def changes(comparison: Comparison) -> Iterator[str]:
    rows = [_row(change) for change in (*comparison.cases, comparison.overall) if change]
    yield ""
    yield from _aligned([["case", "baseline", "now", "points", "95% interval", "finding"], *rows])
    for label, names in ("Not in the baseline", comparison.added), ("Only in the baseline", comparison.missing):
        if names:
            yield f"{label}: {_line(', '.join(names))}"
    for name, (before, after) in comparison.scores.items():
        yield f"The mean score of {_line(name)} was {before:.3g}, and is now {after:.3g}."
    yield "\nIntervals are Wilson's for a rate, and Newcombe's for a change. More samples narrow them."
    yield "There is a regression." if comparison.regressed else "There is no regression."
