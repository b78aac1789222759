"""200 tenants with own keys and limits, against one: python tests/benchmarks/tenant_limits.py [TENANTS] [SAMPLES]

Each side is one agent with `openai`, `budget` and `sqlite`, and makes the same runs: a tool call and an answer. The one
tenant has a fixed key and fixed limits. The many get theirs from functions. The sides take turns. The server is another
process, so the figures are the CPU time of ours. It answers with the key that it got, which each run checks.
"""

import json
import multiprocessing
import os
import sys
import tempfile
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import median

import anyio

from seamline import Agent
from seamline_budget import Budget
from seamline_openai import OpenAI

TARGET = 1.2
PRICES = {"*": {"input": 1, "output": 1}}
CALL = {"tool_calls": [{"index": 0, "id": "a", "function": {"name": "stock", "arguments": "{}"}}]}


class Handler(BaseHTTPRequestHandler):
    """Calls the tool, and then answers with the key that it got."""

    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        has_result = request["messages"][-1]["role"] == "tool"
        delta = {"content": self.headers["authorization"]} if has_result else CALL
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}], "usage": usage}
        body = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def stock() -> int:
    """Count the stock."""
    return 14


def shop(url, api_key, limit):
    budget = Budget(max_usd=limit, max_day_usd=limit, prices=PRICES)
    plugins = [OpenAI(base_url=url, api_key=api_key), budget, "sqlite"]
    return Agent("openai:m", tools=[stock], plugins=plugins, settings={"max_tokens": 100})


async def cpu_seconds(agent, tenants):
    began = time.process_time()
    for tenant in tenants:
        assert (await agent.run("Go.", tenant=tenant)).output == f"Bearer key-of-{tenant}"
    return time.process_time() - began


async def main(url, count=200, samples=5):
    tenants = [f"tenant-{number}" for number in range(count)]
    keys = {tenant: f"key-of-{tenant}" for tenant in tenants}
    limits = {tenant: 100 + number for number, tenant in enumerate(tenants)}
    one = shop(url, "key-of-only", 100)
    many = shop(url, lambda run: keys[run.tenant], lambda run: limits[run.tenant])
    ratios = []
    async with one, many:
        await cpu_seconds(one, ["only"])
        for _ in range(samples):
            alone = together = 0
            for start in range(0, count, 10):
                batch = tenants[start : start + 10]
                alone += await cpu_seconds(one, ["only"] * len(batch))
                together += await cpu_seconds(many, batch)
            ratios.append(together / alone)
            print(f"one tenant {alone / count * 1000:.2f} ms a run, {count} tenants {together / count * 1000:.2f} ms")
    print(f"ratio {median(ratios):.2f} (target: at most {TARGET})")
    return median(ratios) <= TARGET


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
    process.start()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SEAMLINE_HOME"] = folder
        is_met = anyio.run(main, f"http://127.0.0.1:{server.server_port}/v1", *map(int, sys.argv[1:]))
    process.terminate()
    sys.exit(not is_met)
