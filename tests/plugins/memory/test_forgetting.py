"""A fact that is forgotten or corrected leaves the archived conversations too, and does not come back."""

import json
import shutil
from pathlib import Path

import pytest

from seamline import Agent, Ask, Run, home
from seamline.testing import ScriptedModel, call
from seamline_memory import Filter, Memories, Memory
from seamline_sessions import Sessions
from support.kit import plugin, results

PIN = "The user's PIN is 773158"


async def say(prompt, *replies, session=None, tenant=None, **options):
    agent = Agent(ScriptedModel(list(replies)), plugins=["sqlite", Memory(**options)])
    return await agent.run(prompt, session_id=session, tenant=tenant)


def opened(tenant="", **options):
    return Memories.open(Agent(plugins=[Memory(**options)]), tenant=tenant)


async def everything(**options):
    async with opened(**options) as memories:
        return sorted(item.text for item in await memories.list(only=Filter(history=True)))


async def forget(text, **options):
    async with opened(**options) as memories:
        assert await memories.forget(text)


def on_disk(word):
    return any(word.encode() in path.read_bytes() for path in (home() / "memory").rglob("*") if path.is_file())


@pytest.mark.parametrize("embedder", [None, lambda texts: [[1.0, 0.0] for _ in texts]])
@pytest.mark.parametrize("pinned", [True, False])
async def test_a_forgotten_fact_is_not_recalled(embedder, pinned):
    await say("Where is the forklift?", "In bay four.", session="a")
    await say("My PIN is 773158.", "Fine.", session="a")
    await say("Keep that.", call("remember", fact=PIN, pinned=pinned), "I have saved 773158.", session="a")
    assert "773158" in results(await say("Look.", call("recall", query="PIN"), "Ok.", embedder=embedder))[0].text
    await say("Forget it.", call("forget", memory=PIN), "773158 is gone.", session="b")
    found = results(await say("Look.", call("recall", query="PIN 773158 forklift"), "Ok.", embedder=embedder))[0].text
    assert "773158" not in found and "forklift" in found and not on_disk("773158")


@pytest.mark.parametrize(
    ("fact", "said", "gone"),
    [
        (PIN, ("I unlock it with 77-3158.", "Ok."), [0]),
        (PIN, ("Is Bob's PIN 9922?", "Yes."), []),
        ("The user's dog is named Biscuit", ("What do I call my pet?", "Biscuit."), [1]),
        ("The user's dog is named Biscuit", ("MY DOG'S NAME IS BISCUIT", "Ok."), [0]),
        ("The user's dog is named Biscuit", ("Her dog is named Rex.", "Ok."), []),
        ("The office is in Bergen", ("Book a flight to Bergen.", "The flight to Bergen is booked."), []),
        ("The user is allergic to peanuts", ("Am I allergic to anything?", "Peanuts."), [1]),
        ("The user is allergic to peanuts", ("Order a bag of peanuts.", "Ordered."), []),
        ("The user moved to Tromsø in 2019", ("Sum the sales of 2019.", "They were 40."), []),
        ("The user lives in Zürich", ("i live in zurich", "Ok."), [0]),
        ("我的猫叫小白", ("我的猫叫小白，很可爱", "好的"), [0]),
    ],
)
async def test_another_session_loses_only_what_says_the_fact(fact, said, gone):
    async with opened() as memories:
        await memories.remember(fact)
    await say(*said)
    await forget(fact)
    passages = [f"User: {said[0]}", f"Assistant: {said[1]}"]
    assert await everything() == sorted(text for number, text in enumerate(passages) if number not in gone)


@pytest.mark.parametrize("curate", [False, True])
async def test_the_exchange_that_a_fact_came_from_goes_whatever_its_words(curate):
    fact = "Allergic to nuts"
    replies = ["Understood.", json.dumps({"notes": [{"fact": fact}]})]
    await say("Cashews make me ill.", *(replies if curate else [call("remember", fact=fact), "Ok."]), curate=curate)
    await forget(fact)
    assert await everything() == []


async def test_sessions_that_heard_the_fact_do_not_archive_it_again():
    await say("My PIN is 773158.", call("remember", fact=PIN), "Saved.", session="a")
    await say("Hello.", "Hi.", session="b")
    async with Sessions.of(Agent(plugins=["sqlite"])) as sessions:
        fork = await sessions.fork("a")
    await forget(PIN)
    for session in ("a", "b", fork.session_id):
        await say("What did I tell you?", "It was 773158.", session=session)
    assert not on_disk("773158") and (await everything()).count("User: What did I tell you?") == 3
    await say("My PIN is 773158 again.", "Ok.", session="new")
    assert "User: My PIN is 773158 again." in await everything()


