"""The work of `kernel replay`, and what it prints."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any, TypeVar

from seamline import Agent, ConfigError, SeamlineError
from seamline.cli import AgentOptions, print_json, say, write
from seamline_evals._replay._recorded import RecordedRun
from seamline_evals._replay._replaying import replay, why_not_an_act
from seamline_evals._replay._report import ReplayReport
from seamline_evals._replay._track import Track
from seamline_sessions import Sessions, StoredRun

T = TypeVar("T")
_COMMAND = "It is a command, such as /compact, with no turn and no call."


async def replay_fixture(options: AgentOptions, path: str) -> int:
    return _show(options, await replay(RecordedRun.load(path), _without_keys(options.agent)))


async def replay_one(options: AgentOptions, tenant: str, run: str, export: str | None) -> int:
    async with options.journal_agent() as store:
        journal = await store.journal()
        recorded = await RecordedRun.read(journal, await Sessions(journal, tenant).expand_run(run), tenant=tenant)
    if export is None:
        if "function" in recorded.started.needs:
            return _show_left_out(options, recorded.run_id, why_not_an_act(recorded))
        agent = _without_keys(partial(_agent, options, recorded))
        if agent is None:
            return _show_left_out(options, recorded.run_id, _COMMAND)
        return _show(options, await replay(recorded, agent))
    recorded.save(export)
    if options.as_json:
        print_json({"run_id": recorded.run_id, "fixture": export})
    say(f"Wrote {export}. It holds the session up to the end of this run, so read it before you share it.")
    return 0


async def replay_many(options: AgentOptions, tenant: str, since: float) -> int:
    reports, skipped, agents = list[ReplayReport](), dict[str, str](), dict[tuple[str, bool], Agent[Any] | None]()
    left_out: dict[str, str] = {}  # unlike a run that was skipped, such a one is no failure
    async with options.journal_agent() as store:
        journal = await store.journal()
        for info in reversed(await journal.runs(tenant)):
            if info.parent_run_id or info.started < since:
                continue
            try:
                recorded = await RecordedRun.read(journal, info.run_id, tenant=tenant)
                if "function" in recorded.started.needs:
                    left_out[info.run_id] = why_not_an_act(recorded)
                    continue
                key = json.dumps(recorded.origin, sort_keys=True), _may_be_command(recorded)
                if key not in agents:
                    agents[key] = _without_keys(partial(_agent, options, recorded))
                agent = agents[key]
                if agent is None:
                    left_out[info.run_id] = _COMMAND
                    continue
                report = await replay(recorded, agent)
                reports.append(report)
            except SeamlineError as error:
                skipped[info.run_id] = str(error)
                continue
            if not options.as_json and (report.differences or report.unchecked):
                write(str(report))
    summary = _summary(reports, skipped)
    summary["left_out"] = [{"run_id": run_id, "reason": reason} for run_id, reason in left_out.items()]
    if options.as_json:
        print_json(summary)
    else:
        _show_summary(summary)
    return 1 if summary["different"] else 2 if skipped else 0


def _may_be_command(recorded: RecordedRun) -> bool:
    """In format 1, a command such as /compact put a plugin in the loop's place for one run, and left no other mark."""
    track = Track(StoredRun.of(recorded.sessions, recorded.run_id, recorded.session_id))
    return not (recorded.origin or track.prepared or track.calls or track.children or track.held_messages)


def _without_keys(build: Callable[[], T]) -> T:
    """Nothing will be sent anywhere, so a key that the agent's file takes from the environment may be missing."""
    try:
        return build()
    except ConfigError as error:
        name = _unset_variable(error)
        if name in os.environ or not re.search("KEY|TOKEN|SECRET|PASSWORD", name, re.IGNORECASE):
            raise
    os.environ[name] = f"stand-in-for-{name}"
    try:
        return _without_keys(build)
    finally:
        del os.environ[name]


def _unset_variable(error: BaseException | None) -> str:
    while error and not isinstance(error, KeyError):
        error = error.__cause__ or error.__context__
    return str(error.args[0]) if error and error.args else ""


def _agent(options: AgentOptions, recorded: RecordedRun) -> Agent[Any] | None:
    """None for a command's run. That is told from a workflow's by whether the agent has one in its loop's place."""
    origin = recorded.origin
    agent = options.agent() if options.preset else options.rebuild(origin)
    if agent is None and options.file:
        agent = options.agent()
    if _may_be_command(recorded) and not (agent and agent.wiring.with_role("loop")):
        return None
    if agent is None:
        place = origin and (origin.get("file") or origin.get("folder"))
        why = f"came from {place}, which is gone or not trusted" if origin else "was built in Python"
        raise ConfigError(f"The run's agent {why}. Name an agent file with -f, or replay it from Python.")
    return agent


def _data(report: ReplayReport) -> dict[str, Any]:
    return {"same": report.same, **asdict(report)}


def _show(options: AgentOptions, report: ReplayReport) -> int:
    if options.as_json:
        print_json(_data(report))
    else:
        write(str(report))
    return 0 if report.same else 1


def _show_left_out(options: AgentOptions, run_id: str, reason: str) -> int:
    note = f"{reason} There is nothing to compare."
    if options.as_json:
        print_json(_data(ReplayReport(run_id, (), 0, 0, (note,))))
    else:
        write(f"Run {run_id} is left out. {note}")
    return 0


def _summary(reports: list[ReplayReport], skipped: dict[str, str]) -> dict[str, Any]:
    blocked = [(report.run_id, difference) for report in reports for difference in report.blocked]
    different = sum(not report.same for report in reports)
    return {
        "same": not different and not skipped,
        "replayed": len(reports),
        "different": different,
        "calls": sum(report.calls for report in reports),
        "unchecked": sum(report.unchecked for report in reports),
        "blocked": [{**asdict(difference), "root_run_id": run_id} for run_id, difference in blocked],
        "skipped": [{"run_id": run_id, "error": error} for run_id, error in skipped.items()],
        "runs": [_data(report) for report in reports],
    }


def _show_summary(summary: dict[str, Any]) -> None:
    for skipped in summary["skipped"]:
        write(f"Run {skipped['run_id']} was not replayed: {skipped['error']}")
    for left_out in summary["left_out"]:
        write(f"Run {left_out['run_id']} is left out. {left_out['reason']}")
    replayed, different, calls = summary["replayed"], summary["different"], summary["calls"]
    write(
        f"Replayed {replayed} run(s): {replayed - different} the same, {different} different, "
        f"{len(summary['skipped'])} skipped. {calls - summary['unchecked']} of {calls} calls checked."
    )
    groups = [((x["plugin"], x["kind"], x["tool"]), x["root_run_id"]) for x in summary["blocked"]]
    runs = Counter(group for group, _ in set(groups))
    for group, count in Counter(group for group, _ in groups).most_common():
        plugin, kind, tool = group
        done = "denied" if kind == "denied" else "asked about"
        what = f"call(s) of {tool}" if tool else "message(s)"
        write(f"  {plugin} would have {done} {count} {what} in {runs[group]} run(s).")
