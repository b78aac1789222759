"""A session's forks and its deletion reach the plugins that it used."""

import json

import anyio
import pytest
from pydantic import BaseModel

from seamline import Agent, Plugin, PluginError, Run, home, hookimpl, tool
from seamline.cli import main
from seamline.journal import MemoryJournal
from seamline.testing import ScriptedModel, call
from seamline_audit import Audit, verify
from seamline_budget import SqliteLedger
from seamline_graph import Graph
from seamline_memory import Memories, Memory
from seamline_schedules import Scheduler, Schedules
from seamline_sessions import NotErased, Sessions
from seamline_subagents import Subagents

PIN = "my PIN is 7731"
KEY = "a key of more than 16 characters"


def holders(folder=None):
    """The files that hold the PIN. Digits alone could be part of a hash or a time."""
    files = [path for path in (folder or home()).rglob("*") if path.is_file()]
    return {path.name for path in files if b"is 7731" in path.read_bytes()}


def kernel(capsys, *arguments):
    with pytest.raises(SystemExit) as exit:
        main(list(arguments))
    return exit.value.code or 0, *capsys.readouterr()


def stored(tenant=""):
    """What a program has that knows only the journal."""
    return Sessions.of(Agent(plugins=["sqlite"]), tenant)


def saying(*script, **more):
    return Agent(ScriptedModel(script), **more)


class Text(BaseModel):
    text: str = ""


def bank(tmp_path):
    """Remembers the PIN, schedules it, gives it to a child and a cached workflow, and hands it over."""
    graph = Graph(Text, input="text", output="text")
    graph.node("echo", lambda state: state.text, into="text", cache=600)
    clerk = saying(call("remember", fact=f"Clerk: {PIN}"), "Noted.", plugins=[Memory(folder=home() / "clerk")])
    holder = saying(
        call("remember", fact=f"Cards: {PIN}", scope="agent"),
        f"So {PIN}.",
        plugins=["memory", Audit(log=home() / "cards.jsonl")],
        folder=tmp_path,
    )
    subagents = Subagents(
        agents={
            "clerk": {"agent": clerk, "description": "Files things."},
            "flow": {"agent": graph.as_agent(), "description": "Echoes."},
        },
        handoffs={"cards": {"agent": holder, "description": "Knows cards."}},
    )
    return saying(
        call("remember", fact=f"The user says: {PIN}", scope="user"),
        call("schedule_create", prompt=f"Remind me that {PIN}", every="1d"),
        call("clerk", task=PIN),
        call("flow", task=PIN),
        call("transfer_to_cards", note=PIN),
        json.dumps({"notes": [{"fact": f"Curated: {PIN}"}]}),
        name="bank",
        plugins=["sqlite", "audit", Memory(curate=True), "budget", "schedules", subagents],
    )


