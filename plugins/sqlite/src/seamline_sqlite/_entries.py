"""Where a session's entries are kept.

A small commit goes to `entries`, a row for each entry, which is the cheapest write. From there, entries are packed into
`blocks`, from which they can be erased without a trace. A block has the id of its last entry. So `entries` stays
small, and a deletion can afford to empty it, which wipes all its pages.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence

from seamline_sqlite._failures import Damaged
from seamline_sqlite._records import PAGE, SPAN, Sealed, block, frame, span_of, unframe

BLOCK_BYTES = 16_000
PACK_BYTES = 256_000


def add(db: sqlite3.Connection, session: int, start: int, records: Sequence[Sealed]) -> None:
    rows = [(place, *record) for place, record in enumerate(records, session * SPAN + start)]
    if sum(len(body) for _, body in records) < BLOCK_BYTES:
        db.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)
    else:
        _add_blocks(db, [(place, crc, body.encode()) for place, crc, body in rows])


def fetch(db: sqlite3.Connection, session: int, start: int, length: int) -> list[Sealed]:
    """The entries from `start` on, of a session that has `length`."""
    if start >= length:
        return []
    query = """
        SELECT id, crc, body FROM entries WHERE id BETWEEN :first AND :last
        UNION ALL SELECT id, NULL, body FROM blocks WHERE id BETWEEN :first AND :last ORDER BY id"""
    first, last = span_of(session, start)
    found: list[Sealed] = []
    for place, crc, body in db.execute(query, {"first": first, "last": last}).fetchall():
        if crc is None:
            found += unframe(body)[-(place - first + 1) :]  # the first block may begin before `start`
        else:
            found.append((crc, body))
    if len(found) != length - start:
        raise Damaged("entries of a session are missing")
    return found


def pack_if_many(db: sqlite3.Connection) -> None:
    """Few entries would make small blocks, which are mostly padding."""
    (size,) = db.execute("SELECT total(length(body) + 20) FROM (SELECT body FROM entries LIMIT 5000)").fetchone()
    if size >= PACK_BYTES:
        pack(db, 3 * PACK_BYTES)


def pack(db: sqlite3.Connection, budget: int) -> bool:
    """Move about `budget` bytes into blocks. Returns whether `entries` is now empty and wiped."""
    rows: list[tuple[int, int, bytes]] = []
    cursor = db.execute("SELECT id, crc, CAST(body AS BLOB) FROM entries ORDER BY id")
    for row in cursor:
        if not rows or row[0] != rows[-1][0] + 1:  # a new block, with its padding
            budget -= PAGE
        rows.append(row)
        budget -= len(row[2])
        if budget <= 0:
            break
    is_last = cursor.fetchone() is None
    cursor.close()
    if is_last:
        db.execute("DELETE FROM entries")  # with no condition, SQLite also wipes the one page that stays
    else:
        db.execute("DELETE FROM entries WHERE id <= ?", (rows[-1][0],))
    _add_blocks(db, rows)
    return is_last


def _add_blocks(db: sqlite3.Connection, rows: Sequence[tuple[int, int, bytes]]) -> None:
    frames: list[bytes] = []
    size = 0
    for number, (place, crc, body) in enumerate(rows, 1):
        frames.append(frame(crc, body))
        size += len(body)
        next_follows = number < len(rows) and rows[number][0] == place + 1
        if size >= BLOCK_BYTES or not next_follows:
            db.execute("INSERT INTO blocks VALUES (?, ?)", (place, block(frames)))
            frames, size = [], 0
