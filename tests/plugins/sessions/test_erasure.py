"""Erasing a user or a tenant, pruning by age, and exporting a user."""

import json
import time
from datetime import timedelta

import pytest

from seamline import Agent, ConfigError, Plugin, PluginError, WrongUser, home, hookimpl
from seamline.cli import main
from seamline.journal import enqueue_run
from seamline.testing import ScriptedModel, call
from seamline_audit import verify
from seamline_sessions import NotFound, PartlyErased, Sessions, _erasure
from support.forked import python

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def holders(text):
    return {path.name for path in home().rglob("*") if path.is_file() and text.encode() in path.read_bytes()}


def kernel(capsys, *arguments):
    with pytest.raises(SystemExit) as exit:
        main(list(arguments))
    return exit.value.code or 0, *capsys.readouterr()


def keeper(cards, deleted, broken=()):
    class Cards(Plugin):
        @hookimpl
        def on_session(self, change):
            if change.kind == "deleted":
                if change.session_id in broken:
                    raise OSError("The drawer is stuck.")
                deleted.append((change.session_id, change.user))

        @hookimpl(optional=True)
        def erase_user(self, tenant, user):
            if "cards" in broken:
                raise OSError("The box is locked.")
            for name in [user] if user else list(cards):
                cards.pop(name, None)

        @hookimpl(optional=True)
        def export_user(self, user):
            return cards.get(user)

    return Cards()


async def desk(*plugins):
    agent = Agent(ScriptedModel(lambda request: "Noted."), plugins=["sqlite", *plugins])
    for name, user, tenant in [
        ("a1", "ann", ""),
        ("a2", "ann", ""),
        ("b", "bob", ""),
        ("n", None, ""),
        ("o", "ann", "x"),
    ]:
        await agent.run(f"Text of {name}.", session_id=name, user=user, tenant=tenant)
    return agent


async def ids(sessions):
    return sorted(info.session_id for info in await sessions.list())


async def test_erasing_takes_one_users_sessions_and_what_plugins_keep(monkeypatch):
    monkeypatch.setattr(_erasure, "BATCH", 2)
    cards, deleted, steps = {"ann": {"card": 1}, "bob": {"card": 2}}, [], []
    agent = await desk(keeper(cards, deleted), "audit")
    async with Sessions.of(agent) as sessions:
        await sessions.fork("a1", new_id="fork")
        exported = json.loads(json.dumps(await sessions.export_user("ann")))
        assert [each["session"]["session_id"] for each in exported["sessions"]] == ["a1", "a2", "fork"]
        assert exported["plugins"] == [{"plugin": "Cards", "data": {"card": 1}}]

        assert sorted((await sessions.erase(user="ann", dry_run=True)).sessions) == ["a1", "a2", "fork"]
        assert len(cards) == 2 and not deleted
        await sessions.erase(user="ann", progress=lambda *step: steps.append(step))
        assert sorted(deleted) == [("a1", "ann"), ("a2", "ann"), ("fork", "ann")]
        assert (await ids(sessions), list(cards), steps) == (["b", "n"], ["bob"], [(2, 3), (3, 3)])
        assert not holders("Text of a")
        assert (await sessions.erase(user="ann")).sessions == []

        await sessions.erase(everyone=True)
        assert (await ids(sessions), cards) == ([], {})
        assert await ids(Sessions(sessions.journal, "x")) == ["o"]
    assert "audit.jsonl" in holders("Text of o.")
    verify(home() / "audit.jsonl")


async def test_an_erasure_must_say_whose_and_stay_within_its_user():
    async with Sessions.of(await desk()) as staff:
        ann = Sessions(staff.journal, user="ann")
        for sessions, whose in [
            (staff, {}),
            (staff, {"user": ""}),
            (staff, {"user": "a", "everyone": True}),
            (ann, {"everyone": True}),
        ]:
            with pytest.raises(ConfigError):
                await sessions.erase(**whose)
        for attempt in (ann.erase, ann.export_user):
            with pytest.raises(NotFound):
                await attempt(user="bob")
        await ann.prune(older_than=timedelta(0))
        assert await ids(staff) == ["b", "n"]


async def test_what_is_left_is_reported_and_a_repeat_finishes():
    broken = {"cards", "a2"}
    async with Sessions.of(await desk(keeper({}, [], broken))) as sessions:
        with pytest.raises(PartlyErased, match="The box is locked"):
            await sessions.erase(user="ann")
        assert len(await ids(sessions)) == 4
        broken.remove("cards")
        lease = await sessions.journal.acquire("", "a1")
        assert (await sessions.erase(user="ann", dry_run=True)).busy == ["a1"]
        with pytest.raises(PartlyErased, match="The drawer is stuck") as raised:
            await sessions.erase(user="ann")
        assert (raised.value.erased.busy, raised.value.erased.failed) == (["a1"], ["a2"])
        await lease.release()
        broken.clear()
        await sessions.erase(user="ann")
        assert await ids(sessions) == ["b", "n"]


async def test_an_export_is_refused_if_a_plugin_is_out_of_reach():
    await desk(keeper({}, []))
    async with Sessions.of(Agent(plugins=["sqlite"])) as sessions:
        with pytest.raises(PluginError, match="'Cards'"):
            await sessions.export_user("ann")


