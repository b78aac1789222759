"""The journal's tables. Never edit a released step: add the next one, and a fixture."""

from __future__ import annotations

import sqlite3
from contextlib import suppress

from seamline import JournalError
from seamline.journal import RunInfo
from seamline_sqlite import _titles
from seamline_sqlite._failures import Damaged
from seamline_sqlite._records import PAGE, SPAN, block, frame, put_text, seal, unseal
from seamline_sqlite._versioned import FileFormat

ERASING = "\x01"  # the tenant of a deleted session whose rows are still being removed; no escaped name is this

_FORMAT_1 = (
    """CREATE TABLE sessions (
        id INTEGER PRIMARY KEY, tenant TEXT NOT NULL, name TEXT NOT NULL, root TEXT,
        created REAL NOT NULL, updated REAL NOT NULL, length INTEGER NOT NULL, metadata TEXT NOT NULL DEFAULT '{}',
        UNIQUE (tenant, name))""",
    "CREATE TABLE entries (id INTEGER PRIMARY KEY, crc INTEGER NOT NULL, body TEXT NOT NULL)",
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY, tenant TEXT NOT NULL, name TEXT NOT NULL, session INTEGER NOT NULL,
        status TEXT NOT NULL, crc INTEGER NOT NULL, body TEXT NOT NULL,
        UNIQUE (tenant, name))""",
    "CREATE INDEX runs_of_session ON runs (session)",
    """CREATE TABLE letters (
        id INTEGER PRIMARY KEY, session INTEGER NOT NULL, key TEXT NOT NULL, crc INTEGER NOT NULL, body TEXT NOT NULL,
        UNIQUE (session, key))""",
    """CREATE TABLE leases (
        fence INTEGER PRIMARY KEY AUTOINCREMENT, tenant TEXT NOT NULL, name TEXT NOT NULL,
        owner TEXT NOT NULL, pid INTEGER NOT NULL, expires REAL NOT NULL,
        UNIQUE (tenant, name))""",
)

# Each table of (id, body) but `titles` holds blocks: see _records.py.
_FORMAT_2 = (
    "ALTER TABLE sessions RENAME TO old_sessions",
    "ALTER TABLE runs RENAME TO old_runs",
    "ALTER TABLE letters RENAME TO old_letters",
    "DROP INDEX runs_of_session",
    # `stale` is 0 while the search index has all of the session. Each new title gives it another value.
    """CREATE TABLE sessions (
        id INTEGER PRIMARY KEY, tenant TEXT NOT NULL, name TEXT NOT NULL, root TEXT,
        created REAL NOT NULL, updated REAL NOT NULL, length INTEGER NOT NULL, stale INTEGER NOT NULL DEFAULT 1,
        owner TEXT, UNIQUE (tenant, name))""",
    "CREATE INDEX sessions_of_root ON sessions (tenant, root) WHERE root IS NOT NULL",
    "CREATE INDEX sessions_of_owner ON sessions (tenant, owner) WHERE owner IS NOT NULL",
    "CREATE INDEX stale_sessions ON sessions (tenant) WHERE stale",
    "CREATE TABLE metadata (id INTEGER PRIMARY KEY, body BLOB NOT NULL)",
    "CREATE TABLE snapshots (id INTEGER PRIMARY KEY, body BLOB NOT NULL)",
    "CREATE TABLE blocks (id INTEGER PRIMARY KEY, body BLOB NOT NULL)",
    "CREATE TABLE attachments (id INTEGER PRIMARY KEY, body BLOB NOT NULL)",
    """CREATE TABLE attachment_uses (
        session INTEGER, digest TEXT, attachment INTEGER NOT NULL, PRIMARY KEY (session, digest)) WITHOUT ROWID""",
    "CREATE INDEX uses_of_attachment ON attachment_uses (digest)",
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY, tenant TEXT NOT NULL, name TEXT NOT NULL, session INTEGER NOT NULL,
        status TEXT NOT NULL, crc INTEGER NOT NULL, body TEXT NOT NULL, title INTEGER,
        UNIQUE (tenant, name))""",
    "CREATE INDEX runs_of_session ON runs (session)",
    "CREATE INDEX unfinished_runs ON runs (tenant, status) WHERE status != 'completed'",
    "CREATE TABLE titles (id INTEGER PRIMARY KEY, body BLOB NOT NULL)",
    "CREATE TABLE blank_titles (size INTEGER, id INTEGER, PRIMARY KEY (size, id)) WITHOUT ROWID",
    "CREATE TABLE letters (id INTEGER PRIMARY KEY, body BLOB NOT NULL)",
    """CREATE TABLE letter_keys (
        session INTEGER, key TEXT, letter INTEGER NOT NULL, PRIMARY KEY (session, key)) WITHOUT ROWID""",
    "CREATE TABLE vocabularies (id INTEGER PRIMARY KEY, body BLOB NOT NULL)",
    """CREATE TABLE indexed (
        place INTEGER PRIMARY KEY, session INTEGER NOT NULL UNIQUE, tenant TEXT NOT NULL, length INTEGER NOT NULL)""",
    "CREATE VIRTUAL TABLE fragments USING fts5 (keys, content='', detail=none, columnsize=0, tokenize=ascii)",
)


def _to_format_2(db: sqlite3.Connection) -> None:
    """Entries stay where they are. Titles, metadata and letters move to where they can be erased."""
    for statement in _FORMAT_2:
        db.execute(statement)

    kept = "id, tenant, name, root, created, updated, length"
    db.execute(f"INSERT INTO sessions ({kept}) SELECT {kept} FROM old_sessions")
    for session, metadata in db.execute("SELECT id, metadata FROM old_sessions WHERE metadata != '{}'"):
        put_text(db, "metadata", session, metadata)

    for *columns, crc, body in db.execute("SELECT * FROM old_runs"):
        title = None
        with suppress(Damaged, ValueError):  # a damaged row stays as it is, and is reported when it is read
            run = RunInfo.from_json(unseal(crc, body))
            title = _titles.keep(db, run.title)
            crc, body = seal(run.replace(title="").to_json())
        db.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*columns, crc, body, title))

    letters = """
        SELECT session, key, row_number() OVER (PARTITION BY session ORDER BY id) - 1, crc, CAST(body AS BLOB)
        FROM old_letters"""
    for session, key, position, crc, body in db.execute(letters):
        letter = session * SPAN + position
        db.execute("INSERT INTO letters VALUES (?, ?)", (letter, block([frame(crc, body)])))
        db.execute("INSERT INTO letter_keys VALUES (?, ?, ?)", (session, key, letter))

    for table in ("old_sessions", "old_runs", "old_letters"):
        db.execute(f"DROP TABLE {table}")


JOURNAL = FileFormat(
    noun="journal",
    package="seamline-sqlite",
    elsewhere="choose another file with the option sqlite.path or with SEAMLINE_HOME",
    error=JournalError,
    application_id=int.from_bytes(b"Seam"),
    steps=(_FORMAT_1, _to_format_2),
    wal=True,
    new_file_settings=(f"page_size = {PAGE}", "auto_vacuum = INCREMENTAL"),
)
