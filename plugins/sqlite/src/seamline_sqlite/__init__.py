"""The journal in a SQLite file."""

from seamline_sqlite._journal import SqliteJournal
from seamline_sqlite._plugin import Sqlite

__all__ = ["Sqlite", "SqliteJournal"]
