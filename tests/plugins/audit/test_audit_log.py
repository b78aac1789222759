"""The hash-chained log, and `kernel audit verify`."""

import fcntl
import hashlib
import json
import resource
import runpy
import shutil
import signal
from collections import Counter
from pathlib import Path

import anyio
import pytest
from pydantic import SecretStr

from seamline import Agent, ConfigError, Deny, Plugin, Run, home, tool
from seamline.cli import main
from seamline.testing import ScriptedModel, call
from seamline_audit import Audit, BrokenLog, verify
from seamline_sqlite import Sqlite
from support.forked import processes, python
from support.kit import approve, plugin

KEY = "a key of more than 16 characters"


async def echo(text: str) -> str:
    """Say it back."""
    return text


def agent(*script, plugins=(), tools=(echo,), **options):
    return Agent(ScriptedModel(script or ["Done."]), tools=tools, plugins=[Audit(**options), *plugins])


def lines(path, event=None):
    return [line for line in map(json.loads, path.read_bytes().splitlines()) if event in (None, line["event"])]


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as exit:
        main(["audit", "verify", *map(str, arguments)])
    return exit.value.code, *capsys.readouterr()


@pytest.fixture
def log():
    return home() / "audit.jsonl"


@pytest.fixture
def written(log):
    agent(call("echo", text="hello"), "Done.").run_sync("Go.")
    return log


async def test_it_has_verdicts_and_who_answered_and_is_written_before_the_tool_runs(log):
    @tool(needs_approval=True)
    async def refund(cents: int) -> str:
        """Refund."""
        return lines(log)[-1]["event"]

    limit = plugin("Limit", before_tool_call=lambda call: Deny("too much") if call.arguments["cents"] > 99 else None)
    model = ScriptedModel([call("refund", cents=500), call("refund", cents=5), "Done."])
    shop = Agent(model, tools=[refund], plugins=["audit", limit])
    paused = await shop.run("Refund.", tenant="acme")
    await shop.resume(paused.run_id, answers=approve(paused), by="operator", tenant="acme")

    denied, asked, _ = lines(log, "verdict")
    assert denied["objections"][0] == {"plugin": "Limit", "verdict": "deny", "reason": "too much"}
    assert (denied["verdict"], asked["verdict"], asked["passed"], asked["tool"]) == ("deny", "ask", ["Limit"], "refund")
    assert [(line["approved"], line["by"]) for line in lines(log, "answer")] == [(True, "operator")]
    assert [line["text"] for line in lines(log, "tool_finished")] == ["Denied by Limit: too much", "tool_started"]
    assert [line["status"] for line in lines(log, "run_ended")] == ["paused", "completed"]
    assert {line["tenant"] for line in lines(log)[1:]} == {"acme"}
    assert verify(log).lines == len(lines(log)) and log.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("own", [[], ["audit"]])
def test_a_child_and_its_nested_call_are_logged_once(log, own):
    async def nest(run: Run) -> str:
        """Call another tool."""
        return (await run.call_tool("inner", "echo", {"text": "deep"})).text

    child = Agent(ScriptedModel([call("nest"), "Done."]), tools=[echo, nest], plugins=own)

    async def delegate(run: Run) -> str:
        """Hand it on."""
        return (await (await run.spawn("child", child, "Go.")).wait()).output

    result = agent(call("delegate"), "Done.", tools=[delegate]).run_sync("Go.")
    assert [line["parent_run_id"] for line in lines(log, "run_started")] == [None, result.run_id]
    assert [line["tool"] for line in lines(log, "tool_finished")] == ["echo", "nest", "delegate"]
    verify(log)


def test_secrets_are_masked(log, monkeypatch):
    class Vendor(Plugin):
        pin: SecretStr = SecretStr("from/an option")

    async def login(text: str, extra: dict) -> str:
        """Log in."""
        raise RuntimeError(text)

    monkeypatch.setenv("SHOP_API_KEY", "from-the-environment")
    shapes = ["sk-" + "a1" * 12, "Bearer " + "b2" * 12, "https://me:c3c3c3@host/", "DB_PASSWORD=d4d4d4d4"]
    pem = "-----BEGIN PRIVATE KEY-----\ne5e5e5\n-----END PRIVATE KEY-----"
    text = " ".join(["from/an option from%2Fan%20option from-the-environment", *shapes, pem, "plain words"])
    extra = {"password": "f6", "max_tokens": 7, "token": "__secret_github__", "long": "x" * 3990 + " " + shapes[0]}
    agent(call("login", text=text, extra=extra), text, tools=[login], plugins=[Vendor()]).run_sync(text)

    said = json.dumps([{**line, "hash": "", "run_id": "", "session_id": ""} for line in lines(log)])
    for secret in (
        "an option",
        "an%20option",
        "the-environment",
        "sk-a1",
        "b2b2b2",
        "c3c3c3",
        "d4d4d4",
        "e5e5e5",
        '"f6"',
    ):
        assert secret not in said
    assert "plain words" in said and '"max_tokens": 7' in said and "__secret_github__" in said


