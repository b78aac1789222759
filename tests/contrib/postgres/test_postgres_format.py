"""What earlier formats stored, and the upgrade."""

import runpy
import subprocess
import sys
from pathlib import Path

import anyio
import psycopg
import pytest

from seamline import Agent, JournalError, Message, Usage
from seamline.entries import MessageAdded
from seamline.journal import inspect_run
from seamline.testing import ScriptedModel
from seamline_postgres import Postgres, PostgresJournal
from seamline_schedules import Schedules
from support.kit import approve, texts

pytestmark = pytest.mark.slow
FIXTURES = Path(__file__).with_name("fixtures")
UPGRADE = """
import anyio, sys, seamline_postgres
anyio.run(seamline_postgres.PostgresJournal(sys.argv[1], namespace="fixture").__aenter__)
"""
LAYOUT = """
    SELECT table_name::text, column_name || ' ' || data_type
    FROM information_schema.columns WHERE table_schema = 'fixture'
    UNION SELECT indexname, indexdef FROM pg_indexes WHERE schemaname = 'fixture'
    UNION SELECT proname, regexp_replace(prosrc, '\\s+', ' ', 'g')
    FROM pg_proc WHERE pronamespace = 'fixture'::regnamespace
    ORDER BY 1, 2"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


def restored(server, version):
    url = server.database()
    server.execute((FIXTURES / f"format-{version}.sql").read_text(), url=url)
    return url


async def open_once(url):
    async with PostgresJournal(url, namespace="fixture"):
        pass


async def test_a_new_schema_and_an_upgraded_one_have_the_fixtures_format(server):
    new, upgraded, fixture = server.database(), restored(server, 1), restored(server, 2)
    for url in (new, upgraded):
        await open_once(url)
        assert server.execute(LAYOUT, url=url) == server.execute(LAYOUT, url=fixture)


@pytest.mark.parametrize("version", [1, 2])
async def test_all_that_was_stored_is_read_and_a_paused_run_resumes(server, version):
    url = restored(server, version)
    shop = runpy.run_path(str(FIXTURES / "make.py"))["shop"]
    async with shop(url, ["Done."]) as agent:
        journal = await agent.journal()
        paused = await inspect_run(journal, "r", tenant="acme")
        assert (paused.status, paused.messages[0].text) == ("paused", "Refund A1. \0")
        assert (await journal.sessions("acme"))[0].metadata == {"title": "Refunds"}
        assert await journal.search("acme", ["refunds", "a1"], limit=5) == ["s"]
        (charge,) = await (await agent.seams.spending_ledger(agent=agent)).charges("acme")
        assert charge.usage == Usage(10, 5).replace(requests=1, cost_usd=0.000015)
        (schedule,) = await Schedules(agent, "acme", all_agents=True).list()  # its agent was in another folder
        assert schedule.prompt == "Report."
        result = await agent.resume("r", tenant="acme", answers=approve(paused))
        assert (result.output, "Refunded." in texts(result), "Be quick." in texts(result)) == ("Done.", True, True)


async def test_an_upgrade_that_is_killed_changes_nothing(server):
    url = restored(server, 1)
    before = server.execute(LAYOUT, url=url)
    with psycopg.connect(url) as blocker:
        blocker.execute("SELECT FROM fixture.seamline_format FOR UPDATE")  # the upgrade's last statement waits for this
        with subprocess.Popen([sys.executable, "-c", UPGRADE, url]) as victim, anyio.fail_after(60):
            try:
                while not server.execute("SELECT FROM pg_stat_activity WHERE wait_event = 'transactionid'"):
                    await anyio.sleep(0.02)
            finally:
                victim.kill()
    assert server.execute("TABLE fixture.seamline_format FOR UPDATE", url=url) == [(1,)]
    assert server.execute(LAYOUT, url=url) == before
    async with PostgresJournal(url, namespace="fixture") as journal:
        assert (await inspect_run(journal, "r", tenant="acme")).status == "paused"


async def test_a_connection_of_format_1_goes_on_through_the_upgrade(server):
    """These are the statements that it sends."""
    url, fence = restored(server, 1), "00000000-0000-0000-0000-000000000001"
    append = "SELECT append(%s, '30 s', 'old', %s, %s, NULL, NULL, NULL, NULL)"
    with psycopg.connect(url, autocommit=True, options="-csearch_path=fixture") as old:
        old.execute("SELECT take_lease('', 'old', %s, 'process 1', '30 s')", [fence])
        old.execute(append, [fence, 0, MessageAdded(Message.user("before")).to_json()])
        async with PostgresJournal(url, namespace="fixture") as journal:
            assert await journal.search("", ["before"], limit=5) == ["old"]
            old.execute(append, [fence, 1, MessageAdded(Message.user("after")).to_json()])
            assert await journal.search("", ["before", "after"], limit=5) == ["old"]
            old.execute("SELECT erase(%s)", [fence])
            assert old.execute("SELECT FROM vocabularies").fetchall() == []


async def test_only_the_owner_upgrades_and_other_roles_keep_their_rights(server):
    url = restored(server, 1)
    rights = """
        CREATE ROLE worker LOGIN PASSWORD 'secret';
        GRANT USAGE ON SCHEMA fixture TO worker;
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA fixture TO worker"""
    server.execute(rights, url=url)
    theirs = server.url(url.rpartition("/")[2], user="worker", password="secret")
    with pytest.raises(JournalError, match="only the role that owns its tables can upgrade it"):
        await open_once(theirs)
    await open_once(url)
    async with Agent(ScriptedModel(["Hello."]), plugins=[Postgres(url=theirs, namespace="fixture")]) as agent:
        await agent.run("Hi.", session_id="new")
        journal = await agent.journal()
        await (await journal.acquire("", "new")).keep_snapshot("text")
        assert await journal.search("", ["hello"], limit=5) == ["new"]