@pytest.mark.parametrize(
    "way", ["the command", *(pytest.param(way, marks=pytest.mark.slow) for way in ("its agent", "the journal alone"))]
)
def test_a_deleted_session_is_gone_from_every_store(tmp_path, capsys, way):
    saying("Fine.", plugins=["sqlite", "audit", "memory", "budget"]).run_sync("I like tea", session_id="other")
    agent = bank(tmp_path)
    agent.run_sync(PIN, session_id="talk", approver=lambda question: True)
    (home() / "chat").mkdir()
    (home() / "chat/history-1.jsonl").write_text(f'"{PIN}"\n"kept"\n')
    typed = [
        {"tenant": "", "session_id": "talk", "text": f"/x {PIN}"},
        {"tenant": "", "session_id": "b", "text": "tea"},
    ]
    (home() / "chat/history-2.jsonl").write_text("".join(json.dumps(line) + "\n" for line in typed))
    assert holders() >= {
        *("audit.jsonl", "cards.jsonl", "MEMORY.md", "archive.db", "graph-cache.sqlite", "schedules.db"),
        *("journal.db", "history-1.jsonl", "history-2.jsonl"),
    }
    log = home() / "audit.jsonl"
    head, events = verify(log).head, [json.loads(line)["event"] for line in log.read_text().splitlines()]
    spent = anyio.run(SqliteLedger().charges, "")

    async def delete():
        async with Sessions.of(agent) if way == "its agent" else stored() as sessions:
            await sessions.delete("talk")

    if way == "the command":
        status, _, said = kernel(capsys, "sessions", "delete", "talk", "--yes")
        assert status == 0 and "is deleted too" in said and said.endswith("Session talk is deleted.\n")
    else:
        anyio.run(delete)

    assert holders() == set()
    assert verify(log, head=head).erased and verify(home() / "cards.jsonl").erased
    assert [json.loads(line)["event"] for line in log.read_text().splitlines()][: len(events)] == events
    assert "I like tea" in log.read_text() and "kept" in (home() / "chat/history-1.jsonl").read_text()
    assert "tea" in (home() / "chat/history-2.jsonl").read_text()
    left = anyio.run(SqliteLedger().charges, "")
    assert {charge.session_id for charge in left} == {"other", "(deleted)"}
    assert sum(charge.usage.total_tokens for charge in left) == sum(charge.usage.total_tokens for charge in spent)

    model = ScriptedModel([call("recall", query="PIN 7731 tea"), "No idea."])
    Agent(model, plugins=["memory"]).run_sync("What is my PIN?")
    recalled = model.requests[1].messages[-1].result.text
    assert "I like tea" in recalled and "7731" not in recalled + model.requests[1].instructions


@pytest.mark.anyio
async def test_forks_and_another_tenants_session_stay():
    agent = saying("Noted.", "Noted.", plugins=["sqlite", "audit", "memory"])
    for tenant in ("ann", "bob"):
        await agent.run(f"{tenant}: {PIN}", session_id="talk", tenant=tenant)
    async with stored("ann") as sessions:
        for source, fork in (("talk", "a"), ("a", "b"), ("b", "c")):
            await sessions.fork(source, new_id=fork)
        assert (await sessions.delete("a")).forks == ("b", "c")
        assert (await sessions.delete("talk")).forks == ("b", "c")
        assert (await sessions.messages("c"))[0].text == f"ann: {PIN}"
    log = (home() / "audit.jsonl").read_text()
    assert f"bob: {PIN}" in log and f"ann: {PIN}" not in log and log.count("session_forked") == 3
    for tenant, found in (("ann", False), ("bob", True)):
        async with Memories.open(agent, tenant=tenant) as memories:
            assert bool(await memories.recall("PIN")) is found


def listener(heard, failing=()):
    class Diary(Plugin):
        @hookimpl
        def on_session(self, change):
            if change.kind in failing:
                raise OSError("the diary is locked")
            heard.append((change.kind, change.session_id, change.source))

    return Diary()


@pytest.mark.anyio
async def test_a_plugin_hears_of_each_change_once_and_can_refuse_it():
    heard, failing = [], []
    agent = saying("One.", plugins=[listener(heard, failing), "audit"])
    async with Sessions.of(agent) as sessions:
        await agent.run(PIN, session_id="talk")
        await sessions.fork("talk", new_id="fork")
        await sessions.rewind("talk", new_id="back")
        await sessions.copy(MemoryJournal(), ["fork"], move=True)
        assert heard == [
            *(("created", "talk", None), ("forked", "fork", "talk")),
            *(("forked", "back", "talk"), ("created", "fork", None)),
        ]

        failing += ["created", "forked", "deleted"]
        with pytest.raises(PluginError, match="the diary is locked"):
            await sessions.fork("talk")
        assert [each.outcome for each in await sessions.copy(MemoryJournal(), ["talk"], move=True)] == ["refused"]
        with pytest.raises(NotErased, match=r"Diary.*the diary is locked"):
            await sessions.delete("talk")
        assert {info.session_id for info in await sessions.list()} == {"talk", "back"}

        failing.clear()
        await sessions.delete("talk")
        assert heard[4:] == [("deleted", "talk", None)] and holders() == set()
        assert verify(home() / "audit.jsonl").erased


