"""The two stores that another plugin may replace, and the seam around embeddings.

A store's hook has the name of its seam, which is how `kernel memory` finds its plugin. The stores' methods are sync,
and are called from worker threads, several at once. The plugin that gives a store opens and closes it, in its own
`lifespan`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from seamline import Agent, CallNext, Embeddings, Run, hookspec
from seamline_memory._items import Filter, Item, Place


class NoteStore(Protocol):
    """The text of each place's MEMORY.md. Places whose names differ must be kept apart, in every scope."""

    def where(self, place: Place) -> str:
        """A name for people, such as a path."""

    def read(self, place: Place) -> str:
        """The text, with newlines for line ends. It is empty if there is none yet."""

    def update(self, place: Place, change: Callable[[str], str]) -> None:
        """Replace the text by `change(text)`, with every other writer kept out. If it raises, change nothing."""


class Index(Protocol):
    """One tenant's memories, with a copy of the notes so that a search finds them too."""

    def put(self, place: Place, items: Sequence[Item]) -> None:
        """Add these, replacing any with the same id."""

    def erase(self, places: Sequence[Place], ids: Sequence[str]) -> None:
        """Remove these with all that was derived from them. An unknown id is no error."""

    def select(self, places: Sequence[Place], only: Filter, limit: int | None = None) -> list[Item]:
        """The newest first."""

    def search(self, places: Sequence[Place], query: str, only: Filter, limit: int) -> list[Item]:
        """By keywords, the best first. The query is plain text, with no operators."""

    def unembedded(self, places: Sequence[Place], space: str, limit: int) -> list[Item]:
        """Current memories without a vector in this space, the newest first. A space names an embedder and a size."""

    def put_vectors(self, space: str, vectors: Mapping[str, Sequence[float]]) -> None:
        """Keep vectors of length 1, by id. Skip an id that has been erased."""

    def nearest(
        self, places: Sequence[Place], space: str, vector: Sequence[float], only: Filter, limit: int
    ) -> list[tuple[Item, float]]:
        """With their cosine similarity, the best first."""


class MemorySeams:
    @hookspec("exclusive")
    def memory_notes(self, agent: Agent[Any], tenant: str) -> NoteStore | None:
        """Return the store of this tenant's notes, or None to keep them in files.

        Runs before each use, so it must be cheap. If it raises, that use fails. Under `describe` it runs with no
        lifespan open, and the store is not used.
        """

    @hookspec("exclusive")
    def memory_index(self, agent: Agent[Any], tenant: str) -> Index | None:
        """Return this tenant's search index, or None to use SQLite.

        Runs before each use. If it raises, that use fails.
        """

    @hookspec("around")
    def wrap_embedding(self, run: Run, model: str, call_next: CallNext) -> Embeddings:
        """Act before and after a run's request for embeddings, for example to add a price to their usage.

        The usage that you return is counted in the run. If the hook raises, the search uses only keywords.
        """
        raise NotImplementedError
