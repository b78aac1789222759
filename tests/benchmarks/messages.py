"""The CPU cost of a step and of a streamed delta over Messages, against a hand-written httpx loop.

python tests/benchmarks/messages.py [steps=200 deltas=20000 ...]

Each sample is a new, warmed process, the systems take turns, and a figure is the median of five. The agent has ten
plugins that do nothing. The server counts the results in a request, so a client that drops history never finishes.
"""

import json
import re
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager
from statistics import median

import anyio

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
MODEL, SAMPLES = "claude-opus-5", 5
counts = {"steps": 0, "deltas": 0}


def frame(kind, **fields):
    event = f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)


def answer(body):
    kind, count = re.search(rb"(steps|deltas)=(\d+)", body).groups()
    if kind == b"steps" and (done := body.count(b'"tool_use_id"')) < int(count):
        block, stop, times = {"type": "tool_use", "id": f"toolu_{done}", "name": "step", "input": {}}, "tool_use", 1
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"n": done})}
    else:
        block, stop, times = {"type": "text", "text": ""}, "end_turn", int(count) if kind == b"deltas" else 1
        delta = {"type": "text_delta", "text": "word "}
    events = (
        frame("message_start", message={"role": "assistant", "content": [], "usage": {"input_tokens": 10}}),
        frame("content_block_start", index=0, content_block=block),
        frame("content_block_delta", index=0, delta=delta) * times,
        frame("content_block_stop", index=0),
        frame("message_delta", delta={"stop_reason": stop}, usage={"output_tokens": 5}),
        frame("message_stop"),
    )
    return b"".join((HEAD, *events, b"0\r\n\r\n"))


class Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        length = 0
        for line in self.rfile:
            if line.lower().startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
            elif line == b"\r\n":
                self.wfile.write(answer(self.rfile.read(length)))


async def step(n: int) -> str:
    """Take a step."""
    counts["steps"] += 1
    return f"{n:<200}"


@asynccontextmanager
async def floor(url):
    """It streams and encodes each message once, with no validation, hooks or events."""
    import httpx

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    tools = [{"name": "step", "description": step.__doc__, "input_schema": schema}]
    fields = {"model": MODEL, "max_tokens": 1000, "stream": True, "tools": tools}
    template = json.dumps(fields)[:-1].encode() + b',"messages":[%b]}'

    async def ask(history):
        block, pieces, pending = {}, [], b""
        async with client.stream("POST", f"{url}/v1/messages", content=template % b",".join(history)) as response:
            async for data in response.aiter_bytes():
                events = (pending + data).split(b"\n\n")
                pending = events.pop()
                for raw in events:
                    event = json.loads(raw.partition(b"data: ")[2].decode())
                    if event["type"] == "content_block_delta":
                        if word := event["delta"].get("text"):
                            counts["deltas"] += 1
                        pieces.append(word or event["delta"]["partial_json"])
                    elif event["type"] == "content_block_start":
                        block = event["content_block"]
        whole = "".join(pieces)
        return {**block, "text": whole} if block["type"] == "text" else {**block, "input": json.loads(whole)}

    async def run(plan):
        history = [json.dumps({"role": "user", "content": plan}).encode()]
        while (block := await ask(history))["type"] == "tool_use":
            result = {"type": "tool_result", "tool_use_id": block["id"], "content": await step(**block["input"])}
            history.append(json.dumps({"role": "assistant", "content": [block]}).encode())
            history.append(json.dumps({"role": "user", "content": [result]}).encode())

    async with httpx.AsyncClient(headers={"content-type": "application/json"}, trust_env=False) as client:
        yield run


@asynccontextmanager
async def seamline(url):
    from seamline import Agent, Plugin, hookimpl
    from seamline.events import TextDelta
    from seamline_anthropic import Anthropic

    class Idle(Plugin):
        @hookimpl
        async def transform_context(self, request): ...

        @hookimpl
        async def before_tool_call(self, call): ...

        @hookimpl
        async def turn_end(self, turn): ...

    async def run(plan):
        if plan.startswith("steps"):
            await agent.run(plan)
        else:
            async for event in agent.stream(plan):
                if type(event) is TextDelta:
                    counts["deltas"] += 1

    plugins = [*(type(f"Idle{n}", (Idle,), {"__module__": __name__})() for n in range(10)), Anthropic(base_url=url)]
    async with Agent(f"anthropic:{MODEL}", tools=[step], plugins=plugins, max_turns=10**6) as agent:
        yield run


async def measure(system, url, plan):
    unit, _, size = plan.partition("=")
    async with {"floor": floor, "seamline": seamline}[system](url) as run:
        await run("steps=1")
        await run("deltas=1")
        counts[unit], start = 0, time.process_time()
        await run(plan)
        spent = time.process_time() - start
    assert counts[unit] == int(size), counts
    print(spent / int(size) * 1e6)


def compare(url, plan):
    taken = {"floor": [], "seamline": []}
    for system in list(taken) * SAMPLES:
        command = [sys.executable, __file__, "--measure", system, url, plan]
        taken[system].append(float(subprocess.check_output(command, timeout=300)))
    print(f"{plan}: CPU microseconds each")
    for system, values in taken.items():
        ratio, spread = median(values) / median(taken["floor"]), f"({min(values):.1f} to {max(values):.1f})"
        print(f"  {system:<10} {median(values):8.1f}  x{ratio:.2f}  {spread}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        anyio.run(measure, *sys.argv[2:])
    else:
        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for plan in sys.argv[1:] or ("steps=200", "deltas=20000"):
            compare(f"http://127.0.0.1:{server.server_address[1]}", plan)
