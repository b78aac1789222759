import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from seamline import Agent, ConfigError, Plugin, home, hookimpl, hookspec, tool
from seamline.testing import ScriptedModel, call
from seamline_memory import Filter, Memories, Memory
from support.kit import approve, plugin, results, texts


def opened(tenant="", **options):
    return Memories.open(Agent(plugins=[Memory(**options)]), tenant=tenant)


def user_file(content=None):
    path = home() / "memory/default/user/MEMORY.md"
    if content is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


async def prompt_of(*, tenant="", plugins=("memory",), **arguments):
    await Agent(model := ScriptedModel(["Hi."]), plugins=plugins, **arguments).run("Hello.", tenant=tenant)
    return model.requests[0].instructions


async def listed(**options):
    async with opened(**options) as memories:
        return sorted(item.text for item in await memories.list(only=Filter(pinned=True)))


async def test_a_fact_that_the_model_remembers_is_in_the_next_sessions_prompt():
    model = ScriptedModel([call("remember", fact="Deploys go out on Tuesdays.", tags=["ops"]), "Noted."])
    await Agent(model, plugins=["memory"]).run("Remember our deploy day.")
    assert model.requests[1].messages[-1].text.startswith("Remembered as [")
    assert "(project, ops) Deploys go out on Tuesdays." in await prompt_of()


async def test_a_sessions_instructions_never_change_and_news_arrives_once_as_a_message():
    user_file("- Old note\n")
    model = ScriptedModel(["One.", "Two.", "Three."])
    agent = Agent(model, plugins=["memory"])
    await agent.run("First.", session_id="s")
    user_file("- New note\n")
    await agent.run("Second.", session_id="s")
    await agent.run("Third.", session_id="s")
    first, second, third = model.requests
    assert first.instructions == second.instructions == third.instructions
    assert "Old note" in first.instructions
    assert list(third.messages[: len(second.messages)]) == list(second.messages)
    (news,) = [message.text for message in third.messages if message.author == "memory"]
    assert "New note" in news and "No longer among the notes" in news


async def test_an_edit_during_a_pause_is_no_change_of_policy_and_reaches_the_model():
    @tool(needs_approval=True)
    def deploy() -> str:
        """Deploy."""
        return "done"

    agent = Agent(model := ScriptedModel([call("deploy"), "Done."]), tools=[deploy], plugins=["memory"])
    paused = await agent.run("Deploy.")
    user_file("- Typed meanwhile\n")
    assert (await agent.resume(paused.run_id, approve(paused))).status == "completed"
    assert "Typed meanwhile" in texts(model.requests[1])[-1]
    assert model.requests[0].instructions == model.requests[1].instructions


async def test_compaction_is_given_the_changes_since_the_snapshot():
    class Seams:
        @hookspec("collect")
        def keep_after_compaction(self, run): ...

    kept = []

    class Compactor(Plugin):
        seams = Seams

        @hookimpl
        async def compact(self, run):
            kept.append(await run.seams.keep_after_compaction())

    user_file("- In the snapshot\n")
    model = ScriptedModel([call("remember", fact="Learnt later"), "Ok."])
    await Agent(model, plugins=["memory", Compactor()]).run("Go.")
    assert kept[0] == [] and "Learnt later" in kept[1][0] and "In the snapshot" not in kept[1][0]


async def test_scopes_and_tenants_keep_their_notes_apart(tmp_path):
    async with Memories.open(Agent(plugins=["memory"], name="clerk"), tenant="acme") as memories:
        for scope in ("user", "project", "agent"):
            await memories.remember(f"about-{scope}", scope=scope)

    async def seen(**arguments):
        text = await prompt_of(**{"tenant": "acme", "name": "clerk", **arguments})
        return [scope for scope in ("user", "project", "agent") if f"about-{scope}" in text]

    assert await seen() == ["user", "project", "agent"]
    assert await seen(name="other") == ["user", "project"]
    assert await seen(folder=tmp_path / "elsewhere") == ["user", "agent"]
    assert await seen(plugins=[Memory(scopes=["agent"])]) == ["agent"]
    for tenant in ("", "ACME", "../acme", "default"):
        assert await seen(tenant=tenant) == []
        async with opened(tenant) as memories:
            assert not await memories.recall("about")


