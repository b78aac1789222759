"""Where large attachments are kept: each in one block, for as long as any session uses it."""

from __future__ import annotations

import sqlite3
import zlib
from collections.abc import Mapping, Sequence

from seamline_sqlite._failures import Damaged
from seamline_sqlite._records import Sealed, block, frame, text_of, unseal
from seamline_sqlite.attachments import digests_in, joined


def keep(db: sqlite3.Connection, session: int, attachments: Mapping[str, str]) -> None:
    for digest, data in attachments.items():
        found = db.execute("SELECT attachment FROM attachment_uses WHERE digest = ? LIMIT 1", (digest,)).fetchone()
        if found:
            (row,) = found
        else:
            body = data.encode()
            query = "INSERT INTO attachments (body) VALUES (?)"
            row = db.execute(query, (block([frame(zlib.crc32(body), body)]),)).lastrowid
        db.execute("INSERT OR IGNORE INTO attachment_uses VALUES (?, ?, ?)", (session, digest, row))


def filled_text(db: sqlite3.Connection, session: int, text: str) -> str:
    """A session's text with its attachments put back."""
    query = "SELECT body FROM attachment_uses JOIN attachments ON id = attachment WHERE session = ? AND digest = ?"
    attachments = {}
    for digest in set(digests_in(text)):
        found = db.execute(query, (session, digest)).fetchone()
        if not found:
            raise Damaged("an attachment is missing")
        attachments[digest] = text_of(found[0])
    return joined(text, attachments)


def filled(db: sqlite3.Connection, session: int, records: Sequence[Sealed]) -> Sequence[Sealed]:
    """A session's records with their attachments put back."""
    if not (records and db.execute("SELECT 1 FROM attachment_uses WHERE session = ? LIMIT 1", (session,)).fetchone()):
        return records
    whole = []
    for record in records:
        if isinstance(record[1], str) and digests_in(record[1]):
            text = filled_text(db, session, unseal(*record))
            whole.append((zlib.crc32(text.encode()), text))
        else:
            whole.append(record)
    return whole


def release(db: sqlite3.Connection, session: int, budget: int) -> int:
    """Erase what only this session uses. Returns what is left of the budget; if anything is, it uses nothing."""
    uses = db.execute("SELECT digest, attachment FROM attachment_uses WHERE session = ?", (session,)).fetchall()
    for digest, row in uses:
        db.execute("DELETE FROM attachment_uses WHERE session = ? AND digest = ?", (session, digest))
        budget -= 2 * len(digest)
        if not db.execute("SELECT 1 FROM attachment_uses WHERE digest = ? LIMIT 1", (digest,)).fetchone():
            (size,) = db.execute("SELECT total(length(body)) FROM attachments WHERE id = ?", (row,)).fetchone()
            db.execute("DELETE FROM attachments WHERE id = ?", (row,))
            budget -= int(size)
        if budget <= 0:
            return 0
    return budget
