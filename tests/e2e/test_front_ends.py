"""`kernel chat`, `kernel serve` and `kernel acp` on one agent file, answering each other's questions."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager

from support.chat_screen import ChatScreen, write_agent
from support.commands import KERNEL
from support.web import TOKEN, client, until

REFUND = 'call refund {"order": "%s"}'


@contextmanager
def running(*arguments, cwd=None):
    environment = {**os.environ, "SEAMLINE_WEB_TOKEN": TOKEN}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([KERNEL, *arguments], cwd=cwd, env=environment, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


class Editor:
    def __init__(self, process, folder):
        self.process, self.place = process, {"cwd": str(folder), "mcpServers": []}
        self.request("initialize", protocolVersion=1)

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def read(self):
        """Up to the next result or request for permission."""
        while "id" not in (message := json.loads(self.process.stdout.readline())):
            pass
        assert "error" not in message, message
        return message

    def request(self, method, **params):
        self.send(id="mine", method=method, params=params)
        return self.read()

    def prompt(self, session, text):
        return self.request("session/prompt", sessionId=session, prompt=[{"type": "text", "text": text}])

    def new(self):
        return self.request("session/new", **self.place)["result"]["sessionId"]

    def approve(self, session):
        self.request("session/load", sessionId=session, **self.place)
        asked = self.prompt(session, "/resume")
        self.send(id=asked["id"], result={"outcome": {"outcome": "selected", "optionId": "allow"}})
        assert self.read()["result"]["stopReason"] == "end_turn"


def test_each_front_end_approves_what_the_others_began(tmp_path):
    file = write_agent(tmp_path, '[plugins.sqlite]\n[plugins.workspace]\nmode = "ask"')
    (project := tmp_path / "project").mkdir()
    with (
        running("serve", file, "--port", "0") as server,
        running("acp", "-f", file) as acp,
        ChatScreen(file, "--session", "s") as chat,
        client(server.stdout.readline().strip()) as http,
    ):
        editor = Editor(acp, project)

        def from_the_web(order):
            return http.post("/api/chat", json={"message": REFUND % order}).json()["session_id"]

        def approve_on_the_web(session, http=http, status=200):
            run = http.get(f"/api/sessions/{session}").json()["run"]["run_id"]
            answer = http.post(f"/api/runs/{run}/approve")
            assert answer.status_code == status, answer.text
            assert status != 200 or answer.json()["status"] == "completed"

        # The chat has the question on its screen, and a model that the others were not started with.
        chat.idle()
        chat.enter("/model two", "now puppet:two")
        for order, approve in (("chat-web", approve_on_the_web), ("chat-acp", editor.approve)):
            chat.enter(REFUND % order, "Approve? [y/n]")
            approve("s")
            chat.expect(f"Result: refunded {order}")
            chat.idle()

        editor.approve(from_the_web("web-acp"))
        chat.enter(f"/session {from_the_web('web-chat')}", "Approve? [y/n]")
        chat.run("y")

        editor.prompt(session := editor.new(), REFUND % "acp-chat")
        chat.enter(f"/session {session}", "Approve? [y/n]")
        chat.enter("y", "The answer is stored.")
        assert editor.read()["result"]["stopReason"] == "end_turn"

        # Whoever began a run has gone, and what was approved still happens in that one's folder.
        editor.prompt(session := editor.new(), 'call write_file {"path": "note.txt", "content": "x"}')
        acp.stdin.close()
        assert acp.wait(30) == 0
        approve_on_the_web(session)
        assert (project / "note.txt").exists() and not (tmp_path / "note.txt").exists()

        chat.enter("/session s", "Session s")
        chat.enter(REFUND % "closed-web", "Approve? [y/n]")
        assert chat.hang_up() == 3
        approve_on_the_web("s", status=409)  # the chat was in another folder
        with (
            running("serve", file, "--port", "0", cwd=tmp_path) as there,
            client(there.stdout.readline().strip()) as api,
        ):
            approve_on_the_web("s", api)
        orders = ["chat-web", "chat-acp", "web-acp", "web-chat", "acp-chat", "closed-web"]
        assert (tmp_path / "refunds").read_text().split() == orders

        made = http.post("/api/schedules", json={"prompt": 'call hold {"until": "never"}', "at": "+1s"})
        assert made.status_code == 201, made.text
        until(lambda: http.get("/api/runs?status=running").json()["runs"])
        server.send_signal(signal.SIGINT)
        assert server.wait(30) == 0
