"""Guarantees 2 and 3 on PostgreSQL, with real processes that are killed, frozen and raced."""

import itertools
import os
import signal
from collections import Counter

import anyio
import pytest

from seamline import Agent, SessionBusy
from seamline_postgres import Postgres
from support.commands import wait_for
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
from support.forked import kernel
from support.kit import results
from support.nursery import nursery, race, together

pytestmark = pytest.mark.slow

TILL = """
import time
from pathlib import Path
from seamline import Plugin, hookimpl, tool
from seamline.testing import ScriptedModel, call

@tool(needs_approval=True)
def refund(order: str) -> str:
    with Path(__file__).with_name("effects").open("a") as file:
        file.write(order + "\\n")
    time.sleep(60 if order == "stuck" else 0)
    return "refunded"

def reply(request):
    last = request.messages[-1]
    return last.text if last.role == "tool" else call("refund", order=last.text)

class Script(Plugin):
    @hookimpl
    def models(self):
        return {"script": ScriptedModel(reply)}
"""


@pytest.fixture
def till(tmp_path, place):
    (tmp_path / "till.py").write_text(TILL)
    head = 'model = "script"\nshutdown_grace = 0.1\ntools = ["till:refund"]\n[plugins."till:Script"]\n'
    (tmp_path / "local.toml").write_text(f"{head}[plugins.sqlite]\n")
    options = "".join(f'{name} = "{value}"\n' for name, value in place.items())
    (tmp_path / "till.toml").write_text(f"{head}[plugins.postgres]\n{options}")
    return tmp_path / "till.toml"


@pytest.fixture(scope="module")
def pool():
    with nursery() as pool:
        yield pool


def started(target, *arguments):
    (process := processes.Process(target=target, args=arguments)).start()
    return process


def test_a_kill_before_or_after_any_commit_repeats_no_effect_and_loses_nothing(tmp_path, place, sql, pool):
    plugins, outcomes = [Postgres(**place, pool_size=1)], Counter()

    async def recover(folder):
        async with shop(folder, plugins) as agent:
            result, journal = await see_through(agent, folder), await agent.journal()
            committed = [line.split(" ", 2) for line in lines(folder / "committed")]
            stored = {session: await journal.read("", session) for session in {line[0] for line in committed}}
            assert all(stored[session][int(position)].to_json() == text for session, position, text in committed)
            lease = await journal.acquire("", "s")
            await lease.delete()
        return result

    for moment in itertools.count():
        (folder := tmp_path / str(moment)).mkdir()
        (status,) = pool.submit(together, die_at, (moment, folder, plugins)).result()
        if status == 0:
            break
        assert status == -signal.SIGKILL
        sql("UPDATE leases SET expires = now()")  # in place of waiting for it
        result = anyio.run(recover, folder)
        outcomes += check_recovery(result, folder)
    assert moment > 30
    assert outcomes.keys() >= HARD_CASES


def test_eight_racing_approvers_cause_one_effect(till, tmp_path, pool):
    agent, home = Agent.from_file(till), os.environ["SEAMLINE_HOME"]
    for round in range(int(os.environ.get("RACE_ROUNDS", 2))):
        arguments = ["approve", agent.run_sync(f"order-{round}").run_id, "-f", str(till)]
        outputs = [tmp_path / f"output-{n}" for n in range(8)]
        for status, output in zip(pool.submit(race, home, outputs, arguments).result(), outputs, strict=True):
            assert status in (0, 3), output.read_text()
        assert lines(tmp_path / "effects") == [f"order-{n}" for n in range(round + 1)]
        assert any("refunded" in output.read_text() for output in outputs)


def test_processes_that_start_together_make_the_schema_once(till, tmp_path, sql, pool):
    home, outputs = os.environ["SEAMLINE_HOME"], [tmp_path / f"output-{n}" for n in range(8)]
    arguments = ["runs", "list", "--json", "-f", str(till)]
    for status, output in zip(pool.submit(race, home, outputs, arguments).result(), outputs, strict=True):
        assert status == 0, output.read_text()
    assert sql("SELECT version FROM seamline_format") == [(2,)]


def test_a_writer_that_stalls_past_its_lease_cannot_write_when_it_wakes(tmp_path, place, sql):
    plugins = [Postgres(**place, lease_seconds=1)]
    sleeper, agent = started(stall, tmp_path, plugins), sleepy_shop(tmp_path, plugins, lambda: None)
    try:
        wait_for((tmp_path / "effects").exists)
        wait_for(lambda: sql("SELECT expires < now() FROM leases") == [(True,)])
        result = agent.resume_sync("r")
    finally:
        os.kill(sleeper.pid, signal.SIGCONT)
    sleeper.join(60)
    assert lines(tmp_path / "effects") == ["first", "second"]
    assert "RunFailed" in lines(tmp_path / "woke")[0]
    assert "outcome is unknown" in results(result)[0].text
    assert agent.resume_sync("r") == result


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_terminated_command_is_resumed_by_the_next(till, tmp_path, sql, number):
    agent, output = Agent.from_file(till), tmp_path / "output"
    agent.run_sync("stuck", run_id="r")
    arguments = ["approve", "r", "--json", "-f", str(till)]
    barrier = processes.Barrier(1)
    victim = started(command, barrier, os.environ["SEAMLINE_HOME"], output, arguments)
    wait_for((tmp_path / "effects").exists)
    os.kill(victim.pid, number)
    if number == signal.SIGTERM:
        wait_for(lambda: not sql("SELECT FROM leases"))
        victim.kill()
    else:
        with pytest.raises(SessionBusy, match=rf"process {victim.pid} on .* free in \d+ s"):
            agent.resume_sync("r")
        sql("UPDATE leases SET expires = now()")
    victim.join(60)
    assert "outcome is unknown" in agent.resume_sync("r").output
    assert lines(tmp_path / "effects") == ["stuck"]


def test_a_paused_run_moves_from_sqlite_and_is_approved_on_another_machine(till, tmp_path):
    local, elsewhere = tmp_path / "local.toml", {"SEAMLINE_HOME": str(tmp_path / "elsewhere")}
    assert kernel("run", "-f", local, "--run-id", "r", "A1").returncode == 3
    moved = kernel("sessions", "copy", "--all", "--move", "-f", local, "--to", till)
    assert moved.returncode == 0, moved.stderr
    refused = kernel("approve", "r", "-f", till, **elsewhere)
    assert (refused.returncode, "postgres was added" in refused.stderr) == (2, True)
    assert kernel("approve", "r", "-f", till, "--allow-changed", **elsewhere).stdout == "refunded\n"
    assert kernel("approve", "r", "-f", local).returncode == 2
    assert lines(tmp_path / "effects") == ["A1"]
    assert kernel("sessions", "copy", "--all", "-f", till, "--to", local).returncode == 0
    there, back = (kernel("runs", "inspect", "r", "--json", "-f", file).json for file in (till, local))
    assert there == back
