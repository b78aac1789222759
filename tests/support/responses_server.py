"""A strict fake of Responses. It refuses, with a 400, what OpenAI is documented or reported to refuse.

with ResponsesServer(stream(call("add", '{"a": 1}')), stream(message("One."))) as server:
    agent = Agent("openai:fake", tools=[add], plugins=[OpenAI(base_url=server.base_url, api="responses")])
"""

import json
import re
from itertools import count

from support.chat_server import NAME, ChatServer, check_strict, need, raw
from support.chat_server import event as data

USAGE = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
_FIELDS = {
    *("model", "input", "stream", "store", "tools", "tool_choice", "parallel_tool_calls", "max_output_tokens"),
    *("temperature", "top_p", "reasoning", "text", "include", "prompt_cache_key", "user", "metadata"),
    "max_tool_calls",
}
_HOSTED_FIELDS = {"web_search_call": ("action",), "code_interpreter_call": ("code", "container_id", "outputs")}
_numbers = count(100_000)


def event(kind, **fields):
    name = kind if kind == "error" else f"response.{kind}"
    return b"event: %b\n%b" % (name.encode(), data({"type": name, **fields}))


def message(*pieces, **fields):
    """Like `reasoning` and `call`: the item as it begins, its deltas' event, their pieces, and the finished item."""
    item = {"type": "message", "id": f"msg_{next(_numbers)}", "role": "assistant", "content": [], **fields}
    content = [{"type": "output_text", "text": "".join(pieces), "annotations": []}]
    return item, "output_text.delta", pieces, {**item, "status": "completed", "content": content}


def reasoning(*pieces):
    item = {"type": "reasoning", "id": f"rs_{next(_numbers)}", "summary": [], "encrypted_content": "partial"}
    summary = [{"type": "summary_text", "text": "".join(pieces)}] if pieces else []
    whole = {**item, "summary": summary, "encrypted_content": f"sealed {item['id']}"}
    return item, "reasoning_summary_text.delta", pieces, whole


def call(name, arguments):
    item = {"type": "function_call", "id": f"fc_{next(_numbers)}", "call_id": "call_0", "name": name, "arguments": ""}
    whole = {**item, "arguments": arguments, "status": "completed"}
    return item, "function_call_arguments.delta", (arguments[:3], arguments[3:]), whole


def hosted(kind, **fields):
    item = {"type": kind, "id": f"{'ws' if kind == 'web_search_call' else 'ci'}_{next(_numbers)}"}
    return item, "", (), {**item, "status": "completed", **fields}


def events(*items):
    made = [event("created", response={"status": "in_progress"})]
    for index, (item, kind, pieces, whole) in enumerate(items):
        made.append(event("output_item.added", output_index=index, item=item))
        made += [event(kind, item_id=item["id"], output_index=index, delta=piece) for piece in pieces]
        made.append(event("output_item.done", output_index=index, item=whole))
    return made


def ending(*items, reason=None, usage=USAGE):
    status, details = ("incomplete", {"reason": reason}) if reason else ("completed", None)
    output = [whole for *_, whole in items]
    return event(status, response={"status": status, "incomplete_details": details, "output": output, "usage": usage})


def stream(*items, **options):
    return raw(*events(*items), ending(*items, **options))


class ResponsesServer(ChatServer):
    route = "/v1/responses"

    def check(self, body):
        json.dumps(body, ensure_ascii=False, allow_nan=False).encode()  # fails on a lone surrogate
        need(body.keys() <= _FIELDS, f"unknown fields {body.keys() - _FIELDS}")
        need(body["model"] and body["input"], "model and input must not be empty")
        need(body["store"] is False, "this server keeps nothing")
        need(body.get("max_output_tokens", 16) >= 16, "max_output_tokens must be at least 16")
        functions = [tool for tool in body.get("tools", ()) if tool["type"] not in ("web_search", "code_interpreter")]
        names = [tool["name"] for tool in functions]
        need(len(set(names)) == len(names) and all(map(NAME.fullmatch, names)), f"bad tool names {names}")
        for tool in functions:
            need(tool["type"] == "function" and "properties" in tool["parameters"], "bad tool schema")
            if tool.get("strict", True):
                check_strict(tool["parameters"])
        if (choice := body.get("tool_choice", "auto")) not in ("auto", "none"):
            need(names and (choice == "required" or choice["name"] in names), "unknown tool_choice")
        if wanted := body.get("text", {}).get("format"):
            need(wanted["type"] == "json_schema" and NAME.fullmatch(wanted["name"]), "bad format")
            if wanted.get("strict", True):
                check_strict(wanted["schema"])
        _check_input(body["input"])


def _check_input(items):
    waiting, seen, behind_reasoning = set(), set(), False
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        need("id" not in item or item["id"] not in seen, f"the item {item.get('id')} occurs twice")
        seen.add(item.get("id"))
        if kind == "reasoning":
            need(item["encrypted_content"] == f"sealed {item['id']}", "the encrypted content cannot be verified")
            need(isinstance(item["summary"], list) and "status" not in item, "bad reasoning item")
            need("id" in following, "reasoning was given without its following item")
            behind_reasoning = True
            continue
        if kind in _HOSTED_FIELDS:
            need(item.keys() >= {"id", "status", *_HOSTED_FIELDS[kind]}, f"a {kind} lacks a field")
            need(all("url" in source for source in item.get("action", {}).get("sources", ())), "a source has no url")
            continue
        need("id" not in item or behind_reasoning, "an item was given without its reasoning")
        behind_reasoning = behind_reasoning and (kind == "function_call" or item.get("role") == "assistant")
        if kind == "function_call":
            need(re.fullmatch(r"[\w-]{1,64}", item["call_id"]) and item["call_id"] not in seen, "bad call_id")
            need(NAME.fullmatch(item["name"]) and item.get("id", "fc_").startswith("fc_"), "bad name or id")
            need(isinstance(json.loads(item["arguments"]), dict), "arguments must be a JSON object")
            seen.add(item["call_id"])
            waiting.add(item["call_id"])
        elif kind == "function_call_output":
            waiting.remove(item["call_id"])
            _check_content(item["output"], "input_text")
        else:
            need(kind == "message" and item["role"] in ("system", "developer", "user", "assistant"), "bad item")
            _check_content(item["content"], "output_text" if item["role"] == "assistant" else "input_text")
    need(not waiting, f"calls {waiting} have no output")


def _check_content(content, text_type):
    for part in () if isinstance(content, str) else content:
        if part["type"] == "input_image" and text_type == "input_text":
            need(part["image_url"].startswith("data:image/"), "bad image")
        elif part["type"] == "input_file" and text_type == "input_text":
            need(part["filename"] and part["file_data"].startswith("data:"), "bad file")
        else:
            need(part["type"] == text_type and isinstance(part["text"], str), f"bad part {part['type']}")
