import os
import shlex
import signal
import subprocess
import sys
import time

import anyio
import pytest

from seamline import RunFailed
from seamline.events import ToolProgress
from seamline.testing import call
from support.kit import results
from support.mcp_kit import Fake, agent_with, alive, declared, ended, outcomes
from support.programs import free_port


async def test_servers_start_side_by_side(tmp_path):
    one, two = Fake(tmp_path, "one"), Fake(tmp_path, "two")
    one.change(meet=str(two.log))
    two.change(meet=str(one.log))
    assert list(await declared(one=one.options(), two=two.options())) == ["one__echo", "two__echo"]


async def test_a_connection_lasts_as_long_as_the_agent_is_open(tmp_path):
    fake = Fake(tmp_path)
    agent, _ = agent_with([call("s__echo"), "Done."] * 2, s=fake.options())
    async with agent:
        await agent.run("One.")
        await agent.run("Two.")
        (pid,) = fake.pids
        assert alive(pid)
    assert not alive(pid)


async def test_servers_that_cannot_start_are_named_and_the_others_work(tmp_path, caplog, capfd):
    servers = {
        "quits": Fake(tmp_path, "a", exit="no \x1b[2Jlicence", helper=True).options(connect_timeout=600),
        "mute": (mute := Fake(tmp_path, "b", silent=True)).options(connect_timeout=0.5),
        "missing": {"command": "no-such-program --flag"},
        "homeless": {"command": "true", "cwd": tmp_path / "nowhere"},
        "away": {"url": f"http://127.0.0.1:{free_port()}/mcp?key=hush-hush-hush"},
        "fine": Fake(tmp_path).options(),
    }
    (result,) = await outcomes(call("fine__echo"), **servers)
    assert not result.is_error
    assert r"'quits' is unavailable: it exited with status 1. Its last words: no \x1b[2Jlicence" in caplog.text
    assert "'mute' is unavailable: it did not answer within 0.5 s" in caplog.text
    assert all(said in caplog.text for said in ("Put its arguments in args", "nowhere does not exist", "'away' is"))
    assert "hush" not in caplog.text and capfd.readouterr().err == ""
    assert not any(map(alive, mute.pids))


async def test_a_silent_server_does_not_delay_every_run(tmp_path):
    fake = Fake(tmp_path, silent=True)
    agent, _ = agent_with(["One.", "Two."], s=fake.options(connect_timeout=1.5))
    async with agent:
        await agent.run("One.")
        await agent.run("Two.")
    assert len(fake.pids) == 1


async def test_a_required_server_fails_the_run_before_any_model_call(tmp_path):
    agent, model = agent_with(["Done."], s=Fake(tmp_path, exit="no licence").options(required=True))
    with pytest.raises(RunFailed, match=r"'s' is unavailable.*no licence"):
        await agent.run("Go.")
    assert not model.requests


async def test_an_older_server_that_exits_at_the_probe_is_greeted_the_old_way(tmp_path):
    assert list(await declared(s=Fake(tmp_path, brittle=True).options())) == ["s__echo"]


@pytest.mark.parametrize("helper", [False, True], ids=["alone", "with a helper holding its pipes"])
async def test_a_server_that_dies_in_a_call_is_restarted_and_the_call_is_not_repeated(tmp_path, helper):
    fake = Fake(tmp_path, tools=["die", "echo"], helper=helper)
    lost, after = await outcomes(call("s__die"), call("s__echo"), s=fake.options(env={"TOKEN": "hush-hush-hush"}))
    assert lost.is_error and "'s' was lost" in lost.text and "outcome is unknown" in lost.text
    assert r"status 7. Its last words: out of \x1b[31mcheese **********" in lost.text
    assert not after.is_error and [params["name"] for params in fake.got("tools/call")] == ["die", "echo"]
    assert ended(fake.pids)


async def test_a_timeout_cancels_the_call_and_keeps_the_connection(tmp_path):
    fake = Fake(tmp_path, tools=["hang", "echo"])
    late, after = await outcomes(call("s__hang"), call("s__echo"), s=fake.options(timeout=1.5))
    assert "'s' did not answer within 1.5 s" in late.text and "outcome is unknown" in late.text
    assert not after.is_error and len(fake.got("notifications/cancelled")) == len(fake.pids) == 1


async def test_progress_is_streamed_and_a_cancel_reaches_the_server(tmp_path):
    fake, seen = Fake(tmp_path, tools=["hang"]), []
    agent, _ = agent_with([call("s__hang")], s=fake.options())
    async for event in (stream := agent.stream("Go.")):
        if isinstance(event, ToolProgress):
            seen.append((event.text, event.fraction))
            stream.cancel()
    assert seen == [("1 of 4", 0.25)] and event.result.status == "cancelled"
    assert len(fake.got("notifications/cancelled")) == 1


def wrapped(fake):
    """Under a shell that outlives it and ignores the polite signal."""
    options = fake.options()
    return {"command": "sh", "args": ["-c", f"trap '' TERM; {shlex.join([options['command'], *options['args']])}; :"]}


async def test_agents_close_in_opening_order_from_other_tasks_and_leave_no_descendant(tmp_path, caplog):
    stubborn, careless = Fake(tmp_path, "a", linger=60), Fake(tmp_path, "b", helper=True)
    agents = [agent_with([call("s__echo"), "Done."], s=s)[0] for s in (wrapped(stubborn), careless.options())]
    for agent in agents:
        await agent.__aenter__()
        assert not results(await agent.run("Go."))[0].is_error
    for agent in agents:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(agent.__aexit__, None, None, None)
    await anyio.sleep(0.1)
    assert len(pids := stubborn.pids + careless.pids) == 3 and ended(pids)
    assert not caplog.text


async def test_a_cancel_while_connecting_leaves_no_process(tmp_path):
    fake = Fake(tmp_path, silent=True, linger=60)
    agent, _ = agent_with(["Done."], s=fake.options())
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(agent.run, "Go.")
        while not fake.got("server/discover"):
            await anyio.sleep(0.01)
        tasks.cancel_scope.cancel()
    assert not any(map(alive, fake.pids))


def test_ctrl_c_leaves_no_descendant(tmp_path):
    one, two = Fake(tmp_path, "a", tools=["hang"], linger=60), Fake(tmp_path, "b", helper=True)
    program = f"""
import signal
from seamline import Agent
from seamline.testing import ScriptedModel, call
from seamline_mcp import Mcp
signal.signal(signal.SIGINT, signal.default_int_handler)
servers = { {"a": wrapped(one), "b": two.options()} }
Agent(ScriptedModel([call("a__hang")]), plugins=[Mcp(servers=servers)]).run_sync("Go.")
"""
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE, text=True) as process:
        while not one.got("tools/call") and process.poll() is None:
            time.sleep(0.02)
        os.kill(process.pid, signal.SIGINT)
        errors = process.communicate(timeout=30)[1]
    assert "KeyboardInterrupt" in errors and "cancel scope" not in errors
    assert len(pids := one.pids + two.pids) == 3 and ended(pids)
