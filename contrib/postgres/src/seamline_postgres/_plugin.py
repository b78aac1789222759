"""The plugin."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from seamline import Agent, CallNext, ConfigError, hookimpl
from seamline_postgres._journal import PostgresJournal
from seamline_postgres._options import Options

if TYPE_CHECKING:
    from pydantic import SecretStr

    from seamline_budget import Ledger
    from seamline_schedules import ScheduleStore


class Postgres(Options):
    """Keep the journal, spending and schedules in PostgreSQL, so that many machines share them."""

    if TYPE_CHECKING:  # a type checker would otherwise refuse a `url` that is plain text

        def __init__(
            self,
            *,
            url: str | SecretStr,
            namespace: str = ...,
            lease_seconds: float = ...,
            pool_size: int = ...,
            retry_seconds: float = ...,
            timeout_seconds: float = ...,
        ) -> None: ...

    @hookimpl
    async def lifespan(self, call_next: CallNext) -> None:
        options = {name: getattr(self, name) for name in Options.model_fields if name != "url"}
        async with PostgresJournal(self.url.get_secret_value(), **options) as opened:
            await call_next(opened)

    @hookimpl
    def journal(self, agent: Agent[Any]) -> PostgresJournal:
        opened = agent.resource(self)
        if not isinstance(opened, PostgresJournal):
            raise ConfigError("The PostgreSQL journal is not open. Use it inside `async with agent`.")
        return opened

    @hookimpl(optional=True)
    def spending_ledger(self, agent: Agent[Any]) -> Ledger:
        from seamline_postgres._ledger import PostgresLedger

        return PostgresLedger(self.journal(agent)._database)

    @hookimpl(optional=True)
    def schedule_store(self, agent: Agent[Any]) -> ScheduleStore:
        from seamline_postgres._schedules import PostgresScheduleStore

        return PostgresScheduleStore(self.journal(agent)._database)
