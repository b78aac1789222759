"""Attachments that sessions share, and erasing a user."""

import random
from contextlib import suppress
from datetime import timedelta
from functools import partial

import pytest

from seamline import Agent, File, JournalError, gather
from seamline.journal import Letter
from seamline.testing import ScriptedModel
from seamline_postgres import Postgres
from seamline_schedules import Schedules
from seamline_sessions import Sessions

FILE = File.from_bytes(random.Random(1).randbytes(100_000), "application/pdf")


@pytest.fixture
def anyio_backend():
    return "asyncio"


def desk(place, *plugins):
    return Agent(ScriptedModel(lambda request: "Noted."), name="desk", plugins=[Postgres(**place), *plugins])


def dump(sql, place):
    tables = sql("SELECT tablename FROM pg_tables WHERE schemaname = %s", [place["namespace"]])
    return str([sql(f"TABLE {table}") for (table,) in tables])


async def test_an_attachment_is_kept_once_in_a_tenant_until_its_last_session_goes(place, sql):
    async with desk(place) as agent:
        sessions = Sessions(await agent.journal(), agent=agent)
        await agent.run([FILE], session_id="s")
        await agent.run([FILE], tenant="other")
        await sessions.fork("s", new_id="fork")
        assert dump(sql, place).count(FILE.data) == 2
        for number in range(10):  # the last use goes while a new one comes
            old = [info.session_id for info in await sessions.list()]
            arrive = partial(agent.run, [FILE], session_id=f"s{number}")
            await gather([arrive, *(partial(sessions.delete, name) for name in old)])
            assert (await sessions.messages(f"s{number}"))[0].parts == (FILE,)
        await sessions.prune(older_than=timedelta(0))
        assert dump(sql, place).count(FILE.data) == 1


async def test_an_erased_user_is_in_no_table(place, sql):
    async with desk(place, "budget", "schedules") as agent:
        for user, word in [("ann@example.com", "zanzibar"), ("bob", "quokka")]:
            await agent.run(f"It is {word}.", user=user)
            await Schedules(agent, user=user).create(f"Ask about {word}.", every="1d")
        sessions = Sessions(await agent.journal(), agent=agent)
        assert await sessions.search("zanzibar")
        assert "schedules" in [part["plugin"] for part in (await sessions.export_user("ann@example.com"))["plugins"]]
        await sessions.erase(user="ann@example.com")
    left = dump(sql, place)
    assert "quokka" in left and "zanzibar" not in left and "ann@" not in left


async def test_a_lost_search_path_points_at_the_pooler(place):
    async with desk(place) as agent:
        journal = await agent.journal()
        await journal._database.rows("RESET search_path")  # as a pooler in transaction mode does
        with pytest.raises(JournalError, match="PgBouncer, set its pool_mode to session"):
            await journal.sessions("")


async def test_a_letter_that_races_a_moves_deletion_is_either_refused_or_keeps_the_session(place):
    async with desk(place) as agent:
        journal = await agent.journal()

        async def post():
            with suppress(JournalError):
                return await journal.post("", "s", Letter("cancel", "r"))

        for _ in range(10):
            await agent.run("Hi.", session_id="s")
            lease = await journal.acquire("", "s")
            seen = len(await journal.inbox("", "s"))
            posted, deleted = await gather([post, partial(lease.delete_if_no_new_letters, seen)])
            await lease.release()
            assert bool(posted) != deleted
