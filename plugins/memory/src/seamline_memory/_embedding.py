"""Turning texts into vectors, with a function or a provider's model."""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence
from typing import Any

import anyio

from seamline import Agent, ConfigError, Embedder, Embeddings, Run, import_object
from seamline_memory._options import Options


class TextEmbedder:
    def __init__(self, options: Options, agent: Agent[Any], run: Run | None) -> None:
        given: Any = options.embedder or import_object(options.embedder_function or "", agent.folder)
        self._given, self._agent, self._run = given, agent, run
        named = given if hasattr(given, "__qualname__") else type(given)  # a function, or a callable object
        self.name = given if isinstance(given, str) else f"{named.__module__}:{named.__qualname__}"
        self._version = options.embedder_version

    def space(self, vector: Sequence[float]) -> str:
        """Vectors are compared only within one space."""
        return f"{self.name} {self._version} {len(vector)}"

    async def check(self) -> None:
        if isinstance(self._given, str):
            await self._provider()
        elif not callable(self._given):
            raise ConfigError("memory.embedder_function must name a function from a list of texts to their vectors.")

    async def _provider(self) -> Embedder:
        provider = (await self._agent.providers()).get(self._given.partition(":")[0])
        if not isinstance(provider, Embedder):
            raise ConfigError(
                f"No enabled provider makes embeddings with '{self._given}'. Give memory.embedder as PREFIX:NAME for "
                "one that does, or give a function's import path as memory.embedder_function."
            )
        return provider

    async def _ask_provider(self, model: str, texts: list[str]) -> Embeddings:
        provider = await self._provider()

        async def embed(**_: object) -> Embeddings:
            return await provider.embed(model.partition(":")[2], texts)

        if self._run is None:
            return await embed()
        answer: Embeddings = await self._run.seams.wrap_embedding(model=model, call_next=embed)
        self._run.count(answer.usage, model)
        return answer

    async def __call__(self, texts: list[str]) -> list[list[float]]:
        """One vector of length 1 for each text."""
        if isinstance(self._given, str):
            given: Any = (await self._ask_provider(self._given, texts)).vectors
        else:
            # In a list, since Trio refuses a coroutine from a thread.
            (given,) = await anyio.to_thread.run_sync(lambda: [self._given(texts)], abandon_on_cancel=True)
            given = await given if inspect.isawaitable(given) else given
        try:
            vectors = [[float(number) for number in vector] for vector in given]
        except (TypeError, ValueError):
            vectors = []
        lengths = [math.hypot(*vector) for vector in vectors]
        sizes = {len(vector) for vector in vectors}
        if len(vectors) != len(texts) or len(sizes) != 1 or 0 in sizes or not all(map(math.isfinite, lengths)):
            raise ConfigError(f"The embedder {self.name} must give one list of finite numbers a text, all of one size.")
        return [[number / (length or 1) for number in vector] for vector, length in zip(vectors, lengths, strict=True)]
