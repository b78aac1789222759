"""The part of the journal's contract that covers the methods which have a default."""

from __future__ import annotations

from functools import partial

import anyio

from seamline import Answer, Call, File, Image, Message, Reasoning, SessionBusy, ToolResult, gather
from seamline.entries import Entry, Forked, MessageAdded, RunStarted, Status
from seamline.journal import Journal, Lease, Letter, RunInfo
from seamline.testing.journal._steps import add_entry, held, notes, raises, steering


class OptionalContract:
    """A store that leaves one of these methods at its default passes the tests of that method."""

    async def test_looking_tells_whether_a_session_is_leased(self, journal: Journal, peer: Journal) -> None:
        if await journal.is_leased("", "s") is None:
            return
        await add_entry(journal)
        assert await peer.is_leased("", "s") is False
        async with held(journal) as lease:
            for onlooker in (journal, peer):
                assert await onlooker.is_leased("", "s") is True
                assert await onlooker.is_leased("", "t") is False
                assert await onlooker.is_leased("other", "s") is False
            await lease.append("s", 1, notes(1))
        assert await peer.is_leased("", "s") is False

    async def test_a_deletion_can_give_way_to_a_new_letter(self, journal: Journal, peer: Journal) -> None:
        await add_entry(journal)
        async with held(journal) as lease:
            if type(lease).delete_if_no_new_letters is Lease.delete_if_no_new_letters:
                return
            await peer.post("", "s", Letter("cancel", "r"))
            assert not await lease.delete_if_no_new_letters(0)
            assert len(await peer.inbox("", "s")) == 1
            assert await lease.delete_if_no_new_letters(1)
        assert not await peer.read("", "s")

    async def test_tenants_with_unfinished_runs_can_be_found(self, journal: Journal, peer: Journal) -> None:
        statuses: dict[str, Status] = {"": "running", "Zoë & co": "running", "idle": "completed"}
        for tenant, status in statuses.items():
            lease = await journal.acquire(tenant, "s")
            await lease.append("s", 0, notes(1), run=RunInfo("r", "s", status))
            await lease.release()
        found = await peer.tenants_with_runs("running")
        assert found is None or sorted(found) == ["", "Zoë & co"]

    async def test_a_user_finds_their_own_sessions_and_no_others(self, journal: Journal, peer: Journal) -> None:
        await _fill_for_users(journal)
        for user, expected in {"ann": ["fork", "child", "s"], "Ann": ["t"], "a%\\'é": ["u"], "a": []}.items():
            found = await peer.user_sessions("", user)
            assert [(info.session_id, info.user) for info in found] == [(name, user) for name in expected]
            assert [await peer.find_session("", name) for name in expected] == list(found)
        assert [info.session_id for info in await peer.user_sessions("", "ann", limit=1)] == ["fork"]
        for info in await peer.sessions(""):
            exact = await peer.find_session("", info.session_id)
            assert exact
            assert info.user in ("", exact.user)
        assert [info.session_id for info in await peer.user_sessions("other", "ann")] == ["theirs"]
        assert await peer.find_session("", "f") is await peer.find_session("", "theirs") is None
        assert list(await peer.child_sessions("", "s")) == ["child"]
        assert not await peer.child_sessions("other", "s")
        async with held(journal) as lease:
            await lease.delete()
        await add_entry(journal)  # the id is free, and the new session is nobody's
        assert [info.session_id for info in await peer.user_sessions("", "ann")] == ["fork"]

    async def test_a_user_finds_their_own_runs_and_words(self, journal: Journal, peer: Journal) -> None:
        await _fill_for_users(journal)
        assert [(run.run_id, run.user) for run in await peer.user_runs("", "ann")] == [("child", "ann"), ("s", "ann")]
        assert [run.run_id for run in await peer.user_runs("", "ann", limit=1)] == ["child"]
        assert [run.run_id for run in await peer.user_runs("", "ann", status="paused")] == ["s"]
        assert not await peer.user_runs("", "a")
        if await peer.user_search("", "ann", ["common"], limit=2) is None:
            return
        pages = [await peer.user_search("", "ann", ["COMM"], limit=2, offset=offset) for offset in (0, 2)]
        assert pages == [["fork", "child"], ["s"]]
        assert await peer.user_search("", "ann", ["common", "in-child"], limit=9) == ["child"]
        assert await peer.user_search("", "ann", ["in-t"], limit=9) == []

    async def test_an_attachment_outlasts_the_other_sessions_that_have_it(
        self, journal: Journal, peer: Journal
    ) -> None:
        data = "QUJD" * 20_000 + "QQ=="
        message = Message.user([Image(data, "image/png"), File(data, "application/pdf"), "\x7f" + "0" * 64])
        entries = [MessageAdded(message), *notes(message.to_json())]
        places = [("", "s"), ("", "fork"), ("other", "s")]
        for tenant, name in places:
            async with held(journal, name, tenant) as lease:
                await lease.append(name, 0, entries)
                await lease.keep_snapshot(message.to_json())
        for tenant, name in places:
            assert list(await peer.read(tenant, name)) == entries
            if await peer.snapshot(tenant, name) is not None:
                assert await peer.snapshot(tenant, name) == message.to_json()
                assert list(await anyio.to_thread.run_sync(peer.read_blocking, tenant, name)) == entries
            async with held(journal, name, tenant) as lease:
                await lease.delete()

    async def test_looking_never_keeps_a_writer_out(self, journal: Journal, peer: Journal) -> None:
        async def look() -> None:
            while True:
                await peer.is_leased("", "s")
                await anyio.lowlevel.checkpoint()

        async with anyio.create_task_group() as tasks:
            for _ in range(3):
                tasks.start_soon(look)
            for _ in range(20):
                await add_entry(journal)
                await anyio.lowlevel.checkpoint()
            tasks.cancel_scope.cancel()

    async def test_erased_letters_keep_all_but_their_message(self, journal: Journal, peer: Journal) -> None:
        letters = [
            steering("a"),
            steering("b\0'", "long " * 9000),
            steering("c"),
            Letter("answer", "r", answer=Answer(True)),
        ]
        for tenant, session_id in (("", "s"), ("", "t"), ("other", "s")):
            await add_entry(journal, session_id, tenant)
            for one in letters:
                await peer.post(tenant, session_id, one)
        async with held(journal) as lease:
            if type(lease).erase_letters is Lease.erase_letters:
                return
            for _ in range(2):
                await lease.erase_letters({"a", "b\0'", letters[3].key, "unknown"})
            await lease.erase_letters([])
        with raises(SessionBusy):
            await lease.erase_letters(["c"])
        erased = [one.replace(message=None) for one in letters[:2]] + letters[2:]
        assert await peer.post("", "s", letters[0]) == erased[0]
        assert list(await peer.inbox("", "s")) == erased
        assert list(await peer.inbox("", "s", 1)) == erased[1:]
        assert list(await peer.inbox("", "t")) == list(await peer.inbox("other", "s")) == letters

    async def test_a_session_keeps_its_last_snapshot(self, journal: Journal, peer: Journal) -> None:
        await add_entry(journal)
        assert await peer.snapshot("", "s") is None
        async with held(journal) as lease:
            await lease.keep_snapshot("first")
            if await peer.snapshot("", "s") is None:
                return
            for text in ("long " * 400_000, "", " a\0b\udc9f\\0000😀\x1f\n "):
                await lease.keep_snapshot(text)
                assert await peer.snapshot("", "s") == text
        with raises(SessionBusy):
            await lease.keep_snapshot("stale")
        assert await peer.snapshot("", "s") == text
        assert await peer.snapshot("other", "s") is await peer.snapshot("", "t") is None
        async with held(journal) as lease:
            await lease.delete()
        await add_entry(journal)
        assert await peer.snapshot("", "s") is None

    async def test_a_store_with_snapshots_is_read_from_sync_code(self, journal: Journal, peer: Journal) -> None:
        async with held(journal) as lease:
            await lease.append("s", 0, notes(*range(300)))
            await lease.keep_snapshot("text")
            if await peer.snapshot("", "s") is None:
                return
            assert list(journal.read_blocking("", "s")) == notes(*range(300))  # on the running event loop
            assert list(await anyio.to_thread.run_sync(peer.read_blocking, "", "s")) == notes(*range(300))
            assert not peer.read_blocking("other", "s")
            await lease.append("s", 300, notes("the lease is still good"))

    async def test_search_finds_any_part_of_any_message(self, journal: Journal, peer: Journal) -> None:
        reply = Message(
            "assistant", (Reasoning("Pondering."), Call("look_up", {"order": "A-17", "note": "line\nnext"}))
        )
        result = Message("tool", (ToolResult.of("Shipped to ann@example.com"),))
        await _say(journal, "other", "Nothing here.")
        await _say(
            journal, "s", "Refund the CAFÉ in Straße, ΣΠΙΘΕΣ, \u0131rmak: 荷物は発送済みです 😀 100%_off", reply, result
        )
        await _say(journal, "large", " ".join(f"w{number}" for number in range(90_000)))
        await journal.annotate("", "s", {"title": "Überfällig"})
        if await _search(peer, "refund") is None:
            return
        in_text = ("REFUND", "efun", "café", "É", "straße", "σπιθες", "IRMAK", "発", "発送", "は発送済みで", "😀", "%_")
        elsewhere = ("pondering", "look_up", "a-17", '"A-17",', "next", "N@EXAMPLE.C", "überfällig")
        for phrase in (*in_text, *elsewhere, "shipped refund 荷物"):
            assert "s" in (await _search(peer, phrase) or ()), phrase
        assert await _search(peer, "w89999") == ["large"]
        for phrase in ("refund nothing", "refunded", "zebra", "r%d", "a' OR *"):
            assert await _search(peer, phrase) == [], phrase
        assert await _search(peer, "refund", tenant="other") == []

    async def test_search_gives_pages_of_the_last_written_first(self, journal: Journal, peer: Journal) -> None:
        for name in "abcdefghijkl":
            await _say(journal, name, "common rare" if name in "ac" else "common")
        await _say(journal, "theirs", "common rare", tenant="other")
        if await _search(peer, "common") is None:
            return
        await anyio.sleep(0.02)  # more than the tick of a coarse clock
        await _say(journal, "b", "More.")
        await journal.annotate("", "a", {"title": "Renamed"})
        pages = [await peer.search("", ["common"], limit=5, offset=offset) for offset in (0, 5, 10, 15)]
        assert ["".join(page or ()) for page in pages] == ["blkji", "hgfed", "ca", ""]
        assert [await peer.search("", ["rare"], limit=1, offset=offset) for offset in (0, 1)] == [["c"], ["a"]]
        assert await _search(peer, "more common") == ["b"]
        assert await _search(peer, "renamed") == ["a"]

    async def test_racing_searches_miss_nothing_that_was_committed(self, journal: Journal, peer: Journal) -> None:
        async def converse(store: Journal, name: str) -> None:
            for number in range(4):
                await _say(store, name, f"{name}-said-{number}")
                assert await _search(store, f"{name}-said-0 {name}-said-{number}") in ([name], None)

        await gather([partial(converse, store, str(number)) for number, store in enumerate((journal, peer) * 2)])

    async def test_a_deleted_session_leaves_the_index(self, journal: Journal, peer: Journal) -> None:
        async with held(journal) as lease:
            for session_id in ("s", "child"):
                await lease.append(session_id, 0, [MessageAdded(Message.user("secret"))])
            found = await _search(peer, "secret")
            await lease.delete()
        if found is None:
            return
        assert sorted(found) == ["child", "s"]
        await _say(journal, "s", "Anew.")
        assert (await _search(peer, "secret"), await _search(peer, "anew")) == ([], ["s"])


