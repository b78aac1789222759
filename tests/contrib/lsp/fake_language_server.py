"""A language server that pushes diagnostics, and misbehaves as told: `fake_language_server.py LOG BEHAVIOUR`.

A line with BAD is an error, and one with MEH a warning. Each message that it gets is logged, with its process id.
"""

import json
import os
import sys
import time

log, behaviour = sys.argv[1:]
first = not os.path.exists(log)
texts = {}


def note(**facts):
    with open(log, "a") as file:
        print(json.dumps({"pid": os.getpid(), **facts}), file=file)


def write(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def send(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode()
    write(b"Content-Length: %d\r\nContent-Type: application/vscode-jsonrpc\r\n\r\n%s" % (len(body), body))


def span(row):
    return {"start": {"line": row, "character": 0}, "end": {"line": row, "character": 1}}


def publish(uri, version, text):
    found = [
        {"range": span(row), "severity": 1 if "BAD" in line else 2, "message": f"found {line.strip()}"}
        for row, line in enumerate(text.split("\n"))
        if "BAD" in line or "MEH" in line
    ]
    if behaviour == "terse" and not found and texts.get(uri) == []:
        return
    texts[uri] = found
    send(method="textDocument/publishDiagnostics", params={"uri": uri, "version": version, "diagnostics": found})


def hover(number):
    if behaviour == "die" or (behaviour == "die-once" and first):
        print("panic with", os.environ.get("LICENCE"), file=sys.stderr, flush=True)
        os._exit(3)
    if behaviour == "hang" and first:
        if not os.fork():
            note(method="worker")
        time.sleep(120)
        os._exit(0)
    if behaviour == "garbage":
        write(b"Listening on a port\r\n\r\n")
    elif behaviour == "huge":
        write(b"Content-Length: 9999999999\r\n\r\n")
    elif behaviour == "refuse":
        send(id=number, error={"code": -32603, "message": "out of cheese"})
    elif behaviour == "malformed":
        send(id=number, result={"contents": [7]})
    elif behaviour == "busy" and texts.setdefault("busy", number) == number:
        send(id=number, error={"code": -32801, "message": "content modified"})
    else:
        send(id=number, result={"contents": ["é " * 9000 if behaviour == "long" else "hovered"]})


note(method="started", env=dict(os.environ))
while header := sys.stdin.buffer.readline():
    sys.stdin.buffer.readline()
    message = json.loads(sys.stdin.buffer.read(int(header.split(b":")[1])))
    note(**message)
    method, params = message.get("method"), message.get("params")
    if method == "initialize":
        send(id=message["id"], result={"capabilities": {"hoverProvider": True, "textDocumentSync": 1}})
    elif method == "initialized":
        send(id="settings", method="workspace/configuration", params={"items": [{"section": "a.b"}, {"section": "c"}]})
        send(id="edit", method="workspace/applyEdit", params={"edit": {}})
    elif method in ("textDocument/didOpen", "textDocument/didChange") and behaviour != "silent":
        document = params["textDocument"]
        publish(document["uri"], document["version"], params.get("contentChanges", [document])[0]["text"])
        if behaviour != "terse":
            publish(document["uri"], document["version"] - 1, "BAD and stale")
    elif method == "textDocument/hover":
        hover(message["id"])
    elif method == "shutdown":
        send(id=message["id"], result=None)
    elif method == "exit":
        break