async def test_a_full_scope_refuses_a_note_and_loses_none():
    async with opened(max_chars=150) as memories:
        first = await memories.remember("a" * 100)
        with pytest.raises(ConfigError, match=r"limit is 150\. Forget or supersede"):
            await memories.remember("b" * 100)
        assert await listed() == ["a" * 100]
        await memories.remember("c" * 100, supersedes=first.id)
    assert await listed() == ["c" * 100]


async def test_typed_notes_past_the_budget_are_left_to_recall(caplog):
    user_file("".join(f"- Crate{n} is on shelf {n}\n" for n in range(50)))
    text = await prompt_of(plugins=[Memory(max_chars=200)])
    assert "Crate3 " in text and "Crate49" not in text and "46 more user notes" in text
    assert "do not fit" in caplog.text
    async with opened(max_chars=200) as memories:
        assert (await memories.recall("crate49"))[0].text == "Crate49 is on shelf 49"


TYPED = """---
title: mine
---
# Memory
<!-- a remark
of two lines -->
* Café opens at 8
1. A long item
   that wraps
   - with a detail

A paragraph.

## Never
- Push on Fridays <!-- {"kind": "rule"} -->

```sh
# not a heading
```
"""
NOTES = [
    "A long item\nthat wraps\n- with a detail",
    "A paragraph.",
    "Café opens at 8",
    "Push on Fridays",
    "```sh\n# not a heading\n```",
]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")], ids=["plain", "bom", "wide"]
)
async def test_a_typed_file_is_understood_and_keeps_its_bytes(encoding, newline):
    path = user_file(typed := TYPED.replace("\n", newline).encode(encoding))
    assert await listed() == NOTES
    async with opened() as memories:
        await memories.remember("Use tabs", scope="user")
    assert path.read_bytes().startswith(typed)
    text = await prompt_of()
    assert "(user, rule, Never) Push on Fridays" in text and "(user) Use tabs" in text


async def test_forgetting_a_note_leaves_its_neighbours_as_they_were():
    user_file("Above\n- Doomed\n---\nBelow")
    async with opened() as memories:
        await memories.forget("Doomed")
    assert await listed() == ["Above", "Below"]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"- fine\n- caf\xe9\n", "line 2, is not UTF-8"),
        (b'- x <!-- {"expires": "soon"} -->\n', "line 1: the note's comment cannot be read .expires"),
        (b"- x\n```\ncode\n", "line 2: this code block never ends"),
        (b"<!-- seamline-memory format 2 -->\n- x\n", "has format 2.*Upgrade"),
        (b"x" * 1_000_001, "1,000,000 bytes"),
    ],
    ids=["encoding", "comment", "fence", "newer", "huge"],
)
async def test_an_unreadable_file_is_named_and_left_untouched(content, problem):
    path = user_file(content)
    with pytest.raises(ConfigError, match=f"MEMORY.md.*{problem}"):
        await prompt_of()
    async with opened() as memories:
        with pytest.raises(ConfigError, match=problem):
            await memories.remember("More", scope="user")
    assert path.read_bytes() == content


async def test_a_session_goes_on_when_the_file_breaks(caplog):
    agent = Agent(ScriptedModel(["One.", "Two."]), plugins=["memory"])
    await agent.run("First.", session_id="s")
    user_file(b"\xe9")
    assert (await agent.run("Second.", session_id="s")).output == "Two."
    assert "not UTF-8" in caplog.text


@pytest.mark.parametrize(
    "fact",
    ["---", "# Title", "```", "- x", 'a <!-- {"expires": "2000-01-01"} --> b', "<!-- seamline-memory format 9 -->"],
)
def test_markdown_in_a_fact_stays_text(fact):
    async def check():
        async with opened() as memories:
            saved = await memories.remember(fact, tags=["a --> b"])
            await memories.remember("Next\n# line\0")
            assert {(item.text, item.tags) for item in await memories.list()} == {
                (fact, ("a --> b",)),
                ("Next\n# line\ufffd", ()),
            }
            assert len(await memories.forget(saved.id)) == 1

    anyio.run(check)


