"""A workflow in a conversation: state that lasts, and what its agent nodes are given."""

import anyio
import pytest

from plugins.graph.test_graph_flow import State, answers, echo, graph
from seamline import Agent, ConfigError, File, Image, ModelError, events, tool
from seamline.testing import ScriptedModel, call
from seamline_evals import RecordedRun, replay
from seamline_graph import START, Approval, Graph, fork
from seamline_sessions import Sessions

pytestmark = pytest.mark.anyio
PICTURE = Image("aGk=", "image/png")


@pytest.fixture
def anyio_backend():
    return "asyncio"


def texts(request):
    return [message.text for message in request.messages]


async def test_kept_fields_last_through_a_session_a_pause_and_a_rewind():
    flow = Graph(State, input="log", keep=["log", "n"])
    flow.node("count", lambda state: {"n": state.n + 1, "results": [*state.results, "once"]})
    flow.edge("count", flow.node("ask", Approval("Fine?")))
    agent = flow.as_agent()

    async def send(text, session_id):
        paused = await agent.run(text, session_id=session_id)
        state = (await agent.resume(paused.run_id, answers(paused))).output
        return state.n, state.log, state.results

    assert await send("a", "s") == (1, ["a"], ["once"])
    assert await send("b", "s") == (2, ["a", "b"], ["once"])
    assert await send("c", "other") == (1, ["c"], ["once"])
    async with Sessions.of(agent) as sessions:
        await sessions.rewind("s", new_id="rewound")
    assert await send("d", "rewound") == (2, ["a", "d"], ["once"])


@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ({}, ["three"]),
        ({"history": True}, ["one", "<one>", "two", "<two>", "three"]),
        ({"history": 3}, ["two", "<two>", "three"]),
        ({"history": 2, "prompt": "{text}"}, ["two", "<two>", "three", "three"]),
    ],
)
async def test_an_agent_node_may_see_the_conversation(options, seen):
    flow = graph(output="text")
    flow.node("text", Agent(), **options)
    agent = flow.as_agent(model := echo())
    for text in ("one", "two", "three"):
        await agent.run(text, session_id="s")
    assert texts(model.requests[-1]) == seen


async def test_the_cache_tells_conversations_and_attachments_apart():
    flow = Graph(State, output="text")
    flow.node("text", Agent(), history=True, cache=600)
    agent = flow.as_agent(model := echo())
    for prompt, session_id in [("hi", "a"), ("hi", "b"), ("hi", "a"), (["hi", PICTURE], "c")]:
        await agent.run(prompt, session_id=session_id)
    assert len(model.requests) == 3


async def test_attachments_reach_agent_nodes_or_are_refused():
    inner, flow, note = graph(), graph(), File.from_bytes(b"hello", "text/plain", "note.txt")
    inner.node("log", Agent(), prompt="inner")
    flow.chain(flow.node("sub", inner), flow.node("log", Agent(), attachments=False))
    await flow.as_agent(model := echo()).run(["look", PICTURE, note])
    assert [request.messages[0].parts[1:] for request in model.requests] == [(PICTURE, note), ()]
    with pytest.raises(ConfigError, match="can read an attachment"):
        await graph("a").as_agent().run(["look", PICTURE])


async def test_instructions_settings_and_max_turns_reach_agent_nodes():
    flow = graph(output="text")
    flow.node("text", Agent(instructions="Mine.", tools=[tool(lambda: "", name="spin")]))
    model = ScriptedModel(lambda request: call("spin"))
    agent = flow.as_agent(model, instructions=["Ours.", lambda run: f"For {run.user}."], settings={"temperature": 0})
    async with agent.stream("go", max_turns=3, user="ann") as stream:
        assert "max_turns (3)" in (await stream.wait()).error
    assert [(each.instructions, each.settings.temperature) for each in model.requests] == [
        ("Ours.\n\nFor ann.\n\nMine.", 0)
    ] * 3


@pytest.mark.parametrize(
    "given",
    [{"tools": [tool(lambda: "", name="look")]}, {"instructions": "Be kind."}, {"settings": {"temperature": 0}}],
)
def test_what_no_node_could_get_is_refused(given):
    with pytest.raises(ConfigError, match=f"has {next(iter(given))}"):
        graph("a").as_agent(**given)


async def steered(agent, at, gate):
    async with agent.stream("go") as stream:
        async for event in stream:
            if at(event):
                stream.steer("in French")
                gate.set()
    return await stream.wait()


async def test_steering_reaches_the_running_agent_and_those_after_it_and_is_replayed():
    gate = anyio.Event()

    async def first(request):
        await gate.wait()
        return texts(request)[-1]

    flow = graph()
    flow.chain(flow.node("a", Agent(ScriptedModel(first)), into="log"), flow.node("b", Agent(), into="log"))
    agent = flow.as_agent(model := echo())
    result = await steered(agent, lambda event: isinstance(event, events.Started) and event.path == ("a",), gate)
    assert result.output.log[0] == "in French" and texts(model.requests[0]) == ["go", "in French"]
    assert "unread" not in result.details["graph"]
    report = await replay(await RecordedRun.read(await agent.journal(), result.run_id), agent)
    assert report.same, str(report)


