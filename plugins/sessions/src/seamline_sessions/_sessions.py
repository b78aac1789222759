"""`Sessions`: one tenant's runs and sessions in a journal."""

from __future__ import annotations

import json
import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from datetime import timedelta
from typing import Any, Literal

import anyio
from pydantic_core import to_jsonable_python

from seamline import Agent, ConfigError, Message, SeamlineError, SessionChange, Transcript, Usage, suggest
from seamline import entries as e
from seamline.cli import printable
from seamline.journal import Journal, SessionInfo, owner_of
from seamline_sessions import _branches, _copy, _cuts, _effects, _erasure, _export, _remarks, _search
from seamline_sessions._changes import announce
from seamline_sessions._deleting import OWNER_KEYS, Deleted, Deletion, holding
from seamline_sessions._erasure import Erased, PartlyErased, Progress, Sweep
from seamline_sessions._ids import MAX_NAME, NotFound, checked, expand
from seamline_sessions._runs import Runs, check_limit, first_rows
from seamline_sessions._stored import Line
from seamline_sessions._whole import StoredSession

MAX_PHRASE = 1_000
FORMATS = ("markdown", "json", "text")


class Sessions(Runs):
    """One tenant's runs and sessions in a journal. Ids are exact, and looking never takes a session's lease.

    With a `user`, it holds only that user's: any other session or run is not found. Without one, it holds all the
    tenant's, as staff see them.

    To answer, steer or cancel a child is to do so to its root run. Nothing here goes on with a run: that takes
    `agent.resume`, or a `Conversation`. `agent` is the one whose journal this is. It hears of the runs that are
    cancelled here and, like the plugins that a session used, of its forks and its deletion.
    """

    @classmethod
    @asynccontextmanager
    async def of(cls, agent: Agent[Any], tenant: str = "", *, user: str | None = None) -> AsyncIterator[Sessions]:
        """Open an agent's journal."""
        async with agent.clone() as holder:  # leaving the agent itself would shut its runs down
            yield cls(await holder.journal(), tenant, user=user, agent=holder)

    async def list(self, *, children: bool = False, limit: int | None = None) -> Sequence[SessionInfo]:
        """The last written first. This reads no transcript."""
        found = await first_rows(self._visible_sessions, lambda info: children or not info.root, limit)
        return [await self._titled(info) for info in found]

    async def session(self, session: str) -> SessionInfo:
        """Its `metadata["title"]` is the one it was given, else the start of its first prompt."""
        return await self._titled(await self._indexed_session(session))

    async def expand_session(self, typed: str, *, to_change: bool = False) -> str:
        """For a command line: the id of the session that a person means by the start of one. See `expand_run`."""
        checked("A session's id", typed)
        if self.user is None:
            found = await self.journal.sessions(self.tenant, prefix=typed)
        else:
            found = await self._visible_sessions()
        return expand("session", typed, [info.session_id for info in found], to_change=to_change)

    async def usage(self, session: str) -> Usage:
        """What the session's runs and their children used. The cost is None unless all of it has a price.

        What a fork copied is left out, since it counts for its source.
        """
        if self.user is not None:
            await self._indexed_session(session)
        return sum((run.usage for run in (await self._whole(session)).own_runs), Usage())

    async def transcript(self, session: str, *, before: str | None = None) -> Sequence[Line]:
        """The whole conversation, or its part `before` a run: uncompacted, with each speaker and with the asides."""
        await self._indexed_session(session)
        return (await self._whole(session)).lines(before=before)

    async def messages(self, session: str) -> Sequence[Message]:
        """The messages of the `transcript`, without the asides."""
        return Transcript(line.message for line in await self.transcript(session) if not line.aside)

    async def search_sessions(self, phrase: str, *, limit: int | None = None) -> Sequence[_search.Found]:
        """The sessions whose messages or title have all the words, in any order and case, the last written first."""
        if not phrase.strip() or len(phrase) > MAX_PHRASE:
            raise ConfigError(f"Search for a phrase of 1 to {MAX_PHRASE:,} characters.")
        check_limit(limit)
        found = []
        searched = set()
        async with aclosing(_search.candidates(self.journal, self.tenant, self.user, phrase)) as session_ids:
            async for session_id in session_ids:
                try:
                    info = await self._indexed_session(session_id)
                    if info.root:  # what a child said is found in the conversation that it is part of
                        info = await self._indexed_session(info.root)
                except NotFound:  # it was deleted just now
                    continue
                if info.session_id in searched:
                    continue
                searched.add(info.session_id)
                lines = (await self._whole(info.session_id)).lines()
                hits = tuple(_search.hits(phrase, info.session_id, str(info.metadata.get("title", "")), lines))
                if hits:
                    found.append(_search.Found(await self._titled(info), hits))
                if len(found) == limit:
                    break
                await anyio.lowlevel.checkpoint()
        return found

    async def search(self, phrase: str, *, limit: int | None = None) -> Sequence[_search.Hit]:
        """The hits of `search_sessions` as one list, session by session. `limit` is shared out among the sessions."""
        return _search.shared_out(await self.search_sessions(phrase, limit=limit), limit)

    async def rename(self, session: str, title: str) -> SessionInfo:
        """Give the session a title. Its id stays."""
        info = await self.session(session)
        await self.journal.annotate(self.tenant, info.session_id, {"title": _title(title)})
        return await self.session(info.session_id)

    async def fork(
        self, session: str, *, keep: int | None = None, new_id: str | None = None, title: str | None = None
    ) -> SessionInfo:
        """A new session that begins as this one, or as its first `keep` messages, with the session state of then.

        The calls that it leaves behind, if they may have changed something, are in its `metadata["left_behind"]`, and
        its model is told of them.
        """
        if keep is not None and keep < 0:
            raise ConfigError(f"The number of messages to keep must be at least 0, not {keep}.")
        source = await self.session(session)
        stored = await self._whole(session)
        cuts = _cuts.at_the_end(stored) if keep is None else _cuts.after_message(stored, keep)
        return await self._branch(source, stored, cuts, [], new_id, title)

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
        """A fork without the last `runs` runs, or without the run `before` and those after it. Acts do not count.

        As with `fork`, it is told of the calls left behind. `summary` tells it more: it is text, or an agent on this
        journal whose model writes it.
        """
        source = await self.session(session)
        stored = await self._whole(session)
        cuts = _cuts.before_run(stored, runs, before and checked("A run's id", before))
        told = [_branches.summary_entry(summary)] if isinstance(summary, str) and summary.strip() else []
        left = [line for line in stored.lines() if not _cuts.is_kept(line, cuts)]
        fork = await self._branch(source, stored, cuts, told, new_id, title)
        if isinstance(summary, Agent) and left:
            try:
                await self._summarise(summary, left, fork.session_id)
            except BaseException:
                with anyio.CancelScope(shield=True):
                    await self.delete(fork.session_id, force=True, agents=[summary])
                raise
        return await self.session(fork.session_id)

    async def export(self, session: str, format: Literal["markdown", "json", "text"] = "markdown") -> str:
        if format not in FORMATS:
            raise ConfigError(f"There is no format {format!r:.80}. {suggest(str(format), FORMATS)}")
        info = await self.session(session)
        if format == "json":
            return json.dumps(await self._as_data(info, await self._whole(session)), indent=2) + "\n"
        write = _export.as_markdown if format == "markdown" else _export.as_text
        return write(info, _remarks.sections(await self._whole(session)))

    async def _as_data(self, info: SessionInfo, stored: StoredSession) -> dict[str, Any]:
        runs = await self.runs(session=info.session_id)
        return _export.as_data(info, runs[::-1], _remarks.sections(stored))

    async def export_user(self, user: str, *, agents: Sequence[Agent[Any]] = ()) -> dict[str, Any]:
        """All that is held about a user, as JSON values: their `sessions`, children's too, and what `plugins` keep.

        Raises PluginError sooner than leave out a plugin that cannot be set up. For `agents`, see `delete`.
        """
        owned = await self.journal.user_sessions(self.tenant, self._reachable(user))
        sessions = []
        for info in reversed(owned):
            stored = await self._whole(info.session_id)
            entries = stored.entries[info.session_id]
            data = await self._as_data(await self._titled(info), stored)
            data["records"] = _export.records(entries, await self.journal.inbox(self.tenant, info.session_id))
            sessions.append(data)
        deletion = Deletion(self.journal, self.tenant, self._agent, agents, force=False)
        reach = await _erasure.keepers(deletion, _roots(owned), "export_user")
        plugins = await _erasure.export_user(reach, self.tenant, user)
        whole = {"format": _export.FORMAT, "tenant": self.tenant, "user": user}
        plain: dict[str, Any] = to_jsonable_python({**whole, "plugins": plugins})
        return {**plain, "sessions": sessions}

    async def delete(
        self, session: str, *, force: bool = False, agents: Sequence[Agent[Any]] = (), erase_shared: bool = False
    ) -> Deleted:
        """Erase a session with its runs and children, here and in each plugin that they used. Its forks stay.

        Raises SessionBusy while a run is executing, and NotErased if a plugin failed or cannot be set up from the
        session's record. The session then stays, so that this can be repeated.

        Args:
            force: Go on without such plugins.
            agents: More agents that had a part in the session, for their secrets and their plugins' classes.
            erase_shared: Erase the plugins' data even if a copy of the session in another journal shares it.
        """
        info = await self.session(session)
        if info.root:
            raise ConfigError(
                f"Session {info.session_id} is a child's, and goes with session {info.root}. Delete that."
            )
        return await Deletion(self.journal, self.tenant, self._agent, agents, force, erase_shared).of(info)

    async def erase(
        self,
        *,
        user: str | None = None,
        everyone: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
        force: bool = False,
        agents: Sequence[Agent[Any]] = (),
    ) -> Erased:
        """Delete a user's sessions or, with `everyone`, all the tenant's, and what plugins keep about those users.

        Raises PartlyErased, after doing all that it can, if a session is busy or a plugin failed. Repeat it then, or
        after a kill. For `force` and `agents`, see `delete`. Data that a copy shares is erased too.

        Args:
            dry_run: Only say which sessions would go.
            progress: Is given the number of sessions that are done, and their total, after each batch.
        """
        if everyone == (user is not None) or (everyone and self.user is not None):
            raise ConfigError("Name one user with user=, or erase the whole tenant with everyone=True, as staff.")
        if user is None:
            chosen = _roots(await self.journal.sessions(self.tenant))
        else:
            chosen = _roots(await self.journal.user_sessions(self.tenant, self._reachable(user)))
        deletion = Deletion(self.journal, self.tenant, self._agent, agents, force, erase_shared=True)
        sweep = Sweep(deletion, lambda info: user in (None, info.user), progress)
        if dry_run:
            return await sweep.look(chosen)

        # The plugins go first, since the sessions are the record of where their data is, and so that no schedule starts
        # another. They go again after, for what their own deletions leave.
        reach = await _erasure.keepers(deletion, chosen, "erase_user")
        erased = sweep.erased
        erased.note(await _erasure.erase_user(reach, self.tenant, user))
        if erased.problems and not force:
            erased.failed = [info.session_id for info in chosen]
            raise PartlyErased(erased)
        await sweep.delete(chosen)
        erased.note(await _erasure.erase_user(reach, self.tenant, user))
        if erased.busy or (erased.problems and not force):
            raise PartlyErased(erased)
        return erased

    async def prune(
        self,
        *,
        older_than: timedelta,
        dry_run: bool = False,
        progress: Progress | None = None,
        force: bool = False,
        agents: Sequence[Agent[Any]] = (),
        erase_shared: bool = False,
    ) -> Erased:
        """Delete the sessions that nothing was written to for this long, paused ones too. The rest is as in `erase`.

        A session that is in use stays, and is listed as `busy`. Only a plugin's failure raises PartlyErased.
        For `erase_shared`, see `delete`.
        """
        if not isinstance(older_than, timedelta) or older_than < timedelta(0):
            raise ConfigError(f"older_than must be an age such as timedelta(days=90), not {older_than!r:.80}.")
        cutoff = time.time() - older_than.total_seconds()

        def is_due(info: SessionInfo) -> bool:
            return info.updated < cutoff

        chosen = [info for info in _roots(await self._visible_sessions()) if is_due(info)]
        sweep = Sweep(Deletion(self.journal, self.tenant, self._agent, agents, force, erase_shared), is_due, progress)
        if dry_run:
            return await sweep.look(chosen)
        await sweep.delete(chosen)
        if sweep.erased.failed:
            raise PartlyErased(sweep.erased)
        return sweep.erased

    def _reachable(self, user: str) -> str:
        if self.user not in (None, checked("A user's name", user)):
            raise NotFound(f"These are the sessions of user '{self.user}', and reach no other's.")
        return user

    async def copy(
        self, target: Journal, sessions: Sequence[str] | None = None, *, move: bool = False
    ) -> Sequence[_copy.Copied]:
        """Copy these sessions, or all, with their children, runs, metadata and inbox. Repeating it adds what is new.

        One that is busy or conflicts is reported, and the rest go on. `move` deletes each once it has been read back.
        Plugins hear that a session was "created". They hear of no deletion by `move`, since the session lives on.
        """
        everything, children = await self._visible_sessions(), dict[str | None, list[str]]()
        for info in reversed(everything):
            children.setdefault(info.root, []).append(info.session_id)
        roots = children.get(None, [])
        if sessions is not None:
            names = [sessions] if isinstance(sessions, str) else sessions
            named = [await self.session(name) for name in names]
            for info in named:
                if info.root:
                    raise ConfigError(
                        f"Session {info.session_id} is a child's, and goes with session {info.root}. Copy that."
                    )
            wanted = {info.session_id for info in named}
            roots = [root for root in roots if root in wanted]
        return [await self._copy_one(target, root, children.get(root, []), move) for root in roots]

    async def _copy_one(self, target: Journal, root: str, children: Sequence[str], move: bool) -> _copy.Copied:
        async def announce_arrival(entries: Sequence[e.Entry]) -> None:
            change = SessionChange("created", self.tenant, root, user=owner_of(entries))
            await announce(change, entries, self.journal, self._agent)

        return await _copy.copy(self.journal, target, self.tenant, root, children, move, announce_arrival)

    async def _read(self, session_id: str) -> Sequence[e.Entry]:
        return await self.journal.read(self.tenant, session_id)

    async def _whole(self, session_id: str) -> StoredSession:
        return await StoredSession.read(self.journal, session_id, tenant=self.tenant)

    async def _titled(self, info: SessionInfo) -> SessionInfo:
        title = info.metadata.get("title")
        if title is None:
            runs = await self.journal.runs(self.tenant, session_id=info.session_id)
            title = next((run.title for run in reversed(runs) if run.title), "")  # a denied input leaves none
        return info.replace(metadata={**info.metadata, "title": str(title)})

    async def _branch(
        self,
        source: SessionInfo,
        stored: StoredSession,
        cuts: _cuts.Cuts,
        told: Sequence[e.Entry],
        new_id: str | None,
        title: str | None,
    ) -> SessionInfo:
        new_id = os.urandom(8).hex() if new_id is None else checked("A session's id", new_id)
        metadata = {key: value for key, value in source.metadata.items() if key not in OWNER_KEYS}
        metadata["forked_from"] = source.session_id
        metadata["title"] = (metadata["title"] or None) if title is None else _title(title)
        effects = _effects.left_behind(stored, cuts)
        metadata["left_behind"] = _effects.shortened(effects) or None
        (_, copied), *children = _cuts.copies(stored, cuts, new_id, source.user)
        async with holding(self.journal, self.tenant, new_id) as lease:
            if await self._read(new_id):
                raise ConfigError(f"There is a session '{new_id}' already. Choose another id.")
            await lease.append(new_id, 0, [*copied, *_effects.telling(effects), *told])
            await self.journal.annotate(self.tenant, new_id, metadata)
            try:
                for child_id, entries in children:
                    await lease.append(child_id, 0, entries)
                change = SessionChange("forked", self.tenant, new_id, source.session_id, user=source.user)
                await announce(change, stored.entries[source.session_id], self.journal, self._agent)
            except BaseException:
                with anyio.CancelScope(shield=True):
                    await lease.delete()
                raise
        return await self.session(new_id)

    async def _summarise(self, agent: Agent[Any], left: Sequence[Line], session_id: str) -> None:
        summary = _branches.BranchSummary.of(left)
        async with agent.with_plugins(summary) as writer:
            if not await (await writer.journal()).sessions(self.tenant, prefix=session_id, limit=1):
                raise ConfigError(
                    "The agent that writes the summary must use this journal. Or give the summary as text."
                )
            result = await writer.act(summary.write, title=_branches.TITLE, session_id=session_id, tenant=self.tenant)
        if result.status != "completed":
            why = result.stop_reason or "; ".join(question.reason for question in result.questions)
            raise SeamlineError(f"Writing the summary was {result.status} ({why}). Give it as text, or go without.")
        # It joins the conversation only now, since the output guardrails have passed it.
        async with holding(self.journal, self.tenant, session_id) as lease:
            await lease.append(session_id, len(await self._read(session_id)), [_branches.summary_entry(result.output)])


def _roots(sessions: Sequence[SessionInfo]) -> Sequence[SessionInfo]:
    return [info for info in sessions if not info.root]


def _title(title: str) -> str:
    line = printable(_export.one_line(title))
    if not 0 < len(line) <= MAX_NAME:
        raise ConfigError(f"A title must be 1 to {MAX_NAME} characters, not {len(line):,}.")
    return line
