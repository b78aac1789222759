"""Every example and application runs, and prints what the `Prints:` lines of its docstring say."""

import ast
import json
import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from seamline import Agent, home
from seamline.testing import ScriptedModel, call
from support import programs
from support.chat_server import ChatServer, calls, says
from support.forked import kernel, python

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
NUMBERED = sorted(EXAMPLES.glob("*.py"))
PROGRAMS = [*NUMBERED, *sorted(EXAMPLES.glob("*/main.py"))]
ON_SERVERS = [path for path in NUMBERED if "DATABASE_URL" in path.read_text()]
DESK, CODER, TEAM = (EXAMPLES / name / "agent.toml" for name in ("refund_desk", "coding_agent", "research_team"))


def name(path):
    return str(path.relative_to(EXAMPLES))


def header(path, key):
    return re.findall(rf"^{key}: (.*)$", ast.get_docstring(ast.parse(path.read_text())), re.M)


def files():
    """Those of the examples, but for the plugin projects, which other tests build meanwhile."""
    found = (path for path in EXAMPLES.rglob("*") if not re.search("^seamline-|__pycache__", name(path)))
    return {path: path.stat().st_mtime_ns for path in found if path.is_file()}


def check_output(example, folder, **environment):
    (cwd := folder / "cwd").mkdir()
    (scratch := folder / "tmp").mkdir()
    before = files()
    done = python(example, cwd=cwd, TMPDIR=str(scratch), **environment)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    assert header(example, "Prints")
    for promised in header(example, "Prints"):
        assert promised in done.stdout, done.stdout + done.stderr
    assert (home().exists(), os.listdir(cwd), os.listdir(scratch), files()) == (False, [], [], before)


@pytest.mark.parametrize("example", [path for path in PROGRAMS if path not in ON_SERVERS], ids=name)
def test_an_example_prints_what_it_says_and_leaves_nothing(example, tmp_path, monkeypatch):
    if "bubblewrap" in example.read_text():
        programs.put_on_path(monkeypatch, "bwrap")
    check_output(example, tmp_path)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    from support import postgres, temporal

    with postgres.server() as database, temporal.server(tmp_path_factory.mktemp("temporal")) as queue:
        yield {"DATABASE_URL": database.database(), "TEMPORAL_ADDRESS": queue.address}


@pytest.mark.slow
@pytest.mark.parametrize("example", ON_SERVERS, ids=name)
def test_an_example_on_servers_prints_what_it_says(example, tmp_path, servers):
    check_output(example, tmp_path, **servers)


def test_an_example_names_the_server_that_it_lacks():
    done = python(ON_SERVERS[0], DATABASE_URL="")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("This example needs PostgreSQL")


def test_every_package_is_shown():
    shown = set()
    for example in NUMBERED:
        code = example.read_text().split('"""', 2)[2]
        for package in re.findall(r"\w+", "".join(header(example, "Shows"))):
            sign = "preset = " if package == "presets" else rf'seamline_{package}\b|"{package}[":]'
            assert re.search(sign, code), f"{example.name} does not use {package}"
            shown.add(package)
    packages = [*ROOT.glob("plugins/*/pyproject.toml"), *ROOT.glob("contrib/*/pyproject.toml")]
    assert shown == {path.parent.name for path in packages} - {"formats"}  # a library, whose README has its example


def test_the_examples_are_numbered_short_labelled_and_indexed():
    assert [int(path.name[:2]) for path in NUMBERED] == list(range(1, len(NUMBERED) + 1))
    assert [path.name for path in NUMBERED if len(path.read_text().splitlines()) > 60] == []
    assert [path for path in PROGRAMS if not re.search("scripted.*unless SEAMLINE_MODEL", path.read_text())] == []
    linked = {EXAMPLES / link for link in re.findall(r"\]\(([^)]+)\)", (EXAMPLES / "README.md").read_text())}
    assert {*NUMBERED, *(path.parent for path in EXAMPLES.glob("*/README.md"))} <= linked
    assert [path for path in linked if not path.exists()] == []


def test_a_named_model_replaces_the_script():
    with ChatServer(calls(("order_status", {"order": "B2"})), says("From the server.")) as server:
        done = python(EXAMPLES / "02_tools.py", SEAMLINE_MODEL="openai:fake", OPENAI_BASE_URL=server.base_url)
    assert done.stdout == "From the server.\n", done.stderr
    assert server.bodies[1]["messages"][-1]["content"] == "is being packed"


def refunds():
    with closing(sqlite3.connect(home() / "example-shop.db")) as db:
        return db.execute("SELECT number, cents FROM refunds").fetchall()


