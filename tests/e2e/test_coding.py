"""The `coding` preset fixes a failing test through the real command, on a scripted server."""

import json
import shlex

import pytest

from support import programs
from support.chat_server import ChatServer, calls, says
from support.commands import kernel

pytestmark = pytest.mark.slow
TEST = ("shell", {"command": "python -B -m unittest -q"})
EDIT = ("edit_file", {"path": "prices.py", "old": "a - b", "new": "a + b"})
TASK = ["run", "--preset", "coding", "-m", "openai:gpt-6-luna", "Fix the failing test."]


@pytest.fixture
def repository(tmp_path, monkeypatch):
    (folder := tmp_path / "shop").mkdir()
    (folder / "prices.py").write_bytes(b"def total(a, b):\r\n    return a - b\r\n")
    (folder / "test_prices.py").write_text(
        "import unittest, prices\nclass T(unittest.TestCase):\n    def test(self): assert prices.total(1, 2) == 3\n"
    )
    monkeypatch.chdir(folder)
    return folder


def told(server):
    return [message["content"] for message in server.bodies[-1]["messages"] if message["role"] == "tool"]


def test_confined_it_needs_nobody_and_reaches_nothing_outside(repository, monkeypatch):
    programs.put_on_path(monkeypatch, "bwrap")
    (outside := repository.parent / "private.txt").write_text("hunter2")
    snoop = ("shell", {"command": f"cat {outside}; env"})
    with ChatServer(calls(TEST), calls(EDIT, TEST, snoop), says("Fixed."), key="hunter3") as server:
        flags = ["-p", "sandbox", "--set", "workspace.mode=trusted", "--set", "budget.max_usd=1", "--json"]
        done = kernel(*TASK, *flags, OPENAI_BASE_URL=server.base_url, OPENAI_API_KEY="hunter3")
    assert (done.returncode, done.json["output"]) == (0, "Fixed."), done.stderr
    assert 0 < done.json["usage"]["cost_usd"] < 1
    before, _, after, snooped = told(server)
    assert "FAILED" in before and "OK" in after
    assert "No such file" in snooped and "hunter" not in json.dumps(server.bodies)
    assert (repository / "prices.py").read_bytes() == b"def total(a, b):\r\n    return a + b\r\n"
    assert sorted(path.name for path in repository.iterdir()) == ["prices.py", "test_prices.py"]


def test_unconfined_it_edits_and_asks_before_a_command(repository):
    with ChatServer(calls(EDIT, TEST), says("Fixed.")) as server:
        paused = kernel(*TASK, OPENAI_BASE_URL=server.base_url)
        assert paused.returncode == 3 and "a + b" in (repository / "prices.py").read_text()
        command = next(line for line in paused.stderr.splitlines() if line.startswith("To continue: kernel "))
        done = kernel(*shlex.split(command)[3:], cwd="/", OPENAI_BASE_URL=server.base_url)
    assert (done.returncode, done.stdout) == (0, "Fixed.\n"), done.stderr
    assert "OK" in told(server)[1]
