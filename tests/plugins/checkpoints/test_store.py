"""The store's bounds, format and erasure."""

import os
import sqlite3
import stat
import time
from contextlib import closing
from pathlib import Path

import pytest

from seamline import ConfigError, SessionChange, events, home
from seamline_checkpoints import CheckpointError
from seamline_sessions import Sessions


def store():
    return home() / "checkpoints.db"


async def notices_of(desk, *steps):
    desk.steps = list(steps)
    async with desk.agent.stream("Go.", session_id="s") as stream:
        return [event.data["text"] async for event in stream if isinstance(event, events.Notice)]


async def test_it_is_private_and_keeps_within_its_size(desk):
    desk.use(max_bytes=1_000_000)
    for _ in range(6):
        await desk.run("head -c 300000 /dev/urandom > a")
        assert store().stat().st_size <= 1_000_000
    assert stat.S_IMODE(store().stat().st_mode) == 0o600
    assert (await desk.undo()).restored == ("a",)
    outcomes = [await desk.undo() for _ in range(3)]
    assert "max_bytes" in outcomes[-1].warnings[0]


async def test_the_smallest_files_are_copied_when_not_all_fit(desk):
    desk.use(max_bytes=1_000_000)
    desk.write("small"), desk.write("large", os.urandom(600_000))
    await desk.run("rm small large")
    outcome = await desk.undo()
    assert outcome.restored == ("small",) and "max_bytes" in outcome.left["large"]


async def test_old_checkpoints_go(desk, monkeypatch):
    await desk.run("echo OLD > a", "rm a", session_id="old")
    later = time.time() + 31 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    await desk.run("echo > b")
    assert await desk.history("old").plan_undo() is None and b"OLD" not in desk.stored()


async def test_a_run_goes_on_without_snapshots_and_the_user_is_told_then_and_at_the_undo(desk):
    await desk.run("touch a b c")
    desk.use(max_files=2)
    (notice,) = await notices_of(desk, "touch d", "touch e")
    assert "checkpoints.max_files" in notice and desk.read("e") == ""
    outcome = await desk.undo()
    assert not outcome.removed and "checkpoints.max_files" in outcome.warnings[0]


async def test_a_newer_format_is_refused_untouched(desk):
    await desk.run("touch a")
    with closing(sqlite3.connect(store())) as db:
        db.execute("PRAGMA user_version = 2")
    before = store().read_bytes()
    assert "Upgrade seamline-checkpoints" in (await notices_of(desk, "touch b"))[0]
    with pytest.raises(CheckpointError, match="format 2"):
        await desk.undo()
    assert store().read_bytes() == before


async def test_format_1_opens(desk):
    """In the fixture, a run changed /project/a.txt from "before" to "after", and made new.txt."""
    script = (Path(__file__).parent / "format-1.sql").read_text()
    home().mkdir(parents=True)
    with closing(sqlite3.connect(store())) as db:
        db.executescript(script.replace(b"/project".hex().upper(), os.fsencode(desk.root).hex()))
    desk.write("a.txt", "after\n").chmod(0o644)
    desk.write("new.txt", "new\n").chmod(0o644)
    await desk.undo()
    assert (desk.read("a.txt"), desk.read("new.txt")) == ("before", None)


async def test_deleting_a_session_erases_what_no_fork_needs(desk):
    desk.write("a", "FIRST")
    await desk.run("echo SECOND > a")
    await desk.run("touch other", session_id="other")
    async with Sessions.of(desk.agent) as sessions:
        await sessions.fork("s", new_id="fork")
        await desk.run("echo THIRD > b")
        await sessions.delete("s")
        assert b"THIRD" not in desk.stored()
        await desk.undo("fork")
        assert desk.read("a") == "FIRST"

        await sessions.delete("fork")
        assert b"SECOND" not in desk.stored()
        assert (await desk.undo("other")).removed == ("other",)
        await sessions.delete("other")
    await desk.agent.report_session(SessionChange("deleted", "", "other"))  # a deletion may be repeated
    assert desk.stored() == b"" and os.fsencode(desk.root) not in store().read_bytes()


async def test_changes_belong_to_their_sessions_owner(desk):
    await desk.run("echo ZEBRA > a", user="ann")
    await desk.run("echo ZEBRA > b", session_id="second", user="ann")
    await desk.run("echo OKAPI > c", session_id="his", user="bob")
    bob, plan = desk.history(user="bob"), await desk.history(user="ann").plan_undo()
    assert (await bob.diff(), await bob.plan_undo()) == ("", None)
    with pytest.raises(ConfigError, match="has no session"):
        await bob.apply(plan)
    async with Sessions.of(desk.agent) as sessions:
        (part,) = (await sessions.export_user("ann"))["plugins"]
        assert "+ZEBRA" in part["data"]["s"] and "OKAPI" not in str(part)
        await sessions.erase(user="ann")
    assert b"ZEBRA" not in desk.stored() and b"OKAPI" in desk.stored()
