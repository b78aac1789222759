"""A run with a recording touches nothing real."""

import anyio

from seamline import Agent, Call, Message, ModelInfo, Response, Run, Text, ToolResult, Usage, tool
from seamline.journal import MemoryJournal, Recording
from seamline.testing import ScriptedModel, call
from support.kit import plugin, results


class Canned(Recording):
    def __init__(self, *replies):
        self.journal, self.replies, self.keys = MemoryJournal(), iter(replies), []

    async def reply(self, run, request, key):
        self.keys.append(key)
        return Response(Message("assistant", (Text("aside") if key else next(self.replies),)), Usage(3, 4))

    async def model_info(self, model):
        return ModelInfo(context_window=7)

    async def result(self, run, call):
        return ToolResult.of(f"recorded {call.id}")

    async def value(self, run, key):
        return f"recorded {key}"

    def tools(self, run_id, plugin):
        return [tool(lambda: None, name=f"{plugin}_remote")]


async def test_all_that_is_real_comes_from_the_recording():
    touched = []

    def touch():
        touched.append(True)

    @tool(pure=True)
    async def compose(run: Run):
        aside, info = await run.call_model("m", "Hm?"), await run.model_info()
        return [await run.step("s", touch), aside.text, info.context_window]

    real = plugin("Server", lifespan=touch, on_event=touch, answer=touch, journal=touch, tools=lambda: None)
    agent = Agent(ScriptedModel([]), tools=[tool(touch, needs_approval=True), compose], plugins=[real])
    recording = Canned(Call("touch", {}, "a"), Call("Server_remote", {}, "b"), Call("compose", {}, "c"), Text("done"))
    result = await agent.run("go", recording=recording, approver=lambda question: True)
    assert [r.text for r in results(result)] == ["recorded a", "recorded b", '["recorded c/step/s", "aside", 7]']
    assert (touched, result.output, result.usage.requests) == ([], "done", 5)
    assert recording.keys == [None, None, None, "c/step/m", None]
    assert await recording.journal.find_run("", result.run_id)


async def test_a_wrapper_is_not_charged_for_what_it_wraps():
    seen = {}

    async def watch(run, call_next):
        assert run.timings == {}
        result = await call_next()
        seen.update(run.timings)
        return result

    async def wrap(call_next):
        return await call_next()

    async def slow(call_next):
        await anyio.sleep(0.2)
        return await call_next()

    plugins = [plugin(wrap_run=watch), plugin("Outer", wrap_tool_call=wrap), plugin("Slow", wrap_tool_call=slow)]
    await Agent(ScriptedModel([call("look"), "ok"]), tools=[tool(lambda: 1, name="look")], plugins=plugins).run("go")
    assert 0 < seen["Outer"] < seen["Slow"] and seen["Slow"] > 0.19
