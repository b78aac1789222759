"""What the checks found."""

from __future__ import annotations

import textwrap
from dataclasses import asdict, dataclass, field
from typing import Any

from seamline import SeamlineError

CHECKS = {
    "loading": "it is found once, and imports",
    "hooks": "hook names, signatures and order",
    "options": "options and their defaults",
    "kernel-range": "a compatible kernel range",
    "private-imports": "no private imports",
    "import-cost": "a cheap import",
    "requests": "well-formed requests",
    "blocking": "no hook blocks the event loop",
    "replay": "a replay has no effects",
    "rewriting": "any input or call can be rewritten",
    "sessions": "a deleted session is erased",
    "prefix": "a stable prompt prefix",
    "resume": "state survives pause and resume",
    "concurrency": "no state shared between concurrent runs",
    "cancel": "cleanup after a cancel",
}


@dataclass(frozen=True)
class Finding:
    check: str
    problem: str
    remedy: str


@dataclass
class Report:
    """`skipped` gives the reason for each check that could not be made."""

    plugin: str
    findings: list[Finding] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return not self.findings

    def add(self, check: str, problem: str, remedy: str) -> None:
        if (finding := Finding(check, problem[:2000], remedy)) not in self.findings:
            self.findings.append(finding)

    def skip(self, reason: str, *checks: str) -> None:
        for check in checks:
            self.skipped.setdefault(check, reason)

    def status(self, check: str) -> str:
        if any(finding.check == check for finding in self.findings):
            return "failed"
        return "skipped" if check in self.skipped else "passed"

    def to_json(self) -> dict[str, Any]:
        return {
            "plugin": self.plugin,
            "status": "passed" if self.passed else "failed",
            "checks": {check: self.status(check) for check in CHECKS},
            "findings": [asdict(finding) for finding in self.findings],
            "skipped": {check: why for check, why in self.skipped.items() if self.status(check) == "skipped"},
        }

    def __str__(self) -> str:
        lines, statuses = [], [self.status(check) for check in CHECKS]
        for (check, title), status in zip(CHECKS.items(), statuses, strict=True):
            lines.append(f"{status.upper() if status == 'failed' else status:8} {check:16} {title}")
            notes = [self.skipped[check]] if status == "skipped" else []
            for finding in self.findings:
                notes += [finding.problem, f"To fix it: {finding.remedy}"] if finding.check == check else []
            for note in notes:
                lines += textwrap.wrap(
                    note, 80, initial_indent=" " * 9, subsequent_indent=" " * 11, break_long_words=False
                )
        counts = [f"{statuses.count(word)} {word}" for word in ("passed", "failed", "skipped") if word in statuses]
        return "\n".join([*lines, "", f"{self.plugin}: {', '.join(counts)}."])


def told(error: BaseException) -> str:
    """An error with its notes, which name the hook that it came through."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    text = str(error) if isinstance(error, SeamlineError) else f"{type(error).__name__}: {error}"
    return " ".join([text, *(f"({note})" for note in getattr(error, "__notes__", ()))])
