"""Recognising the schema, and making or upgrading it once however many processes start together."""

from __future__ import annotations

from importlib.resources import files
from typing import TYPE_CHECKING

from seamline_postgres._failures import UNFIT, Failure

if TYPE_CHECKING:
    from seamline_postgres._connection import Connection

VERSION = 2
OLDEST_SERVER = 14
_LOOK = """
    SELECT count(n.oid) > 0, count(c.oid) > 0, bool_or(c.relname = 'seamline_format'),
        current_setting('server_encoding'), current_setting('server_version_num')::integer / 10000
    FROM pg_namespace n LEFT JOIN pg_class c ON c.relnamespace = n.oid WHERE n.nspname = $1"""


async def _version(db: Connection, namespace: str) -> int | None:
    """0 for an empty schema, and None where there is none."""
    ((exists, used, ours, encoding, server),) = await db.rows(_LOOK, namespace)
    if int(server) < OLDEST_SERVER:
        raise Failure(UNFIT, f"the server has version {server}. Upgrade it to {OLDEST_SERVER} or later")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise Failure(UNFIT, f"the database's encoding is {encoding}. Create one with ENCODING 'UTF8'")
    if used == "f":
        return 0 if exists == "t" else None
    if ours == "t" and (marks := await db.rows(f'SELECT version FROM "{namespace}".seamline_format')):
        if (version := int(marks[0][0])) > VERSION:
            raise Failure(
                UNFIT,
                f"the schema {namespace} has format {version}, and this version reads up to {VERSION}. "
                "Nothing was changed. Upgrade seamline-postgres",
            )
        return version
    raise Failure(UNFIT, f"the schema {namespace} holds other tables. Name another with the option postgres.namespace")


async def prepare(db: Connection, namespace: str, *, create: bool) -> None:
    """A schema that is up to date is only read, so that takes no right to create."""
    if await _version(db, namespace) == VERSION:
        return
    if not create:
        raise Failure("42P01", "its tables are gone, or were put back to an older format")
    await db.rows("BEGIN")
    await db.rows("SELECT pg_advisory_xact_lock(hashtext('seamline format'), hashtext($1))", namespace)
    version = await _version(db, namespace)  # another process may have come first
    if version is None:
        await db.rows(f'CREATE SCHEMA "{namespace}"')
    await db.rows(f"SELECT to_regclass('\"{namespace}\".seamline_format')")  # fails plainly without USAGE
    try:
        for step in range((version or 0) + 1, VERSION + 1):
            await db.rows(files("seamline_postgres").joinpath(f"format-{step}.sql").read_text(encoding="utf-8"))
    except Failure as failure:
        if version and failure.code == "42501":
            raise Failure(
                UNFIT,
                f"the schema {namespace} has format {version}, and only the role that owns its tables can upgrade it. "
                "Nothing was changed. Run `kernel runs list` once as that role",
            ) from None
        raise
    await db.rows("COMMIT")
