"""The journal, the spending ledger and the schedules in PostgreSQL."""

from seamline_postgres._journal import PostgresJournal
from seamline_postgres._plugin import Postgres

__all__ = ["Postgres", "PostgresJournal"]