async def test_pruning_goes_by_the_last_write_and_spares_what_is_in_use(monkeypatch):
    monkeypatch.setattr(_erasure, "BATCH", 1)
    now = time.time
    with monkeypatch.context() as past:
        past.setattr(time, "time", lambda: now() - 100 * 86400)
        agent = await desk()
    await agent.run("More.", session_id="a1")
    async with Sessions.of(agent) as sessions:
        await agent.run("Helper.", session_id="helper", metadata={"belongs_to": "n"})
        lease = await sessions.journal.acquire("", "b")
        pruned = await sessions.prune(older_than=timedelta(days=90))
        await lease.release()
        assert (sorted(pruned.sessions), pruned.busy, await ids(sessions)) == (["a2", "n"], ["b"], ["a1", "b"])
        with pytest.raises(ConfigError, match="timedelta"):
            await sessions.prune(older_than=90)


def test_the_commands_leave_nothing_of_a_user_in_any_file(tmp_path, capsys):
    (tmp_path / "work").mkdir()
    (file := tmp_path / "work" / "agent.toml").write_text('preset = "full"\n[plugins.audit]\n[plugins.schedules]\n')
    for user, word in [("ann@example.com", "zanzibar"), ("bob", "quokka")]:
        script = [
            call("remember", fact=f"Lives in {word}", scope="user"),
            call("schedule_create", prompt=f"Ask about {word}", every="1d"),
            call("write_file", path="note.txt", content=word),
            f"So it is {word}.",
        ]
        agent = Agent.from_file(file, model=ScriptedModel(script))
        result = agent.run_sync(f"It is {word}.", user=user, tenant="acme", approver=lambda question: True)
        assert result.status == "completed"
        (file.parent / "note.txt").unlink()
    where = ("--tenant", "acme")
    assert "bob" not in kernel(capsys, "sessions", "search", "it is", "--user", "ann@example.com", *where)[1]
    listing = kernel(capsys, "runs", "list", "--user", "bob", *where)[1]
    assert "quokka" in listing and "zanzibar" not in listing
    exported = kernel(capsys, "sessions", "export-user", "ann@example.com", *where)[1]
    assert "zanzibar" in exported and "quokka" not in exported
    assert len(holders("zanzibar")) >= 5

    erase = ("sessions", "erase", "--user", "ann@example.com", *where)
    assert kernel(capsys, *erase)[0] == 2
    assert "Would erase 1 session(s)" in kernel(capsys, *erase, "--dry-run")[2]
    status, _, said = kernel(capsys, *erase, "--yes")
    assert status == 0, said
    assert (holders("zanzibar"), holders("ann@example")) == (set(), set())
    assert len(holders("quokka")) >= 5

    assert kernel(capsys, "sessions", "prune", "--older-than", "90", *where)[0] == 2
    for age, count in [("90d", 0), ("0s", 1)]:
        pruned = kernel(capsys, "sessions", "prune", "--older-than", age, "--yes", "--json", *where)[1]
        assert len(json.loads(pruned)["sessions"]) == count
    assert not holders("quokka")


KILLED = """
import os, anyio
from seamline import Agent, Plugin, hookimpl
from seamline_sessions import Sessions

class Crash(Plugin):
    @hookimpl(trylast=True)
    def on_session(self, change):
        os._exit(9)

async def main():
    async with Sessions.of(Agent(plugins=["sqlite", "memory", "audit", Crash()])) as sessions:
        await sessions.erase(user="ann")

anyio.run(main)
"""


async def test_an_erasure_that_was_killed_is_finished_by_the_next(tmp_path):
    await desk("memory", "audit")
    (script := tmp_path / "killed.py").write_text(KILLED)
    assert python(script).returncode == 9
    async with Sessions.of(Agent(plugins=["sqlite"])) as sessions:
        assert sorted((await sessions.erase(user="ann")).sessions) == ["a1", "a2"]
    assert not holders("Text of a")
    verify(home() / "audit.jsonl")


async def test_a_prompt_whose_run_was_never_recorded_is_its_users_too(monkeypatch):
    class Guard(Plugin):
        @hookimpl
        def input_guardrail(self, message):
            return None

    agent = Agent(ScriptedModel([]), plugins=["sqlite", Guard()])
    async with Sessions.of(agent) as sessions:
        post = sessions.journal.post

        async def post_and_die(*arguments):
            await post(*arguments)
            raise OSError("killed")

        monkeypatch.setattr(sessions.journal, "post", post_and_die)
        with pytest.raises(OSError, match="killed"):
            await enqueue_run(sessions.journal, agent, "Text of a.", executor="workers", session_id="s", user="ann")
        with pytest.raises(WrongUser):
            await agent.run("Mine now.", session_id="s", user="bob")
        assert (await sessions.erase(user="ann")).sessions == ["s"]
    assert not holders("Text of a")


def test_a_command_that_finds_nothing_names_the_tenants_that_it_did_not_look_in(tmp_path, capsys):
    (file := tmp_path / "a.toml").write_text("[plugins.sqlite]\n")
    Agent.from_file(file, model=ScriptedModel(["Hello."])).run_sync("Hi.", user="bob", tenant="acme")
    commands = ["runs list", "sessions list", "sessions export-user bob", "sessions erase --user bob --yes"]
    for command in commands:
        assert "also has 'acme'" in kernel(capsys, *command.split(), "-f", str(file))[2]
    assert "also has" not in kernel(capsys, "runs", "list", "--tenant", "other", "-f", str(file))[2]


def test_a_search_gives_a_named_agents_hit_its_role_too(tmp_path, capsys):
    (file := tmp_path / "shop.toml").write_text('name = "shop"\n[plugins.sqlite]\n')
    Agent.from_file(file, model=ScriptedModel(["Hello."])).run_sync("Hi.")
    assert "assistant (shop)" in kernel(capsys, "sessions", "search", "hello", "-f", str(file))[1]
