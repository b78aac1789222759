"""A deleted session's text leaves the log, which still verifies."""

import json
import os
import runpy
import shutil
import signal
from pathlib import Path

import anyio
import pytest

from seamline import Agent, PluginError, SessionChange, home
from seamline.testing import ScriptedModel
from seamline_audit import Audit, BrokenLog, verify
from support.forked import processes

KEY = "a key of more than 16 characters"
OLD_SESSION = "069f4cbc871ab496"  # in audit-v1.jsonl, where it says "Go."


def agent(**options):
    return Agent(ScriptedModel([lambda request: "Done."] * 20), plugins=[Audit(**options)])


def delete(session_id, **options):
    anyio.run(agent(**options).report_session, SessionChange("deleted", "", session_id))


@pytest.fixture
def log():
    home().mkdir(parents=True, exist_ok=True)
    return home() / "audit.jsonl"


@pytest.fixture
def old_log(log):
    return Path(shutil.copy(Path(__file__).with_name("audit-v1.jsonl"), log))


@pytest.mark.parametrize("key", [None, KEY])
def test_only_a_recorded_deletion_may_take_text_out(log, key):
    for session_id in ("one", "two"):
        agent(key=key).run_sync(f"secret {session_id}", session_id=session_id)
    head = verify(log, key=key).head
    delete("one", key=key)
    assert verify(log, key=key, head=head).erased and "secret one" not in log.read_text()

    rows = log.read_text().splitlines(keepends=True)
    number = next(number for number, row in enumerate(rows) if "secret two" in row)
    kept, ending = rows[number].partition(', "salt":')[0], rows[number][rows[number].rindex(',"hash"') :]
    for said, words in (("", "altered"), (', "salt":null', "was erased"), (', "salt":null,"text":"x"', "altered")):
        log.write_text("".join([*rows[:number], kept + said + ending, *rows[number + 1 :]]))
        with pytest.raises(BrokenLog, match=f"line {number + 1}: .*{words}"):
            verify(log, key=key)


def test_format_1_is_converted_only_when_it_must_be_and_keeps_its_head(old_log):
    former, before = verify(old_log).head, old_log.read_bytes()
    earlier = "{seq}:{hash}".format(**json.loads(before.splitlines()[3]))
    agent().run_sync("New.", session_id="new")
    delete("new")
    later = verify(old_log, head=earlier).head
    assert old_log.read_bytes().startswith(before)

    delete(OLD_SESSION)
    assert verify(old_log, head=later).former_head == verify(old_log, head=former).former_head == former
    assert '"Go."' not in old_log.read_text()
    events = [[json.loads(row)["event"] for row in data.splitlines()] for data in (before, old_log.read_bytes())]
    assert events[1][: len(events[0])] == events[0]
    with pytest.raises(BrokenLog, match=f"only {former} is kept"):
        verify(old_log, head=earlier)

    old_log.write_bytes(b"".join(old_log.read_bytes().splitlines(keepends=True)[:-1]))
    with pytest.raises(BrokenLog, match="no later line records their conversion"):
        verify(old_log)


def test_a_conversion_does_not_hide_that_a_line_was_altered(old_log):
    old_log.write_bytes(old_log.read_bytes().replace(b'"Go."', b'"No."'))
    with pytest.raises(PluginError, match="cannot be converted"):
        delete(OLD_SESSION)
    with pytest.raises(BrokenLog, match="line 4"):
        verify(old_log)


if __name__ == "worker":  # another process cannot import this file, so it runs it
    os.replace = lambda *paths: os.kill(os.getpid(), signal.SIGKILL)
    delete(OLD_SESSION, log=globals()["LOG"])


@pytest.mark.slow
def test_a_kill_leaves_the_old_log_whole_and_the_deletion_can_be_repeated(old_log):
    former = verify(old_log).head
    worker = processes.Process(target=runpy.run_path, args=(__file__, {"LOG": old_log}, "worker"))
    worker.start()
    worker.join()
    assert worker.exitcode == -signal.SIGKILL and not verify(old_log, head=former).erased
    delete(OLD_SESSION)
    assert verify(old_log, head=former).erased and [path.name for path in home().iterdir()] == ["audit.jsonl"]


def test_a_torn_line_goes_with_its_session(log):
    agent().run_sync("secret", session_id="one")
    log.write_bytes(log.read_bytes().partition(b"secret")[0] + b"secret")
    delete("one")
    assert not verify(log).torn and "secret" not in log.read_text()


@pytest.mark.anyio
async def test_a_writer_that_has_the_log_open_loses_no_line(log):
    async with agent() as writer:
        await writer.run("first", session_id="one")
        await agent().report_session(SessionChange("deleted", "", "one"))
        await writer.run("second", session_id="one")
    assert verify(log).erased and "first" not in log.read_text() and "second" in log.read_text()


def test_format_2_is_read_and_extended(log):
    shutil.copy(Path(__file__).with_name("audit-v2.jsonl"), log)
    found = verify(log)
    assert found.erased and found.former_head
    agent().run_sync("Go.")
    assert verify(log, head=found.head).head != found.head
