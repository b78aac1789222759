import anyio
import pytest

from seamline import Agent, Finish, PluginError, Run, tool
from seamline.testing import ScriptedModel, call
from support.kit import plugin, results


def pool(log, name="Pool"):
    async def lifespan(call_next):
        log.append(f"open {name}")
        async with anyio.create_task_group():  # which must be left by the task that entered it
            await call_next(object())
        log.append(f"close {name}")

    def peek(run: Run):
        return Finish(id(run.resource))

    return plugin(name, lifespan=lifespan, tools=lambda: [tool(peek, name=name)])


async def test_resources_nest_and_last_for_a_run_or_for_async_with():
    log = []
    agent = Agent(ScriptedModel(lambda request: "ok"), plugins=[pool(log, "A"), pool(log, "B")])
    await agent.run("go")
    async with agent:
        await agent.run("go")
        await agent.run("go")
    assert log == ["open A", "open B", "close B", "close A"] * 2
    assert agent.resource("A") is None


async def test_a_clone_shares_its_unchanged_plugins_resources():
    log = []
    async with Agent(ScriptedModel(lambda request: call("Pool")), plugins=[pool(log)]) as agent:
        assert (await agent.clone(instructions="Other.").run("go")).output == id(agent.resource("Pool"))
    assert log == ["open Pool", "close Pool"]


async def test_the_last_of_overlapping_runs_closes_what_the_first_opened():
    log, first_began, second_began, first_ended = [], anyio.Event(), anyio.Event(), anyio.Event()

    async def wait(run: Run):
        began, until = run.deps
        began.set()
        await until.wait()
        return Finish(list(log))

    async def first():
        await agent.run("go", deps=(first_began, second_began))
        first_ended.set()

    agent = Agent(ScriptedModel(lambda request: call("wait")), tools=[wait], plugins=[pool(log)])
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(first)
        await first_began.wait()
        assert (await agent.run("go", deps=(second_began, first_ended))).output == ["open Pool"]
    assert log == ["open Pool", "close Pool"]


@pytest.mark.parametrize(("hook", "error"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: None, PluginError)])
async def test_a_failure_to_open_closes_what_was_open(hook, error):
    log = []
    with pytest.raises(error, match="Bad"):
        await Agent(ScriptedModel([]), plugins=[pool(log), plugin("Bad", lifespan=hook)]).run("go")
    assert log == ["open Pool", "close Pool"]


@pytest.mark.parametrize(("seconds", "text"), [(0.05, "finished"), (60, "may have had effects")])
async def test_leaving_the_agent_gives_tools_a_bounded_time_and_keeps_the_run_resumable(seconds, text):
    began = anyio.Event()

    async def work():
        began.set()
        await anyio.sleep(seconds)
        return "finished"

    agent = Agent(ScriptedModel([call("work"), "done"]), tools=[work], shutdown_grace=1)
    async with anyio.create_task_group() as tasks, agent:
        tasks.start_soon((stream := agent.stream("go")).wait)
        await began.wait()
    assert (stream.result.status, stream.result.stop_reason) == ("stopped", "shutdown")
    assert text in results(await agent.resume(stream.run_id))[0].text


async def test_a_brief_hold_leaves_a_run_that_began_before_it_alone():
    async def peek():
        async with agent:
            return "seen"

    agent = Agent(ScriptedModel([call("peek"), "done"]), tools=[peek])
    assert (await agent.run("go")).output == "done"
