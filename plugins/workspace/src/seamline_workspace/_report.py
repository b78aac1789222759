"""What keeps an answer bounded, and tells the model what it leaves out."""

import time

from seamline_workspace._names import show

MAX_SECONDS = 10.0
MAX_CHARACTERS = 50_000
_NAMED = 5


class Report:
    """The lines of a listing or a search, which end at a limit of number, size or time."""

    def __init__(self, limit: int, unit: str, label: str) -> None:
        self.notes: list[str] = []
        self._limit, self._unit, self._label = limit, unit, label
        self._lines: list[tuple[str, str]] = []
        self._count = 0
        self._size = 0
        self._skipped: dict[str, list[str]] = {}
        self._passed_over: dict[str, list[str]] = {}
        self._deadline = time.monotonic() + MAX_SECONDS
        self._stopped = ""

    def add(self, path: str, text: str = "", *, counts: bool = True) -> None:
        """A line of context has `counts` false: only its size is limited."""
        line = self._label + show(path) + text
        self._size += len(line) + 1
        if self._stopped:
            return
        if (counts and self._count >= self._limit) or self._size > MAX_CHARACTERS:
            self._stopped = f"Stopped at {self._count} {self._unit}"
        else:
            self._lines.append((path, line))
            self._count += counts

    def skip(self, why: str, path: str) -> None:
        self._skipped.setdefault(why, []).append(self._label + path)

    def pass_over(self, why: str, path: str) -> None:
        """Like `skip`, for what is left out as a matter of course. Only an empty answer mentions it."""
        self._passed_over.setdefault(why, []).append(self._label + path)

    def over(self) -> bool:
        """Whether the work must stop. Ask only when there is more to do."""
        if not self._stopped and time.monotonic() > self._deadline:
            self._stopped = f"Stopped after {MAX_SECONDS:g} seconds"
        return bool(self._stopped)

    def render(self, empty: str) -> str:
        notes = list(self.notes)
        left_out = self._skipped if self._lines else self._skipped | self._passed_over
        for why, every in left_out.items():
            paths = list(dict.fromkeys(every))
            more = f" and {len(paths) - _NAMED} more" if len(paths) > _NAMED else ""
            notes.append(f"{why}: {', '.join(show(path)[:300] for path in paths[:_NAMED])}{more}.")
        if self._stopped:
            notes.append(f"{self._stopped}. Ask for less to see the rest, as with a narrower path.")
        lines = [line for _, line in sorted(self._lines, key=lambda pair: pair[0])]
        return "\n".join([*(lines or [empty]), *(f"[{note}]" for note in notes)])
