"""A hand-written loop that streams and encodes each message once, with no validation, hooks or events."""

import json
from contextlib import asynccontextmanager

import httpx

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
TOOL = {"name": "step", "description": "Take a step."}


class Chat:
    """A format reads one reply: `take` gives an event's text, if any, and `answer` the messages that a call adds."""

    path, history, call = "chat/completions", b"messages", None
    tool = staticmethod(lambda: {"type": "function", "function": {**TOOL, "parameters": SCHEMA}})

    def take(self, event):
        if choices := event["choices"]:
            if "tool_calls" in (delta := choices[0]["delta"]):
                [self.call] = delta["tool_calls"]
            return delta.get("content")
        return None

    async def answer(self, step):
        output = await step(**json.loads(self.call["function"]["arguments"]))
        result = {"role": "tool", "tool_call_id": self.call["id"], "content": output}
        return {"role": "assistant", "tool_calls": [self.call]}, result


class Responses:
    path, history, call = "responses", b"input", None
    tool = staticmethod(lambda: {"type": "function", **TOOL, "parameters": SCHEMA})

    def take(self, event):
        if event["type"] == "response.output_text.delta":
            return event["delta"]
        if event["type"] == "response.output_item.done" and event["item"]["type"] == "function_call":
            self.call = event["item"]
        return None

    async def answer(self, step):
        output = await step(**json.loads(self.call["arguments"]))
        return self.call, {"type": "function_call_output", "call_id": self.call["call_id"], "output": output}


class Messages:
    path, history, call = "messages", b"messages", None
    tool = staticmethod(lambda: {**TOOL, "input_schema": SCHEMA})

    def take(self, event):
        if event["type"] == "content_block_delta":
            if not self.call:
                return event["delta"]["text"]
            self.call["input"] = json.loads(event["delta"]["partial_json"])
        elif event["type"] == "content_block_start" and event["content_block"]["type"] == "tool_use":
            self.call = event["content_block"]
        return None

    async def answer(self, step):
        result = {"type": "tool_result", "tool_use_id": self.call["id"], "content": await step(**self.call["input"])}
        return {"role": "assistant", "content": [self.call]}, {"role": "user", "content": [result]}


@asynccontextmanager
async def start(job, step, on_delta):
    kind = {"chat": Chat, "responses": Responses, "messages": Messages}[job.api]
    head = json.dumps({"model": "wire", "stream": True, "tools": [kind.tool()]})[:-1].encode()

    async def run(plan, run_id):
        history = [json.dumps({"role": "user", "content": plan}).encode()]
        while True:
            reply, words, pending = kind(), [], b""
            body = b'%b,"%b":[%b]}' % (head, kind.history, b",".join(history))
            async with client.stream("POST", f"{job.url}/{kind.path}", content=body) as response:
                async for chunk in response.aiter_bytes():
                    *events, pending = (pending + chunk).split(b"\n\n")
                    for event in events:
                        data = event.partition(b"data: ")[2]
                        if data != b"[DONE]" and (word := reply.take(json.loads(data.decode()))):
                            words.append(word)
                            if job.stream:
                                on_delta(word)
            if not reply.call:
                return "".join(words)
            history += [json.dumps(message).encode() for message in await reply.answer(step)]

    async with httpx.AsyncClient(headers={"content-type": "application/json"}, trust_env=False) as client:
        yield run
