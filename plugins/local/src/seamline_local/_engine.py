"""llama.cpp itself: loading a model, streaming from it and freeing it."""

from __future__ import annotations

import os
import secrets
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anyio
import anyio.from_thread
import anyio.lowlevel
import anyio.to_thread

from seamline import ConfigError, ModelError
from seamline_local._worker import Checkpoint, holding, in_thread

Json = dict[str, Any]


class Engine:
    """One model, loaded on first use, that answers one request at a time."""

    def __init__(self, path: Path, context_window: int, threads: int | None) -> None:
        self._path, self._context_window, self._threads = path, context_window, threads
        self._lock = threading.Lock()
        # Dropping the last reference is the only way to stop a server, so no variable may hold another.
        self._server: Any = None

    async def load(self) -> None:
        def work(checkpoint: Checkpoint) -> None:
            with holding(self._lock, checkpoint):
                self._load()

        await in_thread(work)

    async def stream(self, body: Json, receive: Callable[[Json], None]) -> None:
        """Pass each Chat Completions chunk to `receive` in the event loop. If that raises, generation stops."""
        token = anyio.lowlevel.current_token()

        def work(checkpoint: Checkpoint) -> None:
            failures: list[BaseException] = []

            def deliver(chunk: Json) -> None:
                checkpoint()
                receive(chunk)

            def on_chunk(chunk: Json) -> bool:
                try:
                    checkpoint()
                    anyio.from_thread.run_sync(deliver, chunk, token=token)
                except BaseException as error:  # it cannot pass through C++
                    failures.append(error)
                return bool(failures)

            with holding(self._lock, checkpoint):
                self._load()
                checkpoint()
                try:
                    self._server.handle_chat_completions(body, on_chunk)
                except (RuntimeError, ValueError, TypeError) as error:
                    raise ModelError(f"llama.cpp refused the request: {str(error).strip()[:500]}") from error
            if failures:
                raise failures[0]

        await in_thread(work)

    def unload(self) -> None:
        with self._lock:
            self._server = None

    def _load(self) -> None:
        if self._server is not None:
            return
        xllamacpp = _binding()
        params = xllamacpp.CommonParams()
        params.model.path = str(self._path)
        params.n_ctx, params.n_parallel = self._context_window, 1
        params.n_batch = 256  # a cancel is noticed between batches
        params.cache_ram_mib = 1024
        params.warmup = False
        params.verbosity = 3 if os.environ.get("SEAMLINE_LLAMA_LOG") else -1
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = self._threads or _cores()
        # The binding always listens on a loopback port. We never use it, and nobody else has the key.
        params.api_keys = [secrets.token_urlsafe(32)]
        params.cors_origins = "https://seamline.invalid"
        params.ui = params.endpoint_slots = False
        try:
            self._server = xllamacpp.Server(params)
        except RuntimeError as error:
            raise ConfigError(
                f"llama.cpp cannot load {self._path}: it is damaged, of an unknown architecture, or too large for "
                "memory. Set SEAMLINE_LLAMA_LOG=1 to see why. A fetched model is fetched again if you delete it."
            ) from error
        # A server that is dropped before its loop has begun waits for ever. One answer shows that it has begun.
        self._server.handle_completions({"prompt": "a", "n_predict": 1, "cache_prompt": False})


def _binding() -> Any:
    try:
        import xllamacpp  # type: ignore[import-untyped]
    except ImportError as error:
        remedy = "Install OpenMP (apt install libgomp1)." if "gomp" in str(error) else "Reinstall xllamacpp."
        raise ConfigError(f"llama.cpp cannot start: {error}. {remedy}") from error
    return xllamacpp


def _cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(usable, max(4, usable // 2), 16)  # the other half are mostly hyperthreads or efficiency cores


class Engines:
    """The models that an open agent has used."""

    def __init__(self) -> None:
        self._engines: dict[tuple[Path, int], Engine] = {}

    def get(self, path: Path, context_window: int, threads: int | None) -> Engine:
        return self._engines.setdefault((path, context_window), Engine(path, context_window, threads))

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            while self._engines:
                await anyio.to_thread.run_sync(self._engines.popitem()[1].unload)
