"""What 200 tenants with their own keys and limits cost on one agent. The aim is at most 1.2 times one tenant's cost.

python tests/benchmarks/tenants.py

The model is a mock transport, so all the time is ours. Figures are this process's CPU time, the least of five rounds.
"""

import json
import time

import anyio
import httpx

from seamline import Agent
from seamline_budget import Budget
from seamline_http import Http
from seamline_openai import OpenAI

RUNS, ROUNDS = 400, 5
KEYS = {f"tenant-{number}": f"key-{number}" for number in range(200)}
CHUNK = {
    "choices": [{"delta": {"content": "Done."}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 10, "completion_tokens": 5},
}
REPLY = f"data: {json.dumps(CHUNK)}\n\ndata: [DONE]\n\n".encode()


async def cost(tenants, api_key, limit):
    seen = set()

    def respond(request):
        seen.add(request.headers["authorization"])
        return httpx.Response(200, content=REPLY)

    provider = OpenAI(base_url="https://api.openai.com/v1", api="chat", api_key=api_key)
    plugins = [Http(transport=httpx.MockTransport(respond)), provider, Budget(max_usd=limit)]
    async with Agent("openai:gpt-4.1", plugins=plugins) as agent:
        await agent.run("Warm up.", tenant=tenants[0])
        began = time.process_time()
        for number in range(RUNS):
            result = await agent.run("Go.", tenant=tenants[number % len(tenants)])
            assert result.output == "Done."
        seconds = time.process_time() - began
    assert len(seen) == len(tenants)
    return seconds


async def main():
    one, many = [], []
    for _ in range(ROUNDS):
        one.append(await cost(["tenant-0"], "key-0", 5))
        many.append(await cost(list(KEYS), lambda run: KEYS[run.tenant], lambda run: 5))
    print(f"one tenant, with a fixed key and limit: {min(one) / RUNS * 1000:.2f} ms a run")
    print(
        f"200 tenants, with their own: {min(many) / RUNS * 1000:.2f} ms a run, {min(many) / min(one):.2f} times as much"
    )


if __name__ == "__main__":
    anyio.run(main)
