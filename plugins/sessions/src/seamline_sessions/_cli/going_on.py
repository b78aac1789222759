"""Going on with a stored run: here, if its agent can be rebuilt, or at the executor that it was queued for."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from seamline import Agent, Answer, ConfigError, Question, RunResult, SeamlineError
from seamline.cli import print_json, question_text, report, result_json, say
from seamline.entries import RunStarted
from seamline.journal import RunInfo
from seamline_sessions._cli.scope import Scope
from seamline_sessions._ids import checked
from seamline_sessions._runs import FINAL
from seamline_sessions._sessions import Sessions


def answer_and_resume(
    scope: Scope, run: str, which: str | None, value: bool | str, reason: str, how: dict[str, Any], always: bool = False
) -> int:
    scope.missing_ok, by = True, checked("--by", how["by"])

    async def look(sessions: Sessions) -> tuple[Question, RunInfo, RunStarted]:
        question = await sessions.question(run, which, kind="approval" if value is True else "input" if value else None)
        root = await sessions.root(question.run_id)
        return question, root, await sessions.started(root.run_id)

    async def store(sessions: Sessions) -> tuple[Answer, RunResult[object]]:
        if isinstance(value, str):
            standing = await sessions.answer(root.run_id, value, question=question.id, by=by)
        elif value:
            standing = await sessions.approve(root.run_id, question=question.id, by=by, always=always)
        else:
            standing = await sessions.deny(root.run_id, reason, question=question.id, by=by)
        return standing, await sessions.inspect(root.run_id)

    def leave(why: str, status: int) -> int:
        standing, result = scope.do(store)
        if result.status in FINAL:
            return report(result, as_json=scope.options.as_json)
        taken = standing.by != "expiry"
        note = f"{'The answer is stored' if taken else 'The question had expired, so it is denied'}. {why}"
        say(note)
        for other in result.questions:
            say(f"Still open: {question_text(other)}")
        if scope.options.as_json:
            print_json({**result_json(result), "answer_stored": taken, "note": note})
        return status

    question, root, started = scope.do(look)
    say(question_text(question))
    if root.status in FINAL:
        return leave("", 0)
    if started.executor:
        scope.do(store)  # first, so that the answer stands whatever becomes of the executor
        if isinstance(handed := _hand_over(scope, started, how), str):
            return leave(f"Its executor could not be told: {handed}", 3)
        return handed
    if isinstance(agent := _rebuild(scope, started), str):
        return leave(f"This command cannot go on with the run: {agent}", 3)
    # The kernel stores the answer only once it has found the agent unchanged.
    answers = {question.id: Answer(value, reason, by, always)}
    return _follow(scope, agent, root, answers, how, lambda: leave("Another process is going on with the run.", 0))


def resume_only(scope: Scope, run: str, how: dict[str, Any]) -> int:
    async def look(sessions: Sessions) -> tuple[RunInfo, RunStarted]:
        root = await sessions.root(run)
        return root, await sessions.started(root.run_id)

    scope.missing_ok = True
    checked("--by", how["by"])
    root, started = scope.do(look)
    if root.status in FINAL:
        return report(scope.do(lambda sessions: sessions.inspect(root.run_id)), as_json=scope.options.as_json)
    if started.executor:
        if isinstance(handed := _hand_over(scope, started, how), str):
            raise SeamlineError(f"This command cannot go on with run {root.run_id}: {handed}")
        return handed
    if isinstance(agent := _rebuild(scope, started), str):
        raise ConfigError(f"This command cannot go on with run {root.run_id}: {agent}")
    return _follow(scope, agent, root, {}, how, None)


def _hand_over(scope: Scope, started: RunStarted, how: dict[str, Any]) -> int | str:
    """The exit status of a run that its executor's plugin went on with, or else why it did not."""
    name, run_id = started.executor.partition(":")[0], started.run_id
    try:
        if (go_on := getattr(scope.options.plugin(name), "go_on", None)) is None:
            return f"it is executed through the plugin '{name}', which is not enabled. Name the workers' file with -f."
        say(f"Handing run {run_id} to {started.executor}, and waiting for it. Ctrl-C leaves it going.")
        result = scope.do(lambda sessions: go_on(sessions.journal, run_id, tenant=scope.tenant, **how))
    except SeamlineError as error:
        return f"{error}\nTo try again: {scope.command('resume', run_id)}"
    return report(result, as_json=scope.options.as_json, flags=scope.options.flags(scope.tenant))


def _follow(
    scope: Scope,
    agent: Agent[Any],
    root: RunInfo,
    answers: dict[str, Answer],
    how: dict[str, Any],
    on_busy: Callable[[], int] | None,
) -> int:
    return scope.options.follow(
        agent,
        lambda approver: agent.resume_stream(root.run_id, answers, approver=approver, tenant=scope.tenant, **how),
        tenant=scope.tenant,
        on_busy=on_busy,
    )


def _rebuild(scope: Scope, started: RunStarted) -> Agent[Any] | str:
    """The run's agent, or else why there is none and who must resume."""
    origin, named = started.origin or {}, scope.options.file
    program = f"The program that started it must resume it, with agent.resume({started.run_id!r}"
    if started.needs:
        needs = ", ".join(f"{name}=..." for name in started.needs)
        return f"it needs {' and '.join(started.needs)}, which no journal stores. {program}, {needs})."
    try:
        if agent := scope.options.rebuild(started.origin):
            return agent
    except ConfigError as error:
        if named and os.path.realpath(os.path.expanduser(named)) != origin.get("file"):
            raise  # the mistake is in this command, not in what the run recorded
        problem = " ".join([str(error), *(f"({note})" for note in getattr(error, "__notes__", ()))])
        return f"its agent cannot be built. {problem}\nMend that, then: {scope.command('resume', started.run_id)}"
    if not origin:
        return f"its agent was built in Python. {program})."
    then = scope.command("resume", started.run_id)
    if not os.path.exists(place := origin.get("file") or origin["folder"]):
        return f"{place} is gone. Restore it, or name another agent file with -f, and: {then}"
    return f"{origin['folder']} is no longer trusted. Read its agent.toml, run `kernel trust` there, and: {then}"
