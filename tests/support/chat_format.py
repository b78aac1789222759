"""Chat Completions, as the provider contract needs it written and read."""

import json

from seamline.testing.provider import Sent
from support import chat_server as chat


def read_content(sent, content):
    parts = [{"text": content}] if isinstance(content, str) else content or ()
    urls = [part["image_url"] for part in parts if "image_url" in part]
    sent.images += [(url if isinstance(url, str) else url["url"]).partition(",")[2] for url in urls]
    return "".join(part.get("text", "") for part in parts)


def read_message(sent, message):
    text = read_content(sent, message["content"])
    if message["role"] == "system":
        sent.instructions = text
    elif text:
        (sent.results if message["role"] == "tool" else sent.texts).append(text)


class ChatFormat:
    def encode_error(self, status, message):
        return json.dumps({"error": {"message": message, "type": "error", "code": None}}).encode()

    def encode(self, reply):
        events = [chat.delta(reasoning_content=piece) for piece in reply.reasoning]
        events += [chat.delta(content=piece) for piece in reply.text]
        for index, (name, text) in enumerate(reply.calls):
            events.append(chat.call_delta(name, text[:3], index=index, id=f"call_{index}"))
            events.append(chat.call_delta(None, text[3:], index=index))
        if reply.fault:
            return b"".join(events) + (
                chat.event({"error": {"message": "Overloaded"}}) if reply.fault != "cut" else b""
            )
        used, finish = reply.usage, "content_filter" if reply.finish == "refusal" else reply.finish
        usage = {"prompt_tokens": used.input_tokens, "completion_tokens": used.output_tokens}
        usage["prompt_tokens_details"] = {"cached_tokens": used.cache_read_tokens}
        return b"".join(chat.stream(*events, finish=finish, usage=usage).chunks)

    def decode(self, body):
        choice = body.get("tool_choice", "auto")
        sent = Sent(
            tools=[tool["function"]["name"] for tool in body.get("tools", ())],
            tool_choice=choice if isinstance(choice, str) else choice["function"]["name"],
            max_tokens=body.get("max_tokens"),
            output_schema=body.get("response_format", {}).get("json_schema", {}).get("schema"),
        )
        for message in body["messages"]:
            read_message(sent, message)
            sent.reasoning += [message["reasoning_content"]] if "reasoning_content" in message else []
            for call in message.get("tool_calls", ()):
                sent.calls.append((call["function"]["name"], json.loads(call["function"]["arguments"])))
        return sent
