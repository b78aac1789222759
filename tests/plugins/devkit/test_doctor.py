import json
import sys

import pytest

from seamline import home
from support.chat_server import ChatServer
from support.project import GOOD, MISFIT, RAISES, empty_project


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    with empty_project(tmp_path, monkeypatch, capsys) as made:
        yield made


@pytest.fixture
def server(monkeypatch):
    with ChatServer(key="right-key") as running:
        monkeypatch.setenv("OPENAI_BASE_URL", running.base_url)
        monkeypatch.setenv("OPENAI_API_KEY", "right-key")
        yield running


def doctor(project, text, *flags, model="openai:fake"):
    project.file.write_text(f'model = "{model}"\n{text}')
    done = project.kernel("doctor", "-f", project.file, "--json", *flags)
    done.problems = {row["check"]: row["detail"] for row in done.json["checks"] if row["status"] == "problem"}
    assert done.returncode == (2 if done.problems else 0) and done.json["ok"] == (not done.problems)
    return done


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_neither_connects_nor_starts_nor_creates_anything(project, server):
    starts = json.dumps(["-c", "open('started', 'w')"])
    text = f"[plugins.mcp.servers.a]\ncommand = {json.dumps(sys.executable)}\nargs = {starts}\n"
    done = doctor(project, f'preset = "default"\n{text}[plugins.mcp.servers.b]\nurl = "{server.url}"\n[plugins.memory]')
    assert not done.problems and {"file", "model", "program", "store"} <= {row["check"] for row in done.json["checks"]}
    assert not server.connections and not home().exists() and list(files(project.folder)) == [project.file]


def test_all_problems_are_reported_at_once(project):
    text = '[plugins.mcp.servers.git]\ncommand = "no-such-program"\n[plugins.sqlite]\npath = "agent.toml/j.db"\n'
    text += '[plugins.mcp.servers.off]\ncommand = "absent"\nenabled = false'
    problems = doctor(project, text, model="anthropic:any").problems
    assert "ANTHROPIC_API_KEY" in problems["model"] and "not a folder" in problems["store"]
    assert "mcp.servers.git" in problems["program"] and "no-such-program" in problems["program"]
    shown = project.kernel("doctor", "-f", project.file).stdout
    assert "problem  program" in shown and "Problems: 3." in shown


def test_a_missing_sandbox_is_a_problem(project, server, monkeypatch):
    monkeypatch.setenv("PATH", str(project.folder))
    assert (
        "bubblewrap" in doctor(project, '[plugins.workspace]\nmode = "coding"\n[plugins.sandbox]').problems["sandbox"]
    )


def test_a_journal_is_examined_and_left_unchanged(project, server):
    assert not doctor(project, "[plugins.sqlite]", "--connect").problems
    before = files(home())
    assert "journal.db is usable" in doctor(project, "[plugins.sqlite]").stdout and files(home()) == before
    (journal := home() / "journal.db").write_bytes(before[journal][:4096] + b"\xff" * 8192)
    before = files(home())
    assert "journal.db" in doctor(project, "[plugins.sqlite]").problems["store"] and files(home()) == before


def test_connect_tries_the_key_without_calling_the_model(project, server, monkeypatch):
    assert "lists the model" in doctor(project, "", "--connect").stdout
    monkeypatch.setenv("OPENAI_API_KEY", "wrong-key-123456")
    assert not doctor(project, "").problems
    done = doctor(project, "", "--connect")
    assert "connect" in done.problems and "wrong-key-123456" not in done.stdout + done.stderr and not server.bodies


def test_connect_finds_an_optional_server_that_does_not_start(project, server):
    text = f'[plugins.mcp.servers.quits]\ncommand = {json.dumps(sys.executable)}\nargs = ["-c", "pass"]'
    assert "quits" in doctor(project, text, "--connect").problems["connect"]


@pytest.mark.parametrize("source", [RAISES, MISFIT])
def test_a_broken_plugin_is_a_problem_only_if_used(project, server, source):
    project.install("bad", source)
    unused = doctor(project, "")
    assert not unused.problems and "'bad'" in unused.stdout
    assert "'bad'" in doctor(project, "[plugins.bad]").problems["file"]


def test_a_bad_file_a_missing_plugin_and_a_clash_are_explained(project):
    project.install("same", distribution="made-a")
    project.install("same", distribution="made-b")
    for text, message in {
        "[": "TOML",
        "[plugins.gone]": "plugins install",
        "[plugins.same]": "made-a and made-b",
    }.items():
        assert message in doctor(project, text).problems["file"]


def test_a_plugin_can_bring_its_own_check(project, server):
    project.install("own", GOOD + "    async def diagnose(self, agent): raise OSError('no licence file')")
    assert "no licence file" in doctor(project, "[plugins.own]").problems["plugin"]


def test_a_plugin_that_would_refuse_the_first_request_is_a_problem(project, server):
    assert "http_fetch" in doctor(project, "[plugins.airgap]\n[plugins.fetch]").problems["prompt"]