def test_the_desk_refunds_once_after_approval_from_another_process():
    paused = kernel("run", "-f", DESK, "--json", "Refund 20 dollars of order A1.")
    assert (paused.returncode, refunds()) == (3, [])
    for _ in range(2):
        approved = kernel("approve", paused.json["run_id"], "--by", "night shift")
        assert "The receipt is R1." in approved.stdout, approved.stderr
    assert refunds() == [("A1", 2000)]
    log = [json.loads(line) for line in (home() / "audit.jsonl").read_text().splitlines()]
    assert [line["by"] for line in log if line["event"] == "answer"] == ["night shift"]


def test_the_desk_repeats_no_refund_that_a_crash_cut_short(tmp_path):
    (tmp_path / "crash.py").write_text(f"""
import os
from seamline import Agent, Plugin, hookimpl

class Crash(Plugin):
    @hookimpl
    async def wrap_tool_call(self, call, call_next):
        result = await call_next()
        return os._exit(9) if call.name == "refund" else result

desk = Agent.from_file({str(DESK)!r})
desk = desk.clone(plugins=[*(plugin for name, plugin in desk.plugins.items() if name != "agent"), Crash()])
desk.run_sync("Refund 45 dollars of order A1.", run_id="ticket", approver=lambda question: True)
""")
    crashed = python(tmp_path / "crash.py")
    assert (crashed.returncode, refunds()) == (9, [("A1", 4500)]), crashed.stderr
    assert "The receipt is R1." in Agent.from_file(DESK).resume_sync("ticket", allow_changed=True).output
    assert refunds() == [("A1", 4500)]


def test_the_desk_keeps_its_limits_whatever_is_approved():
    wanted = [("A1", 4000), ("A1", 501), ("A1", -1), ("Z9", 1), ("B2", 10_001), ("B2", 6001), ("C3", 100)]
    model = ScriptedModel([*(call("refund", order=order, cents=cents, reason="x") for order, cents in wanted), "Done."])
    shop = Agent.from_file(DESK).plugins["Shop"].model_copy(update={"max_day_cents": 10_000})
    Agent(model, plugins=[shop]).run_sync("Refund them.", approver=lambda question: True)
    assert refunds() == [("A1", 4000), ("C3", 100)]


def test_the_coding_agent_cannot_finish_while_the_tests_fail(tmp_path, monkeypatch):
    programs.put_on_path(monkeypatch, "bwrap")
    project = shutil.copytree(CODER.with_name("sample"), tmp_path / "project")
    done = kernel("run", "-f", CODER, "--set", "TestsMustPass.max_returns=0", "--json", "Mend.", PROJECT=str(project))
    assert (done.returncode, done.json["stop_reason"]) == (4, "`python -B -m unittest` still fails"), done.stderr


TRUE = '"It has one writer at a time" [sqlite.md]'


def reported(report):
    return Agent.from_file(TEAM, model=ScriptedModel(lambda request: report)).run_sync("How many writers?")


@pytest.mark.parametrize(
    ("report", "reason"),
    [
        (f'{TRUE} "SQLite is always faster." [sqlite.md]', "is not in sqlite.md"),
        ("SQLite has many writers. [sqlite.md]", "no true quotation"),
        ('It has many, "and" [sqlite.md] " " [sqlite.md]', "no true quotation"),
        (f"{TRUE}, and “it can have many writers”.", "has no [file] after it"),
        (f"{TRUE}\n> It can have many writers.", "has no [file] after it"),
        (f"{TRUE}(https://example.com/faq)", "https://example.com/faq is outside the library"),
        (f"{TRUE}, or many [Wikipedia].", "[Wikipedia] is not a file of the library"),
        ('"A research team" [../README.md]', "[../README.md] is not a file of the library"),
        ("The library is silent.", "found no answer"),
    ],
)
def test_the_team_gives_no_report_that_does_not_rest_on_the_library(report, reason):
    result = reported(report)
    assert result.status == "stopped"
    assert reason in result.stop_reason


def test_the_team_gives_a_true_report_however_it_is_laid_out():
    report = 'One [sqlite.md], so `rows["a"]` waits:\n\n> “It has one writer\nat a time”. [sqlite.md:4]'
    assert reported(report).output == report


@pytest.mark.parametrize("file", [DESK, CODER, TEAM], ids=name)
def test_an_application_answers_in_chat_and_over_http(file, tmp_path, monkeypatch):
    from fastapi.testclient import TestClient

    from seamline_web import Caller, WebApp

    if file == CODER:
        programs.put_on_path(monkeypatch, "bwrap")
        monkeypatch.setenv("PROJECT", str(tmp_path))
    chat = kernel("chat", "-f", file, stdin="Hello.\n")
    assert (chat.returncode, "[scripted model]" in chat.stdout) == (0, True), chat.stderr
    with TestClient(WebApp(Agent.from_file(file), identify=lambda request: Caller(tenant="", user="test"))) as client:
        assert client.post("/api/chat", json={"message": "Hello."}).json()["output"].startswith("[scripted model]")
