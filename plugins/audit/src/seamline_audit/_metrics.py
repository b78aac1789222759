"""A session's figures, added up from its journal."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from seamline import ConfigError, Usage
from seamline import entries as e
from seamline.journal import Journal
from seamline_audit._costs import usage_of
from seamline_audit._trail import TIMINGS
from seamline_sessions import StoredRun, StoredSession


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
        stored = await StoredSession.read(journal, session_id, tenant=tenant)
        if not stored.entries[session_id]:
            raise ConfigError(f"This journal has no session '{session_id}'. Check the id, the tenant and the journal.")
        tally = _Tally()
        runs, seconds, usage = 0, 0.0, Usage()
        for run in stored.own_runs:
            if run_id not in (None, run.run_id):
                continue
            for member in run.family():
                tally.add(member)
            runs += 1
            seconds += _running_seconds(run.entries)
            usage += usage_of(run)
        if run_id and not runs:
            raise ConfigError(f"Session '{session_id}' has no run '{run_id}' of its own.")
        return Metrics(
            session_id,
            runs,
            tally.turns,
            usage,
            round(seconds, 3),
            _latency(tally.model),
            {name: _latency(times) for name, times in sorted(tally.tools.items())},
            tally.errors,
            tally.denials,
            {name: round(spent, 6) for name, spent in sorted(tally.plugins.items(), key=lambda item: -item[1])},
        )


def _running_seconds(entries: Sequence[e.Entry]) -> float:
    """Without the time before a resume, when the run was paused or its process was dead."""
    return sum(
        later.at - earlier.at
        for earlier, later in pairwise(entries)
        if not isinstance(earlier, e.RunEnded) and not isinstance(later, e.RunResumed)
    )


def _latency(times: list[float]) -> Latency:
    if not (times := sorted(round(seconds, 3) for seconds in times)):
        return Latency()
    median, p95 = (times[math.ceil(len(times) * share) - 1] for share in (0.5, 0.95))
    return Latency(len(times), round(sum(times), 3), median, p95, times[-1])


class _Tally:
    def __init__(self) -> None:
        self.turns = self.errors = self.denials = 0
        self.model: list[float] = []
        self.tools = defaultdict[str, list[float]](list)
        self.plugins: Any = Counter()

    def add(self, run: StoredRun) -> None:
        self.turns += run.state.run.turns
        for stored in run.calls.values():
            if stored.result:
                self.errors += stored.result.is_error
                self.denials += stored.result.outcome == "denied"
                if stored.seconds is not None:
                    self.tools[stored.call.name].append(stored.seconds)
        timings = {}
        for entry in run.entries:
            match entry:
                case e.Spent() if entry.usage.requests:
                    self.model.append(entry.seconds)
                case e.Recorded() if entry.name == TIMINGS:
                    timings = entry.data  # one clock, which parent's and child's plugins both read: the last counts
                case e.RunEnded():
                    self.plugins.update(timings)
                    timings = {}
