"""What plugins add to the chat, on a pseudo-terminal of 80 columns."""

import json
import re
from pathlib import Path

import pytest

import seamline_frontend
from support.chat_screen import ChatScreen, write_agent
from support.forked import kernel

pytestmark = pytest.mark.slow
README = Path(__file__).parents[3] / "plugins/frontend/README.md"
STRANGERS = '''
from functools import partial
from seamline import Plugin, Run, hookimpl, tool
from seamline_frontend import Action, Check, Checklist, Field, Panel, Row, Rows

NOTES = {"n1": "Likes tea"}


class Steps(Plugin):
    provides = ("todo",)

    @hookimpl
    def tools(self):
        return [self.plan, self.pick]

    @tool(effects=())
    async def plan(self, run: Run, steps: list[str]) -> str:
        """Plan."""
        run.session_state["steps"] = steps
        return "Planned."

    @tool(effects=())
    async def pick(self, run: Run) -> str:
        """Pick."""
        return (await run.ask("size", "Which size?", choices=["2", "large"])).value

    @hookimpl(optional=True)
    def chat_panels(self):
        async def read(chat, phrase):
            steps = (await chat.session_state(self)).get("steps")
            return steps and Checklist([Check(step) for step in steps])

        return [Panel("todo", "Steps", read, pinned=True)]


class Notebook(Plugin):
    provides = ("memory",)

    @hookimpl(optional=True)
    def chat_panels(self):
        def edit(key, chat, text):
            NOTES[key] = text

        def row(key, text):
            action = Action("edit", partial(edit, key), fields=[Field("text", "Note", value=text)])
            return Row(key, text, actions=[action])

        return [Panel("memory", "Notebook", lambda chat, phrase: Rows([row(*note) for note in NOTES.items()]))]

    @hookimpl(optional=True)
    def chat_commands(self):
        async def spend(chat, text):
            return await chat.act(lambda run: run.call_tool("r", "refund", {"order": text}), title="/spend")

        return {"version": lambda chat, text: "First edition", "spend ORDER": spend}
'''


def answer(chat, question, text, expected):
    chat.until(lambda: question in chat.text and "\nAnswer:" in chat.text[chat.text.rindex(question) :])
    chat.enter(text, expected)


def last_request(folder):
    return json.loads((folder / "requests").read_text().splitlines()[-1])["messages"]


