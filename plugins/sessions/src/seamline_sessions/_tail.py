"""Following a run in its journal, which is all that another process can see of it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from seamline import Message, events
from seamline import entries as e
from seamline.journal import Journal, inspect_run
from seamline_sessions._ids import checked
from seamline_sessions._stored import StoredRun

FINAL = ("completed", "cancelled")


async def read_family(journal: Journal, tenant: str, run: StoredRun) -> None:
    """Fill an empty `StoredRun` and its descendants from the journal."""
    for member in run.family():
        member.extend(await journal.read(tenant, member.session_id))


class Tail:
    """A reader of one run and its descendants, which reads each entry once and never takes the lease.

    `run` is the run as far as it has been read. It need not have begun yet. With a `user`, a session that is not
    theirs reads as empty.
    """

    def __init__(self, journal: Journal, tenant: str, session_id: str, run_id: str, *, user: str | None = None) -> None:
        self.run = StoredRun(run_id, session_id)
        self._journal = journal
        self._tenant = tenant
        self._user = None if user is None else checked("A user's name", user)
        self._attempted: set[str] = set()  # run ids
        self._found: list[events.Event] = []  # kept here, so that none is lost if a read fails halfway

    async def read(self) -> list[events.Event]:
        """The events since the last read. A reply's text comes as one delta, and there is no `Finished`."""
        if self._user is not None:
            session = await self._journal.find_session(self._tenant, self.run.session_id)
            if session is None or session.user != self._user:
                return []
        await self._read(self.run)
        found, self._found = self._found, []
        return found

    async def _read(self, run: StoredRun) -> None:
        entries = await self._journal.read(self._tenant, run.session_id, run.state.length)
        # The children are read after their parent and told first, so that a child's events come before its result.
        for child in run.children:
            if not (child.followed_by or (child.entries and child.state.run.status in FINAL)):
                await self._read(child)
        # A child's end is told unless it has been resumed since. Its session may go on with another run.
        ends = [entry for entry, after in pairwise([*entries, None]) if isinstance(after, e.RunStarted | None)]
        for entry in run.taking(entries):
            speaker = {
                "run_id": run.run_id,
                "path": run.path,
                "agent": run.started.agent,
                "parent_call_id": run.spawned and run.spawned.call_id,
            }
            self._found += [event.replace(**speaker) for event in self._events(run, entry)]
            if isinstance(entry, e.Spawned):
                await self._read(run.children[-1])
            elif isinstance(entry, e.RunEnded) and run.spawned and any(entry is end for end in ends):
                result = await inspect_run(self._journal, run.run_id, tenant=self._tenant)
                self._found.append(events.ChildFinished(result).replace(**speaker))

    def _events(self, run: StoredRun, entry: e.Entry) -> Iterator[events.Event]:
        match entry:
            case e.RunStarted(executor="") | e.RunResumed():  # a run that was only queued has not started
                foreground = run.has_conversation or bool(run.spawned and run.spawned.foreground)
                yield events.Started(run.session_id, run.run_id in self._attempted, foreground)
                self._attempted.add(run.run_id)
            case e.Spent():
                yield events.UsageCounted(entry.usage, entry.model)
            case e.Replied(held=False):
                yield from _reply(entry.message)
            case e.MessageDecided(id="reply", admitted=True) if run.state.run.reply:
                yield from _reply(run.state.run.reply.message)
            case e.StepStarted() if entry.key in run.calls:
                stored = run.calls[entry.key]
                yield events.ToolStarted(entry.key, stored.call.name, stored.arguments)
            case e.StepFinished() if entry.key in run.calls:
                result = run.calls[entry.key].result
                if result:
                    yield events.ToolFinished(result)
            case e.MessageAdded() if entry.message.result:
                yield events.ToolFinished(entry.message.result)
            case e.Asked():
                yield events.QuestionAsked(entry.question)
            case e.Answered():
                yield events.QuestionAnswered(run.questions[entry.question_id].question, entry.answer)


def _reply(message: Message) -> Iterator[events.Event]:
    if message.text:
        yield events.TextDelta(message.text)
    yield events.Reply(message)
