"""Against a fake server: pushed diagnostics, the life of the process, and misbehaviour."""

import json
import subprocess
import sys
import time
from pathlib import Path

import anyio
import pytest

from seamline import Agent, Ask, ConfigError, Plugin, hookimpl
from seamline.testing import ScriptedModel, call, say
from seamline_evals import RecordedRun, replay
from seamline_lsp import Lsp
from seamline_workspace import Executor, Workspace

HOVER = call("lsp_hover", path="a.x", symbol="one")
BREAK = call("edit_file", path="a.x", old="one", new="one\nBAD new\nMEH new")


class Project:
    def __init__(self, folder):
        self.root, self.log = folder / "root", folder / "log"
        self.root.mkdir()
        (self.root / "a.x").write_text("one\nBAD old\n")

    def server(self, behaviour="well", **more):
        script = Path(__file__).with_name("fake_language_server.py")
        arguments = ["-IS", str(script), str(self.log), behaviour]
        return {"command": sys.executable, "args": arguments, "extensions": ["x"], **more}

    def agent(self, calls, behaviour="well", server=None, before=(), after=(), **options):
        self.model = ScriptedModel([*calls, say("Done.")])
        lsp = Lsp(servers={"fake": self.server(behaviour, **server or {})}, push_quiet=0.01, **options)
        return Agent(self.model, plugins=[*before, Workspace(root=self.root, mode="coding"), lsp, *after])

    async def results(self, calls, *arguments, **options):
        await self.agent(calls, *arguments, **options).run("Go.")
        assert not self.alive()
        return self.seen()

    def seen(self):
        return [request.messages[-1].text for request in self.model.requests[1:]]

    def heard(self, method=None):
        lines = self.log.read_text().split("\n")[:-1] if self.log.exists() else []
        return [message for message in map(json.loads, lines) if method in (None, message.get("method"))]

    def alive(self):
        """The processes that still run once the dying have had their time."""
        pids, deadline = ",".join({str(message["pid"]) for message in self.heard()}), time.monotonic() + 20
        while pids and time.monotonic() < deadline:
            states = subprocess.run(["ps", "-o", "stat=", "-p", pids], capture_output=True, text=True).stdout
            if all(state.startswith("Z") for state in states.split()):
                return ""
            time.sleep(0.05)
        return pids


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def results(project, *arguments, **options):
    return anyio.run(lambda: project.results(*arguments, **options))


async def test_pushed_diagnostics_and_new_errors(project):
    calls = [BREAK, call("lsp_diagnostics", path="a.x"), call("edit_file", path="a.x", old="one", new="BAD old")]
    edited, listed, repeated = await project.results(calls)
    assert edited.endswith("\nNew errors:\na.x:2: error: found BAD new")
    assert listed == "a.x:2: error: found BAD new\na.x:4: error: found BAD old\na.x:3: warning: found MEH new"
    assert repeated.count("found BAD old") == 1
    assert project.heard()[-1]["method"] == "exit"


async def test_a_server_starts_on_first_use_and_is_shared_by_runs(project):
    agent = project.agent([])
    async with agent:
        await agent.run("Go.")
        assert not project.heard()
        models = [ScriptedModel([HOVER, say("Done.")]) for _ in range(3)]
        async with anyio.create_task_group() as tasks:
            for model in models:
                tasks.start_soon(agent.clone(model=model).run, "Go.")
    assert [model.requests[1].messages[-1].text for model in models] == ["hovered"] * 3
    assert len(project.heard("started")) == 1


def test_a_server_that_hangs_is_killed_with_its_workers_and_replaced(project):
    hung, again = results(project, [HOVER, HOVER], "hang", timeout=2)
    assert "did not answer textDocument/hover within 2 s" in hung
    assert again == "hovered"
    assert project.heard("worker")


async def test_cancelling_leaves_no_process(project):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(project.agent([HOVER], "hang").clone(shutdown_grace=0).run, "Go.")
        while not project.heard("worker"):
            await anyio.sleep(0.02)
        tasks.cancel_scope.cancel()
    assert not project.alive()