def ending_in_a_function(model, effects, **options):
    def send(state):
        effects.append(state.text)

    flow = graph(output=options.pop("output", "text"))
    flow.chain(flow.node("text", Agent(model), **options), flow.node("ask", Approval("Send?")), flow.node("send", send))
    return flow.as_agent()


async def steered_while_paused(agent, *messages, **options):
    paused = await agent.run("go", **options)
    async with agent.resume_stream(paused.run_id, answers(paused)) as stream:
        for message in messages:
            stream.follow_up(message)
        return await stream.wait()


@pytest.mark.parametrize("options", [{}, {"history": True}, {"cache": 60}])
async def test_a_message_after_the_last_agent_node_is_answered_by_it_and_no_node_runs_again(options):
    model, effects = echo(), []
    agent = ending_in_a_function(model, effects, **options)
    if "cache" in options:
        await agent.run("go")
    result = await steered_while_paused(agent, "in French")
    assert (result.output, effects) == ("<go>\n\n<in French>", ["<go>"])
    assert texts(model.requests[-1])[:2] == ["go", "<go>"] and len(model.requests) == 2
    assert result.messages[-1].text == result.output and "unread" not in result.details["graph"]
    report = await replay(await RecordedRun.read(await agent.journal(), result.run_id), agent)
    assert report.same, str(report)


async def test_a_late_answer_leaves_a_typed_output_alone():
    result = await steered_while_paused(ending_in_a_function(echo(), [], output=None), "thanks")
    assert (result.output.text, result.details["graph"]["late_answers"]) == ("<go>", ["<thanks>"])


async def test_a_late_answer_that_fails_is_resumed_and_gets_no_earlier_steering_again():
    def first(request):
        stream.steer("briefly")
        return "Long."

    model, effects = ScriptedModel([first, "Short.", ModelError("Down.", "rejected"), "Court."]), []
    agent = ending_in_a_function(model, effects)
    async with agent.stream("go") as stream:
        paused = await stream.wait()
    async with agent.resume_stream(paused.run_id, answers(paused)) as stream:
        stream.steer("in French")
        assert "gave no answer to a message" in (await stream.wait()).error
    result = await agent.resume(paused.run_id)
    assert (result.output, effects) == ("Short.\n\nCourt.", ["Short."])
    assert [texts(model.requests[-1]).count(text) for text in ("briefly", "in French")] == [1, 1]


@pytest.mark.parametrize("name", ["todo", "workspace"])
def test_a_plugin_whose_tools_no_node_could_get_is_refused(name):
    flow = graph()
    flow.node("text", Agent())
    with pytest.raises(ConfigError, match=f"no node would get: {name}"):
        flow.as_agent(plugins=[name, "compaction"])


async def test_steering_that_no_agent_is_left_to_read_is_reported():
    flow, gate = graph(), anyio.Event()
    flow.node("wait", lambda state: gate.wait())
    result = await steered(flow.as_agent(), lambda event: getattr(event, "name", "") == "node", gate)
    assert result.details["graph"]["unread"] == ["in French"]


def desk():
    """Messages that start with "b" go to an agent with a tool, and the rest to another."""

    def billing(request):
        return "paid" if request.messages[-1].result else call("pay")

    models = ScriptedModel(billing), echo()
    flow = Graph(State, input="text", output="text")
    pay = tool(lambda: "receipt 7", name="pay", needs_approval=True)
    flow.node("billing", Agent(models[0], tools=[pay]), history=True, into="text")
    flow.node("other", Agent(models[1]), history=True, into="text")
    flow.edge(START, "billing", when=lambda state: state.text.startswith("b"), otherwise="other")
    return flow.as_agent(), *models


async def test_a_node_keeps_its_own_calls_and_gets_what_it_missed_across_pauses_and_forks():
    agent, billing, other = desk()

    async def send(text, session_id="s"):
        result = await agent.run(text, session_id=session_id)
        return await agent.resume(result.run_id, answers(result)) if result.questions else result

    results = [await send(text) for text in ("b1", "hi", "b2", "ciao")]
    assert texts(billing.requests[-2]) == ["b1", "", "receipt 7", "paid", "hi", "<hi>", "b2"]
    assert texts(other.requests[-1]) == ["b1", "paid", "hi", "<hi>", "b2", "paid", "ciao"]
    for result in results:
        assert (await replay(await RecordedRun.read(await agent.journal(), result.run_id), agent)).same

    forked = await (await fork(agent, results[-1].run_id, before="other")).run()
    await send("more", forked.session_id)
    assert texts(other.requests[-1]) == ["b1", "paid", "hi", "<hi>", "b2", "paid", "ciao", "<ciao>", "more"]


async def test_a_chat_takes_room_in_proportion_to_its_length():
    async def size(messages):
        agent, *_ = desk()
        for number in range(messages):
            await agent.run(f"{number} {'long ' * 200}", session_id="s")
        journal = await agent.journal()
        sessions = [await journal.read("", info.session_id) for info in await journal.sessions("")]
        return sum(len(entry.to_json()) for entries in sessions for entry in entries)

    assert await size(40) < 11 * await size(4)
