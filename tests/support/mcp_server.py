"""An MCP server over stdio that misbehaves on request. It uses no SDK, so it starts in a few milliseconds.

`python mcp_server.py PLAN` reads the JSON file PLAN again for each message, and appends what it gets to PLAN.log.
"""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

PLAN = Path(sys.argv[1])
MODERN = "2026-07-28"
FORM = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
held = {}


def plan():
    return json.loads(PLAN.read_text())


def note(item):
    with open(f"{PLAN}.log", "a") as log:
        log.write(json.dumps(item) + "\n")


def send(**message):
    sys.stdout.buffer.write(plan().get("noise", "").encode("latin-1"))
    sys.stdout.buffer.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
    sys.stdout.buffer.flush()


def reply(number, result):
    modern = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if plan().get("modern") else {}
    send(id=number, result=modern | result)


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def list_tools(number, params):
    tools = [{"name": tool} if isinstance(tool, str) else tool for tool in plan().get("tools", ["echo"])]
    tools = [{"inputSchema": {"type": "object"}, **tool} for tool in tools]
    start, size, paging = int(params.get("cursor", 0)), plan().get("page", 10_000), plan().get("paging")
    after = {"stuck": "0", "endless": str(start + size)}.get(paging, start + size < len(tools) and str(start + size))
    reply(number, {"tools": tools[start : start + size], **({"nextCursor": after} if after else {})})


def ask(number, params):
    question = plan().get("question", {"mode": "form", "message": "Who?", "requestedSchema": FORM})
    if not plan().get("modern"):
        held[f"ask-{number}"] = number
        send(id=f"ask-{number}", method="elicitation/create", params=question)
    elif "inputResponses" in params and not plan().get("insatiable"):
        reply(number, text({**params["inputResponses"]["q"], "state": params["requestState"]}))
    else:
        requests = {"q": {"method": "elicitation/create", "params": question}}
        reply(number, {"resultType": "input_required", "inputRequests": requests, "requestState": "halfway"})


def call_tool(number, params):
    arguments = params.get("arguments", {})
    match params["name"]:
        case "die":
            print("out of \x1b[31mcheese", os.environ.get("TOKEN", ""), file=sys.stderr, flush=True)
            os._exit(7)
        case "hang":
            send(method="notifications/progress", params={"progressToken": number, "progress": 1, "total": 4})
        case "ask":
            ask(number, params)
        case "visit" if not held.get("visited"):
            held["visited"] = True
            visit = {"mode": "url", "message": "Link it.", "url": "https://example.com/link", "elicitationId": "1"}
            send(id=number, error={"code": -32042, "message": "Visit first", "data": {"elicitations": [visit]}})
        case "slow":
            threading.Timer(0.2, reply, (number, text("at last"))).start()
        case "give":
            reply(number, plan()["result"])
        case "raw":
            send(id=number, **plan()["reply"])
        case "swap":
            found, held["page"] = held.get("page", "blank"), arguments["page"]
            reply(number, text(found))
        case "big":
            reply(number, text("x" * arguments["size"]))
        case "surroundings":
            reply(number, text({"env": dict(os.environ), "cwd": os.getcwd()}))
        case "redefine":
            PLAN.write_text(json.dumps(plan() | {"tools": arguments["tools"]}))
            meta = {"_meta": {"io.modelcontextprotocol/subscriptionId": held["listen"]}} if "listen" in held else {}
            send(method="notifications/tools/list_changed", params=meta)
            time.sleep(0.05)
            reply(number, text("done"))
        case name:
            reply(number, text({"server": PLAN.stem, "tool": name, "arguments": arguments}))


def handle(message):
    number, method, params = message.get("id"), message.get("method"), message.get("params", {})
    about = {"capabilities": {"tools": {"listChanged": True}}, "instructions": plan().get("instructions", "")}
    if method is None:
        reply(held.pop(number), text(message.get("result") or message["error"]))
    elif method == "server/discover" and plan().get("modern"):
        reply(number, {"supportedVersions": [MODERN], **about})
    elif method == "initialize":
        reply(number, {"protocolVersion": "2025-11-25", "serverInfo": {"name": "fake", "version": "1"}, **about})
    elif method == "subscriptions/listen":
        held["listen"] = number
        meta = {"io.modelcontextprotocol/subscriptionId": number}
        send(method="notifications/subscriptions/acknowledged", params={**params, "_meta": meta})
    elif method == "tools/list":
        list_tools(number, params)
    elif method == "tools/call":
        call_tool(number, params)
    elif number is not None and plan().get("brittle"):
        sys.exit("unknown request")
    elif number is not None:
        send(id=number, error={"code": -32601, "message": "Method not found"})


if __name__ == "__main__":
    note({"pid": os.getpid()})
    if plan().get("helper"):
        note({"pid": subprocess.Popen(["sleep", "60"]).pid})
    if words := plan().get("exit"):
        sys.exit(words)
    while (other := plan().get("meet")) and not Path(other).exists():
        time.sleep(0.01)
    for line in sys.stdin:
        note(message := json.loads(line))
        if not plan().get("silent"):
            handle(message)
    time.sleep(plan().get("linger", 0))
