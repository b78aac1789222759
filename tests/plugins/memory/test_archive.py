import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import anyio
import pytest

from seamline import Agent, Ask, ConfigError, Deny, Run, home
from seamline.testing import ScriptedModel, call
from seamline_memory import Filter, Item, Memories, Memory
from support.kit import plugin, results


def opened(**options):
    return Memories.open(Agent(plugins=[Memory(**options)]))


async def archived():
    async with opened() as memories:
        return sorted(item.text for item in await memories.list())


def stored_bytes():
    return b"".join(path.read_bytes() for path in home().rglob("*") if path.is_file()).lower()


async def test_a_later_session_recalls_a_conversation():
    await Agent(ScriptedModel(["It is in bay four."]), plugins=["memory"]).run("Where is the forklift?", session_id="a")
    model = ScriptedModel([call("recall", query="forklifts"), call("recall", query="zebra"), "Ok."])
    found, missed = results(await Agent(model, plugins=["memory"]).run("Look."))
    assert "(project, conversation, 2" in found.text and "User: Where is the forklift?" in found.text
    assert missed.text.startswith("No memory matches")


TEXTS = {
    "rack-07 isn't wired": [
        "rack-07",
        "isn't",
        "isn’t",
        "RACK 07",
        "ｒａｃｋ－０７",
        '"rack-07',
        "wired*",
        "rack-07's",
    ],
    "明天去图书馆还书": ["还书", "图书馆", "书", "什么时候去图书馆？"],
    "東京タワーでコーヒーを飲んだ": ["東京", "コーヒー", "ｺｰﾋｰ"],
    "我的猫叫Mochi很可爱": ["mochi", "猫在哪"],
    "서울에서 만나요": ["서울"],
    "พรุ่งนี้ไปห้องสมุด": ["ห้องสมุด"],
    "मुझे किताब पसंद है": ["किताब"],
    "Café in der Straße": ["cafe", "cafe\u0301", "STRASSE"],
    "salt AND pepper": ["AND", "NEAR(salt, pepper)", "text:salt", "-salt", "^salt\0"],
    "mail ops@example.com about v1.2.3 of user_id": ["ops@example.com", "v1.2.3", "user_id"],
}


@pytest.mark.parametrize("pinned", [True, False])
def test_searches_take_any_text_as_plain_words(pinned):
    async def check():
        async with opened() as memories:
            await memories.archive(["rack-08 is spare since 07 March", "今天还是看书"])
            for text in TEXTS:
                await memories.remember(text, pinned=pinned)
            for text, queries in TEXTS.items():
                for query in queries:
                    assert [item.text for item in await memories.recall(query)][:1] == [text], query
            assert len(await memories.recall("rack-07")) == len(await memories.recall("还书")) == 1
            for query in ['"', "", " ", "*", "(", "OR", "NOT", "'", "\ud800", "\u0301", "{a}:", "😀", "%", "\\"]:
                assert await memories.recall(query) == [], query

    anyio.run(check)


async def test_rare_words_rank_first_and_filters_narrow():
    async with opened() as memories:
        await memories.archive([f"invoice number {n}" for n in range(20)], source="import")
        await memories.archive(["the disputed invoice"], kind="event", tags=["money"], scope="user")
        await memories.archive(["invoice invoice"])
        assert (await memories.recall("disputed invoice"))[0].kind == "event"
        for only in (Filter(kind="event"), Filter(tag="money")):
            assert [item.text for item in await memories.recall("invoice", only=only)] == ["the disputed invoice"]
        assert len(await memories.recall("invoice", scope="user")) == 1
        assert len(await memories.recall("invoice", only=Filter(source="import"), limit=50)) == 20


async def test_a_long_message_is_kept_whole_in_passages():
    words = [f"word{n}" for n in range(1000)]
    await Agent(ScriptedModel(["Read."]), plugins=["memory"]).run(" ".join(words))
    passages = [text.removeprefix("User: ") for text in await archived() if text.startswith("User")]
    assert sorted(" ".join(passages).split()) == sorted(words) and max(map(len, passages)) <= 1000


async def test_what_guardrails_and_gates_deny_is_not_archived():
    def wire(to: str) -> str:
        """Wire money."""
        return "sent"

    def steer(run: Run) -> str:
        """Pass a message on."""
        run.steer("forbidden steering")
        return "tool output"

    guard = plugin(
        input_guardrail=lambda message: Deny("no") if "forbidden" in message.text else None,
        output_guardrail=lambda text: Deny("no") if "forbidden" in text else None,
        before_tool_call=lambda call: Deny("no") if call.name == "wire" else None,
    )
    script = ["A forbidden reply.", ["Wiring now.", call("wire", to="forbidden"), call("steer")], "I could not."]
    agent = Agent(ScriptedModel(script), tools=[wire, steer], plugins=["memory", guard])
    statuses = [(await agent.run(text, session_id="s")).status for text in ("A forbidden ask.", "Talk.", "Pay.")]
    assert statuses == ["stopped", "stopped", "completed"]
    assert await archived() == ["Assistant: I could not.", "User: Pay."]


