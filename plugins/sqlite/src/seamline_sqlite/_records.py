"""How names and records are written in the file. Any change here needs a new format.

SQLite overwrites a row that is deleted. But it also moves rows between pages, and may leave a copy in the unused part
of the old page, which only rewriting the whole file would remove. What never moves is the part of a long row that
overflows its page. So text that must be erasable is kept in blocks: rows that are padded until all their text
overflows.
"""

from __future__ import annotations

import sqlite3
import zlib
from collections.abc import Iterable

from seamline_sqlite._failures import Damaged

Sealed = tuple[int, str]  # a checksum, and the text that it covers

PAGE = 1024  # most commits are smaller still, and each rewrites its pages
SPAN = 1 << 32  # an entry's or letter's id is its session's id times this, plus its position, so they need no index

# SQLite's file format: a long row keeps 103 bytes in its page and the rest in overflow pages of 1,020 bytes each. But
# if the last of those would hold 886 bytes or less, it keeps that many more in its page.
_IN_PAGE, _OVERFLOW, _LAST_OVERFLOW = 103, PAGE - 4, 950
_END = b"\x1f"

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


def seal(body: str) -> Sealed:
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


def span_of(session: int, start: int = 0) -> tuple[int, int]:
    """The first and the last id of a session's entries or letters."""
    return session * SPAN + min(start, SPAN), (session + 1) * SPAN - 1


def frame(crc: int, body: bytes) -> bytes:
    """A sealed record as a block holds it."""
    return b"%08x%b%b" % (crc, body, _END)


def framed(text: str) -> bytes:
    crc, body = seal(text)
    return frame(crc, body.encode())


def block(frames: Iterable[bytes]) -> bytes:
    """The body of a row (id, body) whose records all lie in overflow pages."""
    text = b"".join(frames)
    return b" " * _IN_PAGE + text + b" " * ((_LAST_OVERFLOW - len(text)) % _OVERFLOW)


def unframe(body: bytes) -> list[Sealed]:
    """The records of a block, or of frames without padding."""
    try:
        *frames, padding = body.lstrip(b" ").split(_END)
        if padding.strip(b" ") or not frames:
            raise ValueError("it is cut short")
        return [(int(one[:8], 16), one[8:].decode()) for one in frames]
    except (ValueError, TypeError, AttributeError) as error:
        raise Damaged("a block of records cannot be read") from error


def text_of(body: bytes) -> str:
    """The text of a block that has one record."""
    return unseal(*unframe(body)[0])


def get_text(db: sqlite3.Connection, table: str, key: int) -> str | None:
    found = db.execute(f"SELECT body FROM {table} WHERE id = ?", (key,)).fetchone()
    return text_of(found[0]) if found else None


def put_text(db: sqlite3.Connection, table: str, key: int, text: str) -> None:
    db.execute(f"INSERT OR REPLACE INTO {table} VALUES (?, ?)", (key, block([framed(text)])))
