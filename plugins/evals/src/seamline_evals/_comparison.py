"""A report beside its baseline."""

from __future__ import annotations

from seamline import ConfigError
from seamline_evals._changes import Change, Comparison
from seamline_evals._report import Report
from seamline_evals._results import mean_scores
from seamline_evals._statistics import newcombe


def _change(name: str, before: tuple[int, int], after: tuple[int, int], lost: bool = False) -> Change:
    interval = newcombe(before, after)
    return Change(name, before, after, interval, lost or interval[1] < 0)


def require_shared(names: list[str], baseline: Report) -> None:
    if not {case.name for case in baseline.cases} & set(names):
        raise ConfigError("The baseline has none of these cases, which are matched by name. Is it the right file?")


def compare(report: Report, baseline: Report) -> Comparison:
    """A regression is a case that misses a threshold that its baseline meets, or a fall that is beyond noise."""
    require_shared([case.name for case in report.cases], baseline)
    old, new = ({case.name: case for case in each.cases} for each in (baseline, report))
    changes = [
        _change(name, old[name].count, case.count, old[name].meets(case.threshold) and not case.passed)
        for name, case in new.items()
        if name in old
    ]
    overall = None
    if alike := [change for change in changes if change.before[1] == change.after[1]]:
        samples = sum(change.after[1] for change in alike)
        before, after = sum(change.before[0] for change in alike), sum(change.after[0] for change in alike)
        overall = _change("overall", (before, samples), (after, samples))
    added, missing = tuple(name for name in new if name not in old), tuple(name for name in old if name not in new)
    regressed = any(change.regressed for change in [*changes, overall] if change)
    then, now = (
        mean_scores(sample for change in changes for sample in cases[change.name].samples) for cases in (old, new)
    )
    scores = {name: (then[name], now[name]) for name in now if name in then}
    return Comparison(tuple(changes), overall, added, missing, regressed, scores)
