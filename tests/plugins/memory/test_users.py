"""Each user has memories of their own."""

import json
from datetime import timedelta

import pytest

from seamline import Agent, Plugin, home, hookimpl
from seamline.testing import ScriptedModel, call
from seamline_memory import Filter, Memories, Memory
from seamline_sessions import Sessions

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Cards:
    """A store that knows nothing of users."""

    def __init__(self):
        self.texts = {}

    def where(self, place):
        return "the cards"

    def read(self, place):
        return self.texts.get((place.scope, place.name), "")

    def update(self, place, change):
        self.texts[place.scope, place.name] = change(self.read(place))


def in_cards(cards):
    class InCards(Plugin):
        @hookimpl
        def memory_notes(self):
            return cards

    return InCards()


def holders(text):
    return {path.name for path in home().rglob("*") if path.is_file() and text.encode() in path.read_bytes()}


async def talk(plugins, user, word):
    """Saves a word in every scope, and gives all that the model was sent."""
    notes = [call("remember", fact=f"Likes {word} as {scope}", scope=scope) for scope in ("user", "project", "agent")]
    model = ScriptedModel([call("recall", query="likes"), *notes, "Fine."])
    await Agent(model, plugins=["sqlite", *plugins]).run(f"Who likes {word}?", user=user)
    return "\n".join(str(request.instructions) + str([m.text for m in request.messages]) for request in model.requests)


@pytest.mark.parametrize("store", ["files", "cards"])
async def test_nothing_of_one_user_or_of_the_staff_reaches_another(store):
    cards = Cards()
    plugins = [Memory(), *([in_cards(cards)] if store == "cards" else [])]
    words = {None: "okapi", "ann": "zebra", "Ann": "quokka"}
    for user, word in words.items():
        await talk(plugins, user, word)
    for user, word in words.items():
        seen = await talk(plugins, user, "tea")
        assert [other for other in words.values() if other in seen] == [word]

    agent = Agent(plugins=["sqlite", *plugins])
    async with Memories.open(agent, user="ann") as memories:
        await memories.remember("Typed zebra by hand")
    async with Sessions.of(agent) as sessions:
        exported = json.dumps((await sessions.export_user("ann"))["plugins"])
        assert "Typed zebra" in exported and "Who likes zebra" in exported and "quokka" not in exported
        async with Memories.open(agent, user="ann") as open_meanwhile:
            await sessions.erase(user="ann")
            assert not await open_meanwhile.list(only=Filter(history=True))
        assert not holders("zebra") and "zebra" not in str(cards.texts)
        assert "archive.db" in holders("quokka") & holders("okapi")
        async with Memories.open(agent, user="Ann") as memories:
            await memories.remember("Typed quokka by hand")
        await sessions.erase(everyone=True)
    assert not (holders("quokka") or holders("okapi") or "quokka" in str(cards.texts))


async def test_pruning_takes_what_came_from_the_sessions_and_leaves_the_rest():
    for user in ("ann", "ann", None):
        await talk([Memory()], user, "zebra")
    agent = Agent(plugins=["sqlite"])
    async with Memories.open(agent.with_plugins("memory"), user="ann") as memories, Sessions.of(agent) as sessions:
        await memories.remember("Typed by hand")
        await sessions.prune(older_than=timedelta(0))
        assert [item.text for item in await memories.list()] == ["Typed by hand"]
    assert not holders("zebra")


async def test_staff_can_share_a_scope_which_users_only_read():
    plugins = [Memory(shared=["project"])]
    await talk(plugins, None, "okapi")
    seen = await talk(plugins, "ann", "zebra")
    assert "okapi as project" in seen and "okapi as user" not in seen and "Who likes okapi" not in seen
    async with Memories.open(Agent(plugins=plugins), user="ann") as memories:
        assert not await memories.forget("Likes okapi as project")
    assert "zebra" not in await talk(plugins, "bob", "tea")


@pytest.mark.parametrize(
    "text", ["Deploy:\n1. build\n   - twice\n\n2. ship", "Run\n```\nmake  all\n```", "A\n# b\n---\n<!-- c", "x -->\ny"]
)
async def test_a_note_stays_as_it_was_written(text):
    async with Memories.open(Agent(plugins=["memory"])) as memories:
        flat = await memories.remember(" ".join(text.split()))
        await memories.remember("Another")
        saved = await memories.remember(text.replace("\n", "\r\n"), supersedes=flat.id)
        assert saved.text == text
        assert {item.text for item in await memories.list()} == {text, "Another"}


async def test_notes_that_do_not_fit_the_prompt_are_known():
    async with Memories.open(Agent(plugins=["memory"])) as memories:
        notes = [await memories.remember(f"Note number {number}") for number in range(4)]
    async with Memories.open(Agent(plugins=[Memory(max_chars=100)])) as memories:
        assert await memories.left_out() == {note.id for note in notes[2:]}
