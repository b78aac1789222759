"""Looking at a run and answering it, with nothing but its journal."""

from __future__ import annotations

import json
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from seamline import entries as e
from seamline._journal.inbox import EXPIRED, post_answer, with_detail
from seamline._journal.memory import MemoryJournal
from seamline._journal.state import FINAL, RunState, SessionState, fold
from seamline._journal.store import Journal, Letter, RunInfo
from seamline._values.errors import ConfigError
from seamline._values.json_values import plain
from seamline._values.messages import Message
from seamline._values.records import digest
from seamline._values.result import RunResult
from seamline._values.transcript import Transcript
from seamline._values.usage import fully_priced
from seamline._values.verdicts import Answer, AnswerLike, to_answer


def child_session_id(parent_session_id: str, name: str) -> str:
    """The id of the session that a parent's session has under a name, which is `Spawned.session`."""
    return digest("child session", parent_session_id, name)


async def family(
    run: RunState, read: Callable[[e.Spawned], Awaitable[SessionState]]
) -> list[tuple[SessionState, RunState]]:
    """A run's children that have begun, their children, and so on, each with its session."""
    found = []
    spawned = list(run.children.values())
    for entry in spawned:
        state = await read(entry)
        if child := state.runs.get(entry.run_id):
            found.append((state, child))
            spawned += child.children.values()
    return found


async def descendants(journal: Journal, tenant: str, run: RunState) -> list[RunState]:
    """A run's children that have begun, their children, and so on."""

    async def read(entry: e.Spawned) -> SessionState:
        return fold(await journal.read(tenant, entry.child_session_id))

    return [child for _, child in await family(run, read)]


def summarise(
    session_id: str, state: SessionState, run: RunState, below: Sequence[RunState], texts: Mapping[str, Message]
) -> RunResult[Any]:
    """A run's result, from its session, its descendants and the inbox's texts. The output is plain JSON."""
    ended = run.ended or e.RunEnded("running")
    usage = run.usage
    questions = list(run.open.values())
    for child in below:
        usage += child.usage
        if child.status not in FINAL:
            questions += child.open.values()
    if run.spending.prices_all:
        usage = fully_priced(usage)
    messages = state.messages
    if run is not state.run:
        messages = Transcript(messages[: run.length])
    if run is not state.run or run.status in FINAL:
        questions = []
    return RunResult(
        status=ended.status,
        run_id=run.started.run_id,
        session_id=session_id,
        usage=usage,
        stop_reason=ended.stop_reason,
        error=ended.error,
        questions=tuple(with_detail(question, texts) for question in questions),
        messages=messages,
        _output=plain(ended.output),
        details={name: plain(own["details"]) for name, own in run.plugin_state.items() if "details" in own},
        stop_kind=ended.stop_kind,
        stopped_by=ended.stopped_by or None,
    )


async def locate(journal: Journal, tenant: str, run_id: str) -> RunInfo:
    info = await journal.find_run(tenant, run_id)
    if info is None:
        problem = f"This journal has no run '{run_id}'. Check the id, the tenant and the agent's journal plugin."
        if isinstance(journal, MemoryJournal):
            problem += " Without one, runs are kept only in that agent's memory."
        raise ConfigError(problem)
    return info


async def locate_root(journal: Journal, tenant: str, run_id: str) -> RunInfo:
    info = await locate(journal, tenant, run_id)
    if info.parent_run_id:
        raise ConfigError(f"Run {run_id} is a child of run {info.parent_run_id}. Use that run's id.")
    return info


async def root_session(journal: Journal, tenant: str, info: RunInfo) -> str:
    """The session whose inbox gets a run's letters, and whose lease it is written under."""
    while info.parent_run_id:
        info = await locate(journal, tenant, info.parent_run_id)
    return info.session_id


async def inspect_run(journal: Journal, run_id: str, *, tenant: str = "") -> RunResult[object]:
    """A run as it stands. Its `questions` are those that still need an answer, and its `output` is plain JSON."""
    info = await locate(journal, tenant, run_id)
    state = fold(await journal.read(tenant, info.session_id))
    run = state.runs[run_id]
    below = await descendants(journal, tenant, run)
    letters = await journal.inbox(tenant, await root_session(journal, tenant, info))
    texts = {letter.key: letter.message for letter in letters if letter.message}
    result = summarise(info.session_id, state, run, below, texts)
    answered = {letter.key for letter in letters}
    return result.replace(questions=tuple(question for question in result.questions if question.id not in answered))


async def answer_run(
    journal: Journal, run_id: str, answers: Mapping[str, AnswerLike], *, tenant: str = "", by: str = "caller"
) -> None:
    """Store answers, by question id. Repeating one is harmless, and a conflicting one is a ConfigError."""
    session_id = (await locate_root(journal, tenant, run_id)).session_id
    state = fold(await journal.read(tenant, session_id))
    run = state.runs[run_id]
    below = await descendants(journal, tenant, run)
    asked = dict(run.questions)
    for child in below:
        asked.update(child.questions)
    answered = {letter.key for letter in await journal.inbox(tenant, session_id) if letter.key in asked}
    waiting = {question.id for question in summarise(session_id, state, run, below, {}).questions}
    unknown = answers.keys() - waiting - answered
    if unknown:
        remedy = f"Open questions: {', '.join(sorted(waiting))}." if waiting else "It has no open question."
        raise ConfigError(f"Run {run_id} is not waiting for an answer to '{unknown.pop()}'. {remedy}")
    checked = {key: to_answer(asked[key], given, by) for key, given in answers.items()}
    # Those that may conflict go first, so that a conflict stores none of the others.
    for key in sorted(checked, key=lambda key: key not in answered):
        letter = await post_answer(journal, tenant, session_id, asked[key], checked[key])
        standing = letter.answer
        assert standing is not None
        if standing == EXPIRED:
            logging.getLogger("seamline").warning("Question %s has expired, which denies it.", key)
        elif _conflicts(letter, checked[key], [run, *below]):
            words: dict[object, str] = {True: "approved", False: "denied"}
            was = words.get(standing.value, "answered differently")
            if standing.value is checked[key].value is True:
                was = "approved with other arguments"
            raise ConfigError(f"Question {key} was already {was} by {standing.by}, and that answer stands.")


def result_digest(result: Any) -> str:
    return digest(json.dumps(result, sort_keys=True))


def _text_conflicts(standing: Letter, given: str, runs: Sequence[RunState]) -> bool:
    """Once the letter's text is erased, the run's record stands for it, unless that was masked."""
    for run in runs:
        if standing.key in run.answers and not standing.message:
            return standing.key not in run.steps and run.answers[standing.key].value != given
    return (standing.message.text if standing.message else "") != given


def _conflicts(standing: Letter, given: Answer, runs: Sequence[RunState]) -> bool:
    """Of a result that has been erased, a digest is left only if no wrapper changed it."""
    assert standing.answer is not None
    if standing.answer.value == "" and isinstance(given.value, str):
        return _text_conflicts(standing, given.value, runs)
    if (standing.answer.value, standing.answer.arguments) != (given.value, given.arguments):
        return True
    if standing.message:
        return bool(json.loads(standing.message.text) != given.result)
    return any(
        run.steps[standing.key].value != result_digest(given.result) for run in runs if standing.key in run.steps
    )
