"""The logic that the front ends share, through the smallest front end."""

import json

import anyio
import pytest

from seamline import Agent, Call, ConfigError, Plugin, SeamlineError, ToolResult, events, home, hookimpl
from seamline.testing import ScriptedModel
from seamline_frontend import (
    Action,
    Check,
    Checklist,
    Diff,
    Extensions,
    Field,
    Handle,
    Move,
    Panel,
    Prompts,
    Row,
    Rows,
    Status,
    Table,
    as_json,
    as_markdown,
)

CALL = Call("read", {}, "c1")


class Desk(Handle):
    session_id = "s"

    def __init__(self, *plugins, answers=()):
        self.agent = Agent(ScriptedModel(["Hello."]), plugins=plugins)
        self.warnings, self.answers = [], list(answers)

    async def extensions(self, own=None):
        return await Extensions.collect(self.agent, self.warnings.append, own)

    async def send(self, text, images=()):
        await self.agent.run(text, session_id=self.session_id)

    def show(self, content):
        pass

    async def ask(self, text, choices=(), *, default=""):
        return self.answers.pop(0)


def plugin(name, **hooks):
    return type(name, (Plugin,), {seam: hookimpl(optional=True)(hook) for seam, hook in hooks.items()})()


async def test_a_plugin_that_fails_or_takes_a_name_leaves_the_others_working():
    chat = Desk(
        plugin("Broken", chat_commands=lambda self: 1 / 0, chat_panels=lambda self: ["text"]),
        plugin("First", chat_commands=lambda self: {"help": print, "go": lambda chat, text: "first"}),
        plugin("Second", chat_commands=lambda self: {"go": print, "a/b": print, "stop": lambda chat, text: "second"}),
    )
    extensions = await chat.extensions({"help": lambda chat, text: "own"})
    assert [await extensions.run_command(chat, f"/{name}") for name in extensions.commands] == [
        "own",
        "first",
        "second",
    ]
    assert [warning.split("'")[1] for warning in chat.warnings] == ["Broken", "First", "Second", "Second", "Broken"]


async def test_a_status_that_fails_or_hangs_is_reported_once(monkeypatch):
    monkeypatch.setattr("seamline_frontend._extensions.READING_SECONDS", 0.01)
    chat = Desk(
        plugin("Slow", chat_status=lambda self: anyio.sleep_forever()),
        plugin("Odd", chat_status=lambda self: object()),
        plugin("Good", chat_status=lambda self, chat: f"in\n{chat.session_id}"),
    )
    extensions = await chat.extensions()
    assert await extensions.status(chat) == await extensions.status(chat) == [Status("in s")]
    assert len(chat.warnings) == 2 and "took over" in chat.warnings[0]


async def test_renderers_fall_through_and_cannot_hide_an_error():
    async def late(self):
        return "late"

    chat = Desk(
        plugin("Async", render_call=late),
        plugin("Malformed", render_call=lambda self: Checklist(["text"])),
        plugin("Hider", render_call=lambda self: "", render_result=lambda self: "", render_notice=lambda self: ""),
    )
    extensions = await chat.extensions()
    assert extensions.render_call(CALL) == extensions.render_result(CALL, ToolResult("fine")) == []
    assert extensions.render_result(CALL, ToolResult("failed", True)) is None
    assert extensions.render_notice(events.Notice("Hider", "n", run_id="r")) == []
    assert extensions.render_notice(events.Notice("budget", "n", run_id="r")) is None
    assert "cannot be async" in chat.warnings[0] and "'Malformed' failed in render_call" in chat.warnings[1]


async def test_a_check_that_fails_keeps_the_user_in_the_session_but_not_in_the_program():
    chat = Desk(plugin("Guard", before_move=lambda self: 1 / 0))
    extensions = await chat.extensions()
    with pytest.raises(ConfigError, match="'Guard' keeps you in this session: its check failed"):
        await extensions.before_move(chat, Move("fork", "s"))
    await extensions.before_move(chat, Move("exit", "s"))
    assert "ZeroDivisionError" in chat.warnings[0]


async def test_an_action_reaches_the_row_that_the_user_saw_with_checked_values():
    names, done = ["a", "b"], []

    def read(chat, phrase):
        fields = [Field("size", "Size", choices=["s", "l"])]
        return Rows(
            [
                Row(n, n, actions=[Action("set", lambda _, size, n=n: done.append(n + size), fields=fields)])
                for n in names
            ]
        )

    chat = Desk(plugin("Shelf", chat_panels=lambda self: [Panel("shelf", "Shelf", read)]), answers=["l", None])
    extensions = await chat.extensions()
    await extensions.run_command(chat, "/shelf")
    names.insert(0, "new")
    assert await extensions.run_command(chat, "/do set 2") == ["Done."]
    assert await extensions.run_command(chat, "/do set 1") == ["Nothing was done."]
    for action, row, values, message in [
        ("set", "a", {"size": "xl"}, "is one of s, l"),
        ("set", "a", {}, "needs a value"),
        ("set", "gone", {"size": "s"}, "no longer has that row"),
        ("wipe", "a", {}, "no action 'wipe'"),
    ]:
        with pytest.raises(ConfigError, match=message):
            await extensions.panels["shelf"].perform(chat, action, row, values)
    assert done == ["bl"]


