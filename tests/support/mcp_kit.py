"""Driving the MCP client, and the server in mcp_server.py."""

import json
import os
import sys
import time
from pathlib import Path

from seamline import Agent
from seamline.testing import ScriptedModel
from seamline_mcp import Mcp
from support.kit import results

SCRIPT = Path(__file__).with_name("mcp_server.py")


class Fake:
    def __init__(self, folder, name="shop", **plan):
        self.path, self.log = folder / f"{name}.json", folder / f"{name}.json.log"
        self.path.write_text(json.dumps(plan))

    def change(self, **plan):
        self.path.write_text(json.dumps(json.loads(self.path.read_text()) | plan))

    def options(self, **more):
        return {"command": sys.executable, "args": ["-S", str(SCRIPT), str(self.path)], **more}

    def got(self, method):
        return [item.get("params") for item in self._notes() if item.get("method") == method]

    @property
    def pids(self):
        return [item["pid"] for item in self._notes() if "pid" in item]

    def _notes(self):
        return list(map(json.loads, self.log.read_text().splitlines())) if self.log.exists() else []


def alive(pid):
    try:
        os.kill(pid, 0)
        return not os.path.exists("/proc") or Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (ProcessLookupError, FileNotFoundError):
        return False


def ended(pids):
    """On a busy machine a killed process takes a moment to go. One that was not killed lingers for a minute."""
    deadline = time.monotonic() + 10
    while any(map(alive, pids)):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def agent_with(script, plugins=(), refresh=False, **servers):
    model = ScriptedModel(script)
    return Agent(model, plugins=[Mcp(servers=servers, refresh=refresh), *plugins]), model


async def outcomes(*calls, approver=None, **servers):
    """The result of each call, made one a turn."""
    agent, _ = agent_with([*calls, "Done."], **servers)
    return results(await agent.run("Go.", approver=approver))


async def declared(**servers):
    agent, model = agent_with(["Done."], **servers)
    await agent.run("Go.")
    return {spec.name: spec for spec in model.requests[0].tools}
