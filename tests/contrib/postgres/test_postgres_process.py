"""One process's journals, threads and forked children."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from functools import partial

import anyio
import pytest

from seamline import Agent, JournalError, SessionBusy, gather
from seamline.entries import Recorded
from seamline.journal import Letter
from seamline.testing import ScriptedModel, call
from seamline_postgres import Postgres, PostgresJournal

pytestmark = pytest.mark.slow
NOTE = [Recorded("test", "note", at=1)]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def counted(place, sql):
    """The options of a journal whose connections `count()` counts."""
    name = place["namespace"]
    options = place | {"url": f"{place['url']}?application_name={name}", "pool_size": 3}
    return options, lambda: len(sql("SELECT FROM pg_stat_activity WHERE application_name = %s", [name]))


def meeting(options, meet):
    """An agent whose runs each call `meet` once."""
    model = ScriptedModel(lambda request: "Done." if len(request.messages) > 1 else call("meet"))
    return Agent(model, tools=[meet], plugins=[Postgres(**options)])


def test_32_threads_share_one_pool(counted):
    options, count = counted
    seen = []
    everyone = threading.Barrier(32, action=lambda: seen.append(count()), timeout=60)

    def meet() -> None:
        everyone.wait()

    agent = meeting(options, meet)
    with ThreadPoolExecutor(32) as threads:
        assert [result.output for result in threads.map(agent.run_sync, ["Go."] * 32)] == ["Done."] * 32
    assert 0 < seen[0] <= 4


async def test_60_agents_in_two_schemas_share_one_pool_and_leave_nothing_open(counted):
    options, count = counted

    async def meet() -> None:
        pass

    schemas = [options["namespace"] + "ab"[n % 2] for n in range(60)]
    async with AsyncExitStack() as stack:
        agents = [await stack.enter_async_context(meeting(options | {"namespace": name}, meet)) for name in schemas]
        await gather(
            [
                partial(agent.run, "Go.", session_id=name + str(n))
                for n, (agent, name) in enumerate(zip(agents, schemas, strict=True))
            ]
        )
        assert 0 < count() <= 4
        for agent, name in zip(agents[:2], schemas, strict=False):
            sessions = await (await agent.journal()).sessions("")
            assert [info.session_id.startswith(name) for info in sessions] == [True] * 30
    with anyio.fail_after(60):
        while count():
            await anyio.sleep(0.02)


async def test_a_blocked_event_loop_loses_its_own_leases_and_no_others(place):
    holding, go_on = threading.Event(), threading.Event()

    async def stall():
        async with PostgresJournal(**place, lease_seconds=1.5) as journal:
            await journal.acquire("", "stalled")
            holding.set()
            go_on.wait(60)

    async with PostgresJournal(**place, lease_seconds=1.5) as journal, PostgresJournal(**place) as peer:
        stalled = threading.Thread(target=anyio.run, args=[stall])
        stalled.start()
        try:
            await anyio.to_thread.run_sync(holding.wait)
            lease = await journal.acquire("", "s")
            await lease.append("s", 0, NOTE)
            with anyio.fail_after(60):
                while await peer.is_leased("", "stalled"):
                    await anyio.sleep(0.05)
                assert await peer.is_leased("", "s")
                await gather([partial(lease.wait, 0), partial(peer.post, "", "s", Letter("cancel", "r"))])
        finally:
            go_on.set()
            stalled.join()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
async def test_a_forked_child_has_its_own_connections_and_leaves_its_parents_alone(counted, sql):
    options, _ = counted
    backends = partial(sql, "SELECT pid FROM pg_stat_activity WHERE application_name = %s", [options["namespace"]])

    async def child():
        with pytest.raises(JournalError, match="forked"):
            await lease.append("s", 1, NOTE)
        await lease.release()
        await journal.__aexit__(None, None, None)
        async with PostgresJournal(**options) as own:
            with pytest.raises(SessionBusy):
                await own.acquire("", "s")
            await (await own.acquire("", "child")).append("child", 0, NOTE)

    def in_a_new_loop():
        with ThreadPoolExecutor(1) as thread:
            thread.submit(anyio.run, child).result()

    async with PostgresJournal(**options) as journal:
        lease = await journal.acquire("", "s")
        await lease.append("s", 0, NOTE)
        before = backends()
        process = multiprocessing.get_context("fork").Process(target=in_a_new_loop, daemon=True)
        process.start()
        await anyio.to_thread.run_sync(process.join, 60)
        assert process.exitcode == 0
        assert set(before) <= set(backends())
        await lease.append("s", 1, NOTE)
        assert await journal.read("", "child") == NOTE
    assert journal.read_blocking("", "s") == NOTE * 2  # though it is closed
