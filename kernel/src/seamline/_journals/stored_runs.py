"""Looking at, answering and cancelling a run with nothing but its journal."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping, Sequence

import anyio

from seamline import entries as e
from seamline._engine.state import FINAL, RunState, SessionState, closing_entries, fold
from seamline._journals.memory import MemoryJournal
from seamline._journals.store import Journal, Lease, Letter, RunInfo
from seamline._values.errors import ConfigError, SessionBusy
from seamline._values.messages import Transcript
from seamline._values.models import Usage
from seamline._values.records import plain
from seamline._values.result import RunResult
from seamline._values.verdicts import Answer, AnswerLike, Question, to_answer

EXPIRED = Answer(False, "The question expired before it was answered.", "expiry")


async def family(journal: Journal, tenant: str, run: RunState) -> list[RunState]:
    """A run and all its descendants."""
    runs = [run]
    for member in runs:
        runs += [fold(await journal.read(tenant, child)).run for child in member.children.values()]
    return runs


def summarise(session_id: str, state: SessionState, runs: Sequence[RunState]) -> RunResult[object]:
    run, ended = runs[0], runs[0].ended or e.RunEnded("running")
    waiting = [question for member in runs if member.status not in FINAL for question in member.open.values()]
    return RunResult(
        ended.status,
        run.started.run_id,
        session_id,
        sum((member.usage for member in runs), Usage()),
        ended.stop_reason,
        ended.error,
        tuple(waiting) if run is state.run and ended.status not in FINAL else (),
        state.messages if run is state.run else Transcript(state.messages[: run.length]),
        _output=plain(ended.output),
        details={name: plain(own["details"]) for name, own in run.plugin_state.items() if "details" in own},
    )


def index_row(session_id: str, run: RunState) -> RunInfo:
    started, title = run.started, " ".join(run.input.text[:200].split())[:80] if run.input else ""
    return RunInfo(
        started.run_id, session_id, run.status, started.agent, title, started.at, time.time(), started.parent_run_id
    )


async def locate(journal: Journal, tenant: str, run_id: str, *, root: bool = True) -> RunInfo:
    if (info := await journal.find_run(tenant, run_id)) is None:
        fleeting = " Without one, runs are kept only in that agent's memory." * isinstance(journal, MemoryJournal)
        raise ConfigError(
            f"This journal has no run '{run_id}'. Check the id, the tenant and the agent's journal plugin.{fleeting}"
        )
    if root and info.parent_run_id:
        raise ConfigError(f"Run {run_id} is a child of run {info.parent_run_id}. Name that one.")
    return info


async def _root_session(journal: Journal, tenant: str, info: RunInfo) -> str:
    """Where a run's letters go, and whose lease it is written under."""
    while info.parent_run_id:
        info = await locate(journal, tenant, info.parent_run_id, root=False)
    return info.session_id


async def inspect_run(journal: Journal, run_id: str, *, tenant: str = "") -> RunResult[object]:
    """A run as it stands. Its `questions` are those that still need an answer, and its `output` is plain JSON."""
    info = await locate(journal, tenant, run_id, root=False)
    state = fold(await journal.read(tenant, info.session_id))
    result = summarise(info.session_id, state, await family(journal, tenant, state.runs[run_id]))
    answered = {letter.key for letter in await journal.inbox(tenant, await _root_session(journal, tenant, info))}
    return result.replace(questions=tuple(question for question in result.questions if question.id not in answered))


async def post_answer(journal: Journal, tenant: str, session_id: str, question: Question, answer: Answer) -> Answer:
    """The inbox decides between rival answers, and between an answer and expiry. Returns the one that stands."""
    late = question.expires_at is not None and time.time() >= question.expires_at
    letter = Letter("answer", question.run_id, answer=EXPIRED if late else answer, key=question.id)
    standing = (await journal.post(tenant, session_id, letter)).answer
    assert standing is not None
    return standing


async def answer_run(
    journal: Journal, run_id: str, answers: Mapping[str, AnswerLike], *, tenant: str = "", by: str = "caller"
) -> None:
    """Store answers, by question id. Repeating one is harmless, and a conflicting one is a ConfigError."""
    session_id = (await locate(journal, tenant, run_id)).session_id
    state = fold(await journal.read(tenant, session_id))
    runs = await family(journal, tenant, state.runs[run_id])
    known = {key: question for run in runs for key, question in run.questions.items()}
    stored = {
        letter.key: letter.answer for letter in await journal.inbox(tenant, session_id) if letter.kind == "answer"
    }
    waiting = {question.id for question in summarise(session_id, state, runs).questions}
    for key in answers.keys() - waiting - (stored.keys() & known.keys()):
        remedy = f"Open questions: {', '.join(sorted(waiting))}." if waiting else "It has no open question."
        raise ConfigError(f"Run {run_id} is not waiting for an answer to '{key}'. {remedy}")
    checked = {key: to_answer(known[key], given, by) for key, given in answers.items()}
    for key in sorted(checked, key=lambda key: key not in stored):  # known conflicts first, so they store nothing
        standing = await post_answer(journal, tenant, session_id, known[key], checked[key])
        if standing == EXPIRED:
            logging.getLogger("seamline").warning("Question %s has expired, which denies it.", key)
        elif standing.value != checked[key].value:
            was = {True: "approved", False: "denied"}.get(standing.value, "answered differently")  # type: ignore[arg-type]
            raise ConfigError(f"Question {key} was already {was} by {standing.by}, and that answer stands.")


async def abandon(journal: Journal, tenant: str, lease: Lease, session_id: str, why: str) -> None:
    """End a session's latest run as cancelled, with its descendants, if it is not final. None may be executing."""
    if (row := await journal.find_run(tenant, session_id)) and row.parent_run_id and row.status in FINAL:
        return  # a child's run id is its session's, so the index saves reading it
    state = fold(await journal.read(tenant, session_id))
    if state.runs and state.run.status not in FINAL:
        for child in state.run.children.values():
            await abandon(journal, tenant, lease, child, why)
        state.run.ended = e.RunEnded("cancelled", why)
        closing = [*closing_entries(state, why), state.run.ended]
        await lease.append(session_id, state.length, closing, run=index_row(session_id, state.run))


async def cancel_run(journal: Journal, run_id: str, *, tenant: str = "") -> None:
    """Cancel a run, or a child alone: at once if nobody is executing it, else by a letter to whoever is."""
    info = await locate(journal, tenant, run_id, root=False)
    if info.status in FINAL:
        return
    await journal.post(tenant, root := await _root_session(journal, tenant, info), Letter("cancel", run_id))
    try:
        lease = await journal.acquire(tenant, root)
    except SessionBusy:
        return
    try:
        if fold(await journal.read(tenant, info.session_id)).run.started.run_id == run_id:
            await abandon(journal, tenant, lease, info.session_id, "the run was cancelled.")
    finally:
        with anyio.CancelScope(shield=True):
            await lease.release()