def test_without_content_nothing_that_was_said_is_kept(log):
    agent(call("echo", text="private"), "private", content=False).run_sync("private")
    assert b"private" not in log.read_bytes() and lines(log, "tool_finished")[0]["tool"] == "echo"


def test_text_stays_text_and_long_text_is_cut(log):
    text = "\x1b[2J\n\u2028\x9b" + "é" * 300
    agent(call("echo", text=text), "Done.", max_chars=200).run_sync("Go.")
    assert log.read_text("ascii").replace("\n", "").isprintable()
    assert lines(log, "tool_finished")[0]["text"] == text[:200] + "[107 more characters]"


@pytest.mark.parametrize(
    ("change", "line", "words"),
    [
        (lambda rows: [*rows[:3], rows[3].replace(b"Go.", b"No."), *rows[4:]], 4, "hash does not match"),
        (lambda rows: rows[:3] + rows[4:], 4, "removed or moved"),
        (lambda rows: rows[1:], 1, "removed or moved"),
        (lambda rows: [*rows[:2], rows[3], rows[2], *rows[4:]], 3, "removed or moved"),
        (lambda rows: [*rows[:2], b"\xff junk\n", *rows[2:]], 3, "altered or inserted"),
        (lambda rows: [*rows[:2], rows[2].replace(b'"v":2', b'"v":3'), *rows[3:]], 3, "hash does not match"),
        (lambda rows: [*rows[:5], rows[5][:40]], 6, "cut off"),
        (lambda rows: [], 1, "empty"),
    ],
)
def test_damage_is_named_by_its_line(written, capsys, change, line, words):
    written.write_bytes(b"".join(change(written.read_bytes().splitlines(keepends=True))))
    status, out, err = command(capsys, written, "--json")
    assert (status, json.loads(out)["line"]) == (1, line)
    assert f"{written}, line {line}: " in err and words in err


def test_a_head_shows_truncation_and_rewriting(written, capsys):
    status, out, _ = command(capsys)
    head, rows = out.split("Head: ")[1].strip(), written.read_bytes().splitlines(keepends=True)
    agent().run_sync("More.")
    assert status == command(capsys, "--head", head)[0] == 0

    written.write_bytes(b"".join(rows[:-2]))
    verify(written)  # which is why there is a head
    with pytest.raises(BrokenLog, match=f"line {len(rows) - 1}: .* cut off"):
        verify(written, head=head)
    agent().run_sync("Something else.")
    with pytest.raises(BrokenLog, match="rewritten"):
        verify(written, head=head)
    assert command(capsys, "--head", "nonsense")[0] == command(capsys, written.with_name("none"))[0] == 2


def test_a_key_shows_rewriting(log, capsys, monkeypatch):
    agent(key=KEY).run_sync("Go.")
    monkeypatch.setenv("AUDIT", KEY)
    assert command(capsys, log, "--key-env", "AUDIT")[0] == 0
    assert command(capsys, "-p", "audit", "--set", f"audit.key={KEY}")[0] == 0
    assert command(capsys, log)[0] == 2 and KEY not in log.read_text()
    with pytest.raises(BrokenLog, match="key is wrong"):
        verify(log, key=KEY[::-1])
    for other in (None, KEY[::-1]):
        with pytest.raises(ConfigError, match="was begun with"):
            agent(key=other).run_sync("Go.")
    log.unlink()
    agent().run_sync("Go.")
    with pytest.raises(BrokenLog, match="without one"):
        verify(log, key=KEY)


@pytest.mark.parametrize(("cuts", "torn"), [([-30], 1), ([-1], 0), ([20], 1), ([2], 1), ([-30, None], 2)])
def test_the_next_run_goes_on_after_a_crash_in_a_line(written, cuts, torn):
    kept = written.read_bytes()[: cuts[0]] + (b'\n{"v":1,"seq":9,"at' if len(cuts) > 1 else b"")  # and in the repair
    written.write_bytes(kept)
    agent().run_sync("Again.")
    assert len(verify(written).torn) == torn and written.read_bytes().startswith(kept)


def test_a_torn_line_cannot_be_changed_afterwards(written):
    written.write_bytes(written.read_bytes() + b'{"v":1,"torn piece')
    agent().run_sync("Again.")
    (line,) = verify(written).torn
    written.write_bytes(written.read_bytes().replace(b"torn piece", b"other"))
    with pytest.raises(BrokenLog, match=f"line {line}:"):
        verify(written)


def test_version_1_is_read_and_extended(tmp_path):
    path = Path(shutil.copy(Path(__file__).with_name("audit-v1.jsonl"), tmp_path))
    head = verify(path).head
    agent(log=path).run_sync("Go.")
    assert verify(path, head=head).head != head


def test_a_newer_log_and_another_file_are_refused_untouched(tmp_path):
    body = b'{"v":3,"seq":1,"event":"log_started"'
    newer = body + b',"hash":"%b"}\n' % hashlib.sha256(body).hexdigest().encode()
    for data, words in ((b"my notes", "not an audit log"), (newer, "Upgrade")):
        (path := tmp_path / "log").write_bytes(data)
        with pytest.raises(ConfigError, match=words):
            agent(log=path).run_sync("Go.")
        assert path.read_bytes() == data
    with pytest.raises(ConfigError, match="Upgrade"):
        verify(path)
    with pytest.raises(ConfigError, match="Cannot write the audit log"):
        agent(log=tmp_path).run_sync("Go.")


