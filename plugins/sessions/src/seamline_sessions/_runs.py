"""The half of `Sessions` that is about runs: finding, reading, answering, steering and cancelling them."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar, get_args

from seamline import Agent, Answer, ConfigError, File, Image, Message, Question, RunResult, Text, suggest
from seamline import entries as e
from seamline.cli import question_text
from seamline.journal import Journal, Letter, RunInfo, SessionInfo, answer_run, cancel_run, inspect_run
from seamline_sessions._ids import MAX_LISTED, WHERE, Ambiguous, NotFound, checked, expand
from seamline_sessions._stored import StoredRun
from seamline_sessions._tail import FINAL as FINAL
from seamline_sessions._tail import read_family
from seamline_sessions._timeline import Moment, timeline

T = TypeVar("T")
RunStatus = Literal[e.Status, "interrupted"]
Kind = Literal["approval", "input", "result"]
log = logging.getLogger("seamline.sessions")


class RunRow(RunInfo):
    """A row of the index of runs, with the run's true status.

    It is "interrupted" if the process that was executing it has died, and no executor will pick it up.
    """

    status: RunStatus  # type: ignore[assignment]


class Runs:
    """The base of `Sessions`."""

    def __init__(
        self, journal: Journal, tenant: str = "", *, user: str | None = None, agent: Agent[Any] | None = None
    ) -> None:
        self.journal = journal
        self.tenant = checked("A tenant", tenant) if tenant else ""
        self.user = None if user is None else checked("A user's name", user)
        self._agent = agent

    # Finding

    async def runs(
        self,
        *,
        status: RunStatus | None = None,
        session: str | None = None,
        children: bool = False,
        limit: int | None = None,
    ) -> Sequence[RunRow]:
        """The last started first. This reads no transcript, except that of a run that may have been interrupted."""
        if status not in (None, *get_args(RunStatus)):
            raise ConfigError(f"There is no status {status!r:.80}. {suggest(str(status), get_args(RunStatus))}")
        if session is not None:
            await self._indexed_session(session)
        stored_status = "running" if status == "interrupted" else status

        async def fetch(most: int | None) -> list[RunRow]:
            if session is None:
                rows = await self._visible_runs(stored_status, most)
            else:
                rows = await self.journal.runs(self.tenant, session_id=session, status=stored_status, limit=most)
            return [await self._with_true_status(row) for row in rows]

        def is_wanted(row: RunRow) -> bool:
            return status in (None, row.status) and (children or session is not None or not row.parent_run_id)

        return await first_rows(fetch, is_wanted, limit)

    async def run(self, run: str) -> RunRow:
        """The run that has this id."""
        return await self._with_true_status(await self._indexed(run))

    async def root(self, run: str) -> RunRow:
        """The run itself or, for a child, the ancestor that is resumed."""
        return await self._with_true_status((await self._lineage(run))[0])

    async def expand_run(self, typed: str, *, to_change: bool = False) -> str:
        """For a command line: the id of the run that a person means by the start of one.

        With `to_change`, only an id that Seamline generated may be shortened, and to no less than four characters.
        """
        if await self._find_run(typed):
            return typed
        if self.user is None:
            found = await self.journal.runs(self.tenant, prefix=typed, limit=MAX_LISTED + 1)
        else:
            found = await self._visible_runs()
        return expand("run", typed, [row.run_id for row in found], to_change=to_change)

    # Whatever a user may not see is kept out by these five. Every other method starts from one of them.

    async def _visible_runs(self, status: e.Status | None = None, limit: int | None = None) -> Sequence[RunInfo]:
        if self.user is None:
            return await self.journal.runs(self.tenant, status=status, limit=limit)
        return await self.journal.user_runs(self.tenant, self.user, status=status, limit=limit)

    async def _visible_sessions(self, limit: int | None = None) -> Sequence[SessionInfo]:
        if self.user is None:
            return await self.journal.sessions(self.tenant, limit=limit)
        return await self.journal.user_sessions(self.tenant, self.user, limit=limit)

    async def _find_run(self, run: str) -> RunInfo | None:
        info = await self.journal.find_run(self.tenant, checked("A run's id", run))
        if info is None or self.user in (None, info.user):
            return info
        session = await self.journal.find_session(self.tenant, info.session_id)  # a store may not keep a run's user
        return info.replace(user=self.user) if session and session.user == self.user else None

    async def _indexed_session(self, session: str) -> SessionInfo:
        info = await self.journal.find_session(self.tenant, checked("A session's id", session))
        if info is None or self.user not in (None, info.user):
            raise NotFound(f"There is no session '{session}'. {WHERE}")
        return info

    async def _indexed(self, run: str) -> RunInfo:
        info = await self._find_run(run)
        if info is None:
            raise NotFound(f"There is no run '{run}'. {WHERE}")
        return info

    async def _lineage(self, run: str) -> list[RunInfo]:
        """From the root down to the run."""
        lineage = [await self._indexed(run)]
        while lineage[0].parent_run_id:
            lineage.insert(0, await self._indexed(lineage[0].parent_run_id))
        return lineage

    async def _with_true_status(self, info: RunInfo) -> RunRow:
        row = RunRow(**vars(info))
        if info.status != "running":
            return row
        try:
            root = (await self._lineage(info.run_id))[0]
            if await self.journal.is_leased(self.tenant, root.session_id) is not False:
                return row
            if (await self.started(root.run_id)).executor:
                return row
            now = await self._indexed(info.run_id)
        except NotFound:  # it was deleted just now
            return row
        if now != info:  # the lease was free because the run had just ended
            return RunRow(**vars(now))
        return row.replace(status="interrupted")

    # Reading

    async def read(self, run: str) -> StoredRun:
        """All that the journal holds of a run and its descendants."""
        lineage = await self._lineage(run)
        top = StoredRun(run, lineage[-1].session_id, tuple(info.agent for info in lineage[1:]))
        await read_family(self.journal, self.tenant, top)
        if not top.entries:
            raise NotFound(f"Run {run} was deleted.")
        top.add_answers(await self.journal.inbox(self.tenant, lineage[0].session_id))
        return top

    async def started(self, run: str) -> e.RunStarted:
        """The run's first entry, which says what `resume` needs again."""
        for entry in reversed(await self.journal.read(self.tenant, (await self._indexed(run)).session_id)):
            if isinstance(entry, e.RunStarted) and entry.run_id == run:
                return entry
        raise NotFound(f"Run {run} was deleted.")

    async def inspect(self, run: str) -> RunResult[object]:
        """The run as it stands. Its `questions` are those that still need an answer, its children's included."""
        await self._indexed(run)
        return await inspect_run(self.journal, run, tenant=self.tenant)

    async def timeline(self, run: str) -> Sequence[Moment]:
        """What happened in the run and its descendants, in order of time."""
        return timeline(await self.read(run))

    # Answering

    async def open_questions(self) -> Sequence[Question]:
        """The questions that wait for an answer, in all the tenant's runs, or the user's."""
        questions: list[Question] = []
        for status in ("paused", "running"):
            for info in await self._visible_runs(status):
                if not info.parent_run_id:
                    questions += (await self.inspect(info.run_id)).questions
        return questions

    async def question(self, run: str, question: str | None = None, *, kind: Kind | None = None) -> Question:
        """The question that an answer is meant for: the one named, else the only open one, else the last answered.

        `run` may be the id of an open question instead. Among answered questions, one of this `kind` is preferred.
        """
        if await self._find_run(run) is None:
            named = [found for found in await self.open_questions() if found.id == run]
            if not named:
                raise NotFound(f"There is no run or open question '{run}'. {WHERE}")
            return await self.question(named[0].run_id, question or run)
        standing = await self.inspect(run)
        waiting = [found for found in standing.questions if question in (None, found.id)]
        if len(waiting) == 1:
            return waiting[0]
        listed = "".join(f"\n{question_text(found)}" for found in standing.questions)
        if waiting:
            message = f"Run {run} has {len(waiting)} open questions. Name one (--question ID):"
            raise Ambiguous(message + listed, [found.id for found in waiting])
        family = (await self.read(run)).family()
        asked = {key: stored.question for member in family for key, stored in member.questions.items()}
        if question is not None:
            if checked("A question's id", question) in asked:
                return asked[question]
            remedy = f"Run {run} is waiting for:{listed}" if listed else f"Run {run} has none open."
            raise NotFound(f"There is no question '{question}'. {remedy}")
        answered = [asked[key] for key in await self._answers(await self.root(run)) if key in asked]
        if not answered:
            raise NotFound(f"Run {run} is {(await self.run(run)).status}, and has no question to answer.")
        of_the_kind = [found for found in answered if found.kind == kind]
        return (of_the_kind or answered)[-1]

    async def approve(
        self,
        run: str,
        *,
        question: str | None = None,
        by: str = "caller",
        always: bool = False,
        arguments: Mapping[str, Any] | None = None,
    ) -> Answer:
        """Store an approval, and return the answer that stands: an earlier equal one, or the denial of an expiry.

        `arguments` are those of the call's that the approver changes.
        """
        answer = Answer(True, "", by, always, None if arguments is None else dict(arguments))
        return await self._give(await self.question(run, question, kind="approval"), answer)

    async def deny(self, run: str, reason: str = "", *, question: str | None = None, by: str = "caller") -> Answer:
        """Store a refusal. The model is told the reason."""
        return await self._give(await self.question(run, question), Answer(False, reason, by))

    async def answer(self, run: str, text: str, *, question: str | None = None, by: str = "caller") -> Answer:
        """Store the text that a question asked for."""
        return await self._give(await self.question(run, question, kind="input"), Answer(text, by=by))

    async def give_result(self, run: str, result: Any, *, question: str | None = None, by: str = "caller") -> Answer:
        """Store an external tool's result, as JSON values. The run checks it against the tool's return type."""
        return await self._give(await self.question(run, question, kind="result"), Answer(result=result, by=by))

    async def _give(self, question: Question, answer: Answer) -> Answer:
        root = await self.root(question.run_id)
        checked("The answerer's name", answer.by)
        await answer_run(self.journal, root.run_id, {question.id: answer}, tenant=self.tenant)
        return (await self._answers(root))[question.id]

    async def _answers(self, root: RunInfo) -> dict[str, Answer]:
        letters = await self.journal.inbox(self.tenant, root.session_id)
        return {letter.key: letter.whole_answer for letter in letters if letter.whole_answer is not None}

    # Steering and cancelling

    async def steer(
        self, run: str, message: str | Message | Sequence[str | Text | Image | File], *, follow_up: bool = False
    ) -> RunRow:
        """Give the model a message at its next turn or, as a follow-up, when it would otherwise finish."""
        info, content = await self.root(run), Message.user(message)
        latest = await self.journal.runs(self.tenant, session_id=info.session_id, limit=1)
        if info.status in FINAL or latest[0].run_id != info.run_id:
            state = info.status if info.status in FINAL else f"followed by run {latest[0].run_id}"
            raise ConfigError(
                f"Run {info.run_id} was {state}. Send the message to session {info.session_id} as a new run."
            )
        await self.journal.post(
            self.tenant, info.session_id, Letter("follow_up" if follow_up else "steer", info.run_id, content)
        )
        return info

    async def cancel(self, run: str, *, alone: bool = False) -> RunRow:
        """End a run for good: for a child, its root or, with `alone`, only the child.

        If a process is executing it, the status changes once that one has read the request. If none is, the agent that
        this was opened with records the cancel, as in its audit log. Without an agent, only the journal does.
        """
        root = await self.root(run)
        latest = await self.journal.runs(self.tenant, session_id=root.session_id, limit=1)
        if root.status not in FINAL and latest[0].run_id != root.run_id:
            raise ConfigError(f"Run {root.run_id} is over already: run {latest[0].run_id} has followed it.")
        run_id = run if alone else root.run_id
        if (await self._indexed(run_id)).status in FINAL:
            return await self.run(run_id)
        if self._agent:
            if root.status == "running":  # whoever is executing it need not wait for the agent to open
                await self.journal.post(self.tenant, root.session_id, Letter("cancel", run_id))
            try:
                await self._agent.cancel(run_id, tenant=self.tenant)
            except Exception as error:  # a server that is down, say, must not keep a run from being cancelled
                log.warning("The agent of run %s failed, so its logs may miss the cancel: %s", run_id, error)
        await cancel_run(self.journal, run_id, tenant=self.tenant)  # which does nothing if the agent has done it
        return await self.run(run_id)


def check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise ConfigError(f"The limit must be at least 1, not {limit}.")


async def first_rows(
    fetch: Callable[[int | None], Awaitable[Sequence[T]]], is_wanted: Callable[[T], bool], limit: int | None
) -> Sequence[T]:
    """The first `limit` wanted rows, from a store that cannot tell which are wanted."""
    check_limit(limit)
    if limit is None:
        return [row for row in await fetch(None) if is_wanted(row)]
    most = min(limit, 2**31)
    while True:
        rows = await fetch(most)
        found = [row for row in rows if is_wanted(row)]
        if len(found) >= limit or len(rows) < most:
            return found[:limit]
        most *= 4
