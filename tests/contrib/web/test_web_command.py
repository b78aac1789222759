"""`kernel serve` as a process."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import pytest

from seamline.cli import main
from support import postgres
from support.forked import kernel
from support.web import client, events, until

SHOP = '''
import os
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
    if request.messages[0].text == "poison" and not (HERE / "cured").exists():
        os.kill(os.getpid(), 9)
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


@pytest.mark.slow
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
        assert http.post("/api/runs/killed/resume").json()["output"] == "Done."  # which the server has done unasked
        assert (folder / "steered.reached").exists()
        assert http.post("/api/runs/other-file/approve").json()["code"] == "policy_changed"

        with http.stream("POST", "/api/chat/stream", json={"message": "soon"}) as response:
            until((folder / "soon.reached").exists)
            process.send_signal(signal.SIGTERM)
            until(lambda: http.post("/api/runs/killed/resume").status_code == 503)
            (folder / "soon").touch()
            assert list(events(response))[-1]["result"]["output"] == "Done."
        assert process.wait(60) == 0


def begin(http, message, run_id):
    assert http.post("/api/chat", json={"message": message, "run_id": run_id, "wait": False}).status_code == 202


def status(http, run_id):
    return http.get(f"/api/runs/{run_id}").json()["status"]


@pytest.mark.slow
def test_a_dead_run_is_shown_as_interrupted_and_resumed_only_by_its_server_in_its_folder(folder):
    with serving(folder, "shop.toml") as (_, http):
        begin(http, "never", "own")
        until((folder / "never.reached").exists)
        session = f"/api/sessions/{http.get('/api/runs/own').json()['session_id']}"
    assert kernel("run", "-f", "shop.toml", "--run-id", "shell", "poison", cwd=folder).returncode == -9
    (folder / "cured").touch()

    (folder / "elsewhere").mkdir()
    with serving(folder / "elsewhere", str(folder / "shop.toml")) as (_, http):
        for path, body in (("runs/own/resume", {}), ("chat", {"message": "never", "run_id": "own"})):
            refused = http.post(f"/api/{path}", json=body)
            assert refused.status_code == 409 and f"began in the folder {folder}" in refused.json()["error"]
        listed = http.get("/api/runs?status=interrupted").json()["runs"]
        assert [(run["run_id"], run["status"]) for run in listed] == [("shell", "interrupted"), ("own", "interrupted")]
        detail = http.get(session).json()
        assert (status(http, "own"), detail["status"], detail["run"]["status"]) == ("interrupted",) * 3
        seen = list(events(http.get("/api/runs/own/events")))
        assert [event["type"] for event in seen] == ["reset", "message", "message", "finished"]
        assert seen[-1]["interrupted"]

    with serving(folder, "shop.toml") as (_, http):
        until(lambda: status(http, "own") == "completed")
        assert status(http, "shell") == "interrupted"  # it is the newer one, so it was looked at first


@pytest.mark.slow
def test_a_run_that_kills_its_server_is_resumed_a_bounded_number_of_times(folder, capfd):
    with serving(folder, "shop.toml") as (process, http):
        with suppress(httpx.TransportError):
            begin(http, "poison", "poison")
        assert process.wait(60) == -9
    for _ in range(3):
        with serving(folder, "shop.toml") as (process, _):
            assert process.wait(60) == -9
    with serving(folder, "shop.toml") as (process, http):
        until(lambda: "resumed 3 time(s) already" in capfd.readouterr().err)
        assert status(http, "poison") == "interrupted"
        for name in ("cured", "poison"):
            (folder / name).touch()
        assert http.post("/api/runs/poison/resume").json()["output"] == "Done."


@pytest.mark.slow
def test_a_run_that_sigterm_stopped_is_resumed_and_one_that_ctrl_c_stopped_is_not(folder):
    (folder / "shop.toml").write_text(f"shutdown_grace = 0\n{FILE}")
    for name, stop, resumes in (("term", signal.SIGTERM, "3"), ("int", signal.SIGINT, "0")):
        with serving(folder, "shop.toml", "--drain-seconds", "0", "--max-resumes", resumes) as (process, http):
            begin(http, name, name)
            until((folder / f"{name}.reached").exists)
            process.send_signal(stop)
            process.wait(60)
    with serving(folder, "shop.toml") as (_, http):
        until(lambda: status(http, "term") == "completed")
        assert status(http, "int") == "stopped"


@pytest.mark.slow
def test_a_dead_peers_run_is_taken_over_on_postgresql(folder):
    with postgres.server() as server:
        journal = f'[plugins.postgres]\nurl = "{server.database()}"\nlease_seconds = 2'
        (folder / "shop.toml").write_text(FILE.replace("[plugins.sqlite]", journal))
        with serving(folder, "shop.toml") as (peer, there), serving(folder, "shop.toml") as (_, here):
            begin(there, "never", "run")
            until((folder / "never.reached").exists)
            assert status(here, "run") == "running"
            peer.kill()
            until(lambda: status(here, "run") == "completed")
            moments = here.get("/api/runs/run/timeline").json()["moments"]
            assert [moment["text"] for moment in moments if moment["kind"] == "resumed"] == ["by server restart"]


@pytest.mark.slow
def test_a_server_with_stricter_flags_does_not_go_on_under_the_old_ones(folder):
    with serving(folder, "shop.toml", "-p", "budget") as (_, http):
        assert http.post("/api/chat", json={"message": "refund", "run_id": "paused"}).json()["status"] == "paused"
    with serving(folder, "shop.toml", "-p", "permissions") as (_, http):
        assert http.post("/api/runs/paused/approve").json()["code"] == "policy_changed"
    assert not (folder / "refunds").exists()


def test_a_taken_port_and_a_missing_agent_are_clear_errors(folder, capsys):
    (folder / "plain.toml").write_text('model = "openai:x"')
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        for file, cause in (("plain.toml", f"Port {port} is taken"), ("missing.toml", "missing.toml")):
            with pytest.raises(SystemExit) as ended:
                main(["serve", str(folder / file), "--port", port])
            assert ended.value.code == 2 and cause in capsys.readouterr().err
