"""The plugin, which has no hooks. It holds the options, and is the `seamline_sessions.Executor` of submitted runs."""

from __future__ import annotations

from seamline import RunResult
from seamline.journal import Journal
from seamline_temporal._options import TemporalOptions


class Temporal(TemporalOptions):
    """Say where `kernel worker` and `kernel submit` find Temporal."""

    async def go_on(
        self, journal: Journal, run_id: str, *, tenant: str, by: str, allow_changed: bool, max_turns: int | None
    ) -> RunResult[object]:
        """For `kernel approve` and every other front end: have a worker go on with a submitted run, and wait for it."""
        # These import Temporal's SDK, which is slow to load.
        from seamline_temporal._remote_run import attach
        from seamline_temporal._server import Server

        run = await attach(journal, Server(self), run_id, tenant)
        await run.resume(by=by, allow_changed=allow_changed, max_turns=max_turns)
        return await run.wait()
