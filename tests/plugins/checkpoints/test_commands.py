"""/undo, /diff, the offer after a rewind, `kernel undo`, and what the model is told."""

import subprocess
import sys

import pytest

from seamline import Agent, ConfigError
from seamline.testing import ScriptedModel, call
from seamline_checkpoints import Checkpoints
from seamline_evals import RecordedRun, replay
from seamline_frontend import Extensions, Handle, Move, as_markdown
from seamline_sessions import Sessions
from seamline_subagents import Handoff, Subagents
from support.commands import Terminal, kernel
from support.project import empty_project


class Chat(Handle):
    def __init__(self, agent, *answers, session_id="s"):
        self.agent, self.session_id, self.answers, self.shown = agent, session_id, list(answers), []

    async def send(self, text, images=()):
        raise AssertionError("No command starts a run.")

    def show(self, content):
        self.shown.append(as_markdown(content))

    async def ask(self, text, choices=(), *, default=""):
        answer = self.answers.pop(0)
        assert answer is None or answer in choices
        return answer

    async def type(self, line):
        extensions = await Extensions.collect(self.agent, pytest.fail)
        return as_markdown(await extensions.run_command(self, line))


def notes(request):
    return [message.text for message in request.messages if message.author == "checkpoints"]


async def test_diff_undo_and_redo(desk):
    desk.write("a", "one\ntwo\n")
    chat = Chat(desk.agent)
    assert "no changes" in await chat.type("/undo") and "no changes" in await chat.type("/diff")
    await desk.run("echo b > b")
    await desk.run(call("edit_file", path="a", old="two", new="2"))

    assert "--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n" in await chat.type("/diff")
    assert "+++ b/b" not in await chat.type("/diff") and "+++ b/b" in await chat.type("/diff all")
    assert "Restored" in await chat.type("/undo") and desk.read("a") == "one\ntwo"
    assert "Restored" in await chat.type("/redo") and desk.read("a") == "one\n2"
    with pytest.raises(ConfigError, match="/undo turn"):
        await chat.type("/undo everything")


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("keep those files", ("mine", None)),
        ("overwrite them", (None, None)),
        ("cancel", ("mine", "x")),
        (None, ("mine", "x")),
    ],
)
async def test_undo_asks_about_the_users_edits(desk, answer, expected):
    await desk.run("echo x | tee a b")
    desk.write("a", "mine")
    await Chat(desk.agent, answer).type("/undo")
    assert (desk.read("a"), desk.read("b")) == expected


@pytest.mark.parametrize(("answer", "expected"), [("yes", "1"), ("no", "3"), (None, "3")])
async def test_a_rewind_offers_to_restore_the_files(desk, answer, expected):
    runs = [(await desk.run(f"echo {number} > a")).run_id for number in (1, 2, 3)]
    async with Sessions.of(desk.agent) as sessions:
        await sessions.rewind("s", 2, new_id="fork")
    chat = Chat(desk.agent, answer, session_id="fork")
    extensions = await Extensions.collect(desk.agent, pytest.fail)
    await extensions.entered(chat, Move("rewind", "s", "fork", tuple(runs[1:])))
    assert desk.read("a") == expected and not chat.answers

    for session_id in ("fork", "s"):
        await desk.run(session_id=session_id)
        assert len(notes(desk.model.requests[-1])) == (answer == "yes")


async def test_the_model_is_told_once_and_a_replay_agrees_without_touching_the_files(desk):
    desk.write("a")
    await desk.run("echo x | tee a b")
    await desk.undo()
    told = await desk.run("echo y > c")
    await desk.run()
    (note,) = notes(desk.model.requests[-1])
    assert note.endswith("\n  a (restored)\n  b (removed)")

    await desk.undo()
    async with desk.agent:
        recorded = await RecordedRun.read(await desk.agent.journal(), told.run_id)
    assert (await replay(recorded, desk.agent)).same
    assert desk.read("c") is None and await desk.history().plan_undo() is None


async def test_the_agent_that_was_handed_the_conversation_is_told(desk):
    expert = ScriptedModel(lambda request: "Done.")
    desk.use(Subagents(handoffs={"expert": Handoff(agent=Agent(expert), description="Knows.")}))
    await desk.run("echo x > a", call("transfer_to_expert"))
    await desk.undo()
    await desk.run()
    assert len(expert.requests) == 2 and len(notes(expert.requests[-1])) == 1


def test_the_coding_preset_has_it(tmp_path):
    (tmp_path / "agent.toml").write_text('preset = "coding"')
    agent = Agent.from_file(tmp_path / "agent.toml", model=ScriptedModel([]))
    assert isinstance(agent.wiring.listed["checkpoints"], Checkpoints)


def test_kernel_undo(tmp_path, monkeypatch, capsys):
    with empty_project(tmp_path, monkeypatch, capsys) as project:
        assert "No agent" in project.kernel("undo").stderr
        project.write('preset = "coding"')
        model = ScriptedModel([[call("write_file", path=name, content="x\n") for name in "ab"], "Done."])
        Agent.from_file(project.file, model=model).run_sync("Go.", session_id="session")
        assert "+++ b/a\n@@ -0,0 +1 @@\n+x\n" in project.kernel("undo", "--diff").stdout
        (project.folder / "a").write_text("mine")

        refused = project.kernel("undo")
        assert refused.returncode == 1 and "--keep" in refused.stderr and (project.folder / "b").exists()
        assert project.kernel("undo", "--keep", "--overwrite").returncode == 2
        assert project.kernel("undo", "--overwrite", "--json").json["removed"] == ["a", "b"]
        assert project.kernel("undo", "session", "--redo").returncode == 0
        assert (project.folder / "a").read_text() == "mine"


CRASH = """
from seamline import Agent
from seamline.testing import ScriptedModel, call
import os, pathlib

def crash() -> str:
    '''Write, and die.'''
    pathlib.Path("half").write_text("x")
    os._exit(9)

model = ScriptedModel([call("write_file", path="whole", content="x"), call("crash")])
Agent.from_file("agent.toml", model=model, tools=[crash]).run_sync("Go.")
"""


@pytest.mark.slow
def test_after_a_crash_it_asks_about_what_changed_since_the_last_snapshot(tmp_path):
    (tmp_path / "agent.toml").write_text('preset = "coding"')
    kernel("trust", cwd=tmp_path)
    assert subprocess.run([sys.executable, "-c", CRASH], cwd=tmp_path).returncode == 9
    (tmp_path / "mine").write_text("mine")

    terminal = Terminal("undo", cwd=tmp_path)
    terminal.expect("What about")
    terminal.type("keep\n")
    assert terminal.finish() == 0
    assert "half (" in terminal.screen and "mine (" in terminal.screen
    assert sorted(path.name for path in tmp_path.iterdir()) == ["agent.toml", "half", "mine"]
