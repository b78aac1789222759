"""The journal in a SQLite file, and the way to open any versioned SQLite file."""

from seamline_sqlite._journal import SqliteJournal
from seamline_sqlite._plugin import Sqlite
from seamline_sqlite._versioned import FileFormat, SqliteFile

__all__ = ["FileFormat", "Sqlite", "SqliteFile", "SqliteJournal"]
