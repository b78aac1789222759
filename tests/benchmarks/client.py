"""One measured process: client.py SYSTEM URL PLAN [warm]. It prints what the run cost and what it did, as JSON."""

import json
import sys
import time
from contextlib import asynccontextmanager

import anyio

counts = {"steps": 0, "deltas": 0}


async def step(n: int) -> str:
    """Take a step."""
    counts["steps"] += 1
    return f"{n:<200}"


@asynccontextmanager
async def floor(url):
    """A hand-written loop that streams and encodes each message once, with no validation, hooks or events."""
    import httpx

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    tools = [{"type": "function", "function": {"name": "step", "description": step.__doc__, "parameters": schema}}]
    template = json.dumps({"model": "wire", "stream": True, "tools": tools})[:-1].encode() + b',"messages":[%b]}'

    async def ask(history):
        words, calls, pending = [], [], b""
        async with client.stream("POST", f"{url}/chat/completions", content=template % b",".join(history)) as response:
            async for data in response.aiter_bytes():
                events = (pending + data).split(b"\n\n")
                pending = events.pop()
                for event in events:
                    if event != b"data: [DONE]" and (choices := json.loads(event[6:].decode())["choices"]):
                        calls.extend(choices[0]["delta"].get("tool_calls", ()))
                        if word := choices[0]["delta"].get("content"):
                            words.append(word)
                            counts["deltas"] += 1
        return {"role": "assistant", "content": "".join(words), "tool_calls": calls}

    async def run(plan):
        history = [json.dumps({"role": "user", "content": plan}).encode()]
        while (reply := await ask(history))["tool_calls"]:
            history.append(json.dumps(reply).encode())
            for call in reply["tool_calls"]:
                result = await step(**json.loads(call["function"]["arguments"]))
                history.append(json.dumps({"role": "tool", "tool_call_id": call["id"], "content": result}).encode())

    async with httpx.AsyncClient(headers={"content-type": "application/json"}, trust_env=False) as client:
        yield run


@asynccontextmanager
async def floor_responses(url):
    """The same loop for Responses."""
    import httpx

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    tools = [{"type": "function", "name": "step", "description": step.__doc__, "parameters": schema}]
    template = json.dumps({"model": "wire", "stream": True, "tools": tools})[:-1].encode() + b',"input":[%b]}'

    async def ask(history):
        words, items, pending = [], [], b""
        async with client.stream("POST", f"{url}/responses", content=template % b",".join(history)) as response:
            async for data in response.aiter_bytes():
                events = (pending + data).split(b"\n\n")
                pending = events.pop()
                for text in events:
                    event = json.loads(text.partition(b"\ndata: ")[2].decode())
                    if event["type"] == "response.output_text.delta":
                        words.append(event["delta"])
                        counts["deltas"] += 1
                    elif event["type"] == "response.output_item.done":
                        items.append(event["item"])
        return [item for item in items if item["type"] == "function_call"]

    async def run(plan):
        history = [json.dumps({"role": "user", "content": plan}).encode()]
        while calls := await ask(history):
            for call in calls:
                output = await step(**json.loads(call["arguments"]))
                result = {"type": "function_call_output", "call_id": call["call_id"], "output": output}
                history += [json.dumps(call).encode(), json.dumps(result).encode()]

    async with httpx.AsyncClient(headers={"content-type": "application/json"}, trust_env=False) as client:
        yield run


@asynccontextmanager
async def seamline(url, api="chat"):
    """An agent with ten plugins that do nothing, on three seams each."""
    from seamline import Agent, Plugin, hookimpl
    from seamline.events import TextDelta
    from seamline_openai import OpenAI

    class Idle(Plugin):
        @hookimpl
        async def transform_context(self, request): ...

        @hookimpl
        async def before_tool_call(self, call): ...

        @hookimpl
        async def turn_end(self, turn): ...

    async def run(plan):
        if plan.startswith("steps"):
            counts["deltas"] += (await agent.run(plan)).output.count("word")
        else:
            async for event in agent.stream(plan):
                if type(event) is TextDelta:
                    counts["deltas"] += 1

    idle = [type(f"Idle{number}", (Idle,), {"__module__": __name__})() for number in range(10)]
    plugins = [*idle, OpenAI(base_url=url, api=api)]
    async with Agent("openai:wire", tools=[step], plugins=plugins, max_turns=10**6) as agent:
        yield run


SYSTEMS = {
    "floor": floor,
    "seamline": seamline,
    "floor/responses": floor_responses,
    "seamline/responses": lambda url: seamline(url, "responses"),
}


async def main(system, url, plan, warm=""):
    async with SYSTEMS[system](url) as run:
        if warm:
            await run("steps=1")
            await run("deltas=1")
            counts.update(steps=0, deltas=0)
        start = time.process_time()
        await run(plan)
        print(json.dumps({"run_cpu": time.process_time() - start, **counts}))


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
