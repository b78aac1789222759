"""The titles of runs, which are too short and too many for a block each.

Their table only grows at its end, so SQLite never moves its rows. A title is erased by blanking it in place, and the
next title of that size takes its row.
"""

from __future__ import annotations

import json
import sqlite3

from seamline_sqlite._records import framed, text_of

_SIZES = 32  # sizes are multiples of this, so that a blank row soon fits


def keep(db: sqlite3.Connection, title: str) -> int | None:
    """The id of a row that now holds the title."""
    if not title:
        return None
    body = framed(json.dumps(title))
    body += b" " * (-len(body) % _SIZES)
    blank = db.execute("SELECT id FROM blank_titles WHERE size = ? LIMIT 1", (len(body),)).fetchone()
    if not blank:
        return db.execute("INSERT INTO titles (body) VALUES (?)", (body,)).lastrowid
    db.execute("DELETE FROM blank_titles WHERE size = ? AND id = ?", (len(body), blank[0]))
    db.execute("UPDATE titles SET body = ? WHERE id = ?", (body, blank[0]))
    return int(blank[0])


def erase(db: sqlite3.Connection, row: int | None) -> None:
    db.execute("UPDATE titles SET body = zeroblob(length(body)) WHERE id = ?", (row,))
    db.execute("INSERT INTO blank_titles SELECT length(body), id FROM titles WHERE id = ?", (row,))


def title_in(body: bytes | None) -> str:
    return "" if body is None else str(json.loads(text_of(body)))
