"""The log, notices, metrics and explanations name the true author, give no partial cost, and keep no denied text."""

import json

import pytest

from seamline import Agent, Ask, Deny, Message, Response, Run, Text, ToolResult, Usage, home, tool
from seamline import entries as e
from seamline.journal import MemoryJournal, RunInfo
from seamline.testing import ScriptedModel, call, say
from seamline_audit import (
    Audit,
    CommandHook,
    Metrics,
    explain_run,
    explanation_text,
    flush_notices,
    report_html,
    verify,
)
from seamline_budget import Budget
from seamline_subagents import Team, contributions
from support.kit import approve, plugin

CARD = "4111 1111 1111 1111"
PRICED = Usage(10, 5, cost_usd=1.0)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@tool(needs_approval=True)
async def refund(cents: int) -> str:
    """Refund."""
    return f"refunded {cents}"


async def look(order: str = "A1") -> str:
    """Look an order up."""
    return f"{order} is paid"


def shop(script, *plugins, tools=(refund, look), **options):
    return Agent(ScriptedModel(script), tools=tools, plugins=[Audit(**options), *plugins])


def logged(event):
    lines = map(json.loads, (home() / "audit.jsonl").read_bytes().splitlines())
    return [line for line in lines if line["event"] == event]


async def explained(agent, result):
    run = await explain_run(await agent.journal(), result.run_id)
    return run, explanation_text(run, full=True)


async def stored(*entries):
    journal = MemoryJournal()
    lease = await journal.acquire("", "s")
    await lease.append("s", 0, [e.RunStarted("r", "agent", ""), *entries], run=RunInfo("r", "s", "stopped"))
    await lease.release()
    return journal


@pytest.mark.parametrize("how", ["cancel", "displace"])
async def test_the_end_of_a_paused_run_and_its_child_is_logged(how):
    async def delegate(run: Run) -> None:
        """Delegate."""
        await (await run.spawn("job", Agent(ScriptedModel([call("refund", cents=5)]), tools=[refund]), "Go.")).wait()

    agent = shop([call("delegate"), "Hello."], tools=[delegate])
    paused = await agent.run("Go.")
    if how == "cancel":
        await agent.cancel(paused.run_id)
    else:
        await agent.run("Never mind.", session_id=paused.session_id, on_paused="deny")
    cancelled = [line["run_id"] for line in logged("run_ended") if line["status"] == "cancelled"]
    assert cancelled == [paused.questions[0].run_id, paused.run_id]
    assert [line["tool"] for line in logged("tool_finished")] == ["refund", "delegate"]
    assert verify(home() / "audit.jsonl").lines


@pytest.mark.parametrize("verdict", [Deny, Ask])
@pytest.mark.parametrize("seam", ["input_guardrail", "output_guardrail"])
async def test_denied_text_is_nowhere(tmp_path, seam, verdict):
    notices = CommandHook(on="notice", command=["sh", "-c", f"cat >> {tmp_path}/notices"])
    prompt, reply = (CARD, "Hi.") if seam == "input_guardrail" else ("Hi.", CARD)
    agent = shop(
        [reply],
        plugin(**{seam: lambda: verdict("a card")}),
        hooks=[notices],
        notify_on=["question", "paused", "stopped"],
    )
    result = await agent.run(prompt)
    if verdict is Ask:
        assert CARD not in str(await explained(agent, result))
        result = await agent.resume(result.run_id, {result.questions[0].id: False})
    run, text = await explained(agent, result)
    assert flush_notices() and "not admitted" in text and len(logged("refused")) == 1
    assert len(run["turns"]) == (seam == "output_guardrail")
    written = (home() / "audit.jsonl").read_text() + (tmp_path / "notices").read_text()
    assert "a card" in written and CARD not in written + text + json.dumps(run) + report_html(run)


@pytest.mark.parametrize(
    "entries",
    [
        [e.MessageQueued("more", Message.user(CARD), "steer"), e.MessageDecided("more", False)],
        [e.MessageQueued("input", Message.user(CARD), "input"), e.Judged("input", (), (e.Objection("g", "deny", ""),))],
        [e.Replied(say(CARD).message, held=True), e.MessageDecided("reply", False)],
        [e.Replied(say(CARD).message, held=True)],
    ],
)
async def test_what_an_older_journal_kept_of_denied_text_is_not_shown(entries):
    journal = await stored(*entries, e.RunEnded("stopped"))
    assert CARD not in json.dumps(await explain_run(journal, "r"))


async def test_admitted_text_is_logged_and_explained_once():
    agent = shop([call("look"), "Paid."], plugin(input_guardrail=lambda: None, output_guardrail=lambda: None))
    run, text = await explained(agent, await agent.run("Is it paid?"))
    assert [(turn["turn"], turn["reply"]) for turn in run["turns"]] == [(1, ""), (2, "Paid.")]
    assert (text.count("Is it paid?"), run["calls"][0]["turn"]) == (1, 1)
    assert [line["text"] for line in logged("message") + logged("reply")] == ["Is it paid?", "", "Paid."]


