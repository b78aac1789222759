"""Notices by webhook, on the desktop and to a program."""

import base64
import hmac
import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from seamline import Agent, ConfigError, Run, RunFailed, home, tool
from seamline.testing import ScriptedModel, call
from seamline_audit import Audit, _courier, _webhook, flush_notices, verify
from support.commands import kernel, wait_for
from support.kit import approve, plugin

SECRET = "whsec_" + base64.b64encode(b"0123456789abcdef").decode()


@tool(needs_approval=True)
async def refund(password: str) -> str:
    """Refund."""
    return "Refunded."


@pytest.fixture
def receiver(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            signed = f"{self.headers['webhook-id']}.{self.headers['webhook-timestamp']}.".encode() + body
            due = "v1," + base64.b64encode(hmac.digest(b"0123456789abcdef", signed, "sha256")).decode()
            if self.headers["webhook-signature"] == due:
                server.got.append(json.loads(body))
            server.awake.wait(60)
            self.send_response(server.statuses.pop(0) if server.statuses else 204)
            self.end_headers()

        def log_message(self, *_): ...

    monkeypatch.setattr(_webhook, "PAUSES", (0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.statuses, server.awake = [], [], threading.Event()
        server.awake.set()
        server.webhook = {"url": f"http://127.0.0.1:{server.server_port}/private", "secret": SECRET, "timeout": 60}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.awake.set()
        assert flush_notices(60)
        server.shutdown()


@pytest.fixture
def warnings(monkeypatch):
    said = []
    monkeypatch.setattr(_courier.logger, "warning", lambda text, *values: said.append(text % values))
    return said


def agent(script=lambda request: "Done.", plugins=(), **options):
    return Agent(ScriptedModel(script), tools=[refund], plugins=[Audit(**options), *plugins])


async def test_a_question_and_the_end_arrive_signed_and_masked(receiver):
    shop = agent([call("refund", password="hunter2"), "Done."], webhook=receiver.webhook)
    paused = await shop.run("Go.")
    await shop.resume(paused.run_id, answers=approve(paused))
    assert flush_notices()
    question, end = receiver.got
    assert (question["event"], question["question"]["question_id"]) == ("question", paused.questions[0].id)
    assert question["question"]["arguments"] == {"password": "[masked]"}
    assert (end["event"], end["run_id"], end["usage"]["requests"]) == ("completed", paused.run_id, 2)
    assert end["log_head"] == verify(home() / "audit.jsonl").head


def test_a_question_that_a_plugin_answers_needs_no_person(receiver):
    script = [call("refund", password="x"), RuntimeError("down")]
    with pytest.raises(RunFailed):
        agent(script, [plugin(answer=lambda question: True)], webhook=receiver.webhook, log=False).run_sync("Go.")
    assert flush_notices() and [notice["event"] for notice in receiver.got] == ["failed"]


def test_a_childs_question_is_announced_for_the_root(receiver):
    child = Agent(ScriptedModel([call("refund", password="x")]), tools=[refund], name="clerk")

    async def delegate(run: Run) -> None:
        """Hand it on."""
        await (await run.spawn("child", child, "Go.")).wait()

    root = agent([call("delegate")], webhook=receiver.webhook, notify_on=["question", "paused"]).clone(tools=[delegate])
    result = root.run_sync("Go.")
    assert flush_notices() and receiver.got[0]["question"]["path"] == ["clerk"]
    assert [(n["event"], n["run_id"]) for n in receiver.got] == [("question", result.run_id), ("paused", result.run_id)]


def test_runs_end_while_the_receiver_hangs_and_the_queue_is_bounded(receiver, monkeypatch, warnings):
    monkeypatch.setattr(_courier, "MAX_QUEUED", 2)
    receiver.awake.clear()
    shop = agent(webhook=receiver.webhook)
    shop.run_sync("Go.", run_id="0")
    wait_for(lambda: receiver.got)
    assert all(shop.run_sync("Go.", run_id=number).output == "Done." for number in "1234")
    assert not flush_notices(0)
    receiver.awake.set()
    assert flush_notices() and [notice["run_id"] for notice in receiver.got] == ["0", "3", "4"]
    assert len(warnings) == 1 and "dropped" in warnings[0]


@pytest.mark.parametrize(("statuses", "attempts", "warned"), [([503], 2, 0), ([500] * 3, 3, 1), ([404], 1, 1)])
def test_passing_failures_are_retried_under_one_id(receiver, warnings, statuses, attempts, warned):
    receiver.statuses += statuses
    agent(webhook=receiver.webhook).run_sync("Go.")
    assert flush_notices() and receiver.got == receiver.got[:1] * attempts and len(warnings) == warned


def test_a_dead_receiver_fails_no_run_and_its_url_stays_private(receiver, warnings):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        webhook = {"url": f"http://127.0.0.1:{deaf.getsockname()[1]}/private", "secret": SECRET}
        assert agent(webhook=webhook).run_sync("Go.").output == "Done." and flush_notices()
    assert warnings == ["audit: a notice did not reach the webhook at 127.0.0.1: ConnectError."]
    assert "/private" not in (home() / "audit.jsonl").read_text()


@pytest.mark.parametrize(
    "wrong", [{"url": "ftp://x/"}, {"url": "http://[x"}, {"secret": "short"}, {"secret": "whsec_a"}]
)
def test_a_bad_webhook_is_refused(wrong):
    with pytest.raises(ConfigError, match=f"webhook.{next(iter(wrong))}"):
        Audit(webhook={"url": "http://127.0.0.1/", "secret": SECRET, **wrong})


def test_the_desktop_and_a_program_get_text_as_text(tmp_path, monkeypatch):
    (fake := tmp_path / "notify-send").write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" > "{tmp_path}/shown"\n')
    fake.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    hooks = [{"on": "notice", "command": ["tee", str(tmp_path / "notice")]}]
    with pytest.raises(RunFailed):
        agent([RuntimeError("<b>$(id)\x1b")], desktop=True, hooks=hooks).run_sync("Go.", run_id="r1")
    assert flush_notices()
    _, dashes, title, body = (tmp_path / "shown").read_text().splitlines()
    assert (dashes, title) == ("--", "Seamline: agent failed")
    assert body.startswith("Run r1: ") and "&lt;b&gt;$(id)\\\\x1b" in body
    assert json.loads((tmp_path / "notice").read_text())["event"] == "failed"


def test_a_missing_desktop_program_is_a_warning(tmp_path, monkeypatch, warnings):
    monkeypatch.setenv("PATH", str(tmp_path))
    shop = agent(desktop=True)
    assert shop.run_sync("Go.").output == "Done." and flush_notices() and "notify-send" in warnings[0]
    with pytest.raises(ConfigError, match="notify-send"):
        shop.plugins["audit"].diagnose(shop)


def test_a_short_lived_command_delivers_and_leaves_no_program_behind(receiver, tmp_path):
    (tmp_path / "own.py").write_text(
        "from seamline import Finish, Plugin, hookimpl\n"
        "class Answer(Plugin):\n    @hookimpl\n    def wrap_run(self, call_next):\n        return Finish('Done.')\n"
    )
    (tmp_path / "a.toml").write_text(
        f'[plugins."own:Answer"]\n[plugins.audit.webhook]\nurl = "{receiver.webhook["url"]}"\nsecret = "${{HOOK}}"\n'
        '[[plugins.audit.hooks]]\non = "notice"\ntimeout = 600\ncommand = ["sh", "-c", "echo $$ > pid; exec sleep 600"]'
    )
    done = kernel("run", "-f", tmp_path / "a.toml", "Go.", HOOK=SECRET)
    assert (done.returncode, done.stdout) == (0, "Done.\n"), done.stderr
    wait_for(lambda: receiver.got)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)
