"""A run's events, made from its entries, since the journal is all that another machine can see."""

from __future__ import annotations

from collections.abc import Iterator

from seamline import Call, Message, events
from seamline import entries as e
from seamline.journal import Journal, SessionState, inspect_run


class Tail:
    """Reads one run and its descendants, each entry once."""

    def __init__(
        self, journal: Journal, tenant: str, session_id: str, run_id: str, above: tuple[str, ...] | None = None
    ) -> None:
        self.journal, self.tenant, self.session_id, self.run_id = journal, tenant, session_id, run_id
        self.state = SessionState()
        self._above, self._path = above, tuple[str, ...]()
        self._calls: dict[str, Call] = {}
        self._children: list[Tail] = []
        self.attempts = 0

    @property
    def status(self) -> e.Status | None:
        return run.status if (run := self.state.runs.get(self.run_id)) else None

    async def read(self, found: list[events.Event]) -> None:
        """Add the new events to `found`, so that none is lost if a later read fails."""
        entries = await self.journal.read(self.tenant, self.session_id, self.state.length)
        await self._read_children(found)  # after that read, so that a child's events come before its result
        for entry in entries:
            held = self.state.run.reply
            self.state.apply(entry)
            if self.state.run.started.run_id != self.run_id:
                continue
            if isinstance(entry, e.RunStarted) and self._above is not None:
                self._path = (*self._above, entry.agent)
            found += [event.replace(run_id=self.run_id, path=self._path) for event in self._events(entry, held)]
            if isinstance(entry, e.Spawned):
                self._children.append(child := Tail(self.journal, self.tenant, entry.run_id, entry.run_id, self._path))
                await child.read(found)
            elif isinstance(entry, e.RunEnded) and self._above is not None and entry is entries[-1]:
                result = await inspect_run(self.journal, self.run_id, tenant=self.tenant)
                found.append(events.ChildFinished(result, run_id=self.run_id, path=self._path))

    async def _read_children(self, found: list[events.Event]) -> None:
        for child in self._children:
            if child.status not in ("completed", "cancelled"):
                await child.read(found)

    def _events(self, entry: e.Entry, held: e.Replied | None) -> Iterator[events.Event]:
        match entry:
            case e.RunStarted(executor="") | e.RunResumed():
                yield events.Started(self.session_id, resumed=self.attempts > 0)
                self.attempts += 1
            case e.Spent():
                yield events.UsageCounted(entry.usage, entry.model)
            case e.Replied(held=False):
                yield from self._reply(entry.message)
            case e.MessageDecided(id="reply", admitted=True) if held:  # only now has it passed the guardrails
                yield from self._reply(held.message)
            case e.StepStarted() if call := self._calls.get(entry.key):
                yield events.ToolStarted(call.id, call.name, call.arguments)
            case e.MessageAdded(message=Message(result=result)) if result:
                yield events.ToolFinished(result)
            case e.Asked():
                yield events.QuestionAsked(entry.question)
            case e.Answered():
                yield events.QuestionAnswered(self.state.run.questions[entry.question_id], entry.answer)

    def _reply(self, message: Message) -> Iterator[events.Event]:
        self._calls.update({call.id: call for call in message.calls})
        if message.text:
            yield events.TextDelta(message.text)
        yield events.Reply(message)