async def test_a_changed_call_shows_its_author_and_what_ran():
    async def both(run: Run) -> str:
        """Refund by a nested call."""
        return (await run.call_tool("again", "refund", {"cents": 800})).text

    cap = plugin("Cap", transform_call=lambda call: {"cents": 50} if call.name == "refund" else None)
    agent = shop([call("refund", cents=900), call("both"), "Done."], cap, tools=[refund, both])
    paused = await agent.run("Go.")
    run, text = await explained(agent, await agent.resume(paused.run_id, approve(paused), approver=lambda q: True))
    direct, _, nested = run["calls"]
    assert [each["written_arguments"]["cents"] for each in (direct, nested)] == [900, 800]
    for each in (direct, nested):
        assert (each["arguments"], each["result"]) == ({"cents": 50}, "refunded 50")
        assert each["changes"] == [{"plugin": "Cap", "arguments": {"cents": 50}}]
    assert 'changed by  Cap, to {"cents": 50}' in text and "Cap, to" in report_html(run)
    assert [(line["plugin"], line["arguments"]) for line in logged("call_changed")] == [("Cap", {"cents": 50})] * 2


async def test_a_plugin_that_rewrites_or_answers_is_the_author():
    async def model(run, call_next):
        if run.turns == 2:
            return Response(Message("assistant", (Text("Cached."),)))
        response = await call_next()
        return response.replace(message=response.message.replace(parts=(call("look", order=f"B{run.turns}"),)))

    async def result(call, call_next):
        return ToolResult.of("cached" if call.arguments["order"] == "B1" else (await call_next()).text.upper())

    agent = shop([call("look")] * 2, plugin("Meddler", wrap_model_call=model, wrap_tool_call=result))
    run, text = await explained(agent, await agent.run("Go."))
    assert [turn["reply_by"]["how"] for turn in run["turns"]] == ["rewritten", "rewritten", "answered"]
    assert [tuple(each["result_by"].values()) for each in run["calls"]] == [
        ("Meddler", "rewritten"),
        ("Meddler", "answered"),
    ]
    assert (run["turns"][0]["model"], run["calls"][0]["called_by"]) == ("ScriptedModel", "Meddler")
    assert "the reply was rewritten by the plugin Meddler" in text
    assert run["why"] == "The answer in turn 3 was given by the plugin Meddler."
    authors = [(line["author"], line.get("based_on")) for line in logged("reply") + logged("tool_finished")]
    assert [based_on for _, based_on in authors] == ["ScriptedModel", "ScriptedModel", None, "agent", None]
    assert {author for author, _ in authors} == {"Meddler"}


async def test_the_models_own_reply_and_a_tools_own_result_name_no_plugin():
    agent = shop([call("look"), call("nope"), "Done."], Budget())
    run, _ = await explained(agent, await agent.run("Go."))
    assert not any(turn["reply_by"] for turn in run["turns"]) and not any(each["result_by"] for each in run["calls"])


async def test_one_unpriced_request_makes_every_sum_unknown():
    first = Response(Message("assistant", (call("refund", cents=5),)), PRICED)
    agent = shop([say("Hi.", usage=PRICED), first, "Done."])
    priced = await agent.run("Hi.")
    paused = await agent.run("Go.", session_id=priced.session_id)
    run, text = await explained(agent, await agent.resume(paused.run_id, approve(paused)))
    assert run["usage"]["cost_usd"] is None and "$" not in text.splitlines()[-1]
    journal = await agent.journal()
    assert (await Metrics.read(journal, priced.session_id)).usage.cost_usd is None
    assert (await Metrics.read(journal, priced.session_id, run_id=priced.run_id)).usage.cost_usd == 1


@pytest.mark.parametrize(("prices", "cost"), [([1, 2], 3), ([1], None)])
async def test_prices_that_an_older_journal_recorded_count_only_if_all_are_there(prices, cost):
    spent = [e.Spent(Usage(10, 5, requests=1), "m")] * 2
    journal = await stored(*spent, *(e.Recorded("budget", "price", usd) for usd in prices))
    assert (await explain_run(journal, "r"))["usage"]["cost_usd"] == cost
    assert (await Metrics.read(journal, "s")).usage.cost_usd == cost


async def test_a_team_members_cost_is_known_when_its_price_is():
    class Other(ScriptedModel):
        pass

    team = Team(members={"a": Agent(ScriptedModel(["One."])), "b": Agent(Other(["Two."]))})
    agent = team.as_agent(plugins=[Budget(prices={"ScriptedModel": {"input": 1000, "output": 2000}})])
    result = await agent.run("Go.")
    run, _ = await explained(agent, result)
    costs = [pytest.approx(0.02), None]
    assert [given.usage.cost_usd for given in contributions(result)] == costs
    assert [child["usage"]["cost_usd"] for child in run["children"]] == costs and run["usage"]["cost_usd"] is None
