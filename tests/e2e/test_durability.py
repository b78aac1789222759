"""Guarantees 2 and 3 on disk, with real processes that are killed, frozen and raced."""

import itertools
import json
import os
import signal
import subprocess
import time
from collections import Counter

import anyio
import pytest

from seamline import Agent, SessionBusy
from seamline_sqlite import Sqlite
from support.commands import KERNEL, kernel, wait_for
from support.durable import (
    HARD_CASES,
    check_recovery,
    command,
    die_at,
    lines,
    processes,
    see_through,
    shop,
    sleepy_shop,
    stall,
)
from support.kit import results

pytestmark = pytest.mark.slow

TILL = """
import time
from pathlib import Path
from seamline import Plugin, hookimpl, tool
from seamline.testing import ScriptedModel, call

def effect(line):
    with Path(__file__).with_name("effects").open("a") as file:
        file.write(line + "\\n")

@tool(needs_approval=True)
def refund(order: str) -> str:
    effect(order)
    return "refunded"

def slow(seconds: float) -> str:
    effect("slow")
    time.sleep(seconds)
    return "slow done"

def reply(request):
    last = request.messages[-1]
    if last.role == "tool":
        return last.text
    return call("refund", order=last.text) if last.text.startswith("order") else call("slow", seconds=float(last.text))

class Script(Plugin):
    @hookimpl
    def models(self):
        return {"script": ScriptedModel(reply)}
"""


@pytest.fixture
def till(tmp_path):
    (tmp_path / "till.py").write_text(TILL)
    head = 'model = "script"\nshutdown_grace = 3\ntools = ["till:refund", "till:slow"]\n'
    (tmp_path / "till.toml").write_text(head + '[plugins."till:Script"]\n[plugins.sqlite]\n')
    return tmp_path / "till.toml"


def started(target, *arguments):
    (process := processes.Process(target=target, args=arguments)).start()
    return process


def test_a_kill_before_or_after_any_commit_repeats_no_effect_and_loses_nothing(tmp_path):
    async def recover(folder, plugins):
        async with shop(folder, plugins) as agent:
            result = await see_through(agent, folder)  # at once: the holder is dead, so its lease does not count
            for session, position, text in (line.split(" ", 2) for line in lines(folder / "committed")):
                assert (await (await agent.journal()).read("", session))[int(position)].to_json() == text
        return result

    outcomes = Counter()
    for moment in itertools.count():
        (folder := tmp_path / str(moment)).mkdir()
        plugins = [Sqlite(path=folder / "journal.db")]
        (victim := started(die_at, moment, folder, plugins)).join(60)
        if victim.exitcode == 0:
            break
        assert victim.exitcode == -signal.SIGKILL
        result = anyio.run(recover, folder, plugins)
        outcomes += check_recovery(result, folder)
    assert moment > 30
    assert outcomes.keys() >= HARD_CASES


def test_eight_racing_approvers_cause_one_effect(till, tmp_path):
    agent, home = Agent.from_file(till), os.environ["SEAMLINE_HOME"]
    for round in range(12):
        run_id = agent.run_sync(f"order-{round}").run_id
        barrier, outputs = processes.Barrier(8), [tmp_path / f"output-{n}" for n in range(8)]
        rivals = [started(command, barrier, home, output, ["approve", run_id]) for output in outputs]
        for rival, output in zip(rivals, outputs, strict=True):
            rival.join(60)
            assert rival.exitcode in (0, 3), output.read_text()
        assert lines(tmp_path / "effects") == [f"order-{n}" for n in range(round + 1)]
        assert any("refunded" in output.read_text() for output in outputs)


def test_a_writer_that_stalls_past_its_lease_cannot_write_when_it_wakes(tmp_path):
    plugins = [Sqlite(path=tmp_path / "journal.db", lease_seconds=4)]
    sleeper, agent = started(stall, tmp_path, plugins), sleepy_shop(tmp_path, plugins, lambda: None)
    try:
        wait_for((tmp_path / "effects").exists)
        with pytest.raises(SessionBusy):
            agent.resume_sync("r")
        time.sleep(4.2)
        result = agent.resume_sync("r")
    finally:
        os.kill(sleeper.pid, signal.SIGCONT)
    sleeper.join(60)
    assert lines(tmp_path / "effects") == ["first", "second"]
    assert "RunFailed" in lines(tmp_path / "woke")[0]
    assert "outcome is unknown" in results(result)[0].text
    assert agent.resume_sync("r") == result


@pytest.mark.parametrize(
    ("number", "seconds", "told"),
    [
        (signal.SIGTERM, "1", "slow done"),
        (signal.SIGTERM, "60", "outcome is unknown"),
        (signal.SIGKILL, "60", "outcome is unknown"),
    ],
)
def test_a_terminated_command_is_resumed_by_the_next(till, tmp_path, number, seconds, told):
    arguments = [KERNEL, "run", "-f", till, "--run-id", "r", "--json", seconds]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        wait_for((tmp_path / "effects").exists)
        process.send_signal(number)
        output = process.communicate(timeout=30)[0]
    if number == signal.SIGTERM:
        assert (process.returncode, json.loads(output)["stop_reason"]) == (4, "shutdown")
    resumed = kernel("resume", "r")
    assert (resumed.returncode, told in resumed.stdout, lines(tmp_path / "effects")) == (0, True, ["slow"])
