import json

from seamline import Agent
from seamline_openai import OpenAI
from support.chat_server import ChatServer, call_delta, delta, event, stream
from support.contract import LoopbackContract

from seamline.testing.provider import Sent  # isort: skip


class TestChatCompletions(LoopbackContract):
    server = ChatServer

    def agent(self, base_url, key, *plugins):
        return Agent("openai:fake", plugins=[*plugins, OpenAI(base_url=base_url, api_key=key)])

    def encode(self, reply):
        events = [delta(reasoning_content=piece) for piece in reply.reasoning]
        events += [delta(content=piece) for piece in reply.text]
        for index, (name, arguments) in enumerate(reply.calls):
            events.append(call_delta(name, arguments[:3], index=index, id=f"call_{index}", type="function"))
            events.append(call_delta(None, arguments[3:], index=index))
        if reply.fault == "overloaded":
            events.append(event({"error": {"message": "Overloaded", "type": "server_error"}}))
        if reply.fault:
            return b"".join(events)
        usage = {
            "prompt_tokens": reply.usage.input_tokens,
            "completion_tokens": reply.usage.output_tokens,
            "prompt_tokens_details": {"cached_tokens": reply.usage.cache_read_tokens},
        }
        finish = "content_filter" if reply.finish == "refusal" else reply.finish
        return b"".join(stream(*events, finish=finish, usage=usage).chunks)

    def encode_error(self, status, message):
        return json.dumps({"error": {"message": message, "type": "error", "code": None}}).encode()

    def decode(self, body):
        choice = body.get("tool_choice", "auto")
        sent = Sent(
            tools=[tool["function"]["name"] for tool in body.get("tools", ())],
            tool_choice=choice if isinstance(choice, str) else choice["function"]["name"],
            max_tokens=body.get("max_tokens"),
            output_schema=body.get("response_format", {}).get("json_schema", {}).get("schema"),
        )
        for message in body["messages"]:
            text = message["content"]
            if isinstance(text, list):
                sent.images += [part["image_url"]["url"].partition(",")[2] for part in text if "image_url" in part]
                text = "".join(part.get("text", "") for part in text)
            if message["role"] == "system":
                sent.instructions = text
            elif message["role"] == "tool":
                sent.results.append(text)
            elif text:
                sent.texts.append(text)
            if "reasoning_content" in message:
                sent.reasoning.append(message["reasoning_content"])
            for call in message.get("tool_calls", ()):
                sent.calls.append((call["function"]["name"], json.loads(call["function"]["arguments"])))
        return sent