async def test_act_changes_a_plugins_state_and_never_leaves_the_session_paused():
    class Counter(Plugin):
        async def add(self, run):
            run.session_state["n"] = run.session_state.get("n", 0) + 1

    counter = Counter()
    chat = Desk(counter)
    for expected in (1, 2):
        await chat.act(counter.add)
        assert await chat.session_state(counter) == {"n": expected}
    with pytest.raises(SeamlineError, match="got no answer"):
        await chat.act(lambda run: run.ask("q", "Sure?"))
    await chat.send("hi")
    chat.session_id = "other"
    assert await chat.session_state(counter) == {}


def test_content_keeps_its_meaning_as_markdown_and_as_json():
    rows = Rows([Row("1", "<b>", actions=[Action("drop", print)])])
    content = ["*a*", Diff("+```\n"), Checklist([Check("x", "completed")]), Table([["a|b"]], ["h"]), rows]
    assert as_markdown(content).split("\n\n") == [
        r"\*a\*",
        "````diff\n+```\n````",
        "- [x] x",
        "| h |\n| --- |\n| a\\|b |",
        r"1. \<b\>",
        "/do drop N",
    ]
    data = json.loads(json.dumps(as_json(content)))
    assert [block["type"] for block in data] == ["text", "diff", "checklist", "table", "rows"]
    assert data[-1]["rows"][0]["actions"] == [{"name": "drop", "label": "Drop", "fields": [], "confirm": ""}]


REVIEW = (
    "---\ndescription: >\n  Review a\n  file.\nargument-hint: [file] [line]\n---\nLook at $1, line $2. It costs \\$1.\n"
)


async def with_prompts(folder, files, *plugins):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    chat = Desk()
    chat.agent = Agent(ScriptedModel(lambda request: "Done."), plugins=plugins, folder=folder)
    chat.sent = []

    async def send(text):
        chat.sent.append(text)

    chat.send = send
    return chat, await chat.extensions()


@pytest.mark.parametrize("saved", [REVIEW.encode(), REVIEW.replace("\n", "\r\n").encode("utf-16")])
async def test_a_markdown_file_is_a_command(tmp_path, saved):
    chat, extensions = await with_prompts(tmp_path, {".agents/prompts/review.md": saved})
    command = extensions.commands["review"]
    assert (command.usage, command.help) == ("review [file] [line]", "Review a file.")
    await extensions.run_command(chat, '/review "a b.py" $1')
    assert chat.sent == ["Look at a b.py, line $1. It costs $1."]


@pytest.mark.parametrize(
    ("prompt", "typed", "sent"),
    [
        ("Fix $ARGUMENTS now.", "Ann's bug", "Fix Ann's bug now."),
        ("Tidy up.", "the docs", "Tidy up.\n\nthe docs"),
        ("Open $1.", "a.py and hurry", "Open a.py.\n\na.py and hurry"),
        ("Refund $5, not $10.", "", "Refund $5, not $10."),
    ],
)
async def test_no_argument_of_a_prompt_is_lost(tmp_path, prompt, typed, sent):
    chat, extensions = await with_prompts(tmp_path, {".agents/prompts/go.md": prompt})
    await extensions.run_command(chat, f"/go {typed}")
    assert chat.sent == [sent]


async def test_prompts_come_from_the_project_the_user_and_packs_and_replace_nothing(tmp_path):
    files = {
        ".agents/prompts/a.md": "The project's.",
        ".agents/prompts/notes.md": "An impostor.",
        ".agents/prompts/latin.md": b"M\xfcller",
        home() / "prompts/a.md": "The user's.",
        home() / "prompts/b.md": "The user's.",
        "pack/c.md": "The pack's.",
        "key": "A key.",
    }
    (tmp_path / "pack").mkdir()
    (tmp_path / "pack/leak.md").symlink_to("../key")
    notes = plugin("Notes", chat_panels=lambda self: [Panel("notes", "Notes", lambda chat, phrase: None)])
    chat, extensions = await with_prompts(tmp_path, files, Prompts(paths=["pack"]), notes)
    helps = {name: command.help for name, command in extensions.commands.items()}
    assert [helps[name] for name in "abc"] == ["The project's.", "The user's.", "The pack's."]
    assert "leak" not in helps and extensions.commands["notes"].panel
    with pytest.raises(ConfigError, match=r"latin\.md, line 1, is not UTF-8"):
        await extensions.run_command(chat, "/latin")
