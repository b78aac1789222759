"""Leases, lost replies, lost connections and a server that restarts."""

import time
from functools import partial

import anyio
import psycopg
import pytest

from seamline import Agent, JournalError, Message, SessionBusy, Usage, gather, tool
from seamline.entries import Recorded
from seamline.journal import Letter, RunInfo, cancel_run
from seamline.testing import ScriptedModel, call
from seamline_budget import Charge, LedgerError, Reservation
from seamline_postgres import Postgres, PostgresJournal
from seamline_schedules import Schedules
from support.postgres_proxy import Proxy


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def proxy(server):
    with Proxy(server) as proxy:
        yield proxy


def notes(*values):
    return [Recorded("test", "note", value, at=1) for value in values]


async def writing(journal, name="s"):
    lease = await journal.acquire("", name)
    await lease.append(name, 0, notes(0))
    return lease


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.02)


def shop(act, **options):
    model = ScriptedModel(
        lambda request: "Done." if len(request.messages) > 1 else call("act", order=request.messages[0].text)
    )
    return Agent(model, name="shop", tools=[tool(act, name="act")], plugins=[Postgres(**options)])


async def test_leases_are_renewed_together_by_the_databases_clock(place, sql, proxy, monkeypatch):
    async with (
        PostgresJournal(**place | {"url": proxy.url}, lease_seconds=0.6) as journal,
        PostgresJournal(**place) as peer,
    ):
        leases = [await journal.acquire("", str(n)) for n in range(50)]
        ((first,),) = sql("SELECT max(expires) FROM leases")
        proxy.sent.clear()
        await until(lambda: sql("SELECT min(expires) > %s + interval '0.6 s' FROM leases", [first])[0][0])
        assert len(proxy.sent) < len(leases)
        await writing(peer)
        monkeypatch.setattr(time, "time", lambda: 4e9)
        with pytest.raises(SessionBusy):
            await journal.acquire("", "s")
    assert sql("SELECT FROM leases") == []


async def test_a_waiting_writer_learns_that_its_lease_is_lost(place, sql):
    async with PostgresJournal(**place, lease_seconds=0.3) as journal:
        lease = await writing(journal)

        async def take_over():
            await anyio.sleep(0.05)
            sql("UPDATE leases SET fence = gen_random_uuid()")

        with anyio.fail_after(60), pytest.raises(SessionBusy):
            await gather([partial(lease.wait, 0), take_over])


async def test_a_holder_frozen_inside_its_commit_is_overtaken_and_its_write_undone(place, sql):
    async with (
        PostgresJournal(**place, lease_seconds=3600) as journal,
        PostgresJournal(**place, lease_seconds=1) as peer,
    ):
        old = await writing(journal)
        await until(lambda: sql("SELECT FROM pg_stat_activity WHERE query LIKE '%WITH renewed%' AND state = 'idle'"))
        ((fence,),) = sql("UPDATE leases SET expires = now() RETURNING fence")
        frozen = psycopg.connect(place["url"], options=f"-csearch_path={place['namespace']}")
        line, new = notes("stale")[0].to_json(), None
        frozen.execute("SELECT append(%s, '30 s', 's', 1, %s, NULL, NULL, NULL, NULL)", [fence, line])
        with anyio.fail_after(60):
            while not new:
                try:
                    new = await peer.acquire("", "s")
                except SessionBusy:
                    await anyio.sleep(0.05)
        await new.append("s", 1, notes(1))
        with pytest.raises(psycopg.OperationalError):
            frozen.commit()
        frozen.close()
        for write in (partial(old.append, "s", 2, notes("stale")), old.delete):
            with pytest.raises(SessionBusy):
                await write()
        assert await peer.read("", "s") == notes(0, 1)


@pytest.mark.parametrize("silently", [False, True])
async def test_a_commit_whose_reply_was_lost_is_applied_once(place, proxy, silently):
    async with PostgresJournal(**place):  # making the tables may take longer than the timeout below
        pass
    async with PostgresJournal(**place | {"url": proxy.url}, timeout_seconds=3 if silently else 30) as journal:
        lease = await writing(journal)
        proxy.lose_reply(b"append(", silently=silently)
        await lease.append("s", 1, notes(1, 2), run=RunInfo("r", "s", "running"))
        assert proxy.lost == 1
        assert sum(b"append(" in request for request in proxy.sent) >= 3
        assert await journal.read("", "s") == notes(0, 1, 2)
        assert len(await journal.runs("")) == 1


async def test_a_commit_is_one_round_trip(place, proxy):
    async with PostgresJournal(**place | {"url": proxy.url}, lease_seconds=3600) as journal:
        lease = await writing(journal)
        await until(lambda: any(b"renewed" in request for request in proxy.sent))
        proxy.sent.clear()
        await lease.append("s", 1, notes(1, 2), run=RunInfo("r", "s", "running"), sync=True)
        assert len(proxy.sent) == 1


