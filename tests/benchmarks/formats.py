"""The CPU of a step and of a streamed delta in each wire format. The target is at most 1.5 times Chat Completions.

A step is a request to wire.py and a tool call with a 200-byte result. A delta goes from the socket to a reader of
`agent.stream`. The formats take turns, and each gets its best round.
"""

import asyncio
import os
import sys
import time
from contextlib import AsyncExitStack

import client
from google.oauth2.credentials import Credentials
from wire import serving

from seamline import Agent
from seamline.events import TextDelta
from seamline_anthropic import Anthropic
from seamline_bedrock import Bedrock
from seamline_google import Google
from seamline_openai import OpenAI

STEPS, DELTAS, ROUNDS, TARGET = 100, 5000, 21, 1.5


def formats(url):
    # With keys of its own, botocore looks for no others.
    os.environ.update(AWS_ACCESS_KEY_ID="ID", AWS_SECRET_ACCESS_KEY="secret", AWS_EC2_METADATA_DISABLED="true")
    vertex = {"base_url": url, "credentials": Credentials("token"), "project": "wire"}
    return {
        "Chat Completions": ("openai:wire", OpenAI(base_url=url, api_key="key", api="chat")),
        "Messages": ("anthropic:claude-opus-5", Anthropic(base_url=url, api_key="key")),
        "Messages on Vertex": ("vertex:claude-opus-5", Google(**vertex)),
        "Gemini": ("google:gemini-3.8-flash", Google(base_url=url, api_key="key")),
        "Gemini on Vertex": ("vertex:gemini-3.8-flash", Google(**vertex)),
        "Converse, with a key": ("bedrock:anthropic.claude-opus-5", Bedrock(base_url=url, api_key="key")),
        "Converse, signed": ("bedrock:anthropic.claude-opus-5", Bedrock(base_url=url, region="us-east-1")),
    }


async def step_cost(agent):
    start = time.process_time()
    result = await agent.run(f"steps={STEPS}")
    cost = time.process_time() - start
    assert result.usage.requests == STEPS + 1
    return cost / STEPS


async def delta_cost(agent):
    start = time.process_time()
    words = sum(
        [event.text.count("word") async for event in agent.stream(f"deltas={DELTAS}") if type(event) is TextDelta]
    )
    cost = time.process_time() - start
    assert words == DELTAS
    return cost / DELTAS


async def main(url):
    async with AsyncExitStack() as stack:
        agents = {}
        for name, (model, provider) in formats(url).items():
            agent = Agent(model, tools=[client.step], plugins=[provider], max_turns=10**6)
            agents[name] = await stack.enter_async_context(agent)
        steps, deltas = dict.fromkeys(agents, 1.0), dict.fromkeys(agents, 1.0)
        for _ in range(ROUNDS):
            for name, agent in agents.items():
                steps[name] = min(steps[name], await step_cost(agent))
                deltas[name] = min(deltas[name], await delta_cost(agent))
    ratios = []
    for name in agents:
        ratios += [steps[name] / steps["Chat Completions"], deltas[name] / deltas["Chat Completions"]]
        step = f"step {steps[name] * 1e6:5.0f} µs ({ratios[-2]:.2f}x)"
        print(f"{name:22} {step}   delta {deltas[name] * 1e6:4.1f} µs ({ratios[-1]:.2f}x)")
    return max(ratios) <= TARGET


if __name__ == "__main__":
    with serving() as address:
        sys.exit(0 if asyncio.run(main(f"http://{address}/formats")) else f"Over the target of {TARGET}x.")
