"""What the holder of a lease can do, as SQL. Each write checks the fence in its own transaction."""

from __future__ import annotations

import json
import logging
import sqlite3
import time
from collections.abc import Collection, Sequence

import anyio

from seamline import JournalError
from seamline.entries import Entry
from seamline.journal import Lease, Letter, RunInfo, owner_of
from seamline_sqlite import _attachments, _entries, _erasing, _titles
from seamline_sqlite._database import Database
from seamline_sqlite._leases import Grant, Leases
from seamline_sqlite._records import block, escape, framed, put_text, seal, span_of, unframe, unseal
from seamline_sqlite.attachments import split

READER_SECONDS = 1  # how long a run waits for a reader that keeps erased text in the log
RECENT = 32  # entries


class Writer(Lease):
    def __init__(self, database: Database, leases: Leases, grant: Grant) -> None:
        self._database, self._leases, self._grant = database, leases, grant
        self._tenant, self._root = escape(grant.tenant), escape(grant.session_id)

    async def append(
        self, session_id: str, start: int, entries: Sequence[Entry], *, run: RunInfo | None = None, sync: bool = False
    ) -> None:
        tenant, name = self._tenant, escape(session_id)
        attachments: dict[str, str] = {}
        sealed = [seal(split(tenant, entry.to_json(), attachments)) for entry in entries]
        owner = escape(owner_of(entries))

        def commit(db: sqlite3.Connection) -> None:
            self._leases.check(db, self._grant)
            query = "SELECT id, root, length, stale FROM sessions WHERE tenant = ? AND name = ?"
            unwritten = (None, None if name == self._root else self._root, 0, True)
            session, root, length, stale = db.execute(query, (tenant, name)).fetchone() or unwritten
            if (name if root is None else root) != self._root or not 0 <= start <= length:
                raise JournalError(f"This lease cannot write position {start} of session {session_id!r}.")
            new = sealed[length - start :]
            if new:
                now = time.time()
                if session is None:
                    session = db.execute(
                        "INSERT INTO sessions (tenant, name, root, created, updated, length) VALUES (?, ?, ?, ?, ?, ?)",
                        (tenant, name, root, now, now, len(new)),
                    ).lastrowid
                else:
                    query = "UPDATE sessions SET length = ?, updated = ? WHERE id = ?"
                    db.execute(query, (length + len(new), now, session))
                if not stale:  # apart, since setting it writes a page of its index even if it does not change
                    db.execute("UPDATE sessions SET stale = 1 WHERE id = ?", (session,))
                if owner:
                    db.execute("UPDATE sessions SET owner = ? WHERE id = ? AND owner IS NULL", (owner, session))
                assert session
                _entries.add(db, session, length, new)
                _attachments.keep(db, session, attachments)
            if run and session:
                self._index(db, session, run)

        await self._database.write(commit, sum(len(body) for _, body in sealed) + sum(map(len, attachments.values())))
        if sync:
            await self._database.flush()

    def _index(self, db: sqlite3.Connection, session: int, run: RunInfo) -> None:
        key = self._tenant, escape(run.run_id)
        query = """
            SELECT session, title, titles.body FROM runs LEFT JOIN titles ON titles.id = title
            WHERE tenant = ? AND name = ?"""
        owner, title, title_body = db.execute(query, key).fetchone() or (session, None, None)
        if owner != session:
            raise JournalError(f"Another session has a run {run.run_id!r}. Choose another run id.")
        if _titles.title_in(title_body) != run.title:
            if title is not None:
                _titles.erase(db, title)
            title = _titles.keep(db, run.title)
        db.execute(
            "INSERT INTO runs (tenant, name, session, status, crc, body, title) VALUES (?, ?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (tenant, name) DO UPDATE "
            "SET status = excluded.status, crc = excluded.crc, body = excluded.body, title = excluded.title",
            (*key, session, run.status, *seal(run.replace(title="").to_json()), title),
        )

    def _own_session(self, db: sqlite3.Connection) -> tuple[int, int] | None:
        """Check the fence, and give the id and the length of the leased session, if it exists."""
        self._leases.check(db, self._grant)
        query = "SELECT id, length FROM sessions WHERE tenant = ? AND name = ?"
        found: tuple[int, int] | None = db.execute(query, (self._tenant, self._root)).fetchone()
        return found

    async def keep_snapshot(self, text: str) -> None:
        attachments: dict[str, str] = {}
        body = split(self._tenant, json.dumps(text), attachments)

        def replace(db: sqlite3.Connection) -> None:
            found = self._own_session(db)
            if found:
                put_text(db, "snapshots", found[0], body)
                _attachments.keep(db, found[0], attachments)

        await self._database.write(replace, len(text))

    async def erase_letters(self, keys: Collection[str]) -> None:
        def erase(db: sqlite3.Connection) -> bool:
            """Returns whether any text left the journal. That of an admitted message lives on in the entries."""
            found = self._own_session(db)
            if not found:
                return False
            session, length = found
            messages = [message for key in keys for message in self._take_message(db, session, key)]
            if not messages:
                return False
            recent = [unseal(*record) for record in _entries.fetch(db, session, max(length - RECENT, 0), length)]
            return not all(any(message in entry for entry in recent) for message in messages)

        if await self._database.write(erase, adds=False):
            await self._empty_log()

    def _take_message(self, db: sqlite3.Connection, session: int, key: str) -> list[str]:
        """Remove a letter's message, and return its JSON as an entry would hold it, if it had one."""
        query = "SELECT id, body FROM letter_keys JOIN letters ON id = letter WHERE session = ? AND key = ?"
        found = db.execute(query, (session, escape(key))).fetchone()
        if not found:
            return []
        (letter,) = self._database.revive(Letter, unframe(found[1]))
        if letter.message is None:
            return []
        body = letter_body(letter.replace(message=None))
        db.execute("UPDATE letters SET body = ? WHERE id = ?", (body, found[0]))
        return [split(self._tenant, letter.message.to_json(), {})]

    async def _empty_log(self) -> None:
        """A backup that is reading the journal must not fail the run, so the next release tries again."""
        try:
            await self._database.empty_log(READER_SECONDS)
        except JournalError as error:
            logging.getLogger("seamline.sqlite").warning("Erased text is still in the journal's log. %s", error)

    async def wait(self, seen: int) -> None:
        await self._leases.wait(self._grant, seen)

    async def delete(self) -> None:
        await self._delete(None)

    async def delete_if_no_new_letters(self, seen: int) -> bool:
        return await self._delete(seen)

    async def _delete(self, seen: int | None) -> bool:
        def hide(db: sqlite3.Connection) -> bool:
            found = self._own_session(db)
            query = "SELECT 1 FROM letters WHERE id BETWEEN ? AND ? LIMIT 1"
            if found and seen is not None and db.execute(query, span_of(found[0], seen)).fetchall():
                return False
            _erasing.hide(db, self._tenant, self._root)
            return True

        if not await self._database.write(hide, adds=False):
            return False
        try:
            with anyio.CancelScope(shield=True):
                await _erasing.finish(self._database)
        except JournalError as error:
            raise JournalError(
                f"The session is deleted, but traces may remain until the next delete. {error}"
            ) from error
        return True

    async def release(self) -> None:
        await self._leases.release(self._grant)
        if self._database.log_has_erased_text:
            await self._empty_log()


def letter_body(letter: Letter) -> bytes:
    """Only a letter with something to erase is worth a block."""
    body = framed(letter.to_json())
    if letter.message is None and letter.answer is None:
        return body
    return block([body])
