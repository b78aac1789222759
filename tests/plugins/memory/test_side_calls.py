import json

import anyio
import pytest

from seamline import Agent, Deny, ModelError
from seamline.entries import Spent
from seamline.testing import ScriptedModel, call
from seamline_memory import Filter, Memories, Memory
from support.kit import plugin, results


def proposal(fact, **more):
    return f"```json\n{json.dumps({'notes': [{'fact': fact, **more}]})}\n```"


async def notes(tenant=""):
    async with Memories.open(Agent(plugins=["memory"]), tenant=tenant) as memories:
        return [item.text for item in await memories.list(only=Filter(pinned=True))]


async def test_curation_does_not_delay_the_answer_and_is_finished_on_close():
    answered = anyio.Event()

    async def curator(request):
        await answered.wait()
        await anyio.sleep(0.05)
        return proposal("The user lives in Bergen.")

    def shell() -> str:
        """Run."""

    model = ScriptedModel(["Nice town.", curator])
    agent = Agent(model, tools=[shell], plugins=[Memory(curate=True)])
    async with agent:
        result = await agent.run("I live in Bergen.", tenant="acme")
        assert await notes("acme") == []
        answered.set()
    assert await notes("acme") == ["The user lives in Bergen."]
    assert len(model.requests) == 2 and not model.requests[1].tools
    assert "User: I live in Bergen." in model.requests[1].messages[0].text
    journal = await agent.journal()
    (other,) = [info for info in await journal.sessions("acme") if info.session_id != result.session_id]
    spent = [
        entry.usage.input_tokens for entry in await journal.read("acme", other.session_id) if isinstance(entry, Spent)
    ]
    assert spent == [10] and result.usage.input_tokens == 10


@pytest.mark.parametrize("order", [1, -1])
async def test_curation_uses_the_open_journal_and_supersedes_a_note(order):
    opened = []

    async def lifespan(call_next):
        opened.append(1)
        await call_next()

    dependent = plugin(lifespan=lifespan, memory_index=lambda: None)
    plugins = [Memory(curate=True), "sqlite", dependent][::order]
    async with Memories.open(Agent(plugins=["memory"])) as memories:
        old = await memories.remember("The user lives in Oslo.")
    model = ScriptedModel(['{"value": 1}', proposal("The user lives in Bergen.", supersedes=old.id)])
    await Agent(model, plugins=plugins).run("I moved to Bergen.", output_type=int)
    assert await notes() == ["The user lives in Bergen."] and opened == [1]


@pytest.mark.parametrize(
    "reply", ["no JSON", ModelError("down"), proposal("forbidden"), proposal(" "), "hang"], ids=str
)
async def test_a_curation_that_fails_or_is_denied_saves_nothing_and_spares_the_run(reply, caplog):
    guard = plugin(output_guardrail=lambda text: Deny("no") if "forbidden" in text else None)
    model = ScriptedModel(["Hi.", (lambda request: anyio.sleep_forever()) if reply == "hang" else reply])
    memory = Memory(curate=True, side_timeout=0.2 if reply == "hang" else 60)
    assert (await Agent(model, plugins=[memory, guard]).run("Hello.")).output == "Hi."
    assert await notes() == [] and "curate" in caplog.text


async def test_a_curated_note_that_does_not_fit_goes_to_the_archive():
    agent = Agent(ScriptedModel(["Hi.", proposal("long " * 40)]), plugins=[Memory(curate=True, max_chars=100)])
    await agent.run("Hello.")
    async with Memories.open(agent) as memories:
        assert [item.pinned for item in await memories.recall("long")] == [False]


async def recalled(script, **options):
    model = ScriptedModel([call("recall", query="car"), *script, "Ok."])
    agent = Agent(model, plugins=[Memory(**options)])
    async with Memories.open(agent) as memories:
        await memories.archive(["The automobile is red", "The car is parked"])
    result = await agent.run("Look.")
    return results(result)[0].text, result, model


async def test_expansion_finds_more_and_is_counted():
    text, result, _ = await recalled(["- vehicle\n- automobile"], expand_queries=True)
    assert "automobile is red" in text and "car is parked" in text
    assert (result.usage.requests, result.usage.input_tokens) == (3, 30)


async def test_a_summary_takes_the_place_of_the_results():
    text, result, model = await recalled(["It is parked."], summarise_recall=True)
    assert text == "It is parked." and result.usage.requests == 3
    assert "The car is parked" in model.requests[1].messages[0].text and not model.requests[1].tools


async def test_recall_does_without_side_calls_that_fail():
    script = [ModelError("down"), lambda request: anyio.sleep_forever()]
    text, _, _ = await recalled(script, expand_queries=True, summarise_recall=True, side_timeout=0.2)
    assert text.endswith("The car is parked")


async def test_curation_runs_beside_the_standard_plugins_and_is_retried():
    model = ScriptedModel(["Hi.", ModelError("busy", "rate_limit", retry_after=0), proposal("Says hello.")])
    await Agent(model, plugins=["sqlite", "retry", "budget", "permissions", Memory(curate=True)]).run("Hello.")
    assert await notes() == ["Says hello."]


async def test_curation_asks_the_runs_own_model():
    usual, chosen = ScriptedModel([]), ScriptedModel(["Noted.", '{"notes": []}'])
    models = plugin("Models", models=lambda: {"usual": usual, "chosen": chosen})
    async with Agent("usual:x", plugins=[models, Memory(curate=True)]) as agent:
        await agent.run("I live in Bergen.", model="chosen:x")
    assert (len(usual.requests), len(chosen.requests)) == (0, 2)
