from seamline import Agent
from seamline_anthropic import Anthropic
from seamline_retry import Retry
from support import messages_server as wire
from support.contract import LoopbackContract

from seamline.testing.provider import Sent  # isort: skip

STOPS = {"stop": "end_turn", "length": "max_tokens", "refusal": "refusal"}


class TestMessages(LoopbackContract):
    server = wire.MessagesServer
    named_arguments = files = hosted_tools = True
    overflow_message = "prompt is too long: 200001 tokens > 200000 maximum"

    def agent(self, base_url, key, *plugins):
        return Agent(
            "anthropic:claude-opus-5",
            plugins=[*plugins, Anthropic(base_url=base_url, api_key=key), Retry(attempts=1, breaker_failures=0)],
        )

    def encode(self, reply):
        blocks = [wire.thinking(*reply.reasoning)] if reply.reasoning else []
        blocks += [wire.text(*reply.text)] if reply.text else []
        blocks += [wire.tool_use(*call, f"toolu_{number}") for number, call in enumerate(reply.calls)]
        cached = reply.usage.cache_read_tokens
        usage = {"input_tokens": reply.usage.input_tokens - cached, "output_tokens": reply.usage.output_tokens}
        usage |= {"cache_read_input_tokens": cached} if cached else {}
        endings = {
            None: wire.ending(STOPS[reply.finish], usage),
            "cut": b"",
            "overloaded": wire.event("error", error={"type": "overloaded_error", "message": "Overloaded"}),
        }
        return b"".join([wire.opening(usage), *wire.content(*blocks), endings[reply.fault]])

    def encode_error(self, status, message):
        return wire.error(status, "api_error", message).chunks[0]

    def decode(self, body):
        choice = body.get("tool_choice", {"type": "auto"})
        sent = Sent(
            instructions="".join(block["text"] for block in body.get("system", ())),
            tools=[tool["name"] for tool in body.get("tools", ())],
            tool_choice=choice.get("name") or choice["type"].replace("any", "required"),
            max_tokens=body["max_tokens"],
            output_schema=body.get("output_config", {}).get("format", {}).get("schema"),
        )
        for block in (block for message in body["messages"] for block in message["content"]):
            sent.images += [item["source"]["data"] for item in block.get("content", [block]) if "source" in item]
            if block["type"] == "text":
                sent.texts.append(block["text"])
            elif block["type"] == "thinking":
                sent.reasoning.append(block["thinking"])
            elif block["type"] == "tool_use":
                sent.calls.append((block["name"], block["input"]))
            elif block["type"] == "tool_result":
                sent.results.append("".join(item.get("text", "") for item in block["content"]))
        return sent
