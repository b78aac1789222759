"""Running today's agent on a record."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import anyio

from seamline import Agent, ConfigError, RunFailed
from seamline.journal import fold
from seamline_evals._replay._comparison import NOT_KEPT_WHY, compare
from seamline_evals._replay._playback import Playback
from seamline_evals._replay._recorded import RecordedRun
from seamline_evals._replay._report import ReplayReport
from seamline_evals._replay._track import Track
from seamline_sessions import Sessions


async def replay(
    recorded: RecordedRun, agent: Agent[Any], *, deps: Any = None, output_type: Any = None
) -> ReplayReport:
    """Feed a run's recorded replies and results through an agent. Nothing real is called, opened or stored."""
    playback, run_id = Playback(recorded), recorded.run_id
    if "function" in recorded.started.needs:
        raise ConfigError(f"Run {run_id} cannot be replayed. {why_not_an_act(recorded)}")
    then = playback.track(run_id)
    if then.input_id in then.held_messages:
        return ReplayReport(run_id, (), 0, 0, (f"The input did not meet today's guardrails, {NOT_KEPT_WHY}.",))
    if then.input is None:
        raise ConfigError(f"The record of run {run_id} holds no input, so it cannot be replayed.")
    if deps is None and "deps" in recorded.started.needs:
        raise ConfigError(f"Run {run_id} was given deps, which are never stored. Replay it from Python, with deps=.")
    if guessed := output_type is None and "output_type" in recorded.started.needs:
        output_type = _recorded_shape(then)
    history = None
    if recorded.started.history:  # then the run itself began its session, and nothing else came before
        history = list(fold(playback.root.before).messages)
    else:
        await playback.set_up()
    options: dict[str, Any] = {
        "recording": playback,
        "approver": playback.answer,
        "tenant": recorded.tenant,
        "user": recorded.started.user or None,
        "model": recorded.started.model,
        "settings": recorded.started.settings,
        "history": history,
        "deps": deps,
        "output_type": output_type,
        "max_turns": then.max_turns,
    }
    resumes = list(then.resumes)
    while True:  # repeating a run's id resumes it
        try:
            await agent.run(then.input, run_id=run_id, session_id=recorded.session_id, **options)
        except RunFailed as failure:  # the comparison tells of it, unless today's agent is set up wrongly
            mistake = _mistake_behind(failure)
            if mistake and failure.result.error != then.ended.error:
                raise mistake from None
        stored = await Sessions(playback.journal, recorded.tenant).read(run_id)
        now = Track(stored)
        if now.ended.status not in ("stopped", "failed") or run_id in playback.ran_out:
            break
        if len(now.replies) not in resumes:
            break
        resumes.remove(len(now.replies))
    today = {member.run_id: Track(member) for member in stored.family()}
    return compare(playback, today, guessed)


def _mistake_behind(error: BaseException | None) -> ConfigError | None:
    while error is not None:
        if isinstance(error, ConfigError):
            return error
        error = error.__cause__
    return None


def why_not_an_act(recorded: RecordedRun) -> str:
    return f"It ran a function ({recorded.started.title!r}) in place of the loop, and no record holds a function."


def assert_replays(
    fixture: str | os.PathLike[str], agent: Agent[Any], *, deps: Any = None, output_type: Any = None
) -> ReplayReport:
    """For a test, sync or async: replay a fixture file, and raise AssertionError with the differences."""
    __tracebackhide__ = True
    work = partial(replay, RecordedRun.load(fixture), agent, deps=deps, output_type=output_type)
    with ThreadPoolExecutor(1) as thread:
        report: ReplayReport = thread.submit(anyio.run, work).result()
    if not report.same:
        raise AssertionError(str(report))
    return report


def _recorded_shape(track: Track) -> dict[str, Any] | None:
    """The schema of the type that the run was given. A type that is no object was asked for under "value"."""
    shape: dict[str, Any] | None = track.plugins.get("output", {}).get("shape")
    output = track.ended.output
    if shape and list(shape["properties"]) == ["value"] and not (isinstance(output, dict) and "value" in output):
        return {**shape["properties"]["value"], **{key: shape[key] for key in ("$defs", "definitions") if key in shape}}
    return shape
