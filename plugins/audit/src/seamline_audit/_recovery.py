"""Finding the lines that a crash kept from the log. The journal is written first, so it has their entries."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

import anyio.to_thread

from seamline import Run
from seamline import entries as e
from seamline_audit._chain import Link
from seamline_audit._log import Log
from seamline_audit._trail import Fields, Trail


async def missing_records(run: Run, just_committed: int, trail: Trail, log: Log) -> list[Fields]:
    """For a resumed run's first commit: what its crashed attempts stored and did not log. `trail` must be unused."""
    entries = (await run.entries())[:-just_committed]
    begun = _after_last(entries, (e.RunStarted,)) - 1
    crashed = max(begun, _after_last(entries, (e.RunEnded, e.Forked)))
    if crashed == len(entries):  # the last attempt ended in order
        return []
    trail.records(entries[begun:crashed])  # so that it knows the calls that were open
    records = trail.records(entries[crashed:])
    last_logged = await anyio.to_thread.run_sync(_last_times, log.lines_backwards(), run)
    # Lines have no other mark of their entry than its time, which several may share.
    same_time = [position for position, record in enumerate(records) if record["at"] in last_logged]
    logged = same_time[: len(last_logged)][-1] + 1 if same_time else 0
    return [{**record, "recovered": True} for record in records[logged:]]


def _after_last(entries: Sequence[e.Entry], kinds: tuple[type[e.Entry], ...]) -> int:
    return max((position for position, entry in enumerate(entries, 1) if isinstance(entry, kinds)), default=0)


def _last_times(lines: Iterable[bytes], run: Run) -> list[float]:
    """The time of the run's last line since it last ended, once for each line that has that time."""
    mention = json.dumps(run.id).encode()
    times: list[float] = []
    for line in lines:
        link = Link.parse(line) if mention in line else None
        if link and link.record.get("run_id") == run.id and link.owner == (run.tenant, run.session_id):
            event, at = link.record["event"], link.record["at"]
            if event == "run_ended" or (times and at != times[0]):
                break
            times.append(at)
            if event == "run_started":
                break
    return times