def test_a_log_that_is_moved_away_is_followed_by_a_new_one(log):
    async def rotate() -> None:
        """Move the log."""
        log.rename(log.with_name("old"))

    agent(call("rotate"), "Done.", tools=[rotate]).run_sync("Go.")
    assert verify(log.with_name("old")).lines and verify(log).lines
    assert [line["event"] for line in lines(log)[:2]] == ["log_started", "tool_finished"]


async def test_a_held_lock_blocks_no_other_task(log):
    async with agent() as busy, anyio.create_task_group() as tasks:
        with log.open() as other:
            fcntl.flock(other, fcntl.LOCK_EX)
            tasks.start_soon(busy.run, "Go.")
            await anyio.sleep(0.02)
            assert len(lines(log)) == 1
    assert lines(log)[-1]["status"] == "completed"


async def test_a_result_is_logged_while_the_model_is_still_busy(log):
    async def slow(request):
        while not lines(log, "tool_finished"):
            await anyio.sleep(0.02)
        return "Done."

    with anyio.fail_after(60):
        assert (await agent(call("echo", text="a"), slow).run("Go.")).output == "Done."


def many_runs(path, barrier):
    async def work():
        model = ScriptedModel(lambda request: "Done." if len(request.messages) > 10 else call("echo", text="x" * 9000))
        async with Agent(model, tools=[echo], plugins=[Audit(log=path)]) as one, anyio.create_task_group() as tasks:
            for _ in range(5):
                tasks.start_soon(one.run, "Go.")

    barrier.wait(60)
    anyio.run(work)


def disk_fills_for_a_while(path):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    async def limit(on: bool) -> None:
        """Fill or free the disk."""
        resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 50, before[1]) if on else before)

    agent(call("limit", on=True), call("limit", on=False), "Done.", tools=[limit], log=path).run_sync("Go.")


def process(function, *arguments):
    """Another process cannot import this file, so it runs it."""
    job = {"JOB": (function.__name__, arguments)}
    return processes.Process(target=runpy.run_path, args=(__file__, job, "worker"))


if __name__ == "worker":
    name, arguments = globals()["JOB"]
    globals()[name](*arguments)


def finish(*workers):
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
        worker.kill()
    assert not any(worker.exitcode for worker in workers)


def test_concurrent_runs_in_concurrent_processes_make_one_chain(log):
    barrier = processes.Barrier(3)
    finish(*(process(many_runs, log, barrier) for _ in range(3)))
    assert verify(log).torn == () and len(lines(log, "tool_finished")) == 75 and len(lines(log, "run_ended")) == 15


def test_a_full_disk_loses_no_line(log):
    finish(process(disk_fills_for_a_while, log))
    assert len(verify(log).torn) == 1
    assert sum(b'"tool_finished"' in line and line.endswith(b'"}') for line in log.read_bytes().splitlines()) == 2


CRASHING = """
import os
import sys

from seamline import Agent, Plugin, hookimpl, tool
from seamline.testing import ScriptedModel, call
from seamline_audit import Audit
from seamline_sqlite import Sqlite

folder, fatal = sys.argv[1:]

class Crash(Plugin):
    @hookimpl(tryfirst=True)
    def on_commit(self, entries):
        if any(type(entry).__name__ == fatal for entry in entries):
            os._exit(9)

model = ScriptedModel(lambda request: "Done." if len(request.messages) > 1 else call("echo"))
plugins = [Crash(), Sqlite(path=f"{folder}/db"), Audit(log=f"{folder}/log")]
agent = Agent(model, tools=[tool(lambda: "hi", name="echo", replay="idempotent")], plugins=plugins)
agent.run_sync("Go.", run_id="r", session_id="s")
"""


@pytest.mark.parametrize("crashes", ["RunStarted", "Replied", "MessageAdded", "Spent RunResumed"])
async def test_a_resume_writes_the_lines_that_a_crash_kept_from_the_log(tmp_path, crashes):
    script = tmp_path / "crashing.py"
    script.write_text(CRASHING)
    for fatal in crashes.split():
        assert python(script, tmp_path, fatal).returncode == 9
    assert python(script, tmp_path, "none").returncode == 0
    async with Agent(plugins=[Sqlite(path=tmp_path / "db")]) as reader:
        stored = Counter(type(entry).__name__ for entry in await (await reader.journal()).read("", "s"))
    logged = Counter(line["event"] for line in lines(tmp_path / "log"))
    events = {"RunStarted": "run_started", "Replied": "reply", "Spent": "usage", "StepStarted": "tool_started"}
    assert {kind: logged[event] for kind, event in events.items()} == {kind: stored[kind] for kind in events}
    assert (logged["message"], logged["tool_finished"]) == (1, 1)
    assert any(line.get("recovered") for line in lines(tmp_path / "log"))
    assert verify(tmp_path / "log").lines == logged.total()
