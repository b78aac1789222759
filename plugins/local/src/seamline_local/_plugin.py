"""The plugin and its options."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from pathlib import Path

from pydantic import Field, PositiveInt

from seamline import Agent, Plugin, Provider, hookimpl
from seamline_local._engine import Engines
from seamline_local._provider import LocalProvider
from seamline_local._store import Store


class Local(Plugin):
    """Run a model in this process with llama.cpp: `local`, `local:FILE.gguf` or `local:OWNER/REPOSITORY`."""

    require = ("attachments",)

    cache_dir: Path | None = None
    """Where fetched models are kept. Default: SEAMLINE_MODEL_CACHE, else the user's cache folder."""
    context_window: int | None = Field(None, ge=256)
    """In tokens, and never more than the model's own. Default: 8,192 for `local`, else 16,384."""
    threads: PositiveInt | None = None
    """Default: every processor up to four, then half of them, and at most 16."""

    @hookimpl
    def models(self, agent: Agent) -> dict[str, Provider]:
        import platformdirs

        cache = agent.folder / self.cache_dir.expanduser() if self.cache_dir else os.environ.get("SEAMLINE_MODEL_CACHE")
        root = Path(cache or platformdirs.user_cache_path("seamline", appauthor=False) / "models")
        store = Store(root.expanduser().absolute(), agent.folder)
        return {"local": LocalProvider(store, lambda: agent.resource(self), self.context_window, self.threads)}

    @hookimpl
    async def lifespan(self, call_next: Callable[[Engines], Awaitable[None]]) -> None:
        engines = Engines()
        try:
            await call_next(engines)
        finally:
            await engines.close()
