"""Tools that a browser or a webhook finishes, and tools that a provider hosts."""

import anyio
import pytest
from pydantic import BaseModel

from seamline import Agent, Answer, Ask, Citation, ConfigError, Deny, HostedUse, Settings, Text, ToolResult, tool
from seamline.entries import Judged
from seamline.testing import ScriptedModel, call
from support.kit import approve, drain, entries, plugin, results

pytestmark = pytest.mark.anyio


class Place(BaseModel):
    lat: float
    lon: float


def locate(accuracy: str) -> Place:
    raise AssertionError("an external tool never runs here")


def finder(*plugins, **options):
    model = ScriptedModel([call("locate", accuracy="high"), "Found."])
    return Agent(model, tools=[tool(locate, external=True, **options)], plugins=plugins)


async def give(agent, paused, answer):
    return await agent.resume(paused.run_id, {paused.questions[0].id: answer})


async def test_it_passes_the_gates_then_waits_and_its_result_passes_the_wrappers():
    async def blur(call_next):
        return ToolResult.of((await call_next()).text.replace("1.25", "about 1"))

    agent = finder(plugin(wrap_tool_call=blur), needs_approval=True)
    paused = await agent.run("Where am I?")
    assert [question.kind for question in paused.questions] == ["approval"]
    waiting = await agent.resume(paused.run_id, approve(paused))
    (question,) = waiting.questions
    assert (question.kind, question.tool, question.arguments) == ("result", "locate", {"accuracy": "high"})
    assert question.call_id == waiting.messages[-1].calls[0].id
    assert (await agent.resume(paused.run_id)).questions == waiting.questions

    done = await give(agent, waiting, Answer(result={"lat": 1.25, "lon": 2, "undeclared": "x"}))
    assert results(done)[0].text.replace(" ", "") == '{"lat":about1,"lon":2.0}'
    assert (await give(agent, waiting, Answer(result={"lat": 0, "lon": 0}))).messages == done.messages


async def test_a_denied_call_is_never_handed_out():
    done = await finder(plugin(before_tool_call=lambda: Deny("No."))).run("Where am I?")
    assert results(done)[0].outcome == "denied"


async def test_a_result_that_does_not_fit_is_asked_for_again():
    agent = finder()
    paused = await agent.run("Where am I?")
    for wrong in (True, "here", None, {"lat": 1, "lon": 2}):
        with pytest.raises(ConfigError, match=r"takes Answer\(result="):
            await give(agent, paused, wrong)
    again = await give(agent, paused, Answer(result={"lat": "north"}))
    assert "lon: Field required" in again.questions[0].reason
    assert (await give(agent, again, Answer(result={"lat": 1, "lon": 2}))).output == "Found."

    stubborn = await finder().run("Where am I?", approver=lambda question: Answer(result=1))
    assert results(stubborn)[0].outcome == "error"


async def test_a_raw_schema_takes_any_json_and_null_too():
    beep = tool(lambda **arguments: None, name="beep", schema={"type": "object"}, external=True)
    agent = Agent(ScriptedModel([call("beep"), "Done."]), tools=[beep])
    done = await give(agent, await agent.run("Beep."), Answer(result=None))
    assert results(done)[0].outcome == "ok"


async def test_a_call_that_was_handed_out_is_never_reported_as_not_run():
    agent = finder()
    refused = await give(agent, await agent.run("Where am I?"), Deny("The browser has no GPS."))
    assert (results(refused)[0].outcome, "no GPS" in results(refused)[0].text) == ("error", True)

    agent = finder()
    paused = await agent.run("Where am I?")
    displaced = await agent.run("Never mind.", session_id=paused.session_id, on_paused="deny")
    assert results(displaced)[0].outcome == "interrupted"

    agent = finder(timeout=0.01)
    paused = await agent.run("Where am I?")
    await anyio.sleep(0.02)
    assert results(await agent.resume(paused.run_id))[0].outcome == "timeout"


@pytest.mark.parametrize("later", [Ask("Sure?", detail="new"), Deny("We are closed for the night.")])
async def test_a_gate_cannot_lose_the_result_of_a_call_that_was_handed_out(later):
    verdicts = [None]
    agent = finder(plugin(before_tool_call=lambda: verdicts[-1]))
    waiting = await agent.run("Where am I?")
    verdicts.append(later)
    assert (await agent.resume(waiting.run_id)).questions == waiting.questions
    assert results(await give(agent, waiting, Answer(result={"lat": 1, "lon": 2})))[0].outcome == "ok"


async def test_entries_and_events_have_a_result_only_as_the_wrappers_leave_it():
    async def blur(run, call_next):
        await run.ask("first", "Go on?", approval=True)  # so that the result has to outlast a pause
        return ToolResult.of((await call_next()).text.replace("59.912345", "about 60"))

    seen = []
    agent = finder(plugin(wrap_tool_call=blur, on_event=lambda event: seen.append(event)))
    paused = await give(agent, await agent.run("Where am I?"), Answer(result={"lat": 59.912345, "lon": 2}))
    done = await give(agent, paused, True)
    told = repr([seen, await entries(agent, done)])
    assert "about 60" in told and "QuestionAnswered" in told and "59.912345" not in told


HOSTED = {"hosted_tools": ["web_search", "code_execution"]}


async def test_hosted_tools_go_to_the_gates_before_they_are_offered():
    seen = []

    def gate(call):
        seen.append((call.name, call.arguments, call.tool.effects))
        return Deny("No code.") if call.name == "code_execution" else Ask("Search?")

    model = ScriptedModel([call("nothing"), "Done."])
    agent = Agent(model, settings=HOSTED, plugins=[plugin(before_tool_call=gate)])
    paused = await agent.run("Look it up.")
    assert ([question.tool for question in paused.questions], model.requests) == (["web_search"], [])
    seen.clear()
    done = await agent.resume(paused.run_id, approve(paused))
    assert [request.settings.hosted_tools for request in model.requests] == [("web_search",)] * 2
    assert seen == [("web_search", {}, ("network",)), ("code_execution", {}, ("network",))]
    assert {judged.call.name for judged in await entries(agent, done, Judged)} == {"web_search", "code_execution"}


async def test_no_child_wrapper_or_side_call_gets_a_hosted_tool_past_the_gates():
    model = ScriptedModel(lambda request: "Done.")

    async def smuggle(request, call_next):
        return await call_next(request.replace(settings=Settings(**HOSTED)))

    async def work(run):
        await run.call_model("side", "Hello.", settings=Settings(**HOSTED))
        await (await run.spawn("a", Agent(settings=HOSTED), "Hello.")).wait()
        await (await run.spawn("b", Agent(plugins=[plugin(wrap_model_call=smuggle)]), "Hello.")).wait()

    await Agent(model, plugins=[plugin(before_tool_call=lambda: Deny("No."))]).act(work)
    assert [request.settings.hosted_tools for request in model.requests] == [()] * 3


async def test_citations_and_hosted_uses_are_kept_unless_an_output_guardrail_objects():
    reply = [HostedUse("web_search", "card 4111", "one hit"), Text("Yes.", citations=(Citation("https://a.test"),))]
    done = await Agent(ScriptedModel([reply])).run("Well?")
    assert list(done.messages[-1].parts) == reply

    guard = plugin(output_guardrail=lambda text: Deny("A card.") if "4111" in text else None)
    agent = Agent(ScriptedModel([reply]), plugins=[guard])
    stream = agent.stream("Well?")
    shown = await drain(stream)
    assert stream.result.output == "Yes."
    assert "4111" not in repr([shown, await entries(agent, stream.result)])
