"""The default index: one SQLite file for each user of a tenant, and one for what has no user."""

from __future__ import annotations

import json
import sqlite3
import time
from array import array
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from seamline import ConfigError
from seamline_memory._files import LOCK_SECONDS
from seamline_memory._items import Filter, Item, Place, storable
from seamline_memory._keywords import TOKENIZER, expressions, indexed
from seamline_sqlite import FileFormat, SqliteFile

PURGE_SECONDS = 3600  # erasing rewrites the keyword index, so expired memories go in batches
_SCHEMA = (
    """CREATE TABLE items (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, place TEXT NOT NULL, text TEXT NOT NULL,
    kind TEXT NOT NULL, tags TEXT NOT NULL, source TEXT NOT NULL, created REAL, expires REAL, pinned INTEGER NOT NULL,
    superseded_by TEXT)""",
    "CREATE INDEX pinned ON items (place) WHERE pinned",
    "CREATE INDEX expiring ON items (expires) WHERE expires IS NOT NULL",
    "CREATE INDEX superseded ON items (superseded_by) WHERE superseded_by IS NOT NULL",
    f'CREATE VIRTUAL TABLE words USING fts5 (text, tokenize="{TOKENIZER}")',
    "CREATE TABLE vectors (number INTEGER, space TEXT, vector BLOB NOT NULL, PRIMARY KEY (number, space))",
    """CREATE TRIGGER erased AFTER DELETE ON items BEGIN
    DELETE FROM words WHERE rowid = old.number; DELETE FROM vectors WHERE number = old.number; END""",
)
_FORMAT = FileFormat(
    noun="memory archive",
    package="seamline-memory",
    elsewhere="set the option memory.folder",
    error=ConfigError,
    application_id=0x534D4D59,
    steps=[_SCHEMA],
)
_COLUMNS = "id, place, items.text, kind, tags, source, created, expires, pinned, superseded_by"