async def test_a_superseded_note_leaves_the_prompt_and_searches_but_stays_in_the_history():
    async with opened() as memories:
        old = await memories.remember("The office is in Oslo", scope="user")
        for _ in range(2):  # as after a crash
            new = await memories.remember("The office is in Bergen", supersedes=old.id)
        assert [(item.id, item.scope) for item in await memories.recall("office")] == [(new.id, "user")]
        history = {item.id: item.superseded_by for item in await memories.list(only=Filter(history=True))}
        assert history == {old.id: new.id, new.id: None}
        with pytest.raises(ConfigError, match="already superseded"):
            await memories.remember("The office is in Bodø", supersedes=old.id)
        moved = await memories.remember("The office is in Bodø", supersedes=new.id, scope="agent")
        assert [item.id for item in await memories.list()] == [moved.id]
    assert "Oslo" not in await prompt_of()


async def test_expired_memories_are_hidden_and_erased_by_a_later_write(monkeypatch):
    path = user_file('- Stale <!-- {"expires": "2001-01-01"} -->\n- Fresh <!-- {"expires": "2999-01-01"} -->\n')
    assert "Stale" not in await prompt_of()
    async with opened() as memories:
        (brief,) = await memories.archive(["Fleeting"], expires=timedelta(seconds=0.2))
        await anyio.sleep((brief.expires - datetime.now(UTC)).total_seconds() + 0.01)
        assert [item.text for item in await memories.recall("stale fresh fleeting")] == ["Fresh"]
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3601)
        await memories.remember("Another", scope="user")
    assert "Stale" not in path.read_text()
    assert b"leeting" not in (home() / "memory/default/archive.db").read_bytes()


async def test_bad_arguments_are_explained_to_the_model():
    calls = [
        call("remember", fact=" "),
        call("remember", fact="x" * 5000),
        call("remember", fact="x", supersedes="nothing"),
        call("remember", fact="x", scope="agent"),
        call("forget", memory="nothing"),
        call("recall", query="x " * 2000),
    ]
    result = await Agent(ScriptedModel([calls, "Oh."]), plugins=[Memory(scopes=["user"])]).run("Go.")
    expected = ["is empty", "limit is 4,000", "not the id", "Use one of: user", "No memory has", "limit is 2,000"]
    for given, text in zip(results(result), expected, strict=True):
        assert given.is_error and text in given.text


WRITER = """
import anyio, sys
from seamline import Agent
from seamline_memory import Memories

async def main():
    async with Memories.open(Agent(plugins=["memory"])) as memories, anyio.create_task_group() as tasks:
        print(flush=True)
        input()
        for n in range(15):
            tasks.start_soon(memories.remember, f"{sys.argv[1]} {n}")

anyio.run(main)
"""


def test_concurrent_processes_and_tasks_lose_no_note():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, name], **pipes) for name in "abc"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate()
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    assert anyio.run(listed) == sorted(f"{name} {n}" for name in "abc" for n in range(15))


def test_describe_shows_the_notes_cost_and_writes_nothing():
    agent = Agent(ScriptedModel([]), plugins=["memory"])
    described = agent.describe()
    assert {"memory_notes", "memory_index"} <= {seam["name"] for seam in described["seams"]}
    assert [item["name"] for item in described["tools"]] == ["remember", "forget", "recall"]
    assert not home().exists()
    path = user_file("- A note of some length\n")
    assert agent.describe() != described
    assert [found for found in home().rglob("*") if found.is_file()] == [path]


async def test_another_plugin_can_hold_the_notes():
    class Store(dict):
        def where(self, place):
            return place.scope

        def read(self, place):
            return self.get(place, "")

        def update(self, place, change):
            self[place] = change(self.read(place))

    store = Store()
    plugins = ["memory", plugin(memory_notes=lambda: store)]
    await Agent(ScriptedModel([call("remember", fact="Kept elsewhere"), "Ok."]), plugins=plugins).run("Go.")
    assert "Kept elsewhere" in await prompt_of(plugins=plugins)
    assert not list(home().rglob("MEMORY.md"))


async def test_opening_memories_in_a_tool_does_not_end_the_run():
    async def note() -> str:
        """Note."""
        async with Memories.open(agent) as memories:
            return (await memories.remember("From a tool")).text

    agent = Agent(model := ScriptedModel([call("note"), "Done."]), tools=[note], plugins=["memory"])
    assert (await agent.run("Go.")).output == "Done."
    assert "(project) From a tool" in texts(model.requests[1])[-1]