@pytest.mark.anyio
async def test_a_plugin_that_only_code_made_must_be_at_hand():
    heard = []
    helper = saying("Noted.", name="helper", plugins=[listener(heard)])

    class Plain(Plugin):
        """It keeps nothing, so it is not needed."""

    @tool
    async def delegate(run: Run) -> str:
        """Ask the helper."""
        return (await (await run.spawn("helper", helper, PIN)).wait()).output

    agent = saying(*[call("delegate"), "Done."] * 2, tools=[delegate], plugins=["sqlite", Plain()])
    await agent.run("Go.", session_id="talk")
    async with stored() as sessions:
        with pytest.raises(NotErased, match="'Diary' of agent 'helper' cannot be reached") as refusal:
            await sessions.delete("talk")
        assert len(refusal.value.problems) == 1
        await sessions.delete("talk", agents=[helper])
    assert heard == [("deleted", "talk", None)]


@pytest.mark.slow
@pytest.mark.parametrize("fate", ["changed", "gone"])
def test_the_command_finds_the_stores_as_they_were(tmp_path, capsys, monkeypatch, fate):
    file = tmp_path / "shop" / "a.toml"
    file.parent.mkdir()
    file.write_text('[plugins.sqlite]\n[plugins.audit]\nlog = "log"\n[plugins.memory]\nfolder = "notes"\n')
    Agent.from_file(file).clone(model=ScriptedModel(["Noted."])).run_sync(PIN, session_id="talk")
    assert holders(file.parent) == {"log", "archive.db"}
    file.write_text("[plugins.sqlite]\n[plugins.audit]\n[plugins.memory]\n")
    if fate == "gone":
        file.unlink()
    flags = ["-f", str(file)] if fate == "changed" else []
    kernel(capsys, "sessions", "fork", "talk", "--id", "copy", *flags)

    status, _, said = kernel(capsys, "sessions", "delete", "talk", "--yes", *flags)
    assert status == 0 and "forks stay, with what they copied from it: copy" in said
    assert holders(file.parent) == set()


@pytest.mark.slow
def test_a_secret_must_be_given_again_or_the_plugin_be_skipped(capsys):
    agent = saying("Noted.", "Noted.", plugins=["sqlite", "memory", Audit(key=KEY)])
    for session_id in ("one", "two"):
        agent.run_sync(PIN, session_id=session_id)

    status, _, said = kernel(capsys, "sessions", "delete", "one", "--yes")
    assert status and "is not deleted" in said and "'key' holds a secret" in said and "--force" in said
    assert kernel(capsys, "sessions", "delete", "one", "--yes", "-p", "audit", "--set", f"audit.key={KEY}")[0] == 0
    assert verify(home() / "audit.jsonl", key=KEY).erased

    status, _, said = kernel(capsys, "sessions", "delete", "two", "--yes", "--force")
    assert status == 0 and "some plugins keep their part" in said and holders() == {"audit.jsonl"}


@pytest.mark.anyio
async def test_a_schedule_keeps_nothing_of_a_deleted_occurrence():
    @tool(needs_approval=True)
    def pay(note: str) -> str:
        """Pay."""
        return "paid"

    agent = saying(call("pay", note=PIN), name="payer", tools=[pay], plugins=["sqlite"])
    made = await Schedules(agent).create(PIN, at="+1h")
    await Scheduler(agent, clock=lambda: made.next_at).run_due()
    async with stored() as sessions:
        await sessions.delete((await Schedules(agent).get(made.id)).last.session_id)
    assert (await Schedules(agent).get(made.id)).last.status == "cancelled" and holders() == set()
