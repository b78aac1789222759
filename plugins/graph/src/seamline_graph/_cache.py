"""Nodes' results, kept across runs in a SQLite file. It blocks, so it is used in steps, which run in threads."""

from __future__ import annotations

import hashlib
import inspect
import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seamline import Agent
from seamline_graph._parts import Edge, Node, WorkflowError
from seamline_graph._plan import Plan

if TYPE_CHECKING:
    import sqlite3

FORMAT = 1
_TABLES = (
    "CREATE TABLE results (tenant TEXT, key TEXT, value TEXT, made REAL, expires REAL, PRIMARY KEY (tenant, key))",
    "CREATE INDEX expiry ON results (expires)",
    f"PRAGMA user_version = {FORMAT}",
)


class Cache:
    def __init__(self, path: Path) -> None:
        self._path = path

    def get(self, tenant: str, key: str, seconds: float) -> list[Any]:
        """The result in a list, or an empty list."""
        with self._transaction() as database:
            query, now = "SELECT value FROM results WHERE tenant=? AND key=? AND expires>? AND made>?", time.time()
            return [json.loads(value) for (value,) in database.execute(query, (tenant, key, now, now - seconds))]

    def put(self, tenant: str, key: str, value: Any, seconds: float) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM results WHERE expires<=?", (now := time.time(),))
            row = (tenant, key, json.dumps(value), now, now + seconds)
            database.execute("INSERT OR REPLACE INTO results VALUES (?,?,?,?,?)", row)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        import sqlite3

        try:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            if not self._path.exists():
                self._path.touch(0o600)
            with closing(sqlite3.connect(self._path, timeout=30, isolation_level=None)) as database:
                database.execute("BEGIN IMMEDIATE")
                (version,) = database.execute("PRAGMA user_version").fetchone()
                if version > FORMAT:
                    raise WorkflowError(
                        f"The cache {self._path} has format {version}, and this version reads {FORMAT}. "
                        "Upgrade seamline-graph, or set graph.cache_path to another file."
                    )
                if not version and database.execute("SELECT 1 FROM sqlite_master").fetchone():
                    raise WorkflowError(f"{self._path} is another program's database. Set graph.cache_path.")
                for statement in () if version else _TABLES:
                    database.execute(statement)
                yield database
                database.execute("COMMIT")
        except (OSError, sqlite3.Error) as error:
            raise WorkflowError(f"Cannot use the cache {self._path}: {error}. Set graph.cache_path.") from error


def fingerprint(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, default=_identity, sort_keys=True).encode()).hexdigest()


def _identity(value: Any) -> Any:
    """What a result depends on besides its input, the same in every process."""
    match value:
        case Node():
            return [value.name, value.work, value.prompt, value.into, value.each]
        case Edge():
            return [value.targets, value.rules or getattr(value.choose, "function", value.choose)]
        case Plan():
            return [value.name, value.input, value.output, value.state, value.nodes, value.edges, value.conditions]
        case Agent():
            return value.describe(unused=False)
        case partial():
            return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    found: list[Any] = [getattr(value, "__qualname__", type(value).__qualname__)]
    with suppress(OSError, TypeError):
        found.append(inspect.getsource(value if inspect.isroutine(value) else type(value)))
    held = list(getattr(value, "__dict__", {}).values())
    if inspect.isfunction(value):
        held += [value.__code__.co_code.hex(), *value.__code__.co_consts, *(value.__defaults__ or ())]
        with suppress(ValueError):
            held += [cell.cell_contents for cell in value.__closure__ or ()]
    return [*found, *(item for item in held if isinstance(item, str | int | float))]
