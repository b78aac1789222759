"""The contract of a store of schedules, as tests that any store can run.

    pytest.register_assert_rewrite("seamline_schedules.testing")  # in conftest.py, for failures that show values

    @pytest.mark.anyio
    class TestMyStore(ScheduleStoreContract):
        @pytest.fixture
        async def store(self): ...  # yields an empty store

        @pytest.fixture
        async def peer(self, store): ...  # yields that store as another process would open it

Nothing here imports pytest: each `test_` method is a coroutine that takes those two.
"""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from seamline import gather
from seamline_schedules._schedule import Occurrence, Schedule, changed
from seamline_schedules._store import ScheduleStore

__all__ = ["ScheduleStoreContract"]

_NOON = datetime(2040, 1, 1, 12, tzinfo=UTC)
_SECOND = timedelta(seconds=1)
_RUNNING = Occurrence(at=_NOON, run_id="r", session_id="s")


def _one(schedule_id: str = "s", **fields: Any) -> Schedule:
    usual: dict[str, Any] = {"agent": "a", "prompt": "Go.", "every": 60, "created_at": _NOON, "next_at": _NOON}
    return Schedule(id=schedule_id, **usual | fields)


class ScheduleStoreContract:
    async def test_an_empty_store_has_nothing(self, store: ScheduleStore, peer: ScheduleStore) -> None:
        assert await store.get("", "s") is None
        assert not await store.list("")
        assert not await store.due("a", _NOON)
        assert not await store.replace(_one(revision=1))
        await store.delete("", "s")
        assert not await peer.list("")

    async def test_a_schedule_comes_back_exactly(self, store: ScheduleStore, peer: ScheduleStore) -> None:
        schedule = _one(prompt="'; -- \x00 \\u0000 é 😀\n" * 1000, last=_RUNNING, skipped_at=_NOON, agent="a" * 1000)
        assert await store.add(schedule, 1)
        assert await peer.get("", "s") == schedule
        assert list(await peer.list("")) == list(await peer.due(schedule.agent, _NOON)) == [schedule]

    async def test_tenants_and_agents_are_kept_apart(self, store: ScheduleStore, peer: ScheduleStore) -> None:
        names = ("", "a", "A", "%", "_", "a'; --", "é")
        for name in names:
            assert await store.add(_one(tenant=name, prompt=f"for {name}"), 1)
            assert await store.add(_one("t", tenant=name, agent=f"b{name}"), 1)
        await store.delete("%", "s")
        assert await store.replace(_one(tenant="_", prompt="for _", revision=1))
        for name in set(names) - {"%"}:
            assert [one.prompt for one in await peer.list(name, "a")] == [f"for {name}"]
            assert {one.id for one in await peer.list(name)} == {"s", "t"}
            assert [one.tenant for one in await peer.due(f"b{name}", _NOON)] == [name]
        assert await peer.get("%", "s") is None
        assert not await peer.list("a", "")

    async def test_adding_again_changes_nothing(self, store: ScheduleStore, peer: ScheduleStore) -> None:
        await store.add(_one(), 1)
        assert await peer.add(_one(prompt="Other."), 1)
        assert await peer.add(_one(prompt="Other."), 5)
        assert list(await store.list("")) == [_one()]

    async def test_the_limit_counts_those_with_a_next_time(self, store: ScheduleStore, peer: ScheduleStore) -> None:
        await store.add(_one(paused=True), 1)
        assert not await peer.add(_one("t"), 1)
        assert await store.get("", "t") is None
        await store.replace(_one(next_at=None, revision=1))
        assert await peer.add(_one("t"), 1)

    async def test_the_limit_holds_among_rivals(self, store: ScheduleStore, peer: ScheduleStore) -> None:
        added = await gather([partial((store, peer)[n % 2].add, _one(str(n)), 3) for n in range(12)])
        assert sum(added) == len(await store.list("")) == 3

    async def test_one_of_rival_replacements_wins(self, store: ScheduleStore, peer: ScheduleStore) -> None:
        await store.add(_one(), 1)
        assert not await store.replace(_one(revision=2))
        rivals = [_one(name=str(n), revision=1) for n in range(12)]
        won = await gather([partial((store, peer)[n % 2].replace, rival) for n, rival in enumerate(rivals)])
        assert sum(won) == 1
        assert await peer.get("", "s") == rivals[won.index(True)]

    async def test_a_deleted_schedule_stays_deleted(self, store: ScheduleStore, peer: ScheduleStore) -> None:
        await store.add(_one(), 1)
        await peer.delete("", "s")
        assert not await store.replace(_one(revision=1))
        assert not await store.due("a", _NOON)

    async def test_due_follows_wake_at(self, store: ScheduleStore, peer: ScheduleStore) -> None:
        later = _one("later", next_at=_NOON + _SECOND)
        for schedule in (
            _one("now"),
            _one("earlier", next_at=_NOON - _SECOND, tenant="t"),
            _one("running", next_at=None, last=_RUNNING),
            _one("paused", paused=True),
            _one("finished", next_at=None),
            later,
        ):
            await store.add(schedule, 9)
        assert [one.id for one in await peer.due("a", _NOON)] == ["running", "earlier", "now"]
        await store.replace(changed(later, next_at=_NOON - 2 * _SECOND, revision=1))
        await store.replace(_one("now", paused=True, revision=1))
        assert [one.id for one in await peer.due("a", _NOON)] == ["running", "later", "earlier"]