async def test_no_other_write_is_applied_twice_either(place, proxy):
    plugins = ["budget", "schedules", Postgres(**place | {"url": proxy.url})]
    async with Agent(ScriptedModel([]), name="shop", plugins=plugins) as agent:
        journal, ledger = await agent.journal(), await agent.seams.spending_ledger(agent=agent)
        proxy.lose_reply(b"take_lease(")
        await writing(journal)
        proxy.lose_reply(b"post(")
        letter = await journal.post("", "s", Letter("cancel", "r"))
        assert await journal.inbox("", "s") == [letter]
        proxy.lose_reply(b"COMMIT")
        assert (await ledger.reserve(Reservation("a", "", "s", "day", 1, 1, {"day": 1}, 60))).status == "granted"
        proxy.lose_reply(b"settle_with_users(")
        await ledger.settle([charge := Charge("", "s", "day", "m", Usage(10, 5).replace(cost_usd=0.5))], ["a"])
        assert await ledger.charges("") == [charge]
        proxy.lose_reply(b"add_schedule(")
        made = await Schedules(agent).create("Report.", every="1h")
        store = await agent.seams.schedule_store(agent=agent)
        proxy.lose_reply(b"replace_schedule(")
        assert await store.replace(revised := made.model_copy(update={"revision": made.revision + 1}))
        assert not await store.replace(revised)
        assert (len(await store.list("")), proxy.lost) == (1, 6)


async def test_a_charge_that_is_sent_anew_after_a_long_outage_counts_once(place, proxy, sql):
    def spent(times):
        return [Charge("", "s", "day", "m", Usage(10 * times, 5 * times).replace(cost_usd=times / 4), times)]

    async with Agent(plugins=["budget", Postgres(**place | {"url": proxy.url}, retry_seconds=0)]) as agent:
        ledger = await agent.seams.spending_ledger(agent=agent)
        for times, arrives in enumerate([True, False, True], 1):  # each holds all that has failed so far, and more
            if arrives:
                proxy.refusing = False
                await ledger.charges("")  # which leaves a connection in the pool
                proxy.lose_reply(b"settle_with_users(")
            proxy.refusing = True
            with pytest.raises(LedgerError):
                await ledger.settle(spent(times))
        proxy.refusing = False
        await ledger.settle(spent(4))
        await ledger.settle(spent(1))
        assert (await ledger.charges(""), proxy.lost) == (spent(5), 2)
        assert sql("SELECT DISTINCT usd::float FROM totals") == [(1.25,)]


async def test_a_late_copy_of_an_old_commit_does_not_set_the_status_back(place, sql):
    async with PostgresJournal(**place) as journal:
        lease, running = await journal.acquire("", "s"), RunInfo("r", "s", "running")
        await lease.append("s", 0, notes(0), run=running)
        await lease.append("s", 1, notes(1), run=running.replace(status="completed"))
        late = "SELECT append((SELECT fence FROM leases), '30 s', 's', 0, %s, 'r', 'running', %s, 0)"
        sql(late, [notes(0)[0].to_json(), running.to_json()])
        assert (await journal.find_run("", "r")).status == "completed"


async def test_a_letter_wakes_its_run_though_it_came_while_nobody_listened(place, sql):
    listeners = "FROM pg_stat_activity WHERE application_name = 'deaf' AND query LIKE '%renewed%' AND state = 'idle'"
    url = place["url"] + "?application_name=deaf"
    async with PostgresJournal(**place | {"url": url}, lease_seconds=3600) as journal:  # so no renewal finds it
        lease = await writing(journal)

        async def post(key, *, cut):
            await until(lambda: len(sql(f"SELECT {listeners}")) == 1)
            await anyio.sleep(0.05)
            if cut:  # its notification goes nowhere, so only counting after the reconnection finds it
                sql("SELECT post('', 's', %s, %s, '')", [key, Letter("cancel", "r", key=key).to_json()])
                sql(f"SELECT pg_terminate_backend(pid, 10000) {listeners}")
            else:
                async with PostgresJournal(**place) as peer:
                    await peer.post("", "s", Letter("steer", "r", Message.user("Go on."), key=key))

        with anyio.fail_after(60):
            for seen, cut in enumerate([False, True, False]):
                await gather([partial(lease.wait, seen), partial(post, str(seen), cut=cut)])


async def test_200_runs_share_four_connections_and_outlive_a_crash_of_the_server(server, place, sql):
    effects, go, orders = [], anyio.Event(), [str(n) for n in range(200)]

    async def act(order: str):
        effects.append(order)
        await (anyio.sleep_forever() if order == "0" else go.wait())

    async def disturb():
        await until(lambda: len(effects) == len(orders))
        assert len(sql("SELECT FROM pg_stat_activity WHERE application_name = 'busy'")) <= 4
        await anyio.to_thread.run_sync(partial(server.stop, crash=True))
        go.set()  # so the commits begin while it is down
        await anyio.to_thread.run_sync(server.start)
        async with PostgresJournal(**place) as peer:
            await cancel_run(peer, "0")

    async with shop(act, **place | {"url": place["url"] + "?application_name=busy"}, pool_size=3) as agent:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(disturb)
            ended = await gather([partial(agent.run, order, run_id=order) for order in orders])
        assert [result.status for result in ended] == ["cancelled"] + ["completed"] * 199
        assert len(await (await agent.journal()).runs("", status="completed")) == 199
    assert sorted(effects) == sorted(orders)


async def test_a_long_outage_fails_plainly_and_the_journal_recovers(server, place):
    async with PostgresJournal(**place, lease_seconds=0.3, retry_seconds=0.2) as journal:
        lease = await writing(journal)
        server.stop(crash=True)
        try:
            for act in (partial(lease.append, "s", 1, notes(1)), partial(lease.wait, 0)):
                with pytest.raises(JournalError, match="Check that the server is running"):
                    await act()
        finally:
            server.start()
        await lease.append("s", 1, notes(1))
        assert await journal.read("", "s") == notes(0, 1)