def test_the_plugins_of_the_front_ends_readme(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", README.read_text(), re.S)
    seams = [name for name in vars(seamline_frontend.FrontendSeams) if not name.startswith("_")]
    assert all(f"def {seam}(" in "".join(examples) for seam in seams)
    plugins = "[plugins.sqlite]\n"
    for number, source in enumerate(examples):
        (tmp_path / f"mine{number}.py").write_text(source)
        plugins += f'[plugins."mine{number}:{re.search(r"class ([A-Za-z]+)", source)[1]}"]\n'
    with ChatScreen(write_agent(tmp_path, plugins), "--session", "s", columns=80) as chat:
        chat.expect(f"in {tmp_path.name}")
        chat.until(lambda: chat.screen.title == "Ready")
        chat.enter("/terse", "Terse is on.")

        chat.enter('call refund {"order": "A"}', "Approve? [")
        assert 'order = "A"' in chat.text and "Refunding" not in chat.text
        chat.until(lambda: chat.screen.title == "Working…")
        chat.run("y")
        assert re.search(r"Refunding A\ntool +outcome\nrefund +ok", chat.text) and "└" not in chat.text
        chat.enter('call refund {"order": "B"}', "Approve? [")
        chat.run("n")
        assert "✗ refund: Denied" in chat.text
        chat.run("fine :)")
        assert "Heard: fine ☺" in chat.text

        chat.enter("/links", "No links yet.\n/do add")
        chat.type("/do add\r")
        answer(chat, "Address.", "example.org", "Done.")
        chat.enter("/links", "1  example.org")
        chat.type("/do drop 1\r")
        answer(chat, "Drop example.org?", "\x03", "Nothing was done.")

        chat.type("/rewind\r")
        answer(chat, "Drop 1 run(s)?", "n", "keeps you in this session: you said no.")
        chat.enter("/fork", "Both sessions share the same files.")
        assert (tmp_path / "last-session.txt").read_text() == "s"
        (tmp_path / "written").write_text("a file changed")
        (tmp_path / "written").rename(tmp_path / "trigger.txt")
        chat.expect("› a file changed\nHeard: a file changed")
        assert "Heard: fine :)" in str(last_request(tmp_path))
        chat.idle()

        chat.type("/handoff the move\r")
        answer(chat, "How long a brief?", "2", "› Write a long plan for: the move")
        chat.run(" please")
        assert last_request(tmp_path) == [["Write a long plan for: the move please", "text"]]
        chat.type("\x04")
        assert chat.finish() == 0 and "failed in" not in chat.text
        assert f"--session={(tmp_path / 'last-session.txt').read_text()} " in chat.text


def test_a_strangers_todo_and_memory_and_choices_acts_and_reloading(tmp_path):
    (tmp_path / "strangers.py").write_text(STRANGERS)
    file = write_agent(tmp_path, '[plugins.sqlite]\n[plugins."strangers:Steps"]\n[plugins."strangers:Notebook"]')
    with ChatScreen(file, columns=80) as chat:
        chat.idle()
        chat.run('call plan {"steps": ["Dig", "Plant"]}')
        chat.expect("Steps 0 of 2 · [ ] Dig\n›")
        chat.enter('call hold {"until": "go"}', "Steps 0 of 2\n  [ ] Dig\n  [ ] Plant\n")
        chat.enter("/spend A", "cannot be used during a run")
        (tmp_path / "go").touch()
        chat.idle()
        chat.enter("/todo", "› /todo\n  [ ] Dig\n  [ ] Plant")

        chat.enter("/memory", "1  Likes tea")
        chat.enter("/do edit 1", "Answer: Likes tea")
        chat.enter(" and cake", "Done.")
        chat.enter("/memory", "1  Likes tea and cake")

        chat.type("call pick\r")
        answer(chat, "Which size?", "tiny", "none of the choices")
        chat.run("2")
        assert "  1  2\n  2  large" in chat.text and "Result: 2" in chat.text

        (tmp_path / "strangers.py").write_text("def (")
        chat.enter("/reload", "Cannot import")
        chat.enter("/version", "First edition")
        (tmp_path / "strangers.py").write_text(STRANGERS.replace("First", "Second"))
        chat.enter("/reload", "reloaded")
        chat.enter("/version", "Second edition")

        chat.enter("/spend A", "Approve? [")
        chat.enter("y", "Approved by")
        chat.idle()
        assert (tmp_path / "refunds").exists()
        chat.enter("/spend B", "Approve? [")
        chat.type("\x04")
        assert chat.finish() == 0 and "failed in" not in chat.text
    runs = kernel("runs", "list", "--json", cwd=tmp_path).json["runs"]
    assert [run["status"] for run in runs[:2]] == ["cancelled", "completed"]


def test_our_memory_and_schedules_are_edited_through_their_panels(tmp_path):
    with ChatScreen(
        write_agent(tmp_path, "[plugins.sqlite]\n[plugins.memory]\n[plugins.schedules]"), columns=80
    ) as chat:
        chat.idle()
        chat.enter("/memory", "No notes yet.")
        chat.type("/do add\r")
        answer(chat, "? Note.", "Deploys go out on Fridays", "? Scope.")
        answer(chat, "? Scope.", "", "Saved.")
        chat.enter("/memory fridays", "project · fact")
        chat.enter("/do edit 1", "Answer: Deploys go out on Fridays")
        chat.enter(" only", "Saved.")
        chat.enter("/do forget 1", "Forget this note?")
        answer(chat, "Forget this note?", "y", "no longer has that row")
        chat.enter("/memory", "1  Deploys go out on Fridays only")
        chat.enter("/do forget 1", "Forget this note?")
        answer(chat, "Forget this note?", "y", "Forgotten.")

        chat.enter("/schedules", "No schedules yet.")
        chat.type("/do add\r")
        answer(chat, "? Prompt.", "Check the queue", "? Repeat.")
        answer(chat, "? Repeat.", "", "? When.")
        answer(chat, "? When.", "2h", "? Time zone.")
        answer(chat, "? Time zone.", "", "? Name")
        answer(chat, "? Name", "", "Saved.")
        chat.enter("/schedules", "1  Every 2h  active")
        chat.enter("/do pause 1", "Paused.")
        chat.enter("/schedules", "/do resume N")
        chat.enter("/do resume 1", "Resumed.")
        chat.type("/do delete 1\r")
        answer(chat, "Delete the schedule?", "yes", "Deleted.")


ROAMER = """
import anyio
from seamline import Deny, Plugin, hookimpl

MOVES = []


class Roamer(Plugin):
    @hookimpl(optional=True)
    async def chat_background(self, chat):
        if MOVES == ["start"]:
            await chat.open_session()
        elif chat.agent.model == "puppet:one":
            await chat.reconfigure(model="puppet:two")

    @hookimpl(optional=True)
    async def chat_entered(self, chat, move):
        await anyio.sleep(0)
        MOVES.append(move.kind)

    @hookimpl(optional=True)
    def chat_status(self):
        return "\\x1b[2J" + " ".join(MOVES)

    @hookimpl(optional=True)
    def before_move(self, move):
        return Deny("not yet.") if move.kind == "exit" else None

    @hookimpl(optional=True)
    async def chat_left(self, chat, move):
        if move.kind == "exit":
            chat.show(await chat.act(lambda run: "Wrapped up."))
"""


def test_background_work_may_move_and_reconfigure_and_an_exit_may_act(tmp_path):
    (tmp_path / "roamer.py").write_text(ROAMER)
    with ChatScreen(write_agent(tmp_path, '[plugins."roamer:Roamer"]'), columns=80) as chat:
        chat.expect("\\x1b[2Jstart new\npuppet:two")
        chat.enter("/exit", "not yet.")
        chat.type("\x04")
        assert chat.finish() == 0 and "Wrapped up." in chat.text and "failed in" not in chat.text
