"""Nodes' results, kept across runs in a SQLite file. It blocks, so it is used in steps, which run in threads."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seamline_graph._parts import WorkflowError

if TYPE_CHECKING:
    from seamline_sqlite import SqliteFile

_FORMAT_1 = (
    "CREATE TABLE results (tenant TEXT, key TEXT, value TEXT, made REAL, expires REAL, PRIMARY KEY (tenant, key))",
    "CREATE INDEX expiry ON results (expires)",
)
_TO_FORMAT_2 = ("ALTER TABLE results ADD COLUMN session TEXT",)


class Cache:
    def __init__(self, path: Path) -> None:
        self._path = path

    def get(self, tenant: str, key: str, seconds: float) -> list[Any]:
        """The result in a list, or an empty list."""
        with self._file.transaction(write=False) as database:
            query, now = "SELECT value FROM results WHERE tenant=? AND key=? AND expires>? AND made>?", time.time()
            return [json.loads(value) for (value,) in database.execute(query, (tenant, key, now, now - seconds))]

    def put(self, tenant: str, key: str, value: Any, seconds: float, session_id: str) -> None:
        with self._file.transaction() as database:
            database.execute("DELETE FROM results WHERE expires<=?", (now := time.time(),))
            row = (tenant, key, json.dumps(value), now, now + seconds, session_id)
            database.execute("INSERT OR REPLACE INTO results VALUES (?,?,?,?,?,?)", row)

    def erase(self, tenant: str, session_ids: Sequence[str]) -> None:
        """Drop the results that these sessions made, and those of format 1, which may be any session's."""
        if self._path.exists():
            with self._file.transaction() as database:
                query = "DELETE FROM results WHERE tenant=? AND (session=? OR session IS NULL)"
                database.executemany(query, [(tenant, session_id) for session_id in session_ids])

    @cached_property
    def _file(self) -> SqliteFile:
        from seamline_sqlite import FileFormat, SqliteFile  # most workflows cache nothing

        file_format = FileFormat(
            noun="cache",
            package="seamline-graph",
            elsewhere="set the option graph.cache_path",
            error=WorkflowError,
            application_id=0,  # format 1 has none
            steps=[_FORMAT_1, _TO_FORMAT_2],
        )
        return SqliteFile(self._path, file_format)
