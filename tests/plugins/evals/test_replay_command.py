"""`kernel replay`, on runs that `kernel run` stored."""

import json
import logging
import sys
from types import SimpleNamespace

import pytest

from seamline.cli import main
from support.chat_server import ChatServer, calls, says

GUARD = """
from seamline import Deny, Plugin, hookimpl

class Guard(Plugin):
    @hookimpl
    def before_tool_call(self, call):
        return Deny("no \\x1b[2J reading") if call.name == "read_file" else None
"""


@pytest.fixture
def kernel(tmp_path, monkeypatch, capsys):
    logger = logging.getLogger("seamline")
    for name in "handlers", "propagate", "level":  # which a command changes
        monkeypatch.setattr(logger, name, getattr(logger, name))
    monkeypatch.chdir(tmp_path)

    def kernel(*arguments, **environment):
        with monkeypatch.context() as patch:
            for name, value in environment.items():
                patch.setenv(name, value)
            with pytest.raises(SystemExit) as ending:
                sys.exit(main(list(arguments)))
        out = capsys.readouterr().out
        return SimpleNamespace(returncode=ending.value.code, stdout=out, json="--json" in arguments and json.loads(out))

    return kernel


@pytest.mark.parametrize("preset", ["default", "coding"])
def test_what_a_new_guard_would_have_blocked(tmp_path, kernel, preset):
    (tmp_path / "a.txt").write_text("one")
    (tmp_path / f"guard_{preset}.py").write_text(GUARD)
    read, edit = (
        calls(("read_file", {"path": "a.txt"})),
        calls(("edit_file", {"path": "a.txt", "old": "one", "new": "2"})),
    )
    with ChatServer(read, edit, read, says("done"), says("hello")) as server:
        for name in "first", "second":
            flags = "--preset", preset, "-m", "openai:any", "--run-id", name
            assert kernel("run", *flags, "go", OPENAI_BASE_URL=server.base_url).returncode == 0
    (tmp_path / "a.txt").unlink()

    done = kernel("replay", "fir")
    assert (done.returncode, "is the same" in done.stdout) == (0, True), done
    done = kernel("replay", "--since", "7d", "-p", f"guard_{preset}:Guard")
    assert done.returncode == 1 and "\x1b" not in done.stdout
    assert 'turn 3: Guard now denies read_file {"path": "a.txt"}: no \\x1b[2J reading' in done.stdout
    assert "1 the same, 1 different" in done.stdout
    assert "Guard would have denied 2 call(s) of read_file in 1 run(s)." in done.stdout
    if preset == "coding":
        return
    summary = kernel("replay", "--all", "-p", f"guard_{preset}:Guard", "--json").json
    assert [(x["root_run_id"], x["turn"]) for x in summary["blocked"]] == [("first", 1), ("first", 3)]
    assert kernel("replay", "--since", "2999-01-01", "--json").json["replayed"] == 0
    assert kernel("replay", "first", "--export", "first.json").returncode == 0
    assert json.loads((tmp_path / "first.json").read_text())["version"] == 2
    assert kernel("replay", "--fixture", "first.json", "--json").json["same"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nobody"], "no run 'nobody'"),
        ([], "Give one of"),
        (["--since", "lately"], "7d"),
        (["--fixture", "x"], "Cannot read x"),
    ],
)
def test_wrong_usage(kernel, arguments, message):
    done = kernel("replay", *arguments, "--json")
    assert done.returncode == 2 and message in done.json["error"]


def test_a_files_secrets_need_not_be_set(tmp_path, kernel):
    text = 'model = "openai:any"\n[plugins.sqlite]\n[plugins.secrets.vault.till]\nvalue = "${TILL_KEY}"\n'
    (tmp_path / "shop.toml").write_text(text)
    with ChatServer(says("done")) as server:
        keys = {"OPENAI_BASE_URL": server.base_url, "TILL_KEY": "hunter2hunter2"}
        assert kernel("run", "-f", "shop.toml", "--run-id", "r", "go", **keys).returncode == 0
    assert kernel("replay", "r").returncode == 0
    (tmp_path / "shop.toml").write_text('instructions = "Be brief."\n' + text)
    assert [x["kind"] for x in kernel("replay", "r", "--json").json["differences"]] == ["instructions"]
    (tmp_path / "shop.toml").unlink()
    done = kernel("replay", "--all")
    assert done.returncode == 2 and "shop.toml, which is gone" in done.stdout


def test_a_replay_uses_the_change_that_a_resume_accepted(tmp_path, kernel):
    (tmp_path / "shop.toml").write_text(
        'model = "openai:any"\n[plugins.sqlite]\n[plugins.todo]\n[plugins.budget]\nmax_tool_calls = 0\n'
    )
    with ChatServer(calls(("todo_write", {"todos": []})), says("done")) as server:
        address = {"OPENAI_BASE_URL": server.base_url}
        assert kernel("run", "-f", "shop.toml", "--run-id", "r", "go", **address).returncode != 0
        assert kernel("resume", "r", "--set", "budget.max_tool_calls=5", "--allow-changed", **address).returncode == 0
    assert kernel("replay", "r").returncode == kernel("replay", "--all").returncode == 0
    assert kernel("replay", "r", "--set", "budget.max_tool_calls=0").returncode == 1
    assert kernel("replay", "r", "--export", "r.json").returncode == 0
    assert "shop.toml" not in (tmp_path / "r.json").read_text()


def test_a_misconfigured_guard_is_an_error_and_a_rewinds_summary_is_left_out(tmp_path, kernel):
    (tmp_path / "a.txt").write_text("one")
    with ChatServer(calls(("read_file", {"path": "a.txt"})), says("done"), says("A summary."), says("hi")) as server:
        flags, address = ("-m", "openai:any"), {"OPENAI_BASE_URL": server.base_url}
        assert kernel("run", *flags, "--session", "s", "go", **address).returncode == 0
        assert kernel("sessions", "rewind", "s", "--summarize", "--id", "t", *flags, **address).returncode == 0
        assert kernel("run", *flags, "--session", "t", "again", **address).returncode == 0
    done = kernel("replay", "--all", "--json")
    assert (done.returncode, done.json["replayed"], len(done.json["left_out"])) == (0, 2, 1), done
    for mistake in ('permissions.deny=["raed_file"]', 'guardrails.input=[{function="no.such:check"}]'):
        done = kernel("replay", "--all", "-p", mistake.partition(".")[0], "--set", mistake, "--json")
        assert (done.returncode, done.json["blocked"], done.json["different"]) == (2, [], 0), done
        assert all("raed_file" in each["error"] or "no.such" in each["error"] for each in done.json["skipped"]), done
