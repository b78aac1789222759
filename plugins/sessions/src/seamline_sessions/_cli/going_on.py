"""Going on with a stored run: here, if its agent can be rebuilt, or at the executor that it was queued for."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio

from seamline import Answer, ConfigError, Question, RunResult, SeamlineError
from seamline.cli import print_json, question_text, report, result_json, say
from seamline_sessions._cli.scope import Scope
from seamline_sessions._conversation import Conversation
from seamline_sessions._ids import MIN_SHORTENED, NotFound, checked, expand
from seamline_sessions._origins import CannotResume, in_its_folder, rebuilt_agent, require_needs
from seamline_sessions._runs import FINAL, RunRow
from seamline_sessions._sessions import Sessions
from seamline_sessions._stored import StoredRun


def answer_and_resume(
    scope: Scope, run: str, which: str | None, value: bool | str, reason: str, how: dict[str, Any], always: bool = False
) -> int:
    scope.missing_ok = True
    by = checked("--by", how["by"])

    async def look(sessions: Sessions) -> tuple[Question, StoredRun]:
        question = await _question(sessions, run, which, value)
        return question, await _root(sessions, question.run_id)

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

    question, root = scope.do(look)
    say(question_text(question))
    if isinstance(value, str) and question.choices:
        value = _chosen(question, value)
    if root.state.run.status in FINAL:
        return leave("", 0)
    if root.started.executor:
        scope.do(store)
        try:
            return _hand_over(scope, root, how)
        except SeamlineError as error:
            return leave(f"Its executor could not be told: {error}", 3)
    # The kernel stores the answer only once it has found the agent unchanged.
    answers = {question.id: Answer(value, reason, by, always)}
    try:
        return _resume_here(scope, root, answers, how, lambda: leave("Another process is going on with the run.", 0))
    except CannotResume as error:
        return leave(f"This command cannot go on with the run: {_with_command(scope, root, error)}", 3)


def _chosen(question: Question, typed: str) -> str:
    """The choice that was typed out, or else the one with that number."""
    numbered = {str(number): choice for number, choice in enumerate(question.choices, 1)}
    if typed in question.choices:
        return typed
    if typed in numbered:
        return numbered[typed]
    listed = "".join(f"\n  {number}. {choice!r}" for number, choice in numbered.items())
    raise ConfigError(f"{typed!r:.80} is not one of the question's choices. Give one of these, or its number:{listed}")


def resume_only(scope: Scope, run: str, how: dict[str, Any]) -> int:
    checked("--by", how["by"])
    root = _named_root(scope, run)
    if root.state.run.status in FINAL:
        return report(scope.do(lambda sessions: sessions.inspect(root.run_id)), as_json=scope.options.as_json)
    problem = f"This command cannot go on with run {root.run_id}"
    if root.started.executor:
        try:
            return _hand_over(scope, root, how)
        except SeamlineError as error:
            raise SeamlineError(f"{problem}: {error}") from error
    try:
        return _resume_here(scope, root, {}, how, None)
    except CannotResume as error:
        raise ConfigError(f"{problem}: {_with_command(scope, root, error)}") from error


def cancel_with_its_agent(scope: Scope, run: str) -> RunRow:
    root = _named_root(scope, run)
    agent = None
    if root.state.run.status not in FINAL:
        try:
            agent = rebuilt_agent(root, scope.options)
        except CannotResume:
            if scope.do(lambda sessions: sessions.run(root.run_id)).status != "running":  # else its process logs it
                say("The run's agent cannot be built here, so a log of its own, such as audit's, may miss the cancel.")
    return scope.do(lambda sessions: Sessions(sessions.journal, scope.tenant, agent=agent).cancel(root.run_id))


def _named_root(scope: Scope, typed: str) -> StoredRun:
    async def look(sessions: Sessions) -> StoredRun:
        return await _root(sessions, await sessions.expand_run(typed, to_change=True))

    scope.missing_ok = True
    return scope.do(look)


async def _root(sessions: Sessions, run_id: str) -> StoredRun:
    return await sessions.read((await sessions.root(run_id)).run_id)


async def _question(sessions: Sessions, run: str, which: str | None, value: bool | str) -> Question:
    """The question that is meant by what was typed, which may be shortened ids. `run` may stand for a question."""
    try:
        run_id = await sessions.expand_run(run, to_change=True)
    except NotFound:
        waiting = {question.id: question for question in await sessions.open_questions()}
        if len(run) < MIN_SHORTENED or not any(key.startswith(run) for key in waiting):
            raise
        named = waiting[expand("open question", run, waiting)]
        run_id, which = named.run_id, which or named.id
    if which:
        asked = [key for member in (await sessions.read(run_id)).family() for key in member.questions]
        with suppress(NotFound):  # `question` reports that, with the questions that are open
            which = expand("question", which, asked)
    if isinstance(value, str):
        return await sessions.question(run_id, which, kind="input")
    return await sessions.question(run_id, which, kind="approval" if value else None)


def _hand_over(scope: Scope, root: StoredRun, how: dict[str, Any]) -> int:
    async def wait_for_executor() -> RunResult[Any]:
        conversation = Conversation(scope.store, tenant=scope.tenant, by=how["by"], options=scope.options)
        async with scope.store:
            return await conversation.resume(
                root.run_id, allow_changed=how["allow_changed"], max_turns=how["max_turns"]
            )

    if _flags_change_the_agent(scope, root):
        say("Its workers use their own agent, so -m, -p and --set do not change it. Restart them with those flags.")
    say(f"Handing run {root.run_id} to {root.started.executor}, and waiting for it. Ctrl-C leaves it going.")
    result = anyio.run(wait_for_executor)
    if result.exception:
        raise SeamlineError(f"{result.exception}\nTo try again: {scope.command('resume', root.run_id)}")
    return report(result, as_json=scope.options.as_json, flags=scope.options.flags(scope.tenant))


def _flags_change_the_agent(scope: Scope, root: StoredRun) -> bool:
    """Whether there are flags other than those that find the journal and the executor."""
    options = scope.options
    paths = [*options.plugins, *(text.partition("=")[0] for text in options.sets)]  # [MODULE:]PLUGIN[.OPTION]
    plugins = {path.rpartition(":")[2].partition(".")[0] for path in paths}
    return bool(options.model or plugins - {*scope.store.plugins, root.started.executor.partition(":")[0]})


def _resume_here(
    scope: Scope, root: StoredRun, answers: dict[str, Answer], how: dict[str, Any], on_busy: Callable[[], int] | None
) -> int:
    require_needs(root)
    agent = rebuilt_agent(root, scope.options)
    with in_its_folder(root, may_change=True, allow_changed=how["allow_changed"]):
        return scope.options.follow(
            agent,
            lambda approver: agent.resume_stream(root.run_id, answers, approver=approver, tenant=scope.tenant, **how),
            tenant=scope.tenant,
            on_busy=on_busy,
        )


def _with_command(scope: Scope, root: StoredRun, error: CannotResume) -> str:
    if "function" in root.started.needs:
        return f"{error.why} To give it up: {scope.command('cancel', root.run_id)}"
    if root.started.needs or not root.state.run.origin:  # no command can go on with it
        return error.why
    return f"{error.why} Then: {scope.command('resume', root.run_id)}"
