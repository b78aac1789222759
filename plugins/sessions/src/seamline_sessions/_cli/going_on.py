"""Going on with a stored run: here, if its agent can be rebuilt, or at the executor that it was queued for."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio
import click

from seamline import Answer, ConfigError, Question, RunResult, SeamlineError
from seamline.cli import on_terminal, print_json, question_text, report, result_json, say
from seamline.journal import answer_run
from seamline_sessions._cli.scope import Scope
from seamline_sessions._conversation import Conversation
from seamline_sessions._ids import MIN_SHORTENED, NotFound, checked, expand
from seamline_sessions._origins import CannotResume, in_its_folder, rebuilt_agent, require_needs
from seamline_sessions._runs import FINAL, RunRow
from seamline_sessions._sessions import Sessions
from seamline_sessions._stored import StoredRun


def answer_and_resume(scope: Scope, run: str, which: str | None, answer: Answer, how: dict[str, Any]) -> int:
    scope.missing_ok = True
    checked("--by", how["by"])

    async def look(sessions: Sessions) -> tuple[Question, StoredRun]:
        question = await _question(sessions, run, which, answer)
        return question, await _root(sessions, question.run_id)

    question, root = scope.do(look)
    say(question_text(question))
    if isinstance(answer.value, str) and question.choices:
        answer = Answer(_chosen(question, answer.value))
    if isinstance(answer.value, str) and question.kind == "result":
        raise ConfigError("This question wants a tool's result. Give it with --result JSON.")
    if answer.arguments:
        say(f"Approving it with these changed: {json.dumps(answer.arguments)}")
    return _go_on(scope, root, {question.id: answer}, how)


def approve_all(scope: Scope, run: str | None, yes: bool, how: dict[str, Any]) -> int:
    """The answers go by id, so a question that comes up after the showing stays open."""
    checked("--by", how["by"])
    root = _named_root(scope, run or scope.do(_only_waiting_run))
    standing = scope.do(lambda sessions: sessions.inspect(root.run_id))
    questions = [question for question in standing.questions if question.kind == "approval"]
    if not questions:
        raise ConfigError(
            f"Run {root.run_id} wants nothing approved. See: {scope.command('runs inspect', root.run_id)}"
        )
    for question in questions:
        say(question_text(question))
    if on_terminal() and not yes:
        say(f"Approve these {len(questions):,}? [y/N] ", end="")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise click.Abort
    return _go_on(scope, root, {question.id: Answer(True) for question in questions}, how)


async def _only_waiting_run(sessions: Sessions) -> str:
    asking = {question.run_id for question in await sessions.open_questions() if question.kind == "approval"}
    roots = sorted({(await sessions.root(run_id)).run_id for run_id in asking})
    if len(roots) != 1:
        raise ConfigError(f"{len(roots):,} runs are waiting for approval. Name one: see `kernel runs list`.")
    return roots[0]


def _go_on(scope: Scope, root: StoredRun, given: dict[str, Answer], how: dict[str, Any]) -> int:
    answers = {key: answer.replace(by=how["by"]) for key, answer in given.items()}

    async def store(sessions: Sessions) -> tuple[bool, RunResult[object]]:
        """Whether the answers stand, which that to an expired question does not, and the run."""
        await answer_run(sessions.journal, root.run_id, answers, tenant=scope.tenant)
        letters = await sessions.journal.inbox(scope.tenant, root.session_id)
        standing = [letter.answer for letter in letters if letter.key in answers and letter.answer is not None]
        return all(answer.by != "expiry" for answer in standing), await sessions.inspect(root.run_id)

    def leave(why: str, status: int) -> int:
        taken, result = scope.do(store)
        if result.status in FINAL:
            return report(result, as_json=scope.options.as_json)
        note = f"{'The answer is stored' if taken else 'The question had expired, so it is denied'}. {why}"
        say(note)
        for other in result.questions:
            say(f"Still open: {question_text(other)}")
        if scope.options.as_json:
            print_json({**result_json(result), "answer_stored": taken, "note": note})
        return status

    if root.state.run.status in FINAL:
        return leave("", 0)
    if root.started.executor:
        scope.do(store)
        try:
            return _hand_over(scope, root, how)
        except SeamlineError as error:
            return leave(f"Its executor could not be told: {error}", 3)
    # The kernel stores the answer only once it has found the agent unchanged.
    try:
        return _resume_here(scope, root, answers, how, lambda: leave("Another process is continuing the run.", 0))
    except CannotResume as error:
        return leave(f"This command cannot resume the run: {_with_command(scope, root, error)}", 3)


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
    problem = f"This command cannot resume run {root.run_id}"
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


async def _question(sessions: Sessions, run: str, which: str | None, answer: Answer) -> Question:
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
    if answer.has_result:
        return await sessions.question(run_id, which, kind="result")
    if isinstance(answer.value, str):
        return await sessions.question(run_id, which, kind="input")
    return await sessions.question(run_id, which, kind="approval" if answer else None)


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
    if root.started.model and scope.options.model not in (None, "", root.started.model):
        say(f"This run was started with a model of its own, {root.started.model}, so -m does not change it.")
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
