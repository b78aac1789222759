"""Diagnostics, and which of them are new."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from seamline_lsp._source import Source
from seamline_lsp._wording import clip

ERROR = 1
_SEVERITIES = {ERROR: "error", 2: "warning", 3: "note", 4: "hint"}


@dataclass(frozen=True, order=True)
class Problem:
    severity: int
    file: str
    row: int
    column: int
    message: str
    code: str
    line: str

    def __str__(self) -> str:
        kind = _SEVERITIES.get(self.severity, "note") + (f"[{clip(self.code, 80)}]" if self.code else "")
        return f"{self.file}:{self.row + 1}: {kind}: {clip(' '.join(self.message.split()), 400)}"

    @property
    def marks(self) -> list[str]:
        """What it is, with and without the text of its line. They are digests, since the journal keeps them."""
        what = (self.file, self.code, self.message)
        return [hashlib.sha256(ascii(key).encode()).hexdigest()[:10] for key in ((what, self.line), what)]


def problems_in(source: Source, diagnostics: Iterable[Any]) -> list[Problem]:
    found = set()
    for item in diagnostics:
        row, column = (int(item["range"]["start"][key]) for key in ("line", "character"))
        severity, code = int(item.get("severity") or ERROR), str(item.get("code") or "")
        found.add(Problem(severity, source.name, row, column, str(item["message"]), code, source.line(row)))
    return sorted(found)


def added(before: Sequence[Sequence[str]], after: Sequence[Problem]) -> list[Problem]:
    """Each old problem, given by its marks, accounts for one: on a line of the same text if it can, else anywhere."""
    exact, loose = Counter(marks[0] for marks in before), Counter(marks[1] for marks in before)
    moved, new = [], []
    for problem in after:
        with_line, without = problem.marks
        if exact[with_line] > 0:
            exact[with_line] -= 1
            loose[without] -= 1
        else:
            moved.append((without, problem))
    for without, problem in moved:
        loose[without] -= 1
        if loose[without] < 0:
            new.append(problem)
    return new
