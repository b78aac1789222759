"""The search index. A search first indexes what is new, so that a commit pays nothing for it.

Each session is one row of the full-text table `fragments`. Its row number is its `place`, which is the higher the later
the session was written. So a search reads the index backwards, and stops when it has enough.
"""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from seamline.entries import Entry
from seamline_sqlite import _entries
from seamline_sqlite._database import Database
from seamline_sqlite._failures import Damaged
from seamline_sqlite._format import ERASING
from seamline_sqlite._records import Sealed, escape, get_text, put_text, text_of, unescape
from seamline_sqlite.vocabulary import Query, extended, keys_of

BATCH = 25  # sessions in one commit


@dataclass
class _Stale:
    """A session as it was when the search began, and what the index lacks of it."""

    session: int
    created: float
    length: int
    stale: int
    records: Sequence[Sealed] = ()
    metadata: str = "{}"
    vocabulary: str = ""
    keys: str = ""


async def catch_up(database: Database, tenant: str) -> None:
    query = """
        SELECT id, created, length, stale FROM sessions INDEXED BY stale_sessions
        WHERE tenant = ? AND stale ORDER BY updated, id"""
    rows = await database.rows(query, escape(tenant), thread=True)
    for first in range(0, len(rows), BATCH):
        batch = [_Stale(*row) for row in rows[first : first + BATCH]]
        await database.read(partial(_read_news, batch=batch), thread=True)
        await database.in_thread(partial(_digest, database, tenant, batch))
        size = sum(len(stale.keys) + len(stale.vocabulary) for stale in batch)
        await database.write(partial(_store, tenant=tenant, batch=batch), size, thread=True)


def find(db: sqlite3.Connection, tenant: str, words: Sequence[str], count: int) -> list[str]:
    """The ids of the `count` last written sessions that hold the words."""
    query = Query(tenant, words)
    candidates = """
        SELECT name, body FROM fragments
        CROSS JOIN indexed ON place = fragments.rowid
        CROSS JOIN sessions ON sessions.id = session
        CROSS JOIN vocabularies ON vocabularies.id = session
        WHERE fragments MATCH ? AND sessions.tenant = ? ORDER BY fragments.rowid DESC"""
    expression = f"({_tokens(query.keys)}) OR ({_tokens(query.large_keys)})"
    found: list[str] = []
    with closing(db.execute(candidates, (expression, escape(tenant)))) as rows:
        for name, body in rows:
            if len(found) >= count:
                break
            if query.matches(text_of(body)):
                found.append(unescape(name))
    return found


def find_for(db: sqlite3.Connection, tenant: str, user: str, words: Sequence[str], count: int) -> list[str]:
    """As `find`, among one user's sessions. They are few, so their vocabularies are tried one by one."""
    query = Query(tenant, words)
    owned = "SELECT id, name FROM sessions WHERE tenant = ? AND owner = ? ORDER BY updated DESC, id DESC"
    found: list[str] = []
    for session, name in db.execute(owned, (escape(tenant), escape(user))).fetchall():
        if len(found) < count and query.matches(get_text(db, "vocabularies", session) or ""):
            found.append(unescape(name))
    return found


def forget(db: sqlite3.Connection, session: int, *, keys_too: bool = True) -> int:
    """Take a session out of the index. Returns about how many bytes that changes.

    Removing its keys takes room. Any that stay behind only make a search check one session more.
    """
    found = db.execute("SELECT place, tenant FROM indexed WHERE session = ?", (session,)).fetchone()
    if not found:
        return 0
    place, tenant = found
    keys = ""
    if keys_too:
        with suppress(Damaged):
            keys = _tokens(keys_of(unescape(tenant), get_text(db, "vocabularies", session) or ""))
            db.execute("INSERT INTO fragments (fragments, rowid, keys) VALUES ('delete', ?, ?)", (place, keys))
    db.execute("DELETE FROM indexed WHERE session = ?", (session,))
    db.execute("DELETE FROM vocabularies WHERE id = ?", (session,))
    return 2 * len(keys)


def _tokens(keys: Sequence[int]) -> str:
    return " ".join([f"{key:x}" for key in keys])


def _look_again(db: sqlite3.Connection, stale: _Stale) -> tuple[int, int | None, int] | None:
    """The session's length, its place, and the length that is indexed. None if it was deleted meanwhile."""
    query = """
        SELECT sessions.length, place, coalesce(indexed.length, 0) FROM sessions LEFT JOIN indexed ON session = id
        WHERE id = ? AND created = ? AND sessions.tenant != ?"""
    found: tuple[int, int | None, int] | None = db.execute(query, (stale.session, stale.created, ERASING)).fetchone()
    return found


def _read_news(db: sqlite3.Connection, batch: Sequence[_Stale]) -> None:
    for stale in batch:
        found = _look_again(db, stale)
        if found:
            length, _, known = found
            stale.records = _entries.fetch(db, stale.session, known, length)
            stale.metadata = get_text(db, "metadata", stale.session) or "{}"
            stale.vocabulary = get_text(db, "vocabularies", stale.session) or ""


def _digest(database: Database, tenant: str, batch: Sequence[_Stale]) -> None:
    """This is most of the work, so it holds no lock."""
    for stale in batch:
        title = str(json.loads(stale.metadata).get("title", ""))
        stale.vocabulary = extended(stale.vocabulary, database.revive(Entry, stale.records), title)
        stale.keys = _tokens(keys_of(tenant, stale.vocabulary))


def _store(db: sqlite3.Connection, tenant: str, batch: Sequence[_Stale]) -> None:
    for stale in batch:
        found = _look_again(db, stale)
        if not found:
            continue
        _, place, known = found
        still_stale = db.execute("SELECT stale FROM sessions WHERE id = ?", (stale.session,)).fetchone()[0]
        if known > stale.length or not still_stale:  # another search came first
            continue
        if known < stale.length:  # otherwise only its title changed, and it keeps its place
            place = None
        forget(db, stale.session)
        row = (place, stale.session, escape(tenant), stale.length)
        place = db.execute("INSERT INTO indexed VALUES (?, ?, ?, ?)", row).lastrowid
        db.execute("INSERT INTO fragments (rowid, keys) VALUES (?, ?)", (place, stale.keys))
        put_text(db, "vocabularies", stale.session, stale.vocabulary)
        query = "UPDATE sessions SET stale = 0 WHERE id = ? AND length = ? AND stale = ?"
        db.execute(query, (stale.session, stale.length, stale.stale))
