"""`Memories`: one user's memories as an agent sees them, for tools, commands and applications."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import anyio
from anyio.to_thread import run_sync

from seamline import Agent, ConfigError, Run
from seamline_memory._embedding import TextEmbedder
from seamline_memory._forgetting import CONVERSATION, is_record
from seamline_memory._items import MAX_TEXT, Expiry, Filter, Item, Place, Scope, checked_tags, new_item, one_line
from seamline_memory._library import Library
from seamline_memory._options import Options, enabled_in
from seamline_memory._prompt import visible

log = logging.getLogger("seamline.memory")
MAX_USER = 200
MAX_QUERY, MAX_RESULTS = 2_000, 1_000
BATCH, BATCHES_PER_RECALL = 64, 8
FUSION_DEPTH, FUSION_OFFSET = 50, 60


class Memories:
    """Get one from `Memories.open(agent)` or, in a tool or hook, from `Memories.of(run)`."""

    def __init__(self, options: Options, library: Library, embedder: TextEmbedder | None) -> None:
        self._options, self._library, self._embedder = options, library, embedder

    @classmethod
    @asynccontextmanager
    async def open(cls, agent: Agent[Any], *, tenant: str = "", user: str | None = None) -> AsyncIterator[Memories]:
        """Holds the agent's resources open until the block ends. Without a `user`, they are the staff's."""
        if user and not (len(user) <= MAX_USER and user.isprintable()):
            raise ConfigError(f"A user's name must be 1 to {MAX_USER} printable characters, not {user!r:.80}.")
        async with agent.clone() as held:  # leaving a block on the agent itself would shut its runs down
            yield await cls._of(held, tenant, user or "", None)

    @classmethod
    async def of(cls, run: Run) -> Memories:
        """Those of the run's tenant and user. Embeddings are counted in its usage."""
        return await cls._of(run.agent, run.tenant, run.user, run)

    @classmethod
    async def _of(cls, agent: Agent[Any], tenant: str, user: str, run: Run | None) -> Memories:
        name, options = enabled_in(agent)
        if (resources := agent.resource(name)) is None:
            raise ConfigError("Memories are closed, as they are while a run is replayed. Check run.replaying first.")
        notes = await agent.seams.memory_notes(agent=agent, tenant=tenant)
        index = await agent.seams.memory_index(agent=agent, tenant=tenant)
        library = Library(
            resources.notes if notes is None else notes,
            await resources.index(tenant, user) if index is None else index,
            options.places(agent, tenant, user),
            options.max_chars,
        )
        return cls(options, library, TextEmbedder(options, agent, run) if options.embeds else None)

    async def remember(
        self,
        fact: str,
        *,
        scope: Scope | None = None,
        kind: str = "fact",
        tags: Iterable[str] = (),
        source: str = "",
        expires: Expiry = None,
        supersedes: str | None = None,
        pinned: bool = True,
    ) -> Item:
        """Save a note or, without `pinned`, a memory that only `recall` finds.

        `supersedes` is the id or exact text of a memory that this one replaces, and whose scope it takes by default.
        The passages of conversations that say the old one are erased.
        """
        old = await self._one(supersedes) if supersedes else None
        place = self._library.place(scope or (old.scope if old else self._options.default_scope))
        item = new_item(place, fact, kind, checked_tags(tags), source, expires, pinned)
        if old and old.superseded_by not in (None, item.id):
            raise ConfigError(f"Memory {old.id} is already superseded by {old.superseded_by}. Supersede that one.")
        await run_sync(self._library.add, item, old)
        return item

    async def archive(
        self,
        texts: Iterable[str],
        *,
        scope: Scope | None = None,
        kind: str = "fact",
        tags: Iterable[str] = (),
        source: str = "",
        expires: Expiry = None,
    ) -> Sequence[Item]:
        """Save many memories for `recall` to find: all of them, or none. A text is kept once for each source."""
        place, labels = self._library.place(scope or self._options.default_scope), checked_tags(tags)

        def save() -> Sequence[Item]:
            given = [texts] if isinstance(texts, str) else texts
            items = [new_item(place, text, kind, labels, source, expires, False, apart=source) for text in given]
            self._library.index.put(place, items)
            return items

        return await run_sync(save)

    async def forget(self, *ids_or_texts: str, source: str | None = None) -> Sequence[Item]:
        """Erase these memories, or all from one source, with those that they superseded. Gives those memories.

        The passages of conversations that say the same are erased too, and are not archived again.
        """
        return await run_sync(self._forget, ids_or_texts, () if source is None else [source], "")

    def _forget(self, ids_or_texts: Sequence[str], sources: Collection[str], asked_in: str) -> Sequence[Item]:
        library = self._library
        facts = [item for given in ids_or_texts for item in library.find(given)]
        others: list[Item] = []
        if sources:
            library.catch_up()
            only = Filter(source=next(iter(sources)) if len(sources) == 1 else None, history=True)
            for item in library.index.select(library.places, only):
                if item.source not in sources:
                    continue
                # An import or a whole conversation is no one fact, and its words would be found everywhere.
                is_fact = item.kind != CONVERSATION and (item.pinned or item.source.startswith("session:"))
                (facts if is_fact else others).append(item)
        return library.erase(facts, others, asked_in)

    async def list(
        self, *, scope: Scope | None = None, only: Filter | None = None, limit: int | None = None
    ) -> Sequence[Item]:
        """The newest first."""

        def select() -> Sequence[Item]:
            self._library.catch_up()
            wanted = only or Filter()
            # With history come the records of forgetting, which must not count towards the limit.
            found = self._library.index.select(self._places(scope), wanted, None if wanted.history else limit)
            return [item for item in found if not is_record(item)][:limit]

        return await run_sync(select)

    async def left_out(self) -> Collection[str]:
        """The ids of the notes for which a new session's prompt has no room. `recall` finds them."""

        def look() -> Collection[str]:
            library = self._library
            shown = visible(library.notes, library.places, library.max_chars)
            return {note.id for place in library.places for note in library.document(place).notes} - shown.keys()

        return await run_sync(look)

    async def recall(
        self, query: str, *also: str, scope: Scope | None = None, only: Filter | None = None, limit: int | None = None
    ) -> Sequence[Item]:
        """The best matches first. `also` takes other wordings. If the embedder fails, keywords alone are used."""
        limit = self._options.recall_limit if limit is None else limit
        if not 1 <= limit <= MAX_RESULTS:
            raise ConfigError(f"A search gives 1 to {MAX_RESULTS:,} results, not {limit}.")
        if not (queries := [one_line(q, "The query", MAX_QUERY) for q in (query, *also) if q.strip()]):
            return []
        places, wanted = self._places(scope), only or Filter()
        depth = max(limit, FUSION_DEPTH) if also or self._embedder else limit

        def by_keywords() -> Sequence[Sequence[Item]]:
            self._library.catch_up()
            return [self._library.index.search(places, text, wanted, depth) for text in queries]

        rankings = await run_sync(by_keywords)
        if self._embedder:
            try:
                with anyio.fail_after(self._options.side_timeout):
                    rankings = [await self._by_meaning(self._embedder, queries[0], places, wanted, depth), *rankings]
            except Exception as error:
                log.warning("Memory searched by keywords alone, since embedding failed: %s", reason(error))
        return [item for item in _fused(rankings) if not is_record(item)][:limit]

    async def embed_all(self) -> int:
        """Embed all that lacks a vector, which `recall` does a few hundred at a time. Gives the number."""
        if not self._embedder:
            raise ConfigError("There is no embedder. Set memory.embedder or memory.embedder_function.")
        await run_sync(self._library.catch_up)
        space, total = self._embedder.space((await self._embedder(["size"]))[0]), 0
        while done := await self._embed_batch(self._embedder, space):
            total += done
        return total

    async def _by_meaning(
        self, embedder: TextEmbedder, query: str, places: Sequence[Place], only: Filter, depth: int
    ) -> Sequence[Item]:
        (vector,) = await embedder([query])
        space = embedder.space(vector)
        for _ in range(BATCHES_PER_RECALL):
            if await self._embed_batch(embedder, space) < BATCH:
                break
        found = await run_sync(self._library.index.nearest, places, space, vector, only, depth)
        return [item for item, similarity in found if similarity >= self._options.min_similarity]

    async def _embed_batch(self, embedder: TextEmbedder, space: str) -> int:
        index = self._library.index
        if items := await run_sync(index.unembedded, self._library.places, space, BATCH):
            vectors = await embedder([item.text[:MAX_TEXT] for item in items])
            if embedder.space(vectors[0]) != space:
                raise ConfigError(f"The embedder {embedder.name} gives vectors of different sizes. Use one size.")
            await run_sync(index.put_vectors, space, {item.id: v for item, v in zip(items, vectors, strict=True)})
        return len(items)

    async def _one(self, id_or_text: str) -> Item:
        found = await run_sync(self._library.find, id_or_text)
        if len(found) != 1:
            problem = f"exists in {len(found)} scopes" if found else "is not the id or the exact text of a memory"
            raise ConfigError(f"{id_or_text!r:.80} {problem}. Give an id, as the notes and searches show it.")
        return found[0]

    def _places(self, scope: Scope | None) -> Sequence[Place]:
        return [self._library.place(scope)] if scope else self._library.places


def reason(error: Exception) -> str:
    return "it took too long (memory.side_timeout)" if isinstance(error, TimeoutError) else str(error) or repr(error)


def _fused(rankings: Sequence[Sequence[Item]]) -> list[Item]:
    """Reciprocal rank fusion. A tie goes to the earlier ranking."""
    scores: dict[Item, float] = {}
    for ranking in rankings:
        for rank, item in enumerate(ranking, 1):
            scores[item] = scores.get(item, 0) + 1 / (FUSION_OFFSET + rank)
    return sorted(scores, key=lambda item: -scores[item])
