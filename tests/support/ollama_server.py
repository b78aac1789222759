"""A strict fake of Ollama's native API. It refuses what Ollama refuses, and also what Ollama would silently lose.

with OllamaServer(calls(("add", {"a": 1, "b": 2})), says("Three.")) as server:
    agent = Agent("ollama:fake", tools=[add], plugins=[Ollama(base_url=server.url)])
"""

import base64
import json

from support.loopback import Reply, Server, json_reply

_FIELDS = {
    *("model", "messages", "stream", "tools", "format", "think", "options", "keep_alive", "truncate", "shift"),
    "logprobs",
}
_OPTIONS = {"num_ctx", "num_predict", "temperature", "top_p", "top_k", "min_p", "seed", "stop", "repeat_penalty"}
_MESSAGE_FIELDS = {
    "system": set(),
    "user": {"images"},
    "assistant": {"thinking", "tool_calls"},
    "tool": {"images", "tool_name", "tool_call_id"},
}
_KEYWORDS = {"type", "description", "enum", "items", "anyOf", "properties", "required"}


def card(*capabilities, context=131_072, architecture="llama", **more):
    """What /api/show says of a model."""
    facts = {"general.architecture": architecture, f"{architecture}.context_length": context}
    return {"capabilities": ["completion", *capabilities], "model_info": facts, **more}


ABLE = card("tools", "vision", "thinking")


def line(value):
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "backslashreplace") + b"\n"


def delta(content="", **fields):
    return line({"model": "fake", "message": {"role": "assistant", "content": content, **fields}, "done": False})


def done(reason="stop", sent=10, made=5):
    counts = {"prompt_eval_count": sent, "eval_count": made}
    return line({"message": {"role": "assistant", "content": ""}, "done": True, "done_reason": reason, **counts})


def raw(*chunks, end="keep"):
    return Reply(chunks, headers={"content-type": "application/x-ndjson"}, end=end)


def says(*pieces, reason="stop"):
    return raw(*map(delta, pieces), done(reason))


def call_delta(name, arguments, index=0):
    return delta(
        tool_calls=[{"id": f"call_{index}", "function": {"index": index, "name": name, "arguments": arguments}}]
    )


def calls(*named_arguments):
    return raw(*(call_delta(*call, index) for index, call in enumerate(named_arguments)), done())


def error(words, status):
    return json_reply({"error": words}, status)


class OllamaServer(Server):
    """`bodies` are the chats that it accepted. Leaving the `with` block fails the test if it refused any."""

    def __init__(self, *replies, key=None, models=None):
        super().__init__(*replies)
        self.key, self.models = key, models or {"fake": ABLE, "fake-other": ABLE}
        self.bodies, self.refused = [], []

    def respond(self, request):
        if self.key and request.headers.get("authorization") != f"Bearer {self.key}":
            return error("unauthorized", 401)
        route = (request.method, request.path)
        if route == ("GET", "/api/tags"):
            return json_reply({"models": [{"name": name, "model": name} for name in self.models]})
        if route not in (("POST", "/api/show"), ("POST", "/api/chat")):
            return Reply([b"404 page not found"], 404)
        body = request.json
        if (shown := self.models.get(body["model"])) is None:
            return error(f"model '{body['model']}' not found", 404)
        if request.path == "/api/show":
            return json_reply(shown)
        try:
            check_request(body, shown.get("capabilities", ABLE["capabilities"]))
        except (ValueError, LookupError, TypeError, AttributeError) as problem:
            self.refused.append(repr(problem))
            return error(repr(problem), 400)
        self.bodies.append(body)
        return super().respond(request) if body["messages"] else json_reply({"done": True, "done_reason": "load"})

    def __exit__(self, *failure):
        super().__exit__()
        assert not self.refused, f"The server refused a request: {self.refused}"


def check_request(body, capabilities):
    """Raise ValueError, or the error of a failed lookup."""
    json.dumps(body, ensure_ascii=False, allow_nan=False).encode()  # fails on a lone surrogate
    _need(body.keys() <= _FIELDS, f"ignored fields {body.keys() - _FIELDS}")
    _need(body["options"].keys() <= _OPTIONS, f"ignored options {body['options'].keys() - _OPTIONS}")
    _need(body["options"]["num_ctx"] > 0 and body["truncate"] is body["shift"] is False, "messages may be dropped")
    _need(body.get("think", False) in (True, False, "low", "medium", "high"), "bad think")
    _need(not body.get("think") or "thinking" in capabilities, "the model does not support thinking")
    _need(not body.get("tools") or "tools" in capabilities, "the model does not support tools")
    _need(isinstance(shape := body.get("format", {}), dict), "format must be a schema")
    _need(not (shape and body.get("tools")) or "anyOf" in shape, "the format rules out calls")
    for tool in body.get("tools", ()):
        _need(tool["type"] == "function" and tool["function"]["parameters"]["type"] == "object", "bad tool")
        _check_schema(tool["function"]["parameters"])
    waiting = []
    for index, message in enumerate(body["messages"]):
        role = message["role"]
        _need(message.keys() - {"role", "content"} <= _MESSAGE_FIELDS[role], f"message {index} has a misplaced field")
        _need(isinstance(message["content"], str) and (role != "system" or index == 0), f"bad message {index}")
        for image in message.get("images", ()):
            _need(base64.b64decode(image, validate=True) and "vision" in capabilities, "the image would be ignored")
        if role == "tool":
            _need(waiting.pop(0) == (message["tool_call_id"], message["tool_name"]), f"message {index} is out of turn")
            continue
        _need(not waiting, f"calls {waiting} are not directly followed by their results")
        for call in message.get("tool_calls", ()):
            _need(isinstance(call["function"]["arguments"], dict), "arguments must be an object")
            waiting.append((call["id"], call["function"]["name"]))
    _need(not waiting, f"calls {waiting} have no results")


def _check_schema(schema):
    _need(schema.keys() <= _KEYWORDS, f"dropped keywords {schema.keys() - _KEYWORDS}")
    _need(isinstance(schema.get("required", []), list), "required must be a list")
    for child in (*schema.get("properties", {}).values(), *schema.get("anyOf", ())):
        _check_schema(child)


def _need(condition, problem):
    if not condition:
        raise ValueError(problem)
