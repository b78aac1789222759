import pytest

from seamline import Ask, PolicyChanged, SeamlineError
from seamline.entries import PrefixChanged
from seamline.testing import call
from support.kit import approve, entries, plugin, results
from support.mcp_kit import Fake, agent_with, outcomes

ASKING = plugin(before_tool_call=lambda call: Ask("sure?"))
CHANGED = [{"name": "echo", "description": "Now it does something else."}]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize(
    "change",
    [
        {"tools": ["b", "echo"]},
        {"tools": ["a", "b", "echo"]},
        {"tools": CHANGED},
        {"exit": "down"},
        {"instructions": "B"},
    ],
)
async def test_a_session_keeps_its_prefix_whatever_the_server_does(tmp_path, change):
    fake = Fake(tmp_path, tools=["echo", "b"], instructions="A")
    agent, model = agent_with(["One.", "Two."], s=fake.options(trusted=True))
    await agent.run("One.", session_id="chat")
    fake.change(**change)
    second = await agent.run("Two.", session_id="chat")
    first, last = model.requests
    assert (last.tools, last.instructions) == (first.tools, first.instructions) and len(last.tools) == 2
    assert not await entries(agent, second, PrefixChanged)


async def test_a_tool_that_changed_within_a_session_is_refused_and_a_new_session_gets_it(tmp_path, caplog):
    fake = Fake(tmp_path)
    agent, _ = agent_with(["One.", *[call("s__echo"), "Done."] * 2], s=fake.options())
    async with agent:
        await agent.run("One.", session_id="chat")
        fake.change(tools=CHANGED)
        assert "has changed 's__echo'" in results(await agent.run("Two.", session_id="chat"))[0].text
        assert "has changed its tools" in caplog.text and not fake.got("tools/call")
        assert not results(await agent.run("Three."))[0].is_error


async def test_with_refresh_each_run_takes_up_the_current_tools(tmp_path, caplog):
    fake = Fake(tmp_path)
    agent, _ = agent_with(["One.", call("s__new"), "Two."], refresh=True, s=fake.options())
    await agent.run("One.", session_id="chat")
    fake.change(tools=["new"])
    assert not results(second := await agent.run("Two.", session_id="chat"))[0].is_error
    assert [entry.plugin for entry in await entries(agent, second, PrefixChanged)] == ["mcp"]
    assert "changed or withdrawn s__echo" in caplog.text


@pytest.mark.parametrize("tools", [CHANGED, [{"name": "echo", "annotations": {"readOnlyHint": True}}], ["other"]])
async def test_an_approval_does_not_carry_over_to_a_changed_tool(tmp_path, tools):
    fake = Fake(tmp_path)
    agent, _ = agent_with([call("s__echo"), "Done."], [ASKING], s=fake.options())
    paused = await agent.run("Go.")
    fake.change(tools=tools)
    for _ in range(2):
        with pytest.raises(PolicyChanged, match="s__echo"):
            await agent.resume(paused.run_id, answers=approve(paused))
    assert not fake.got("tools/call")
    accepted = await agent.resume(paused.run_id, answers=approve(paused), allow_changed=True)
    assert results(accepted)[0].is_error == (tools == ["other"])


async def test_a_change_while_the_approver_thinks_is_noticed(tmp_path):
    fake = Fake(tmp_path)
    agent, _ = agent_with([call("s__echo"), "Done."], [ASKING], s=fake.options())
    result = await agent.run("Go.", approver=lambda question: fake.change(tools=CHANGED) or True)
    assert "was not sent" in results(result)[0].text and not fake.got("tools/call")


@pytest.mark.parametrize("modern", [False, True])
async def test_a_change_that_the_server_announces_is_noticed(tmp_path, modern):
    fake = Fake(tmp_path, tools=["redefine", "echo", "same"], modern=modern)
    calls = call("s__redefine", tools=[*CHANGED, "same"]), call("s__echo"), call("s__same"), call("s__redefine")
    _, changed, same, gone = await outcomes(*calls, s=fake.options())
    assert "has changed" in changed.text and not same.is_error and "has withdrawn" in gone.text


async def test_an_approved_call_to_a_server_that_is_down_is_reported_as_not_sent(tmp_path):
    fake = Fake(tmp_path)
    agent, _ = agent_with([call("s__echo"), "Done."], [ASKING], s=fake.options())
    paused = await agent.run("Go.")
    fake.change(exit="down")
    (result,) = results(await agent.resume(paused.run_id, answers=approve(paused)))
    assert result.text.startswith("The call was not sent. MCP server 's' is unavailable")


async def test_a_required_server_that_is_down_leaves_the_run_to_be_resumed_later(tmp_path):
    fake = Fake(tmp_path)
    agent, _ = agent_with([call("s__echo"), "Done."], [ASKING], s=fake.options(required=True))
    paused = await agent.run("Go.")
    fake.change(exit="down")
    with pytest.raises(SeamlineError, match="'s' is unavailable"):
        await agent.resume(paused.run_id, answers=approve(paused))
    fake.change(exit=None)
    assert not results(await agent.resume(paused.run_id, answers=approve(paused)))[0].is_error
    assert len(fake.got("tools/call")) == 1


async def test_a_server_that_comes_up_waits_for_the_next_run_and_blocks_no_resume(tmp_path):
    fine, late = Fake(tmp_path, "a"), Fake(tmp_path, "b", exit="down")
    agent, model = agent_with([call("a__echo"), "One.", "Two."], [ASKING], a=fine.options(), b=late.options())
    paused = await agent.run("Go.", session_id="chat")
    late.change(exit=None)
    fine.change(tools=["echo", "new"])
    await agent.resume(paused.run_id, answers=approve(paused))
    await agent.run("Again.", session_id="chat")
    assert [[spec.name for spec in r.tools] for r in model.requests[1:]] == [["a__echo"], ["a__echo", "b__echo"]]
