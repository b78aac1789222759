"""The contract of a journal, as tests that any store can run.

    pytest.register_assert_rewrite("seamline.testing.journal")  # in conftest.py, for failures that show values

    @pytest.mark.anyio
    class TestMyJournal(JournalContract):
        @pytest.fixture
        async def journal(self): ...  # yields an empty store

        @pytest.fixture
        async def peer(self, journal): ...  # yields that store as another process would open it, or `journal` again

Nothing here imports pytest: each `test_` method is a coroutine that takes those two. What needs a second process or
a clock (a killed writer, a lease that runs out, a power cut) is for the store's own tests.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import anyio

from seamline import Agent, Answer, JournalError, Message, Plugin, SessionBusy, gather, hookimpl, tool
from seamline.entries import Entry, MessageAdded, Status
from seamline.journal import Journal, Lease, Letter, RunInfo, answer_run
from seamline.testing import ScriptedModel, call, say
from seamline.testing.journal._optional import OptionalContract
from seamline.testing.journal._steps import add_entry, held, notes, raises, steering

__all__ = ["JournalContract"]

_PATIENCE = 20  # seconds, for what should happen at once
_NAMES = ("a", "A", "a%", "a_", "a*", "a\\", "a\\n", "a'; --", 'a"', "a b", "a/../b", "é", "😀", "1", "01", "x" * 200)


def _run(run_id: str, session_id: str = "s", status: Status = "running", started: float = 1) -> RunInfo:
    return RunInfo(run_id, session_id, status, "agent", "A title", started, started)


async def _read(journal: Journal, session_id: str = "s", tenant: str = "", start: int = 0) -> list[Entry]:
    return list(await journal.read(tenant, session_id, start))


async def _run_ids(journal: Journal, tenant: str = "", **filters: Any) -> list[str]:
    return [run.run_id for run in await journal.runs(tenant, **filters)]


async def _session_ids(journal: Journal, tenant: str = "", **filters: Any) -> list[str]:
    return [session.session_id for session in await journal.sessions(tenant, **filters)]


async def _cut_short(operation: Callable[[], Awaitable[object]], switches: int) -> None:
    """Cancel an operation after so many task switches, unless it has finished."""

    async def attempt() -> None:
        await operation()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(attempt)
        for _ in range(switches):
            await anyio.lowlevel.checkpoint()
        tasks.cancel_scope.cancel()


class JournalContract(OptionalContract):
    """Subclass this, with the fixtures `journal` and `peer`."""

    async def test_an_empty_store_has_nothing(self, journal: Journal) -> None:
        assert not await journal.read("", "s")
        assert not await journal.inbox("", "s")
        assert not await journal.runs("")
        assert not await journal.sessions("")
        assert await journal.find_run("", "r") is None

    async def test_entries_are_read_in_order_from_any_position(self, journal: Journal, peer: Journal) -> None:
        async with held(journal) as lease:
            await lease.append("s", 0, notes(0, 1))
            assert await _read(peer) == notes(0, 1)
            await lease.append("s", 2, notes(*range(2, 1200)), sync=True)
        for start in (0, 1, 1199, 1200, 5000):
            assert await _read(peer, start=start) == notes(*range(start, 1200))

    async def test_any_text_and_any_json_come_back_unchanged(self, journal: Journal, peer: Journal) -> None:
        texts = ("a\0b", "a\udc9fb", "😀\u2028\r\n", "\\u0000 '%s' $1 ?", "long " * 400_000)
        values = ({"z": 1, "type": "recorded", "a": [None, {}]}, 2**70, 0.1, 1.0, True, "")
        entries = [*notes(*texts, *values), *(MessageAdded(Message.user(text)) for text in texts)]
        run = _run("r").replace(title="a\0b\udc9fc")
        async with held(journal) as lease:
            await lease.append("s", 0, entries, run=run)
        assert [entry.to_json() for entry in await _read(peer)] == [entry.to_json() for entry in entries]
        assert await peer.find_run("", "r") == run
        letter = Letter("answer", "r", answer=Answer("a\0b\udc9fc"))
        assert await journal.post("", "s", letter) == letter
        assert list(await peer.inbox("", "s")) == [letter]

    async def test_a_repeated_commit_skips_filled_positions(self, journal: Journal) -> None:
        async with held(journal) as lease:
            await lease.append("s", 0, notes(0, 1), run=_run("r"))
            await lease.append("s", 0, notes(0, 1), run=_run("r"))
            await lease.append("s", 1, notes("other", 2))
            await lease.append("s", 0, notes("other"))
        assert await _read(journal) == notes(0, 1, 2)
        assert [session.length for session in await journal.sessions("")] == [3]
        assert await _run_ids(journal) == ["r"]

    async def test_a_commit_may_only_flush(self, journal: Journal) -> None:
        async with held(journal) as lease:
            await lease.append("s", 0, notes(0))
            await lease.append("s", 1, [], sync=True)
        assert await _read(journal) == notes(0)

    async def test_a_gap_is_refused_whole(self, journal: Journal) -> None:
        async with held(journal) as lease:
            with raises(JournalError):
                await lease.append("s", 1, notes(1), run=_run("r"))
            assert not await journal.sessions("")
            await lease.append("s", 0, notes(0))
            with raises(JournalError):
                await lease.append("s", 2, notes(2), run=_run("r"))
        assert await _read(journal) == notes(0)
        assert not await journal.runs("")

    async def test_another_sessions_run_id_is_refused_whole(self, journal: Journal, peer: Journal) -> None:
        await add_entry(journal, run=_run("r"))
        async with held(peer, "t") as lease:
            with raises(JournalError):
                await lease.append("t", 0, notes(0), run=_run("r", "t"))
        assert await _session_ids(journal) == ["s"]
        assert not await _read(journal, "t")
        assert await journal.find_run("", "r") == _run("r")

    async def test_a_lease_alone_leaves_no_session(self, journal: Journal) -> None:
        async with held(journal):
            assert not await journal.sessions("")
        assert not await journal.sessions("")
        with raises(JournalError):
            await journal.post("", "s", steering("k"))
        with raises(JournalError):
            await journal.annotate("", "s", {"title": "x"})

    async def test_a_session_has_one_writer(self, journal: Journal, peer: Journal) -> None:
        async with held(journal):
            for rival in (journal, peer):
                with anyio.fail_after(_PATIENCE), raises(SessionBusy):
                    await rival.acquire("", "s")
            await add_entry(peer, "t")
        await add_entry(peer)
        assert len(await _read(journal)) == 1

    async def test_one_of_many_racing_writers_wins(self, journal: Journal, peer: Journal) -> None:
        async def race(store: Journal) -> Lease | None:
            with suppress(SessionBusy):
                return await store.acquire("", "s")
            return None

        winners = [lease for lease in await gather([partial(race, store) for store in (journal, peer) * 8]) if lease]
        for lease in winners:
            await lease.release()
        assert len(winners) == 1

    async def test_a_released_lease_can_do_nothing(self, journal: Journal, peer: Journal) -> None:
        async with held(journal) as old:
            await old.append("s", 0, notes(0))
        with raises(SessionBusy):
            await old.append("s", 1, notes("stale"))
        for successor in (journal, peer):
            async with held(successor) as new:
                for act in (
                    partial(old.append, "s", 1, notes("stale")),
                    partial(old.append, "s", 1, [], sync=True),
                    partial(old.append, "child", 0, notes("stale")),
                    partial(old.wait, 0),
                    old.delete,
                ):
                    with anyio.fail_after(_PATIENCE), raises(SessionBusy):
                        await act()
                await old.release()
                await new.append("s", 1, notes(1))
        assert await _read(journal) == notes(0, 1)

    async def test_a_child_is_written_only_under_its_roots_lease(self, journal: Journal) -> None:
        async with held(journal) as lease:
            await lease.append("s", 0, notes(0))
            await lease.append("child", 0, notes(0), run=_run("child", "child").replace(parent_run_id="r"))
        async with held(journal, "t") as stranger:
            for session_id in ("s", "child"):
                with raises(JournalError):
                    await stranger.append(session_id, 1, notes("stranger"))
        with raises(JournalError):
            await add_entry(journal, "child")
        async with held(journal) as lease:
            await lease.append("child", 1, notes(1))
        assert await _read(journal, "child") == notes(0, 1)
        assert {info.session_id: info.root for info in await journal.sessions("")} == {"s": None, "child": "s"}

    async def test_runs_are_listed_last_started_first_and_filtered(self, journal: Journal, peer: Journal) -> None:
        for started, (run_id, session_id) in enumerate([("ab", "s"), ("b", "t"), ("aa", "s")]):
            await add_entry(journal, session_id, run=_run(run_id, session_id, started=started))
        await add_entry(journal, run=(paused := _run("ab", "s", "paused", started=0).replace(updated=9)))
        assert await peer.find_run("", "ab") == paused
        assert await peer.find_run("", "a") is None
        assert await _run_ids(peer) == ["aa", "b", "ab"]
        assert await _run_ids(peer, session_id="s") == await _run_ids(peer, prefix="a") == ["aa", "ab"]
        assert await _run_ids(peer, limit=2) == await _run_ids(peer, status="running") == ["aa", "b"]
        assert await _run_ids(peer, session_id="s", status="paused", prefix="a", limit=1) == ["ab"]
        assert await _run_ids(peer, session_id="unknown") == await _run_ids(peer, limit=0) == []

    async def test_sessions_are_listed_last_written_first(self, journal: Journal, peer: Journal) -> None:
        for session_id in ("ab", "aa", "b", "ab"):
            await add_entry(journal, session_id)
            await anyio.sleep(0.02)  # more than the tick of a coarse clock
        assert await _session_ids(peer) == ["ab", "b", "aa"]
        assert await _session_ids(peer, prefix="a") == ["ab", "aa"]
        (latest,) = await peer.sessions("", limit=1)
        assert (latest.session_id, latest.length, latest.metadata, latest.root) == ("ab", 2, {}, None)
        assert 0 < latest.created < latest.updated

    async def test_ids_and_prefixes_are_plain_text(self, journal: Journal) -> None:
        for name in _NAMES:
            await add_entry(journal, name, run=_run(name, name))
        for name in _NAMES:
            expected = sorted(other for other in _NAMES if other.startswith(name))
            assert await _read(journal, name) == notes(["", name])
            assert sorted(await _session_ids(journal, prefix=name)) == expected
            assert sorted(await _run_ids(journal, prefix=name)) == expected
        for name in ("a\0", "a\udc9f"):  # never stored, but anyone may ask
            assert await journal.find_run("", name) is None
            assert not await journal.read(name, name)
            assert not await journal.sessions("", prefix=name)

    async def test_metadata_is_merged_without_a_lease(self, journal: Journal, peer: Journal) -> None:
        async with held(journal) as lease:
            await lease.append("s", 0, notes(0))
            await peer.annotate("", "s", {"title": "Old", "gone": 1, "nested": {"a": 1}})
            await journal.annotate("", "s", {"title": "N\0ew", "gone": None, "nested": {"b": None}, "no": False})
            await lease.append("s", 1, notes(1))
        (await peer.sessions(""))[0].metadata["nested"]["c"] = "only in a copy"
        assert (await peer.sessions(""))[0].metadata == {"title": "N\0ew", "nested": {"b": None}, "no": False}

    async def test_racing_annotations_are_all_kept(self, journal: Journal, peer: Journal) -> None:
        await add_entry(journal)
        await gather([partial(store.annotate, "", "s", {str(n): n}) for n, store in enumerate((journal, peer) * 4)])
        assert (await peer.sessions(""))[0].metadata == {str(n): n for n in range(8)}

    async def test_letters_stay_in_order_of_arrival(self, journal: Journal, peer: Journal) -> None:
        await add_entry(journal)
        await add_entry(journal, "t")
        letters = [steering(key) for key in "cab"]
        for letter, store in zip(letters, (journal, peer, journal), strict=True):
            assert await store.post("", "s", letter) == letter
            await store.post("", "t", steering(letter.key, "Elsewhere."))
        for start in (0, 0, 2, 3, 9):
            assert list(await peer.inbox("", "s", start)) == letters[start:]

    async def test_the_first_letter_with_a_key_stands(self, journal: Journal, peer: Journal) -> None:
        await add_entry(journal)
        posts = [partial(store.post, "", "s", steering("k", str(n))) for n, store in enumerate((journal, peer) * 4)]
        standing = await gather(posts)
        assert standing == list(await journal.inbox("", "s")) * 8

    async def test_waiting_ends_only_with_a_new_letter(self, journal: Journal, peer: Journal) -> None:
        await add_entry(journal)
        await add_entry(journal, "t")

        async def post(store: Journal, key: str) -> None:
            await anyio.sleep(0.02)
            await store.post("", "s", steering(key))

        async with held(journal) as lease:
            with anyio.fail_after(_PATIENCE):
                for seen, store in enumerate((journal, peer)):
                    await gather([partial(lease.wait, seen), partial(post, store, str(seen))])
                await lease.wait(1)
            await peer.post("", "t", steering("elsewhere"))
            with anyio.move_on_after(0.15) as quiet:
                await gather([partial(lease.wait, 2), partial(post, peer, "0")])
            assert quiet.cancelled_caught
            await lease.append("s", 1, notes("a cancelled wait keeps the lease"))

    async def test_many_writers_each_get_their_own_letter(self, journal: Journal, peer: Journal) -> None:
        async def converse(name: str) -> Sequence[Letter]:
            async with held(journal, name) as lease:
                await lease.append(name, 0, notes(name), sync=True)
                await gather([partial(lease.wait, 0), partial(post, name)])
                return await journal.inbox("", name)

        async def post(name: str) -> None:
            await anyio.sleep(int(name) % 5 * 0.03)
            await peer.post("", name, steering(name))

        names = [str(number) for number in range(40)]
        with anyio.fail_after(_PATIENCE):
            inboxes = await gather([partial(converse, name) for name in names])
        assert [list(inbox) for inbox in inboxes] == [[steering(name)] for name in names]

    async def test_nothing_crosses_tenants(self, journal: Journal, peer: Journal) -> None:
        await add_entry(journal, tenant="a", run=_run("r"))
        await journal.post("a", "s", steering("k"))
        for other in ("", "A", "a ", "%", "ab"):
            assert not await peer.read(other, "s")
            assert not await peer.inbox(other, "s")
            assert not await peer.sessions(other)
            assert not await peer.runs(other)
            assert not await peer.runs(other, session_id="s")
            assert await peer.find_run(other, "r") is None
            with raises(JournalError):
                await peer.post(other, "s", steering("other"))
            with raises(JournalError):
                await peer.annotate(other, "s", {"title": "x"})
        async with held(journal, tenant="a"):
            await add_entry(peer, tenant="b", run=_run("r", status="paused"))
            assert await peer.post("b", "s", steering("k", "Mine.")) == steering("k", "Mine.")
            async with held(peer, tenant="b") as lease:
                await lease.delete()
        assert await _read(journal, tenant="a") == notes(["a", "s"])
        assert list(await journal.inbox("a", "s")) == [steering("k")]
        assert await journal.find_run("a", "r") == _run("r")

    async def test_deleting_takes_children_runs_letters_and_metadata(self, journal: Journal, peer: Journal) -> None:
        await add_entry(journal, "kept", run=_run("kept", "kept"))
        async with held(journal) as lease:
            for session_id in ("s", "child"):
                await lease.append(session_id, 0, notes(0, 1), run=_run(session_id, session_id))
                await journal.post("", session_id, steering("k"))
                await journal.annotate("", session_id, {"title": "x"})
            await lease.delete()
            await lease.delete()
        assert await _session_ids(peer) == await _run_ids(peer) == ["kept"]
        for session_id in ("s", "child"):
            assert await peer.find_run("", session_id) is None
            await add_entry(peer, session_id)
            assert await _read(peer, session_id) == notes(["", session_id])
            assert not await peer.inbox("", session_id)
        assert [(info.metadata, info.root) for info in await peer.sessions("")] == [({}, None)] * 3

    async def test_a_cancelled_commit_is_whole_or_absent(self, journal: Journal, peer: Journal) -> None:
        async with held(journal) as lease:
            for n in range(8):
                commit = partial(lease.append, "s", 2 * n, notes(2 * n, 2 * n + 1), run=_run(str(n)), sync=n % 2 == 1)
                await _cut_short(commit, n)
                assert (len(await _read(peer)), len(await peer.runs(""))) in ((2 * n, n), (2 * n + 2, n + 1))
                await commit()
        assert await _read(peer) == notes(*range(16))

    async def test_a_cancelled_acquire_holds_nothing(self, journal: Journal, peer: Journal) -> None:
        async def hold() -> None:
            async with held(journal):
                await anyio.sleep_forever()

        for switches in range(8):
            await _cut_short(hold, switches)
            await add_entry(peer)
        assert len(await _read(journal)) == 8

    async def test_a_paused_run_is_answered_and_resumed_elsewhere(self, journal: Journal, peer: Journal) -> None:
        refunds: list[str] = []

        @tool(needs_approval=True)
        async def refund(order: str) -> str:
            """Refund an order."""
            refunds.append(order)
            return "Refunded."

        def agent(store: Journal, model: ScriptedModel) -> Agent[Any]:
            class Store(Plugin):
                @hookimpl
                def journal(self) -> Journal:
                    return store

            return Agent(model, tools=[refund], plugins=[Store()])

        paused = await agent(journal, ScriptedModel([call("refund", order="A1")])).run("Refund A1.", tenant="a")
        assert (paused.status, refunds) == ("paused", [])
        await answer_run(peer, paused.run_id, {paused.questions[0].id: True}, tenant="a")
        for store in (peer, journal):
            result = await agent(store, ScriptedModel([say("Done.")])).resume(paused.run_id, tenant="a")
            assert (result.output, refunds) == ("Done.", ["A1"])
