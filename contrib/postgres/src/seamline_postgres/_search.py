"""The search index. A search first indexes what is new, so that a commit pays nothing for it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

import anyio

from seamline.entries import Entry
from seamline_postgres._database import Database
from seamline_postgres._names import escape, unescape
from seamline_postgres._records import revive
from seamline_sqlite.vocabulary import Query, extended, keys_of

BATCH = 25  # sessions in one commit
_NEWS = """
    SELECT id, to_json(sessions.updated) #>> '{}', sessions.length, metadata, coalesce(words, ''), (
        SELECT coalesce(string_agg(body, E'\\n'), '') FROM entries
        WHERE session = id AND place >= coalesce(vocabularies.length, 0)
    )
    FROM sessions LEFT JOIN vocabularies ON session = id WHERE id = ANY ($1::bigint[]) AND stale"""
_OWNED = """
    SELECT name FROM sessions JOIN vocabularies ON session = id WHERE sessions.tenant = $1 AND owner = $2
    AND NOT EXISTS (SELECT FROM unnest($3::text[]) AS part WHERE strpos(words, part) = 0)
    ORDER BY sessions.updated DESC, id DESC LIMIT $4"""


async def catch_up(database: Database, tenant: str) -> None:
    stale = [row[0] for row in await database.rows("SELECT stale_sessions($1)", escape(tenant))]
    for first in range(0, len(stale), BATCH):
        news = await database.rows(_NEWS, _array(stale[first : first + BATCH]))
        await database.rows("SELECT index_sessions($1)", await anyio.to_thread.run_sync(_digest, tenant, news))
    if stale:
        await database.rows("SELECT merge_keys()")


async def find(database: Database, tenant: str, words: Sequence[str], count: int) -> list[str]:
    """The ids of the `count` last written sessions that hold the words."""
    query = Query(tenant, words)
    values = escape(tenant), _parts(query), _array(query.keys), _array(query.large_keys), count
    return [unescape(name) for (name,) in await database.rows("SELECT search($1, $2, $3, $4, $5)", *values)]


async def find_for(database: Database, tenant: str, user: str, words: Sequence[str], count: int) -> list[str]:
    """As `find`, among one user's sessions. They are few, so their vocabularies are tried one by one."""
    rows = await database.rows(_OWNED, escape(tenant), escape(user), _parts(Query(tenant, words)), count)
    return [unescape(name) for (name,) in rows]


def _parts(query: Query) -> str:
    return _array(f'"{part}"' for part in query.parts)  # a part holds no quote and no backslash


def _digest(tenant: str, news: Sequence[Sequence[str]]) -> str:
    digests = []
    for session, updated, length, metadata, known_words, lines in news:
        title = json.loads(json.loads(metadata).get("title", '""'))
        words = extended(known_words, revive(Entry, lines.splitlines()), str(title))
        as_read = {"session": session, "updated": updated, "length": length, "metadata": metadata}
        digests.append({**as_read, "words": words, "keys": _array(keys_of(tenant, words))})
    return json.dumps(digests, ensure_ascii=False)


def _array(values: Iterable[object]) -> str:
    return "{" + ",".join(map(str, values)) + "}"
