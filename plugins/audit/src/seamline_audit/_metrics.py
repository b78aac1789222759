"""A session's figures, added up from its journal."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from seamline import ConfigError, ToolResult, Usage
from seamline import entries as e
from seamline.journal import Journal

TIMINGS = "plugin_seconds"


@dataclass(frozen=True)
class Latency:
    """Seconds that some calls took. The percentiles are by nearest rank."""

    count: int = 0
    total: float = 0
    median: float = 0
    p95: float = 0
    max: float = 0


@dataclass(frozen=True)
class Metrics:
    """Of a session with its children, or of one run with its children. A fork counts only its own runs."""

    session_id: str
    runs: int
    turns: int
    usage: Usage
    seconds: float
    """Time spent running, without pauses."""
    model_latency: Latency
    tool_latency: dict[str, Latency]
    tool_errors: int
    """Error results, denials included."""
    denials: int
    plugin_seconds: dict[str, float]
    """Time in each plugin's hooks, waiting included, for the attempts that ended with `audit` enabled."""

    @property
    def cache_hit_rate(self) -> float | None:
        """The share of input tokens that were read from the provider's cache."""
        return self.usage.cache_read_tokens / self.usage.input_tokens if self.usage.input_tokens else None

    @staticmethod
    async def read(journal: Journal, session_id: str, *, run_id: str | None = None, tenant: str = "") -> Metrics:
        """As committed so far, so it works during a run, and from any process that has the journal."""
        if not (entries := await journal.read(tenant, session_id)):
            raise ConfigError(f"This journal has no session '{session_id}'. Check the id, the tenant and the journal.")
        tally = _Tally()
        tally.add(_own(entries, run_id))
        if run_id and not tally.runs:
            raise ConfigError(f"Session '{session_id}' has no run '{run_id}' of its own.")
        runs, seconds = tally.runs, tally.seconds
        for child in tally.children:  # which grows as grandchildren turn up
            tally.add(await journal.read(tenant, child))
        return Metrics(
            session_id,
            runs,
            tally.turns,
            tally.usage,
            round(seconds, 3),
            _latency(tally.model),
            {name: _latency(times) for name, times in sorted(tally.tools.items())},
            tally.errors,
            len(tally.denied),
            {name: round(spent, 6) for name, spent in sorted(tally.plugins.items(), key=lambda item: -item[1])},
        )


def _own(entries: Sequence[e.Entry], run_id: str | None) -> list[e.Entry]:
    kept, current = list[e.Entry](), None
    for entry in entries:
        current = entry.run_id if isinstance(entry, e.RunStarted) else current
        if isinstance(entry, e.Forked):
            kept, current = [], None
        elif current and run_id in (None, current):
            kept.append(entry)
    return kept


def _latency(times: list[float]) -> Latency:
    if not (times := sorted(round(seconds, 3) for seconds in times)):
        return Latency()
    median, p95 = (times[math.ceil(len(times) * share) - 1] for share in (0.5, 0.95))
    return Latency(len(times), round(sum(times), 3), median, p95, times[-1])


class _Tally:
    def __init__(self) -> None:
        self.runs = self.turns = self.errors = 0
        self.usage, self.seconds = Usage(), 0.0
        self.model: list[float] = []
        self.tools = defaultdict[str, list[float]](list)
        self.plugins: Any = Counter()
        self.children: list[str] = []
        self.denied: set[str] = set()

    def add(self, entries: Sequence[e.Entry]) -> None:
        calls, started, asked = dict[str, str](), dict[str, float](), dict[str, str]()
        timings, last, running = dict[str, float](), 0.0, False

        def finish(result: ToolResult, at: float) -> None:
            self.errors += result.is_error
            if result.call_id in started:
                self.tools[calls[result.call_id]].append(at - started.pop(result.call_id))

        for entry in entries:
            if isinstance(entry, e.RunStarted | e.RunResumed):
                self.runs, running = self.runs + isinstance(entry, e.RunStarted), True
                started.clear()
            elif running:
                self.seconds += entry.at - last
            last = entry.at
            match entry:
                case e.Spent():
                    self.usage += entry.usage
                    self.model += [entry.seconds] if entry.usage.requests else []
                case e.Replied():
                    self.turns += 1
                    calls.update({call.id: call.name for call in entry.message.calls})
                case e.Judged():
                    calls.update({entry.call.id: entry.call.name} if entry.call else {})
                    if entry.subject in calls and any(o.verdict == "deny" for o in entry.objections):
                        self.denied.add(entry.subject)
                case e.Asked():
                    asked[entry.question.id] = entry.question.subject
                case e.Answered() if not entry.answer and asked.get(entry.question_id) in calls:
                    self.denied.add(asked[entry.question_id])
                case e.StepStarted() if entry.key in calls:
                    started[entry.key] = entry.at
                case e.StepFinished() if entry.key in calls:
                    finish(ToolResult.from_json(entry.value), entry.at)
                case e.MessageAdded() if (result := entry.message.result) and result.call_id in calls:
                    finish(result, entry.at)
                case e.Spawned():
                    self.children.append(entry.run_id)
                case e.Recorded() if entry.name == TIMINGS:
                    timings = entry.data  # one clock, which parent's and child's plugins both read: the last counts
                case e.RunEnded():
                    self.plugins.update(timings)
                    timings, running = {}, False