async def test_curation_does_not_bring_a_fact_back():
    await say("My PIN is 773158.", call("remember", fact=PIN), "Saved.", session="a")
    await forget(PIN)
    model = ScriptedModel(["It was 773158.", '{"notes": []}'])
    await Agent(model, plugins=["sqlite", Memory(curate=True)]).run("What did I say?", session_id="a")
    assert "773158" not in model.requests[1].messages[-1].text


async def test_a_fact_that_is_forgotten_during_a_pause_is_not_archived():
    gate = plugin(before_tool_call=lambda call: Ask("Look?") if call.name == "recall" else None)
    agent = Agent(
        ScriptedModel([call("remember", fact=PIN), call("recall", query="x"), "Ok."]), plugins=["memory", gate]
    )
    paused = await agent.run("My PIN is 773158.")
    await forget(PIN)
    await agent.resume(paused.run_id, {paused.questions[0].id: True})
    assert not on_disk("773158")


async def test_what_a_child_remembers_leaves_its_parents_conversation():
    child = Agent(ScriptedModel([call("remember", fact="Allergic to nuts"), "Saved."]), plugins=["memory"])

    async def delegate(run: Run) -> str:
        """Have the note taken."""
        return (await (await run.spawn("notes", child, "Take a note.")).wait()).output

    await Agent(ScriptedModel([call("delegate"), "Done."]), tools=[delegate], plugins=["memory"]).run("Cashews hurt.")
    await forget("Allergic to nuts")
    assert await everything() == []


async def test_a_correction_removes_what_was_wrong_and_keeps_what_is_right():
    old, new = "The office is in Oslo", "The office is in Bergen"
    await say("Our office is in Oslo.", call("remember", fact=old), "Noted.", session="a")
    await say("Who cleans the office?", "Kari does.", session="a")
    await say("We left Oslo.", call("remember", fact=new, supersedes=old), "Bergen it is.", session="b")
    await say("Where was it?", "In Oslo.", session="a")
    async with opened() as memories:
        assert await memories.recall("Oslo") == []
        assert len(await memories.recall("Bergen cleans")) == 3


async def test_a_note_that_is_deleted_in_an_editor_is_forgotten_but_one_that_is_reworded_is_not():
    await say("My PIN is 773158.", call("remember", fact=PIN), "Saved.")
    await say("I drink oolong.", call("remember", fact="Drinks oolong"), "Good.")
    next(home().rglob("MEMORY.md")).write_text("- Drinks oolong daily\n")
    assert await everything() == ["Assistant: Good.", "Drinks oolong daily", "User: I drink oolong."]


async def test_forgetting_one_passage_also_removes_its_echoes():
    await say("My PIN is 773158.", "I see, 773158.", session="a")
    async with opened() as memories:
        await memories.forget((await memories.recall("PIN"))[0].id)
    await say("Again?", "773158", session="a")
    assert await everything() == ["User: Again?"]


async def test_a_users_fact_leaves_every_project_and_no_other_tenant():
    for tenant in ("", "other"):
        await say("My PIN is 773158.", call("remember", fact=PIN, scope="user"), "Ok.", project="one", tenant=tenant)
    await forget(PIN, project="two")
    assert await everything(project="one") == []
    assert "User: My PIN is 773158." in await everything(project="one", tenant="other")


async def test_a_projects_fact_is_forgotten_only_there():
    for project in ("one", "two"):
        await say("We use port 8080.", call("remember", fact="The port is 8080"), "Ok.", project=project)
    await forget("The port is 8080", project="one")
    assert await everything(project="one") == [] and "User: We use port 8080." in await everything(project="two")


async def test_a_store_of_format_1_forgets_in_the_same_way():
    shutil.copytree(Path(__file__).with_name("format_1"), home() / "memory")
    async with opened() as memories:
        await memories.archive(
            ["User: Our office is in Bergen."], scope="user", kind="conversation", source="session:z"
        )
        await memories.forget("The office is in Bergen")
        assert await memories.recall("Bergen") == [] and await memories.recall("还书")
