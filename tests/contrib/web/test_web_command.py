"""`kernel serve` as a process."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from seamline.cli import main
from support.forked import kernel
from support.web import client, events, until

SHOP = '''
from pathlib import Path
import anyio
from seamline import Agent, Plugin, hookimpl, tool
from seamline.testing import ScriptedModel, call

HERE = Path(__file__).parent

@tool(needs_approval=True)
def refund() -> str:
    """Refund."""
    with (HERE / "refunds").open("a") as file:
        file.write("x")
    return "refunded"

async def wait(name: str) -> str:
    """Wait for a file."""
    (HERE / f"{name}.reached").touch()
    while not (HERE / name).exists():
        await anyio.sleep(0.01)
    return "waited"

def reply(request):
    last = request.messages[-1]
    return "Done." if last.result else call("refund") if last.text == "refund" else call("wait", name=last.text)

class Script(Plugin):
    @hookimpl
    def models(self):
        return {"script": ScriptedModel(reply)}

greeter = Agent(ScriptedModel(["Hello."]), name="greeter")
'''
FILE = """
model = "script:x"
tools = ["shop:refund", "shop:wait"]
[plugins.sqlite]
[plugins."shop:Script"]
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "shop.toml").write_text(FILE)
    return tmp_path


@contextmanager
def serving(folder, *arguments, token=""):
    command = [sys.executable, "-c", "from seamline.cli import main; main()", "serve", "--port", "0", *arguments]
    environment = {**os.environ, "SEAMLINE_WEB_TOKEN": token}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline().strip()
            assert not token or token not in line
            url, _, printed = (json.loads(line)["link"] if "--json" in arguments else line).partition("#token=")
            with client(url, token or printed) as http:
                yield process, http
        finally:
            process.kill()


def test_a_kill_loses_nothing_the_command_line_shares_the_sessions_and_sigterm_drains(folder):
    def chat(message, run_id, **more):
        return http.post("/api/chat", json={"message": message, "run_id": run_id, **more})

    with serving(folder, "shop.toml", "shop:greeter") as (process, http):
        assert http.post("/api/chat?agent=greeter", json={"message": "Hi."}).json()["output"] == "Hello."
        assert [chat("refund", name).json()["status"] for name in ("for-web", "for-shell")] == ["paused"] * 2
        chat("never", "killed", wait=False)
        until((folder / "never.reached").exists)
        assert http.post("/api/runs/killed/steer", json={"message": "steered"}).status_code == 202
        (folder / "steered").touch()

    assert kernel("approve", "for-shell", "--json", cwd=folder).json["output"] == "Done."
    assert kernel("run", "-f", "shop.toml", "--run-id", "from-shell", "refund", cwd=folder).returncode == 3
    (folder / "other.toml").write_text(FILE + "[plugins.budget]")
    assert kernel("run", "-f", "other.toml", "--run-id", "other-file", "refund", cwd=folder).returncode == 3

    with serving(folder, "-f", "shop.toml", "--json", "--drain-seconds", "60", token="chosen") as (process, http):
        for run in ("for-web", "from-shell", "for-shell"):
            assert http.post(f"/api/runs/{run}/approve").json()["output"] == "Done."
        assert (folder / "refunds").read_text() == "xxx"
        seen = list(events(http.get("/api/runs/killed/events")))
        assert [event["type"] for event in seen] == ["reset", "message", "message", "finished"]
        assert seen[-1]["interrupted"]
        assert http.post("/api/runs/killed/resume").json()["output"] == "Done."
        assert (folder / "steered.reached").exists()
        assert http.post("/api/runs/other-file/approve").json()["code"] == "policy_changed"

        with http.stream("POST", "/api/chat/stream", json={"message": "soon"}) as response:
            until((folder / "soon.reached").exists)
            process.send_signal(signal.SIGTERM)
            until(lambda: http.post("/api/runs/killed/resume").status_code == 503)
            (folder / "soon").touch()
            assert list(events(response))[-1]["result"]["output"] == "Done."
        assert process.wait(60) == 0


def test_a_taken_port_and_a_missing_agent_are_clear_errors(folder, capsys):
    (folder / "plain.toml").write_text('model = "openai:x"')
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        for file, cause in (("plain.toml", f"Port {port} is taken"), ("missing.toml", "missing.toml")):
            with pytest.raises(SystemExit) as ended:
                main(["serve", str(folder / file), "--port", port])
            assert ended.value.code == 2 and cause in capsys.readouterr().err
