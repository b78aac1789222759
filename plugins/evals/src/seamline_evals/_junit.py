"""A report as JUnit XML, with one test for each case."""

from __future__ import annotations

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from seamline.cli import printable
from seamline_evals._changes import Change, Comparison
from seamline_evals._results import CaseResult


def _text(text: str) -> str:
    """XML 1.0 has no way to write most control characters, so they are spelt out."""
    return re.sub("[\ufffe\uffff]", lambda match: ascii(match[0])[1:-1], printable(text))


def junit(cases: Sequence[CaseResult], started: str, total_seconds: float, comparison: Comparison | None) -> str:
    """It has a failure or an error exactly when `kernel eval` exits with 1."""
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="evals", timestamp=started[:19])
    changes = {change.name: change for change in comparison.cases} if comparison else {}
    for case in cases:
        _add_case(suite, case, changes.get(case.name))
    if comparison and comparison.overall and comparison.overall.regressed:
        test = SubElement(suite, "testcase", name="all cases together", classname="evals.baseline", time="0")
        SubElement(test, "failure", message=_fall(comparison.overall), type="failure")
    counts = {
        "tests": len(suite),
        "failures": len(suite.findall("testcase/failure")),
        "errors": len(suite.findall("testcase/error")),
    }
    for element in (root, suite):
        element.attrib |= {name: str(count) for name, count in counts.items()} | {"time": f"{total_seconds:.3f}"}
    suite.set("skipped", str(len(suite.findall("testcase/skipped"))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


def _fall(change: Change) -> str:
    return "the passes fell from {}/{} to {}/{}".format(*change.before, *change.after)


def _add_case(suite: Element, case: CaseResult, change: Change | None) -> None:
    seconds = f"{sum(sample.seconds for sample in case.samples):.3f}"
    test = SubElement(suite, "testcase", name=_text(case.name), classname="evals", time=seconds)
    numbered = list(enumerate(case.samples, 1))
    bad = [(number, sample) for number, sample in numbered if sample.outcome != "passed"]
    reasons = _text("\n".join(f"sample {number}: {sample.reason}" for number, sample in bad))
    message = f"{case.passes} of {len(case.samples)} samples passed, and the threshold is {case.threshold:g}"
    regressed = change is not None and change.regressed
    if change and not regressed and not case.passed:
        SubElement(test, "skipped", message=f"a known failure, as in the baseline: {message}").text = reasons
    elif regressed or not case.passed:
        kind = "error" if all(sample.outcome == "error" for _, sample in bad) else "failure"
        if change:
            message += f"; {_fall(change)}"
        SubElement(test, kind, message=message, type=kind).text = reasons
    lines = [f"sample {number} ({sample.outcome}): {sample.output:.2000}" for number, sample in numbered]
    lines += [f"score of {name}: {mean:.3g}" for name, mean in case.scores.items()]
    if case.tags:
        lines.append(f"tags: {', '.join(case.tags)}")
    SubElement(test, "system-out").text = _text("\n".join(lines))
