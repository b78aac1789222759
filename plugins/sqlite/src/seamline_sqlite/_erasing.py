"""Deleting sessions.

One small commit takes a session out of sight. Its rows then go in steps, each of which gives its room back to the
disk, so that a deletion needs little free space and holds up no writer for long. Whoever next opens the journal
finishes the steps of a killed process.
"""

from __future__ import annotations

import sqlite3
from functools import partial
from pathlib import Path

from seamline import JournalError
from seamline_sqlite import _attachments, _entries, _search, _titles
from seamline_sqlite._database import Database
from seamline_sqlite._disk import free_bytes
from seamline_sqlite._failures import may_lack_room
from seamline_sqlite._format import ERASING
from seamline_sqlite._records import PAGE, span_of

LARGEST_STEP, SMALLEST_STEP = 512_000, 8_000  # bytes


def hide(db: sqlite3.Connection, tenant: str, name: str) -> None:
    """Take a session and its children out of sight. The names are escaped."""
    for column in ("name", "root"):
        query = (
            f"UPDATE sessions SET tenant = ?, name = id, root = NULL, owner = NULL WHERE tenant = ? AND {column} = ?"
        )
        db.execute(query, (ERASING, tenant, name))


async def is_unfinished(database: Database) -> bool:
    return bool(await database.rows("SELECT 1 FROM sessions WHERE tenant = ? LIMIT 1", ERASING))


async def finish(database: Database) -> None:
    """Remove the hidden sessions from the file and from its log. Those who ask at the same time share the work."""
    begun_before = database.wipes_begun
    async with database.wiping:
        if database.last_wipe_done <= begun_before:
            database.wipes_begun += 1
            await _wipe(database)
            database.last_wipe_done = database.wipes_begun


async def _wipe(database: Database) -> None:
    budget, done = LARGEST_STEP, False
    while not done:
        # A step needs room in the log, and perhaps as much again in the file.
        budget = max(min(budget, free_bytes(database.path) // 4), SMALLEST_STEP)
        try:
            # It counts as the largest step, so that each starts with a checkpoint and the log stays short.
            done = await database.write(partial(_step, budget=budget), LARGEST_STEP, adds=False)
            budget = min(2 * budget, LARGEST_STEP)
        except JournalError as error:
            if budget == SMALLEST_STEP or not may_lack_room(error.__cause__):
                raise
            budget = SMALLEST_STEP
    await database.maintain(partial(_make_shrinkable, path=database.path))
    await database.empty_log()


def _step(db: sqlite3.Connection, budget: int) -> bool:
    """Change about `budget` bytes of the file. Returns whether nothing is left to do."""
    (shrinks,) = db.execute("PRAGMA auto_vacuum").fetchone()
    (free_pages,) = db.execute("PRAGMA freelist_count").fetchone()
    if shrinks and free_pages:
        for _ in range(min(free_pages, budget // PAGE)):
            db.execute("PRAGMA incremental_vacuum(1)").fetchall()
        return False

    hidden = db.execute("SELECT id FROM sessions WHERE tenant = ? LIMIT 100", (ERASING,)).fetchall()
    if not hidden:
        return True
    # There may be no room in the log to overwrite one huge record. Its pages then go as the file shrinks.
    budget_is_ample = budget > SMALLEST_STEP
    if shrinks and not budget_is_ample:
        db.execute("PRAGMA secure_delete = FAST")
    try:
        for (session,) in hidden:
            budget = _remove_rows(db, session, budget)
            if budget <= 0:
                return False
        if not _entries.pack(db, budget):
            return False
        for (session,) in hidden:
            budget -= PAGE + _search.forget(db, session, keys_too=budget_is_ample)
            db.execute("DELETE FROM sessions WHERE id = ?", (session,))
            if budget <= 0:
                break
        return False
    finally:
        db.execute("PRAGMA secure_delete = ON")


def _remove_rows(db: sqlite3.Connection, session: int, budget: int) -> int:
    """Returns what is left of the budget. If anything is, the session has no rows left."""
    own, span = (session, session), span_of(session)
    for table, ids in (("blocks", span), ("entries", span), ("letters", span), ("metadata", own), ("snapshots", own)):
        query = f"SELECT id, length(body) FROM {table} WHERE id BETWEEN ? AND ? LIMIT ?"
        for row, size in db.execute(query, (*ids, budget // 16 + 1)).fetchall():
            db.execute(f"DELETE FROM {table} WHERE id = ?", (row,))
            budget -= size + 16
            if budget <= 0:
                return 0

    budget = _attachments.release(db, session, budget)
    if budget <= 0:
        return 0

    # These rows are short, but each may change a few pages of its own.
    query = "SELECT id, title FROM runs WHERE session = ? LIMIT ?"
    for run, title in db.execute(query, (session, budget // (2 * PAGE) + 1)).fetchall():
        _titles.erase(db, title)
        db.execute("DELETE FROM runs WHERE id = ?", (run,))
        budget -= 2 * PAGE
    if budget <= 0:
        return 0
    query = """
        DELETE FROM letter_keys
        WHERE session = :id AND key IN (SELECT key FROM letter_keys WHERE session = :id LIMIT :n)"""
    return budget - 64 * db.execute(query, {"id": session, "n": budget // 64 + 1}).rowcount


def _make_shrinkable(db: sqlite3.Connection, path: Path) -> None:
    """A file that began in format 1 must be rewritten once. Until there is room for that, it reuses its free pages."""
    (shrinks,) = db.execute("PRAGMA auto_vacuum").fetchone()
    query = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
    (pages_in_use,) = db.execute(query).fetchone()
    if shrinks or free_bytes(path) < 2.2 * pages_in_use * PAGE:  # for SQLite's copy, and for the log
        return
    db.execute("PRAGMA auto_vacuum = INCREMENTAL")
    try:
        db.execute("VACUUM")
    except sqlite3.Error as error:
        if not may_lack_room(error):  # its copy is made in the folder for temporary files
            raise
