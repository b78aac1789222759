"""The commands, and schedulers as real processes that read their clock from a file."""

import asyncio
import json
import signal
import subprocess
import sys
import time
from datetime import datetime, timedelta

import pytest

from seamline import Agent, home
from seamline.cli import main
from seamline_schedules import Schedules, Scheduling, SqliteScheduleStore
from support.commands import KERNEL, wait_for
from support.forked import processes

SHOP = """
import os, pathlib, time
from seamline import Plugin, Run, hookimpl, tool
from seamline.testing import ScriptedModel, call
from seamline_schedules import SqliteScheduleStore

HERE = pathlib.Path(__file__).parent

def note(name, run):
    with open(HERE / name, "a") as file:
        file.write(run.id + "\\n")

def send(run: Run):
    note("sent", run)

@tool(replay="idempotent", parallel=False)
async def hold(run: Run):
    import anyio
    note("held", run)
    while (HERE / "hold").exists():
        await anyio.sleep(0.02)

@tool(needs_approval=True)
def refund(run: Run):
    note("refunded", run)

class Script(Plugin):
    @hookimpl
    def models(self):
        def reply(request):
            return [call(name) for name in request.messages[0].text.split()] if len(request.messages) == 1 else "Done."
        return {"Script": ScriptedModel(reply)}

class Elsewhere(Plugin):
    @hookimpl
    async def lifespan(self, call_next):
        await call_next(SqliteScheduleStore(HERE / "elsewhere.db"))

    @hookimpl(optional=True)
    def schedule_store(self, agent):
        return agent.resource("Elsewhere")
"""
FILE = """
model = "Script:x"
shutdown_grace = 0
tools = ["schedules_shop:send", "schedules_shop:hold", "schedules_shop:refund"]
[plugins."schedules_shop:Script"]
[plugins.sqlite]
"""
SCHEDULER = """
import asyncio, datetime, os
from seamline import Agent
from seamline_schedules import Scheduler

def clock():
    text = file.with_name("clock").read_text()
    file.with_name(f"seen-{os.getpid()}").write_text(text)
    return datetime.datetime.fromisoformat(text)

os.environ["SEAMLINE_HOME"] = home
asyncio.run(Scheduler(Agent.from_file(file), clock=clock, poll_seconds=0.05).run())
"""
START = datetime.fromisoformat("2040-01-01T00:00Z")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "schedules_shop.py").write_text(SHOP)
    (tmp_path / "desk.toml").write_text(FILE)
    return tmp_path / "desk.toml"


@pytest.fixture
def here(capsys):
    """Runs a command in this process."""

    def here(*words):
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, words)))
        return subprocess.CompletedProcess(words, ended.value.code or 0, *capsys.readouterr())

    yield here
    sys.modules.pop("schedules_shop", None)


def lines(file, name):
    return file.with_name(name).read_text().split() if file.with_name(name).exists() else []


def set_clock(file, hours):
    file.with_name("next").write_text((START + timedelta(hours=hours)).isoformat())
    file.with_name("next").replace(file.with_name("clock"))


@pytest.fixture
def start(file):
    started = []

    def start():
        started.append(processes.Process(target=exec, args=(SCHEDULER, {"file": file, "home": str(home())})))
        started[-1].start()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.join()


def schedules_of(file):
    """The same agent, as far as schedules go, without importing its tools into this process."""
    file.write_text(FILE + '[plugins.schedules]\nagent_id = "desk"\n')
    return Schedules(Agent(plugins=["sqlite", Scheduling(agent_id="desk")]), clock=lambda: START)


def test_each_occurrence_runs_once_across_two_schedulers_clock_changes_and_a_kill(file, start):
    schedules = schedules_of(file)
    made = [asyncio.run(schedules.create("send hold", every="1h")) for _ in range(3)]

    def move(hours, *watchers):
        set_clock(file, hours)
        for process in watchers:
            wait_for(lambda name=f"seen-{process.pid}": lines(file, name) == lines(file, "clock"))

    def completed(hour):
        def all_done():
            time.sleep(0.05)
            found = [one.last for one in asyncio.run(SqliteScheduleStore().list(""))]
            return all(last and (last.at.hour, last.status) == (hour, "completed") for last in found)

        wait_for(all_done)

    set_clock(file, 0)
    rivals = start(), start()
    move(0, *rivals)
    for hour in (1, 2):
        move(hour)
        completed(hour)
        move(hour - 1.5, *rivals)
        move(hour, *rivals)

    file.with_name("hold").touch()
    move(3)
    wait_for(lambda: len(lines(file, "held")) == 9)
    for process in rivals:
        process.kill()
        process.join()
    file.with_name("hold").unlink()
    move(0)
    start()
    completed(3)

    expected = [f"schedule-{one.id}-20400101T0{hour}0000Z" for one in made for hour in (1, 2, 3)]
    assert sorted(lines(file, "sent")) == sorted(expected)
    assert len(lines(file, "held")) == 12  # the three that were cut were resumed


def test_the_commands_with_a_store_that_the_file_names(file, here):
    file.write_text(FILE + '[plugins."schedules_shop:Elsewhere"]\n')
    (other := file.with_name("other.toml")).write_text(file.read_text())

    def command(*words, file=file):
        return json.loads(here("schedules", *words, "-f", file, "--json").stdout)

    made = command("create", "refund", "--at", "+1s", "--name", "Refund")
    assert command("pause", made["id"])["status"] == "paused"
    assert command("resume", made["id"])["status"] == "active"
    wait_for(lambda: datetime.now().astimezone() > datetime.fromisoformat(made["at"]))
    assert command("run", "--once", file=other) == {"schedules": []}
    run_id = command("run", "--once")["schedules"][0]["last"]["run_id"]
    listing = here("schedules", "list", "-f", file).stdout
    assert f"kernel approve {run_id}" in listing
    assert here("approve", run_id).returncode == 0
    assert lines(file, "refunded") == [run_id]
    assert command("list")["schedules"][0]["last"]["status"] == "completed"
    assert command("delete", made["id"], file=other)["status"] == "failed"
    assert command("delete", made["id"], "--all", file=other) == {"deleted": made["id"]}
    assert not (home() / "schedules.db").exists()


def test_a_bad_cron_line_and_a_journal_in_memory_exit_2(file, here):
    bad = here("schedules", "create", "send", "--cron", "0 25 * * *", "-f", file)
    assert (bad.returncode, "bad hour" in bad.stderr) == (2, True)
    file.write_text(FILE.replace("[plugins.sqlite]", ""))
    refused = here("schedules", "run", "-f", file)
    assert (refused.returncode, "only in memory" in refused.stderr) == (2, True)


def test_sigterm_leaves_a_run_for_the_next_start(file, here):
    file.with_name("hold").touch()
    here("schedules", "create", "send hold", "--at", "+1s", "-f", file)
    with subprocess.Popen([KERNEL, "schedules", "run", file], stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: lines(file, "held"))
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
        finally:
            process.kill()
    file.with_name("hold").unlink()
    assert "completed" in here("schedules", "run", "--once", "-f", file).stderr
    assert len(lines(file, "sent")) == 1
