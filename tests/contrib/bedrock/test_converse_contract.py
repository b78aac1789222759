import json

from seamline import Agent
from seamline_bedrock import Bedrock
from seamline_retry import Retry
from support import converse_server as wire
from support.contract import LoopbackContract

from seamline.testing.provider import Sent  # isort: skip

STOPS = {"stop": "end_turn", "length": "max_tokens", "refusal": "guardrail_intervened"}


class TestConverse(LoopbackContract):
    server = wire.ConverseServer
    content_type = "application/vnd.amazon.eventstream"
    named_arguments = files = hosted_tools = True
    overflow_message = "Input is too long for requested model."

    def agent(self, base_url, key, *plugins):
        bedrock = Bedrock(base_url=base_url, api_key=key)
        return Agent(f"bedrock:{wire.CLAUDE}", plugins=[*plugins, bedrock, Retry(attempts=1, breaker_failures=0)])

    def replay(self, bodies):
        """botocore joins the chunks, so a few splits will do."""
        return

    def encode(self, reply):
        blocks = [wire.thinking(*reply.reasoning)] if reply.reasoning else []
        blocks += [wire.text(*reply.text)] if reply.text else []
        blocks += [wire.tool_use(*call) for call in reply.calls]
        cached = reply.usage.cache_read_tokens
        usage = {
            "inputTokens": reply.usage.input_tokens - cached,
            "outputTokens": reply.usage.output_tokens,
            "cacheReadInputTokens": cached,
        }
        endings = {
            None: wire.ending(STOPS[reply.finish], usage),
            "cut": b"",
            "overloaded": wire.exception("serviceUnavailableException", "Overloaded"),
        }
        return wire.content(*blocks) + endings[reply.fault]

    def encode_error(self, status, message):
        return wire.error(status, message).chunks[0]

    def decode(self, body):
        config = body.get("toolConfig", {})
        [(choice, named)] = config.get("toolChoice", {"auto": {}}).items()
        choice = body["additionalModelRequestFields"].get("tool_choice", {}).get("type", choice)
        output = body.get("outputConfig", {}).get("textFormat")
        results = [result["content"] for result in wire.blocks(body, "toolResult")]
        images = wire.blocks(body, "image") + [
            block["image"] for result in results for block in result if "image" in block
        ]
        return Sent(
            instructions="".join(block.get("text", "") for block in body.get("system", ())),
            texts=wire.blocks(body, "text"),
            reasoning=[block["reasoningText"]["text"] for block in wire.blocks(body, "reasoningContent")],
            calls=[(use["name"], use["input"]) for use in wire.blocks(body, "toolUse")],
            results=["".join(block.get("text", "") for block in result) for result in results],
            images=[image["source"]["bytes"] for image in images],
            tools=[tool["toolSpec"]["name"] for tool in config.get("tools", ()) if "toolSpec" in tool],
            tool_choice=named.get("name") or choice.replace("any", "required"),
            max_tokens=body["inferenceConfig"]["maxTokens"],
            output_schema=output and json.loads(output["structure"]["jsonSchema"]["schema"]),
        )