class SqliteIndex:
    """It keeps no write-ahead log, which would hold erased text, and it makes no file until there is a write."""

    def __init__(self, path: Path) -> None:
        self._file = SqliteFile(path, _FORMAT, busy_seconds=LOCK_SECONDS, keep_open=True)

    def close(self) -> None:
        """A later use opens it again."""
        self._file.close()

    def put(self, place: Place, items: Sequence[Item]) -> None:
        with self._file.transaction() as db:
            if db.execute("SELECT 1 FROM items WHERE expires <= ?", [time.time() - PURGE_SECONDS]).fetchone():
                db.execute("DELETE FROM items WHERE expires <= ?", [time.time()])
                _drop_dead_words(db)
            for item in items:
                db.execute("DELETE FROM items WHERE id = ?", [item.id])
                times = [moment and moment.timestamp() for moment in (item.created, item.expires)]
                row = [item.id, _key(place), item.text, item.kind, json.dumps(item.tags), item.source, *times]
                marks = [item.pinned, item.superseded_by]
                number = db.execute("INSERT INTO items VALUES (NULL,?,?,?,?,?,?,?,?,?,?)", row + marks).lastrowid
                words = indexed(" ".join([item.text, *item.tags]))
                db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", [number, words])

    def erase(self, places: Sequence[Place], ids: Sequence[str]) -> None:
        where, values = _conditions(places, Filter(history=True))
        with self._file.transaction() as db:
            if db.executemany(f"DELETE FROM items WHERE {where} AND id = ?", [[*values, id] for id in ids]).rowcount:
                _drop_dead_words(db)

    def select(self, places: Sequence[Place], only: Filter, limit: int | None = None) -> list[Item]:
        where, values = _conditions(places, only)
        query = f"SELECT {_COLUMNS} FROM items WHERE {where} ORDER BY created DESC, number DESC LIMIT ?"
        return self._items(query, [*values, -1 if limit is None else limit])

    def places(self, tenant: str, user: str, sources: Collection[str] | None = None) -> list[Place]:
        """Those that hold something from these sources, or anything at all."""
        if not self._file.path.exists():
            return []
        with self._file.transaction(write=False) as db:
            rows = db.execute("SELECT DISTINCT place, source FROM items").fetchall()
        keys = dict.fromkeys(key for key, source in rows if sources is None or source in sources)
        return [Place(tenant, key.partition(":")[0], key.partition(":")[2], user) for key in keys]

    def empty(self) -> None:
        with self._file.transaction() as db:
            db.execute("DELETE FROM items")
            _drop_dead_words(db)
        self.rewrite()

    def rewrite(self) -> None:
        self._file.rewrite()

    def search(self, places: Sequence[Place], query: str, only: Filter, limit: int) -> list[Item]:
        where, values = _conditions(places, only)
        # The cross join has FTS5 rank first, so that only the best rows are looked up.
        tables = "words CROSS JOIN items ON number = words.rowid"
        select = f"SELECT {_COLUMNS} FROM {tables} WHERE words MATCH ? AND {where} ORDER BY rank LIMIT ?"
        for expression in expressions(query):
            if found := self._items(select, [expression, *values, limit]):
                return found
        return []

    def unembedded(self, places: Sequence[Place], space: str, limit: int) -> list[Item]:
        where, values = _conditions(places, Filter())
        lacks = "NOT EXISTS (SELECT 1 FROM vectors WHERE vectors.number = items.number AND space = ?)"
        query = f"SELECT {_COLUMNS} FROM items WHERE {lacks} AND {where} ORDER BY number DESC LIMIT ?"
        return self._items(query, [space, *values, limit])

    def put_vectors(self, space: str, vectors: Mapping[str, Sequence[float]]) -> None:
        rows = [(space, array("f", vector).tobytes(), id) for id, vector in vectors.items()]
        with self._file.transaction() as db:
            db.executemany("INSERT OR REPLACE INTO vectors SELECT number, ?, ? FROM items WHERE id = ?", rows)

    def nearest(
        self, places: Sequence[Place], space: str, vector: Sequence[float], only: Filter, limit: int
    ) -> list[tuple[Item, float]]:
        import numpy as np

        where, values = _conditions(places, only)
        query = f"SELECT id, vector FROM items JOIN vectors USING (number) WHERE space = ? AND {where}"
        wanted, best = np.asarray(vector, np.float32), list[tuple[float, str]]()
        if not self._file.path.exists():
            return []
        with self._file.transaction(write=False) as db:
            cursor = db.execute(query, [space, *values])
            while rows := cursor.fetchmany(2048):
                scores = np.frombuffer(b"".join([row[1] for row in rows]), np.float32).reshape(len(rows), -1) @ wanted
                best += [(float(scores[n]), rows[n][0]) for n in np.argsort(-scores)[:limit]]
        ranked = sorted(best, reverse=True)[:limit]
        return [(item, score) for score, id in ranked for item in self.select(places, Filter(id=id, history=True))]

    def _items(self, query: str, values: Sequence[object]) -> list[Item]:
        if not self._file.path.exists():
            return []
        with self._file.transaction(write=False) as db:
            return [_item(*row) for row in db.execute(query, values).fetchall()]


def _drop_dead_words(db: sqlite3.Connection) -> None:
    """FTS5 keeps a deleted row's words until its segments are merged."""
    db.execute("INSERT INTO words (words) VALUES ('optimize')")


def _key(place: Place) -> str:
    return storable(f"{place.scope}:{place.name}")


def _conditions(places: Sequence[Place], only: Filter) -> tuple[str, list[object]]:
    tests, values = [f"place IN ({','.join('?' * len(places))})"], list[object](map(_key, places))
    for test, value in (
        ("id = ?", only.id),
        ("kind = ?", only.kind),
        ("source = ?", only.source),
        ("superseded_by = ?", only.superseded_by),
        ("? IN (SELECT value FROM json_each(tags))", only.tag),
        ("superseded_by IS NULL AND (expires IS NULL OR expires > ?)", None if only.history else time.time()),
    ):
        if value is not None:
            tests.append(test)
            values.append(storable(value) if isinstance(value, str) else value)
    if only.pinned is not None:
        tests.append("pinned" if only.pinned else "NOT pinned")
    return " AND ".join(tests), values


def _item(id: str, place: Any, text: str, kind: str, tags: str, source: str, *rest: Any) -> Item:
    created, expires = (None if at is None else datetime.fromtimestamp(at, UTC) for at in rest[:2])
    scope = place.partition(":")[0]
    return Item(id, text, scope, kind, tuple(json.loads(tags)), source, created, expires, bool(rest[2]), rest[3])
