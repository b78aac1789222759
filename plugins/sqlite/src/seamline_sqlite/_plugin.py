"""The plugin and its options."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from pydantic import Field

from seamline import Agent, CallNext, ConfigError, Plugin, hookimpl
from seamline.journal import Journal
from seamline_sqlite._journal import SqliteJournal


class Sqlite(Plugin):
    """Keep the journal in a SQLite file, so that any process can answer or resume a run."""

    path: Path | None = None
    """The file, relative to the agent's folder. By default, journal.db in SEAMLINE_HOME."""
    lease_seconds: float = Field(default=30, gt=0, allow_inf_nan=False)
    """How long a writer that is alive but stalled keeps its session."""
    busy_seconds: float = Field(default=30, ge=0, allow_inf_nan=False)
    """How long to wait while another process has the file locked."""

    @hookimpl
    async def lifespan(self, agent: Agent[Any], call_next: CallNext) -> None:
        path = self.path and agent.folder / os.path.expanduser(self.path)
        async with SqliteJournal(path, lease_seconds=self.lease_seconds, busy_seconds=self.busy_seconds) as opened:
            await call_next(opened)

    @hookimpl
    def journal(self, agent: Agent[Any]) -> Journal:
        opened = agent.resource(self)
        if not isinstance(opened, Journal):
            raise ConfigError("The SQLite journal is not open. Call agent.journal() inside `async with agent`.")
        return opened
