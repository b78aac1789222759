import json

import pytest

from seamline import Agent, ConfigError, Deny, Finish, tool
from seamline.entries import PrefixChanged
from seamline.testing import ScriptedModel, call
from seamline_routing import Routing
from support.kit import approve, entries, plugin, results


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def catalog(refunds):
    @tool(needs_approval=True)
    def refund_order(order: str) -> str:
        """Give a customer's money back."""
        refunds.append(order)
        return "Refunded."

    fillers = [tool(lambda: "ok", name=f"report_{n}", description=f"Show report number {n}.") for n in range(200)]
    weather = tool(lambda: "Rain.", name="getForecast", description="The weather in cities.")
    return [*fillers, weather, refund_order, tool(lambda: Finish("Closed."), name="close")]


def offered(request):
    return {spec.name for spec in request.tools}


def use_refund(**arguments):
    return call("use_tool", name="refund_order", arguments=arguments)


async def test_a_session_keeps_its_selection_and_reaches_the_rest_through_the_gates(catalog, refunds):
    model = ScriptedModel(["Rain.", call("find_tools", query="refunding orders"), use_refund(order="A1"), "Ok.", "Hi."])
    agent = Agent(model, tools=catalog, plugins=[Routing(max_tools=2, always_tools=["report_7"])])
    first = await agent.run("What are the forecasts for my city?")
    paused = await agent.run("Refund order A1.", session_id=first.session_id)
    assert ([(q.tool, q.arguments) for q in paused.questions], refunds) == ([("refund_order", {"order": "A1"})], [])
    result = await agent.resume(paused.run_id, approve(paused))
    found, used = results(result)
    assert json.loads(found.text)[0]["parameters"]["required"] == ["order"]
    assert (used.text, refunds) == ("Refunded.", ["A1"])
    assert offered(model.requests[0]) == {"getForecast", "report_7", "find_tools", "use_tool"}
    assert all(request.tools == model.requests[0].tools for request in model.requests)
    assert not await entries(agent, result, PrefixChanged)
    await agent.run("Refund order A2.")
    assert "refund_order" in offered(model.requests[-1])


@pytest.mark.parametrize("by_policy", [False, True])
async def test_use_tool_lifts_no_denial(catalog, refunds, by_policy):
    gate = plugin(before_tool_call=lambda call: Deny("not allowed") if call.name == "refund_order" else None)
    plugins = (
        [Routing(max_tools=0, policy=lambda step: {"tools": ["close"]})] if by_policy else [Routing(max_tools=0), gate]
    )
    model = ScriptedModel([use_refund(order="A1"), call("use_tool", name="close")])
    result = await Agent(model, tools=catalog, plugins=plugins).run("Go.", approver=lambda question: True)
    assert "not allowed" in results(result)[0].text
    assert (refunds, result.output) == ([], "Closed.")


async def test_the_models_mistakes_are_explained(catalog):
    mistakes = [call("use_tool", name="refund_ordr"), use_refund(), call("use_tool", name="use_tool")]
    model = ScriptedModel([[*mistakes, call("find_tools", query="zebra")], "Sorry."])
    result = await Agent(model, tools=catalog, plugins=[Routing(max_tools=1)]).run("Go.")
    expected = ["Did you mean 'refund_order'?", "Invalid arguments", "cannot call itself", "None of the 203 tools"]
    assert all(words in given.text for words, given in zip(expected, results(result), strict=True))


async def test_a_catalog_that_fits_is_offered_as_it_is(catalog):
    model = ScriptedModel(["Done."])
    await Agent(model, tools=catalog[:2], plugins=[Routing(max_tools=2)]).run("Go.")
    assert offered(model.requests[0]) == {"report_0", "report_1"}


async def test_ranking_can_be_replaced(catalog):
    model = ScriptedModel(["Done."])
    await Agent(model, tools=catalog, plugins=[Routing(max_tools=1, rank_tools=lambda *_: ["report_9"])]).run("Go.")
    assert offered(model.requests[0]) == {"report_9", "find_tools", "use_tool"}
    with pytest.raises(ConfigError, match="rank_tools returned"):
        await Agent(model, tools=catalog, plugins=[Routing(max_tools=1, rank_tools=lambda *_: ["nil"])]).run("Go.")


async def test_a_misspelt_tool_to_keep_is_named(catalog):
    with pytest.raises(ConfigError, match=r"always_tools has 'clse'.*Did you mean 'close'"):
        await Agent(ScriptedModel([]), tools=catalog, plugins=[Routing(max_tools=1, always_tools=["clse"])]).run("Go.")


async def test_compact_schemas_drop_prose_and_keep_every_parameter():
    title = {"type": "string", "enum": ["a"], "description": "A heading."}
    schema = {"properties": {"title": title, "extra": {"anyOf": [title], "default": {"title": "x"}}}}
    post = tool(lambda **_: "ok", name="post", description="Post a note, e.g. news. It is public.", schema=schema)
    model = ScriptedModel([call("find_tools", query="post"), "Done."])
    agent = Agent(model, tools=[post], plugins=[Routing(compact_schemas=True)])
    result = await agent.run("Go.")
    (sent,) = [spec for spec in model.requests[1].tools if spec.name == "post"]
    bare = {"type": "string", "enum": ["a"]}
    assert sent.description == "Post a note, e.g. news."
    assert sent.schema["properties"] == {"title": bare, "extra": {"anyOf": [bare], "default": {"title": "x"}}}
    assert "A heading." in results(result)[0].text
    assert not await entries(agent, result, PrefixChanged)