async def _fill_for_users(journal: Journal) -> None:
    sessions = [
        ("", "s", "s", "ann"),
        ("", "t", "t", "Ann"),
        ("", "u", "u", "a%\\'é"),
        ("", "unowned", "unowned", ""),
        ("other", "theirs", "theirs", "ann"),
        ("", "s", "child", "ann"),
    ]
    for tenant, root, name, user in sessions:
        entries: list[Entry] = [
            RunStarted(name, "agent", "", user=user),
            MessageAdded(Message.user(f"common in-{name}")),
        ]
        run = RunInfo(name, name, "paused" if name == root else "completed", user=user)
        async with held(journal, root, tenant) as lease:
            await lease.append(name, 0, entries, run=run)
        await anyio.sleep(0.02)  # more than the tick of a coarse clock
    async with held(journal, "fork") as lease:  # it kept none of its source's runs
        await lease.append("fork", 0, [Forked("s", user="ann"), MessageAdded(Message.user("common"))])


async def _say(journal: Journal, session_id: str, text: str, *more: Message, tenant: str = "") -> None:
    async with held(journal, session_id, tenant) as lease:
        start = len(await journal.read(tenant, session_id))
        await lease.append(session_id, start, [MessageAdded(message) for message in (Message.user(text), *more)])


async def _search(journal: Journal, phrase: str, tenant: str = "") -> list[str] | None:
    found = await journal.search(tenant, phrase.split(), limit=50)
    return None if found is None else list(found)
