"""What the holder of a lease can do, as SQL. Each write checks the fence in its own transaction."""

from __future__ import annotations

import itertools
import json
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from seamline import JournalError
from seamline.entries import Entry
from seamline.journal import Lease, Letter, RunInfo, owner_of
from seamline_postgres._database import Database
from seamline_postgres._failures import Failure
from seamline_postgres._leases import Grant, Leases
from seamline_postgres._names import escape
from seamline_postgres._records import revive, within_limit
from seamline_sqlite.attachments import split

if TYPE_CHECKING:
    from seamline_postgres._connection import Rows

_LETTERS = """
    SELECT body FROM letters WHERE key = ANY (ARRAY(SELECT json_array_elements_text($2)))
    AND session = (SELECT id FROM leases JOIN sessions USING (tenant, name) WHERE fence = $1)"""

# The session's row lock keeps `post` waiting from the count to the deletion.
_ERASE_IF_NO_NEW_LETTERS = """
    WITH held AS MATERIALIZED (SELECT letters FROM sessions WHERE id = (SELECT leased_session($1)) FOR UPDATE)
    SELECT erase($1) WHERE NOT EXISTS (SELECT FROM held WHERE letters > $2::bigint)"""


class Writer(Lease):
    def __init__(self, database: Database, leases: Leases, grant: Grant, tenant: str) -> None:
        self._tenant = tenant
        self._database, self._leases, self._grant, self._serials = database, leases, grant, itertools.count()

    async def append(
        self, session_id: str, start: int, entries: Sequence[Entry], *, run: RunInfo | None = None, sync: bool = False
    ) -> None:
        """Every commit is synced: the server may restart while its clients live on."""
        self._leases.check(self._grant)
        attachments: dict[str, str] = {}
        lines = within_limit("\n".join([split(self._tenant, entry.to_json(), attachments) for entry in entries]))
        row = (escape(run.run_id), run.status, run.to_json(), next(self._serials)) if run else (None,) * 4
        query = "SELECT append($1, $2, $3, $4, $5, $6, $7, $8, $9)"
        values = [self._grant.fence, self._leases.term, escape(session_id), start, lines, *row]
        owner = owner_of(entries)
        if owner or attachments:
            query = "SELECT append_with($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)"
            values += [escape(owner), within_limit(json.dumps(attachments))]
        try:
            await self._database.rows(query, *values)
        except Failure as failure:
            if failure.code == "SL002":
                raise JournalError(f"This lease cannot write position {start} of session {session_id!r}.") from None
            if failure.code == "SL003" and run:
                raise JournalError(f"Another session has a run {run.run_id!r}. Choose another run id.") from None
            raise self._error(failure) from None

    async def wait(self, seen: int) -> None:
        await self._leases.wait(self._grant, seen)

    async def erase_letters(self, keys: Collection[str]) -> None:
        rows = await self._rows(_LETTERS, json.dumps([escape(key) for key in keys], ensure_ascii=False))
        letters = revive(Letter, [body for (body,) in rows])
        bodies = {escape(letter.key): letter.replace(message=None).to_json() for letter in letters if letter.message}
        await self._rows("SELECT replace_letters($1, $2)", json.dumps(bodies, ensure_ascii=False))

    async def keep_snapshot(self, text: str) -> None:
        attachments: dict[str, str] = {}
        body = split(self._tenant, within_limit(json.dumps(text)), attachments)
        await self._rows("SELECT keep_snapshot($1, $2, $3)", body, json.dumps(attachments))

    async def delete(self) -> None:
        await self._rows("SELECT erase($1)")

    async def delete_if_no_new_letters(self, seen: int) -> bool:
        return bool(await self._rows(_ERASE_IF_NO_NEW_LETTERS, seen))

    async def release(self) -> None:
        await self._leases.release(self._grant)

    async def _rows(self, query: str, *values: object) -> Rows:
        """Run a statement whose first value is the fence."""
        self._leases.check(self._grant)
        try:
            return await self._database.rows(query, self._grant.fence, *values)
        except Failure as failure:
            raise self._error(failure) from None

    def _error(self, failure: Failure) -> Exception:
        return self._grant.lost() if failure.code == "SL001" else JournalError(self._database.explain(failure))