def test_killing_the_program_leaves_no_process(project):
    program = f"""
from seamline import Agent
from seamline.testing import ScriptedModel, call
from seamline_lsp import Lsp
model = ScriptedModel([call("lsp_hover", path="a.x", symbol="one")])
Agent(model, plugins=[Lsp(servers={{"fake": {project.server("hang")!r}}})]).run_sync("Go.")
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=project.root) as process:
        while not project.heard("worker") and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    assert project.heard("worker") and not project.alive()


@pytest.mark.parametrize(
    ("behaviour", "expected"),
    [
        ("die-once", "hovered"),
        ("busy", "hovered"),
        ("garbage", "not the Language Server Protocol"),
        ("huge", "over 64,000,000 bytes"),
        ("refuse", "refused: out of cheese."),
        ("malformed", "malformed answer"),
        ("long", "é…"),
    ],
)
def test_misbehaviour(project, behaviour, expected):
    [text] = results(project, [HOVER], behaviour)
    assert expected in text and len(text) <= 4001


def test_a_server_that_keeps_dying_rests_and_edits_go_on(project):
    *failed, resting, edited = results(project, [*[HOVER] * 4, BREAK], "die", {"env": {"LICENCE": "abc-123"}})
    assert failed == ["The language server 'fake' exited with status 3.\npanic with ***"] * 3
    assert "keeps failing" in resting and len(project.heard("started")) == 6
    assert "Not checked" in edited and "BAD new" in (project.root / "a.x").read_text()


def test_silence_is_not_reported_as_no_problems(project):
    listed, edited = results(project, [call("lsp_diagnostics", path="a.x"), BREAK], "silent", push_timeout=0.05)
    assert "has said nothing" in listed and "Not checked" in edited


def test_a_server_may_keep_quiet_while_a_file_stays_clean(project):
    (project.root / "a.x").write_text("one")
    calls = [call("edit_file", path="a.x", old="one", new="one two"), BREAK]
    clean, broken = results(project, calls, "terse", push_timeout=1.5)
    assert "\n" not in clean and "found BAD new" in broken


def test_a_server_gets_its_settings_and_no_secrets(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    results(project, [HOVER], server={"settings": {"a": {"b": 1}}, "env": {"MODE": "fast"}, "language": "ex"})
    [started] = project.heard("started")
    assert started["env"]["MODE"] == "fast" and "sk-test" not in str(started)
    answers = {message["id"]: message["result"] for message in project.heard() if "result" in message}
    assert answers == {"settings": [1, None], "edit": {"applied": False}}
    assert project.heard("textDocument/didOpen")[0]["params"]["textDocument"]["languageId"] == "ex"


def test_bad_calls_name_their_cause(project):
    (project.root / "b.txt").write_text("one")
    (project.root / "binary.x").write_bytes(b"\0")
    (project.root / "big.x").write_bytes(b"a" * 5_000_001)
    cases = {
        "only for .x": call("lsp_diagnostics", path="b.txt"),
        "does not exist": call("lsp_diagnostics", path="none.x"),
        "is a folder": call("lsp_diagnostics", path="."),
        "binary": call("lsp_diagnostics", path="binary.x"),
        "5,000,000": call("lsp_diagnostics", path="big.x"),
        "one line": call("lsp_hover", path="a.x", symbol=" "),
        "no line 99": call("lsp_completions", path="a.x", text="o", line=99),
        "does not offer references": call("lsp_references", path="a.x", symbol="one"),
    }
    for cause, text in zip(cases, results(project, cases.values()), strict=True):
        assert cause in text


def test_a_missing_program_is_named(project):
    [text] = results(project, [HOVER], server={"command": "no-such-server"})
    assert "'no-such-server', which was not found" in text
    agent = project.agent([], server={"command": "no-such-server"})
    with pytest.raises(ConfigError, match=r"lsp\.servers\.fake\.command"):
        agent.plugins["lsp"].diagnose(agent)


def test_bad_options(project):
    with pytest.raises(ConfigError, match=r"'a' and 'b' both take \.x"):
        Lsp(servers={"a": project.server(), "b": project.server()})
    with pytest.raises(ConfigError, match="not a file extension"):
        Lsp(servers={"a": project.server(extensions=["*.py"])})


def test_without_after_edit_an_edit_starts_nothing(project):
    [edited] = results(project, [BREAK], after_edit=False)
    assert "error" not in edited and not project.heard()


def test_a_sandbox_is_not_weakened_unless_the_user_accepts_it(project):
    class Confined(Executor):
        confines = True

    class Box(Plugin):
        @hookimpl
        def executor(self):
            return Confined()

    with pytest.raises(ConfigError, match="outside_sandbox"):
        project.agent([HOVER], after=[Box()]).run_sync("Go.")
    assert results(project, [HOVER], after=[Box()], outside_sandbox=True) == ["hovered"]


def test_new_errors_pass_other_plugins_masks(project):
    class Mask(Plugin):
        @hookimpl
        async def wrap_tool_call(self, call_next):
            return await call_next(mask=lambda text: text.replace("new", "***"))

    [edited] = results(project, [BREAK], after=[Mask()])
    assert edited.endswith("found BAD ***")


def test_new_errors_survive_a_pause(project):
    class Careful(Plugin):
        @hookimpl
        def before_tool_call(self, call):
            return Ask("Sure?") if call.name == "lsp_diagnostics" else None

    agent = project.agent([BREAK], before=[Careful()])
    paused = agent.run_sync("Go.")
    agent.resume_sync(paused.run_id, answers={question.id: True for question in paused.questions})
    assert project.seen()[0].endswith("\nNew errors:\na.x:2: error: found BAD new")


async def test_a_replay_starts_no_server(project):
    agent = project.agent([BREAK, HOVER])
    async with agent:
        result = await agent.run("Go.")
        recorded = await RecordedRun.read(await agent.journal(), result.run_id)
    report = await replay(recorded, agent)
    assert report.same, report
    assert len(project.heard("started")) == 1
