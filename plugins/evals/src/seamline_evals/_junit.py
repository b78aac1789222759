"""A report as JUnit XML, with one test for each case."""

from __future__ import annotations

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from seamline.cli import printable
from seamline_evals._results import CaseResult


def _text(text: str) -> str:
    """XML 1.0 has no way to write most control characters, so they are spelt out."""
    return re.sub("[\ufffe\uffff]", lambda match: ascii(match[0])[1:-1], printable(text))


def junit(cases: Sequence[CaseResult], started: str, total_seconds: float) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="evals", timestamp=started[:19], skipped="0")
    for case in cases:
        seconds = f"{sum(sample.seconds for sample in case.samples):.3f}"
        test = SubElement(suite, "testcase", name=_text(case.name), classname="evals", time=seconds)
        numbered = list(enumerate(case.samples, 1))
        if not case.passed:
            bad = [(number, sample) for number, sample in numbered if sample.outcome != "passed"]
            kind = "error" if all(sample.outcome == "error" for _, sample in bad) else "failure"
            message = f"{case.passes} of {len(case.samples)} samples passed, and the threshold is {case.threshold:g}"
            problem = SubElement(test, kind, message=message, type=kind)
            problem.text = _text("\n".join(f"sample {number}: {sample.reason}" for number, sample in bad))
        answers = (f"sample {number} ({sample.outcome}): {sample.output:.2000}" for number, sample in numbered)
        SubElement(test, "system-out").text = _text("\n".join(answers))
    counts = {f"{kind}s": str(len(suite.findall(f"testcase/{kind}"))) for kind in ("failure", "error")}
    for element in (root, suite):
        element.attrib |= {"tests": str(len(cases)), **counts, "time": f"{total_seconds:.3f}"}
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'