async def test_a_run_in_which_the_user_refused_remembering_leaves_nothing():
    model = ScriptedModel([call("remember", fact="The code is 4711"), "I will not keep 4711."])
    agent = Agent(model, plugins=[Memory(curate=True), plugin(before_tool_call=lambda: Ask("Keep it?"))])
    paused = await agent.run("The code is 4711.")
    assert (await agent.resume(paused.run_id, {paused.questions[0].id: False})).status == "completed"
    assert await archived() == [] and len(model.requests) == 2


async def test_a_run_is_archived_once_and_whole_across_a_pause_and_a_failure():
    failures = [RuntimeError("crash after archiving")]

    async def fail_once(call_next):
        result = await call_next()
        if result.status == "completed" and failures:
            raise failures.pop()
        return result

    plugins = [plugin(wrap_run=fail_once, before_tool_call=lambda: Ask("Look?")), "memory"]
    agent = Agent(ScriptedModel([call("recall", query="x"), "Nothing."]), plugins=plugins)
    paused = await agent.run("Look it up.")
    with pytest.raises(Exception, match="crash after archiving"):
        await agent.resume(paused.run_id, {paused.questions[0].id: True})
    await agent.resume(paused.run_id)
    assert await archived() == ["Assistant: Nothing.", "User: Look it up."]


async def test_forgetting_leaves_no_trace_in_the_files():
    async with opened(embedder=lambda texts: [[1.0, len(text)] for text in texts]) as memories:
        await memories.archive([f"filler {n}" for n in range(300)])
        old = await memories.remember("The door word is quokka")
        new = await memories.remember("The door word is xylograph", supersedes=old.id)
        await memories.archive(["We spoke of a zeppelin"], source="session:a")
        await memories.embed_all()
        assert all(word in stored_bytes() for word in (b"quokka", b"xylograph", b"zeppelin"))
        model = ScriptedModel([call("forget", memory=new.id), "I forgot xylograph."])
        await Agent(model, plugins=["memory"]).run("Forget xylograph.")
        assert len(await memories.forget(source="session:a")) == 1
        assert not [word for word in (b"uokka", b"ylograph", b"eppelin") if word in stored_bytes()]
        assert len(await memories.list()) == 300
    with closing(sqlite3.connect(home() / "memory/default/archive.db")) as db:
        assert db.execute("SELECT count(*) FROM vectors").fetchone() == (300,)


async def test_the_stores_are_the_owners_alone():
    await Agent(ScriptedModel([call("remember", fact="x"), "Ok."]), plugins=["memory"]).run("Go.", tenant="t")
    paths = [home(), *home().rglob("*")]
    assert {"MEMORY.md", "archive.db"} <= {path.name for path in paths}
    assert [path for path in paths if path.stat().st_mode & 0o077] == []


async def test_many_tenants_share_one_open_agent():
    async with Agent(ScriptedModel(lambda request: "Ok."), plugins=["memory"]) as agent:
        for tenant in [*range(34), 0]:
            await agent.run(f"I am number{tenant}", tenant=f"t{tenant}")
        async with Memories.open(agent, tenant="t1") as memories:
            assert [item.text for item in await memories.recall("number0 number1")] == ["User: I am number1"]


def install_format_1():
    shutil.copytree(Path(__file__).with_name("format_1"), home() / "memory")
    return home() / "memory/default/archive.db"


async def test_stores_of_format_1_are_read():
    install_format_1()
    async with opened() as memories:
        (note,) = await memories.recall("office")
        assert (note.text, note.kind, note.tags, note.pinned) == ("The office is in Bergen", "place", ("work",), True)
        assert (await memories.recall("还书"))[0].source == "session:a"
        assert [item.text for item in await memories.forget(note.id)] == [note.text, "The office is in Oslo"]


@pytest.mark.parametrize(
    ("change", "problem"),
    [("user_version = 2", "has format 2.*Upgrade"), ("application_id = 1", "another program's"), (None, "damaged")],
)
async def test_an_archive_that_is_not_ours_to_read_is_refused_untouched(change, problem, caplog):
    with closing(sqlite3.connect(path := install_format_1())) as db:
        db.execute(f"PRAGMA {change or 'user_version'}")
    before = path.read_bytes() if change else b"not a database" * 100
    path.write_bytes(before)
    async with opened() as memories:
        with pytest.raises(ConfigError, match=problem):
            await memories.recall("office")
    assert (await Agent(ScriptedModel(["Hi."]), plugins=["memory"]).run("Hello.")).output == "Hi."
    assert "could not archive" in caplog.text and path.read_bytes() == before


async def test_another_plugin_can_be_the_index():
    class Index(list):
        def put(self, place, items):
            self.extend(items)

        def select(self, places, only, limit=None):
            return []

        def search(self, places, query, only, limit):
            return [Item("1", f"{places[0].tenant} asked for {query}", "user")]

    index = Index()
    agent = Agent(
        ScriptedModel([call("recall", query="x"), "Ok."]), plugins=["memory", plugin(memory_index=lambda: index)]
    )
    assert results(await agent.run("Go.", tenant="acme"))[0].text == "- [1] (user) acme asked for x"
    assert [item.text for item in index] == ["User: Go.", "Assistant: Ok."] and not home().exists()
