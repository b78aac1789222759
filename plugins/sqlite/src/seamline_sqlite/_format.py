"""What is stored, and how. Any change here, or to a stored record, needs a new step and a new fixture."""

from __future__ import annotations

import zlib

from seamline import JournalError
from seamline_sqlite._failures import Damaged
from seamline_sqlite._versioned import FileFormat

SPAN = 1 << 32  # an entry's id is its session's id times this, plus its position, so that entries need no index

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

JOURNAL = FileFormat(
    noun="journal",
    package="seamline-sqlite",
    elsewhere="choose another file with the option sqlite.path or with SEAMLINE_HOME",
    error=JournalError,
    application_id=int.from_bytes(b"Seam"),
    steps=(_FORMAT_1,),
    wal=True,
    page_size=1024,  # most commits are smaller still, and each rewrites its pages
)

# Half of a record's JSON would be these phrases, so each is stored as a control character, which JSON never holds.
# Unlike compression, that leaves all that was said readable, for whoever searches the file for a secret.
_PHRASES = (
    ',"message":{"type":"message","role":"assistant","parts":[',
    ',"message":{"type":"message","role":"tool","parts":[{"type":"tool_result","content":[',
    ',"message":{"type":"message","role":"user","parts":[',
    ',"usage":{"type":"usage","input_tokens":',
    '{"type":"spent","at":',
    '{"type":"replied","at":',
    '{"type":"judged","at":',
    '{"type":"step_started","at":',
    '{"type":"step_finished","at":',
    '{"type":"message_added","at":',
    '{"type":"turn_ended","at":',
    '{"type":"recorded","at":',
    '{"type":"state_changed","at":',
    '{"type":"text","text":"',
    '{"type":"call","name":"',
    ',"output_tokens":',
    ',"cache_read_tokens":',
    ',"requests":1},"model":"',
    '","seconds":',
    '","arguments":{',
    '},"id":"',
    '"}],"call_id":"',
    '","name":"',
    '"}],"author":"',
    ',"subject":"',
    '","passed":["',
    ',"key":"',
    ',"plugin":"',
    '","',
)
_MARKS = tuple((phrase, chr(code)) for code, phrase in enumerate(_PHRASES, 1))


def escape(name: str) -> str:
    """Any string as printable ASCII, keeping its prefixes: SQLite refuses lone surrogates and may stop at NUL."""
    return name.encode("unicode_escape").decode()


def unescape(name: str) -> str:
    return name.encode().decode("unicode_escape")


def starting_with(prefix: str) -> tuple[str, str]:
    """The bounds of the escaped names that start with `prefix`."""
    return escape(prefix), escape(prefix) + "\x7f"


def seal(body: str) -> tuple[int, str]:
    """A record's JSON, shortened, after its checksum. SQLite alone would not notice a changed digit."""
    for phrase, mark in _MARKS:
        body = body.replace(phrase, mark)
    return zlib.crc32(body.encode()), body


def unseal(crc: object, body: object) -> str:
    if not isinstance(body, str) or zlib.crc32(body.encode()) != crc:
        raise Damaged("a record does not match its checksum")
    text = body
    for phrase, mark in _MARKS:
        if mark in text:
            text = text.replace(mark, phrase)
    return text
