"""What can be done with the two stores together. All of it blocks, and all of it is safe to repeat."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from seamline import ConfigError
from seamline_memory._forgetting import Forgetting, is_record
from seamline_memory._items import Filter, Item, Place, identify, line_of
from seamline_memory._keywords import telling_words
from seamline_memory._markdown import Document, parse
from seamline_memory._seams import Index, NoteStore


class NotesFull(ConfigError):
    """A note does not fit its scope's budget."""


@dataclass(frozen=True)
class Library:
    """The notes are the truth, and the index follows them: it is changed only while their lock is held."""

    notes: NoteStore
    index: Index
    places: Sequence[Place]
    max_chars: int

    @property
    def forgetting(self) -> Forgetting:
        return Forgetting(self.index, self.places)

    def place(self, scope: str) -> Place:
        for place in self.places:
            if place.scope == scope:
                return place
        enabled = ", ".join(place.scope for place in self.places)
        raise ConfigError(f"There is no memory scope {scope!r:.40} here. Use one of: {enabled}.")

    def document(self, place: Place, text: str | None = None) -> Document:
        text = self.notes.read(place) if text is None else text
        return parse(text, place, self.notes.where(place))

    def change(self, place: Place, change: Callable[[Document], Document]) -> None:
        def apply(text: str) -> str:
            document = change(Document(text, place, self.notes.where(place)))
            self._mirror(place, document.notes)
            return document.text

        self.notes.update(place, apply)

    def catch_up(self) -> None:
        """Have the index follow what people did to the notes, and what was forgotten in other projects."""
        copies = self.index.select(self.places, Filter(pinned=True, history=True))
        for place in self.places:
            if set(self.document(place).notes) != {item for item in copies if item.scope == place.scope}:
                self.change(place, lambda document: document)
        self.forgetting.clear_conversations()

    def _mirror(self, place: Place, notes: Sequence[Item]) -> None:
        copies = self.index.select([place], Filter(pinned=True, history=True))
        present, copied = {note.id for note in notes}, set(copies)
        gone = [copy for copy in copies if copy.id not in present]
        new = [note for note in notes if note not in copied]
        if gone:
            # A person has deleted or corrected them in an editor, unless they expired or were only reworded.
            typed = " ".join(note.text for note in new)
            kept = telling_words(typed)
            deleted = [note for note in gone if not note.expired and telling_words(note.text) - kept]
            self.forgetting.withdraw(deleted, correction=typed)
            self.index.erase([place], [item.id for item in self._with_history(gone)])
        if new:
            self.index.put(place, new)

    def find(self, id_or_text: str) -> list[Item]:
        """A text may stand in several scopes."""
        self.catch_up()
        ids = [id_or_text.strip("[] "), *(identify(place, id_or_text) for place in self.places)]
        return [item for id in ids for item in self.index.select(self.places, Filter(id=id, history=True))]

    def add(self, item: Item, old: Item | None) -> None:
        is_edit = old is not None  # so it is written anew, even if only its spaces and line breaks differ
        if old and old.id == item.id:
            old = None

        def with_item(document: Document) -> Document:
            same = next((note for note in document.notes if note.id == item.id), None)
            keep = same and item.pinned and _covers(same, item) and not (is_edit and same.text != item.text)
            drop = [*([] if keep else [item.id]), *([old.id] if old else [])]
            changed = document.changed(drop=drop, add=[item] if item.pinned and not keep else [])
            if (size := _size(changed)) > max(self.max_chars, _size(document)):
                raise NotesFull(
                    f"The {item.scope} notes would have {size:,} characters, and the limit is {self.max_chars:,}. "
                    "Forget or supersede a note, or save this one with pinned set to false, for recall to find."
                )
            if not item.pinned:
                self.index.put(self.place(item.scope), [item])
            return retire(changed) if old and old.scope == item.scope else changed

        def retire(document: Document) -> Document:
            assert old
            self.forgetting.withdraw([old], correction=item.text, source=item.source)
            self.index.put(self.place(old.scope), [replace(old, pinned=False, superseded_by=item.id)])
            return document.changed(drop=[old.id])

        self.change(self.place(item.scope), with_item)
        if old and old.scope != item.scope:
            self.change(self.place(old.scope), retire)

    def erase(self, facts: Sequence[Item], others: Sequence[Item], asked_in: str) -> list[Item]:
        """The earlier versions that these superseded go with them, and so do the conversations that say the `facts`."""
        doomed = self._with_history([*facts, *others])
        self.forgetting.withdraw(self._with_history(facts), source=asked_in)

        def without(ids: list[str], document: Document) -> Document:
            self.index.erase(self.places, ids)  # or they would be taken for notes that a person has deleted
            return document.changed(drop=ids)

        archived = [item.id for item in doomed if not item.pinned]
        if archived:
            self.index.erase(self.places, archived)
        for place in self.places:
            notes = [item.id for item in doomed if item.pinned and item.scope == place.scope]
            if notes:
                self.change(place, partial(without, notes))
        return [item for item in doomed if not is_record(item)]

    def _with_history(self, items: Sequence[Item]) -> list[Item]:
        found, waiting = dict[str, Item](), list(reversed(items))
        while waiting:
            if (item := waiting.pop()).id not in found:
                found[item.id] = item
                waiting += self.index.select(self.places, Filter(superseded_by=item.id, history=True))
        return list(found.values())

    def merge_edit(self, place: Place, before: str, after: str) -> None:
        """Save a person's edit of `before`, and keep what others did to the notes in the meantime."""
        base, edited = {note.id for note in self.document(place, before).notes}, self.document(place, after)

        def merged(current: Document) -> Document:
            known = base | {note.id for note in edited.notes}
            added = [note for note in current.notes if note.id not in known]
            return edited.changed(drop=base - {note.id for note in current.notes}, add=added)

        self.change(place, merged)


def _covers(note: Item, item: Item) -> bool:
    return (note.kind, note.expires) == (item.kind, item.expires) and set(item.tags) <= set(note.tags)


def _size(document: Document) -> int:
    return sum(len(line_of(note)) for note in document.notes)
