"""`Sessions`: one tenant's runs and sessions in a journal."""

from __future__ import annotations

import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Literal, TypeVar, get_args

import anyio

from seamline import Agent, Answer, ConfigError, Image, Message, Question, RunResult, SeamlineError, Text
from seamline import entries as e
from seamline.cli import printable, question_text
from seamline.journal import Journal, Lease, Letter, RunInfo, SessionInfo, answer_run, cancel_run, fold, inspect_run
from seamline_sessions import _branches, _copy, _export, _search
from seamline_sessions._ids import MAX_LISTED, MAX_NAME, Ambiguous, NotFound, checked, choose
from seamline_sessions._timeline import Moment, interleave, stretch

T = TypeVar("T")
FINAL = ("completed", "cancelled")
MAX_PHRASE = 1_000
_WHERE = "Check the id, the tenant and the journal."


class Sessions:
    """Every id may be shortened. To answer, steer or cancel a child is to do so to its root run.

    Nothing here goes on with a run: that takes its agent, and `agent.resume`.
    """

    def __init__(self, journal: Journal, tenant: str = "") -> None:
        self.journal, self.tenant = journal, checked("A tenant", tenant) if tenant else ""

    @classmethod
    @asynccontextmanager
    async def of(cls, agent: Agent[Any], tenant: str = "") -> AsyncIterator[Sessions]:
        """Open an agent's journal."""
        async with agent.clone() as holder:  # leaving the agent itself would shut its runs down
            yield cls(await holder.journal(), tenant)

    # Runs

    async def runs(
        self,
        *,
        status: e.Status | None = None,
        session: str | None = None,
        children: bool = False,
        limit: int | None = None,
    ) -> Sequence[RunInfo]:
        """The last started first. This reads no transcript."""
        if status not in (None, *get_args(e.Status)):
            raise ConfigError(f"There is no status {status!r:.80}. Choose from: {', '.join(get_args(e.Status))}.")
        session_id = None if session is None else (await self.session(session)).session_id
        return await _first(
            lambda most: self.journal.runs(self.tenant, session_id=session_id, status=status, limit=most),
            lambda info: children or session is not None or not info.parent_run_id,
            limit,
        )

    async def run(self, run: str) -> RunInfo:
        if exact := await self.journal.find_run(self.tenant, checked("A run's id", run)):
            return exact
        found = await self.journal.runs(self.tenant, prefix=run, limit=MAX_LISTED + 1)
        return choose("run", run, {info.run_id: info for info in found}, _WHERE)

    async def root(self, run: str) -> RunInfo:
        """The run itself or, for a child, the ancestor that is resumed."""
        info = await self.run(run)
        while info.parent_run_id:
            info = await self.run(info.parent_run_id)
        return info

    async def started(self, run: str) -> e.RunStarted:
        """The run's first entry, which says what built its agent and what `resume` needs again."""
        info = await self.run(run)
        for entry in stretch(await self._read(info.session_id), info.run_id):
            if isinstance(entry, e.RunStarted):
                return entry
        raise NotFound(f"Run {info.run_id} was deleted.")

    async def inspect(self, run: str) -> RunResult[object]:
        """The run as it stands. Its `questions` are those that still need an answer, its children's included."""
        info = await self.run(run)
        result = await inspect_run(self.journal, info.run_id, tenant=self.tenant)
        answered = await self._answers(await self.root(info.run_id)) if info.parent_run_id else {}
        return result.replace(questions=tuple(q for q in result.questions if q.id not in answered))

    async def timeline(self, run: str) -> Sequence[Moment]:
        """What happened in the run and its descendants, in order of time."""
        info = await self.run(run)
        return interleave(await self._family(info), info.run_id)

    async def question(
        self, run: str, question: str | None = None, *, kind: Literal["approval", "input"] | None = None
    ) -> Question:
        """The question that an answer is meant for: the one named, else the only open one, else the last answered.

        `run` may be the id of an open question instead. Among answered questions, one of this `kind` is preferred.
        """
        try:
            info = await self.run(run)
        except NotFound:
            asking = [info for status in ("paused", "running") for info in await self.runs(status=status)]
            everyone = {q.id: q for info in asking for q in (await self.inspect(info.run_id)).questions}
            found = choose("run or open question", run, everyone, _WHERE)
            return found if question is None else await self.question(found.run_id, question)
        standing = await self.inspect(info.run_id)
        if question is None and len(standing.questions) == 1:
            return standing.questions[0]
        listed = "".join(f"\n{question_text(q)}" for q in standing.questions)
        if question is None and standing.questions:
            message = f"Run {info.run_id} has {len(standing.questions)} open questions. Name one (--question ID):"
            raise Ambiguous(message + listed, [q.id for q in standing.questions])
        family = await self._family(info)
        asked = {x.question.id: x.question for entries in family.values() for x in entries if isinstance(x, e.Asked)}
        if question is not None:
            remedy = f"Run {info.run_id} is waiting for:{listed}" if listed else f"Run {info.run_id} has none open."
            return choose("question", checked("A question's id", question), asked, remedy)
        answered = [asked[key] for key in await self._answers(await self.root(info.run_id)) if key in asked]
        if not answered:
            raise NotFound(f"Run {info.run_id} is {standing.status}, and has no question to answer.")
        return ([q for q in answered if q.kind == kind] or answered)[-1]

    async def approve(
        self, run: str, *, question: str | None = None, by: str = "caller", always: bool = False
    ) -> Answer:
        """Store an approval, and return the answer that stands: an earlier equal one, or the denial of an expiry."""
        return await self._give(await self.question(run, question, kind="approval"), Answer(True, "", by, always))

    async def deny(self, run: str, reason: str = "", *, question: str | None = None, by: str = "caller") -> Answer:
        """Store a refusal. The model is told the reason."""
        return await self._give(await self.question(run, question), Answer(False, reason, by))

    async def answer(self, run: str, text: str, *, question: str | None = None, by: str = "caller") -> Answer:
        """Store the text that a question asked for."""
        return await self._give(await self.question(run, question, kind="input"), Answer(text, by=by))

    async def steer(
        self, run: str, message: str | Message | Sequence[str | Text | Image], *, follow_up: bool = False
    ) -> RunInfo:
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

    async def cancel(self, run: str) -> RunInfo:
        """End a run for good. If a process is executing it, the status changes once that one has read the request."""
        info = await self.root(run)
        latest = await self.journal.runs(self.tenant, session_id=info.session_id, limit=1)
        if info.status not in FINAL and latest[0].run_id != info.run_id:
            raise ConfigError(f"Run {info.run_id} is over already: run {latest[0].run_id} has followed it.")
        await cancel_run(self.journal, info.run_id, tenant=self.tenant)
        return await self.run(info.run_id)

    # Sessions

    async def list(self, *, children: bool = False, limit: int | None = None) -> Sequence[SessionInfo]:
        """The last written first. This reads no transcript."""
        found = await _first(
            lambda most: self.journal.sessions(self.tenant, limit=most), lambda info: children or not info.root, limit
        )
        return [await self._titled(info) for info in found]

    async def session(self, session: str) -> SessionInfo:
        """Its `metadata["title"]` is the one it was given, else the start of its first prompt."""
        found = await self.journal.sessions(self.tenant, prefix=checked("A session's id", session))
        return await self._titled(choose("session", session, {info.session_id: info for info in found}, _WHERE))

    async def messages(self, session: str) -> Sequence[Message]:
        """The whole conversation, uncompacted."""
        return fold(await self._read((await self.session(session)).session_id)).messages

    async def search(self, phrase: str, *, limit: int | None = None) -> Sequence[_search.Hit]:
        """Messages and titles that hold the phrase, in any case, from the last written session back."""
        if not phrase.strip() or len(phrase) > MAX_PHRASE:
            raise ConfigError(f"Search for a phrase of 1 to {MAX_PHRASE:,} characters.")
        _check_limit(limit)
        pattern, found = _search.pattern_of(phrase), list[_search.Hit]()
        for info in await self.journal.sessions(self.tenant):
            messages = fold(await self._read(info.session_id)).messages
            found += _search.hits(pattern, info.session_id, str(info.metadata.get("title", "")), messages)
            if limit and len(found) >= limit:
                break
            await anyio.lowlevel.checkpoint()
        return found[:limit]

    async def rename(self, session: str, title: str) -> SessionInfo:
        """Give the session a title. Its id stays."""
        info = await self.session(session)
        await self.journal.annotate(self.tenant, info.session_id, {"title": _title(title)})
        return await self.session(info.session_id)

    async def fork(
        self, session: str, *, keep: int | None = None, new_id: str | None = None, title: str | None = None
    ) -> SessionInfo:
        """A new session that begins as this one, or as its first `keep` messages, with the session state of then."""
        if keep is not None and keep < 0:
            raise ConfigError(f"The number of messages to keep must be at least 0, not {keep}.")
        source = await self.session(session)
        entries = await self._read(source.session_id)
        cut = len(entries) if keep is None else _branches.after_message(entries, keep)
        return await self._branch(source, [*entries[:cut], e.Forked(source.session_id)], new_id, title)

    async def rewind(
        self,
        session: str,
        runs: int = 1,
        *,
        before: str | None = None,
        summary: str | Agent[Any] | None = None,
        new_id: str | None = None,
        title: str | None = None,
    ) -> SessionInfo:
        """A fork without the last `runs` runs, or without the run `before` and those after it.

        `summary` tells the fork what was left behind. It is text, or an agent on this journal whose model writes it.
        """
        source = await self.session(session)
        entries = await self._read(source.session_id)
        kept = entries[: _branches.before_run(entries, runs, before and checked("A run's id", before))]
        told = [_branches.summary_entry(summary)] if isinstance(summary, str) and summary.strip() else []
        left = fold(entries).messages[len(fold(kept).messages) :]
        writer = _branches.summariser(summary, left) if isinstance(summary, Agent) and left else None
        fork = await self._branch(source, [*kept, e.Forked(source.session_id), *told], new_id, title)
        if writer:
            try:
                await self._summarise(writer, fork.session_id)
            except BaseException:
                with anyio.CancelScope(shield=True):
                    await self.delete(fork.session_id)
                raise
        return await self.session(fork.session_id)

    async def export(self, session: str, format: Literal["markdown", "json", "text"] = "markdown") -> str:
        if format not in ("markdown", "json", "text"):
            raise ConfigError(f"There is no format {format!r:.80}. Choose from: markdown, json, text.")
        info = await self.session(session)
        messages = fold(await self._read(info.session_id)).messages
        if format == "json":
            runs = await self.journal.runs(self.tenant, session_id=info.session_id)
            return json.dumps(_export.as_data(info, runs[::-1], messages), indent=2) + "\n"
        return (_export.as_markdown if format == "markdown" else _export.as_text)(info, messages)

    async def delete(self, session: str) -> SessionInfo:
        """Erase a session with its runs and children; its forks stay. Raises SessionBusy while a run is executing."""
        info = await self.session(session)
        if info.root:
            raise ConfigError(
                f"Session {info.session_id} is a child's, and goes with session {info.root}. Delete that."
            )
        async with self._holding(info.session_id) as lease:
            await lease.delete()
        return info

    async def copy(
        self, target: Journal, sessions: Sequence[str] | None = None, *, move: bool = False
    ) -> Sequence[_copy.Copied]:
        """Copy these sessions, or all, with their children, runs, metadata and inbox. Repeating it adds what is new.

        One that is busy or conflicts is reported, and the rest go on. `move` deletes each once it has been read back.
        """
        everything, children = await self.journal.sessions(self.tenant), dict[str | None, list[str]]()
        for info in reversed(everything):
            children.setdefault(info.root, []).append(info.session_id)
        roots = children.get(None, [])
        if sessions is not None:
            known = {info.session_id: info for info in everything}
            names = [sessions] if isinstance(sessions, str) else sessions
            named = [choose("session", checked("A session's id", name), known, _WHERE) for name in names]
            for info in named:
                if info.root:
                    raise ConfigError(
                        f"Session {info.session_id} is a child's, and goes with session {info.root}. Copy that."
                    )
            wanted = {info.session_id for info in named}
            roots = [root for root in roots if root in wanted]
        return [await _copy.copy(self.journal, target, self.tenant, x, children.get(x, []), move) for x in roots]

    async def _read(self, session_id: str) -> Sequence[e.Entry]:
        return await self.journal.read(self.tenant, session_id)

    async def _answers(self, root: RunInfo) -> dict[str, Answer]:
        letters = await self.journal.inbox(self.tenant, root.session_id)
        return {letter.key: letter.answer for letter in letters if letter.answer is not None}

    async def _give(self, question: Question, answer: Answer) -> Answer:
        root = await self.root(question.run_id)
        checked("The answerer's name", answer.by)
        await answer_run(self.journal, root.run_id, {question.id: answer}, tenant=self.tenant)
        return (await self._answers(root))[question.id]

    async def _family(self, info: RunInfo) -> dict[str, Sequence[e.Entry]]:
        """The entries of a run and of each descendant, by run id."""
        family = {info.run_id: stretch(await self._read(info.session_id), info.run_id)}
        for member in (members := [info.run_id]):
            for child in [entry.run_id for entry in family[member] if isinstance(entry, e.Spawned)]:
                family[child] = stretch(await self._read(child), child)
                members.append(child)
        return family

    async def _titled(self, info: SessionInfo) -> SessionInfo:
        if (title := info.metadata.get("title")) is None:
            runs = await self.journal.runs(self.tenant, session_id=info.session_id)
            title = runs[-1].title if runs else ""
        return info.replace(metadata={**info.metadata, "title": str(title)})

    @asynccontextmanager
    async def _holding(self, session_id: str) -> AsyncIterator[Lease]:
        lease = await self.journal.acquire(self.tenant, session_id)
        try:
            yield lease
        finally:
            with anyio.CancelScope(shield=True):
                await lease.release()

    async def _branch(
        self, source: SessionInfo, entries: Sequence[e.Entry], new_id: str | None, title: str | None
    ) -> SessionInfo:
        new_id = os.urandom(8).hex() if new_id is None else checked("A session's id", new_id)
        metadata = {**source.metadata, "forked_from": source.session_id}
        metadata["title"] = (metadata["title"] or None) if title is None else _title(title)
        async with self._holding(new_id) as lease:
            if await self._read(new_id):
                raise ConfigError(f"There is a session '{new_id}' already. Choose another id.")
            await lease.append(new_id, 0, entries)
            await self.journal.annotate(self.tenant, new_id, metadata)
        return await self.session(new_id)

    async def _summarise(self, writer: Agent[Any], session_id: str) -> None:
        async with writer:
            if not await (await writer.journal()).sessions(self.tenant, prefix=session_id, limit=1):
                raise ConfigError(
                    "The agent that writes the summary must use this journal. Or give the summary as text."
                )
            result = await writer.run(f"{_branches.NOTE} Summarise it.", session_id=session_id, tenant=self.tenant)
        if result.status != "completed":
            why = result.stop_reason or "; ".join(question.reason for question in result.questions)
            raise SeamlineError(f"Writing the summary was {result.status} ({why}). Give it as text, or go without.")


def _title(title: str) -> str:
    if not 0 < len(line := printable(_export.one_line(title))) <= MAX_NAME:
        raise ConfigError(f"A title must be 1 to {MAX_NAME} characters, not {len(line):,}.")
    return line


def _check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise ConfigError(f"The limit must be at least 1, not {limit}.")


async def _first(
    fetch: Callable[[int | None], Awaitable[Sequence[T]]], wanted: Callable[[T], bool], limit: int | None
) -> Sequence[T]:
    """The first `limit` wanted rows, from a store that cannot filter by `wanted`."""
    _check_limit(limit)
    most = limit = limit and min(limit, 2**31)
    while True:
        rows = await fetch(most)
        found = [row for row in rows if wanted(row)]
        if most is None or limit is None or len(found) >= limit or len(rows) < most:
            return found[:limit]
        most *= 4
