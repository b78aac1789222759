"""A caller that leaves never loses a run, and each process, loop and call has what it needs to itself."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time

import anyio
import pytest

from seamline import Agent, Run, events, tool
from seamline.journal import inspect_run
from seamline.testing import ScriptedModel, call
from support.kit import plugin, results


def shop(paid, started):
    async def refund():
        started.set()
        await anyio.sleep(0.1)
        paid.append("A1")
        return "paid"

    return Agent(ScriptedModel([call("refund"), "done"]), tools=[refund])


async def cancel_scope(agent, started):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: agent.run("go", run_id="r"))
        await started.wait()
        tasks.cancel_scope.cancel()


async def leave_the_block(agent, started):
    async with agent.stream("go", run_id="r"):
        await started.wait()


async def cancel_a_bare_loop(agent, started):
    async def route():
        async for _ in agent.stream("go", run_id="r"):
            pass

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(route)
        await started.wait()
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize("leave", [cancel_scope, leave_the_block, cancel_a_bare_loop])
async def test_a_started_tool_is_awaited_and_the_run_can_be_resumed(leave):
    paid, started = [], anyio.Event()
    agent = shop(paid, started)
    await leave(agent, started)
    assert paid == ["A1"]
    left = await inspect_run(await agent.journal(), "r")
    assert (left.status, left.stop_kind, left.stopped_by) == ("stopped", "shutdown", "caller")
    resumed = await agent.resume("r")
    assert (resumed.output, paid, results(resumed)[0].text) == ("done", ["A1"], "paid")


def test_a_task_that_is_cancelled_again_and_again_still_waits():
    async def main():
        paid, started = [], anyio.Event()
        agent = shop(paid, started)
        task = asyncio.create_task(agent.run("go", run_id="r"))
        await started.wait()
        while not task.done():
            task.cancel()
            await asyncio.sleep(0.01)
        assert (task.cancelled(), paid) == (True, ["A1"])
        assert (await agent.resume("r")).output == "done"

    asyncio.run(main())


async def test_nobody_waits_for_a_reply_that_nobody_would_read():
    asked = anyio.Event()

    async def silent(request):
        asked.set()
        await anyio.sleep_forever()

    @tool(pure=True, replay="idempotent")
    async def delegate(run: Run):
        return (await (await run.spawn("c", Agent(ScriptedModel([silent, "found"])), "Look.")).wait()).output

    agent = Agent(ScriptedModel([call("delegate")]), tools=[delegate], shutdown_grace=10_000)
    async with agent.stream("go") as stream:
        await asked.wait()
    assert stream.result.status == "stopped"


async def test_an_explicit_cancel_stays_final():
    paid, started = [], anyio.Event()
    async with shop(paid, started).stream("go") as stream:
        await started.wait()
        stream.cancel()
    assert (stream.result.status, paid) == ("cancelled", [])


CTRL_C = """
import asyncio, anyio
from seamline import Agent
from seamline.journal import inspect_run
from seamline.testing import ScriptedModel, call

async def hang():
    print("started", flush=True)
    await anyio.sleep_forever()

agent = Agent(ScriptedModel([call("hang")]), tools=[hang], shutdown_grace=10_000)
try:
    {}
except KeyboardInterrupt:
    print(asyncio.run(inspect_run(asyncio.run(agent.journal()), "r")).status)
"""


@pytest.mark.parametrize("start", ["agent.run_sync('go', run_id='r')", "asyncio.run(agent.run('go', run_id='r'))"])
def test_ctrl_c_stays_final(start):
    def hear_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell ignores it for a job in the background

    command = [sys.executable, "-c", CTRL_C.format(start)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=hear_ctrl_c) as process:
        assert process.stdout.readline() == "started\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "cancelled\n"


def with_a_connection():
    async def lifespan(call_next):
        await call_next((os.getpid(), asyncio.get_running_loop()))

    async def whose(run: Run):
        process, loop = run.agent.resource("Probe")
        return [process, id(loop)]

    model = ScriptedModel(lambda request: request.messages[-1].text if results(request) else call("whose"))
    return Agent(model, tools=[whose], plugins=[plugin(lifespan=lifespan)])


def test_another_loop_in_the_same_thread_opens_its_own_resources():
    agent, first, second = with_a_connection(), asyncio.new_event_loop(), asyncio.new_event_loop()
    first.run_until_complete(agent.__aenter__())
    assert second.run_until_complete(agent.run("go")).output == f"[{os.getpid()}, {id(second)}]"
    assert first.run_until_complete(agent.run("go")).output == f"[{os.getpid()}, {id(first)}]"
    first.run_until_complete(agent.__aexit__())
    first.close(), second.close()


FORK = """
import anyio, multiprocessing, os
from seamline import Agent, Plugin, hookimpl
from seamline.testing import ScriptedModel

class Connection(Plugin):
    @hookimpl
    async def lifespan(self, call_next):
        await call_next(os.getpid())

    @hookimpl
    def instructions(self, run):
        return str(run.resource == os.getpid())

agent = Agent(ScriptedModel(lambda request: request.instructions), plugins=[Connection()])

def ask(_):
    return agent.run_sync("go").output

async def main():
    async with agent:
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(*pool.map(ask, range(2)), (await agent.run("go")).output)

anyio.run(main)
"""


def test_a_forked_process_opens_its_own_resources():
    done = subprocess.run([sys.executable, "-c", FORK], capture_output=True, text=True, timeout=60)
    assert done.stdout == "True True True\n", done.stderr


async def test_every_sync_call_has_a_thread_from_the_moment_that_it_starts():
    everyone = threading.Barrier(120)  # three times anyio's shared pool

    def meet():
        everyone.wait(60)
        time.sleep(0.01)
        return "met"

    model = ScriptedModel(lambda request: request.messages[-1].text if results(request) else call("meet"))
    agent, outputs = Agent(model, tools=[meet]), []

    async def one():
        async with agent.stream("go") as stream:
            async for event in stream:
                if isinstance(event, events.ToolStarted):
                    stream.shut_down(60)
        outputs.append(results(stream.result)[0].text)

    async with anyio.create_task_group() as tasks:
        for _ in range(120):
            tasks.start_soon(one)
    assert outputs == ["met"] * 120


async def test_a_started_tool_gets_its_grace_for_all_its_steps():
    done, debited = [], anyio.Event()

    async def debit():
        debited.set()
        await anyio.sleep(0.05)
        done.append("debit")

    async def transfer(run: Run):
        await run.step("debit", debit)
        await run.call_tool("credit", "credit", {})

    credit = tool(lambda: done.append("credit"), name="credit")
    agent = Agent(ScriptedModel([[call("transfer")], "ok"]), tools=[transfer, credit])
    await leave_the_block(agent, debited)
    assert done == ["debit", "credit"]
    assert results(await agent.resume("r"))[0].outcome == "ok"


async def test_shutting_a_stream_down_gives_tools_the_agents_grace():
    async def slow():
        await anyio.sleep(5)

    agent = Agent(ScriptedModel([call("slow")]), tools=[slow], shutdown_grace=0)
    async with agent.stream("go") as stream:
        async for event in stream:
            if isinstance(event, events.ToolStarted):
                stream.shut_down()
    assert stream.result.stop_kind == "shutdown"
    assert "ok" not in [result.outcome for result in results(stream.result)]
