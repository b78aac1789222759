"""Erasing the conversations that a fact is in. All of it blocks, and all of it is safe to repeat.

Its records are items in the index, so that any `Index` can keep them. Each counts as superseded, which hides it:

- an origin, superseded by a memory's id, lists the passages that the memory was saved from;
- a trace stands where the fact did;
- a receipt says that one place's conversations have been cleared of one trace. An agent reaches only its own places,
  so a `user` fact leaves another project's conversations when that project's memory is next read.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from seamline_memory._items import Filter, Item, Place, Scope, digest
from seamline_memory._seams import Index
from seamline_memory._traces import Trace, giving_away

CONVERSATION = "conversation"
_ORIGIN, _TRACE, _RECEIPT = " origin", " trace", " receipt"  # no memory's kind starts with a space


def is_record(item: Item) -> bool:
    return item.kind in (_ORIGIN, _TRACE, _RECEIPT)


@dataclass(frozen=True)
class Forgetting:
    index: Index
    places: Sequence[Place]

    def note_origin(self, memory_id: str, scope: Scope, passages: Sequence[Item]) -> None:
        if passages:
            ids = " ".join(passage.id for passage in passages)
            origin = Item(digest(memory_id, ids), ids, scope, _ORIGIN, (), passages[0].source, superseded_by=memory_id)
            self._put(origin)

    def withdraw(self, facts: Iterable[Item], *, correction: str = "", source: str = "") -> None:
        """Call it before the facts themselves go, so that after a crash it can be done again."""
        for fact in facts:
            if is_record(fact):
                continue
            origins = [item for item in self._superseded_by(fact.id) if item.kind == _ORIGIN]
            trace = Trace.of(
                fact,
                correction=correction,
                sources=[source, *(origin.source for origin in origins)],
                origins=[id for origin in origins for id in origin.text.split()],
            )
            text = trace.model_dump_json()
            self._put(Item(digest(text), text, fact.scope, _TRACE, superseded_by=_TRACE))
        self.clear_conversations()

    def clear_conversations(self) -> None:
        """Apply each trace to the places that have no receipt for it."""
        traces = self._superseded_by(_TRACE)
        if not traces:
            return
        receipts = {item.id for item in self._superseded_by(_RECEIPT)}
        for place in self.places:
            due = {item.id: item for item in traces if _receipt_id(place, item.id) not in receipts}
            if due:
                self._clear(place, [_parse(item.text) for item in due.values()])
                done = [Item(_receipt_id(place, id), "", place.scope, _RECEIPT, superseded_by=_RECEIPT) for id in due]
                self.index.put(place, done)

    def _clear(self, place: Place, traces: Sequence[Trace]) -> None:
        sessions = defaultdict(list)
        for passage in reversed(self.index.select([place], Filter(kind=CONVERSATION, history=True))):
            sessions[passage.source].append(passage)
        doomed = []
        for source, passages in sessions.items():
            began = passages[0].created.timestamp() if passages[0].created else 0
            doomed += giving_away([trace for trace in traces if trace.at >= began], passages, [source])
        if doomed:
            self.index.erase([place], [passage.id for passage in doomed])

    def traces_since(self, moment: float) -> list[Trace]:
        """A session that began later has not heard those facts, so what is said there is news."""
        traces = (_parse(item.text) for item in self._superseded_by(_TRACE))
        return [trace for trace in traces if trace.at >= moment]

    def _superseded_by(self, id: str) -> list[Item]:
        return self.index.select(self.places, Filter(superseded_by=id, history=True))

    def _put(self, record: Item) -> None:
        for place in self.places:
            if place.scope == record.scope:
                self.index.put(place, [record])


def _receipt_id(place: Place, trace_id: str) -> str:
    return digest(place.scope, place.name, trace_id)


@lru_cache(maxsize=4096)
def _parse(text: str) -> Trace:
    return Trace.model_validate_json(text)
