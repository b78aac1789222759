"""Nodes' results, kept across runs in a SQLite file. It blocks, so it is used in steps, which run in threads."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seamline import Run
from seamline_graph._parts import WorkflowError

if TYPE_CHECKING:
    from seamline_sqlite import SqliteFile

_FORMAT_1 = (
    "CREATE TABLE results (tenant TEXT, key TEXT, value TEXT, made REAL, expires REAL, PRIMARY KEY (tenant, key))",
    "CREATE INDEX expiry ON results (expires)",
)
_TO_FORMAT_2 = tuple(f"ALTER TABLE results ADD COLUMN {column} TEXT" for column in ("session", "user", "graph", "node"))
_CHOSEN = (
    "tenant=:tenant AND (:user IS NULL OR user=:user) AND (:graph IS NULL OR graph=:graph) "
    "AND (:node IS NULL OR node=:node)"
)


@dataclass(frozen=True)
class CachedResult:
    """A node's result in the cache. Times are in seconds since the epoch. Format 1 did not record the names."""

    graph: str | None
    node: str | None
    user: str | None
    session_id: str | None
    made: float
    expires: float
    value: Any


class Cache:
    """The file of cached results. `node_cache` gives an agent's."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def get(self, tenant: str, key: str, seconds: float) -> list[Any]:
        """The result in a list, or an empty list."""
        with self._file.transaction(write=False) as database:
            query, now = "SELECT value FROM results WHERE tenant=? AND key=? AND expires>? AND made>?", time.time()
            return [json.loads(value) for (value,) in database.execute(query, (tenant, key, now, now - seconds))]

    def put(self, run: Run, key: str, value: Any, seconds: float, graph: str, node: str) -> None:
        now = time.time()
        row = (run.tenant, key, json.dumps(value), now, now + seconds, run.session_id, run.user, graph, node)
        with self._file.transaction() as database:
            database.execute("DELETE FROM results WHERE expires<=?", (now,))
            database.execute("INSERT OR REPLACE INTO results VALUES (?,?,?,?,?,?,?,?,?)", row)

    def results(
        self, *, tenant: str = "", user: str | None = None, graph: str | None = None, node: str | None = None
    ) -> list[CachedResult]:
        """A tenant's results that have not expired, the newest first: all, or those of a user, a graph or a node."""
        if not self._path.exists():
            return []
        query = (
            "SELECT graph, node, user, session, made, expires, value FROM results "
            f"WHERE {_CHOSEN} AND expires>:now ORDER BY made DESC"
        )
        chosen = {"tenant": tenant, "user": user, "graph": graph, "node": node, "now": time.time()}
        with self._file.transaction(write=False) as database:
            return [CachedResult(*row[:-1], value=json.loads(row[-1])) for row in database.execute(query, chosen)]  # type: ignore[misc]

    def clear(
        self, *, tenant: str = "", user: str | None = None, graph: str | None = None, node: str | None = None
    ) -> int:
        """Drop the results that `results` would list, and the expired ones like them. Gives their number."""
        if not self._path.exists():
            return 0
        chosen = {"tenant": tenant, "user": user, "graph": graph, "node": node}
        with self._file.transaction() as database:
            count = database.execute(f"DELETE FROM results WHERE {_CHOSEN}", chosen).rowcount
        if count:
            self._file.rewrite()
        return count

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
