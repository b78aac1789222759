"""A strict fake of Chat Completions. It refuses, with a 400, what hosted services are documented to refuse.

with ChatServer(calls(("add", {"a": 1, "b": 2})), says("Three.")) as server:
    agent = Agent("openai:fake", tools=[add], plugins=[OpenAI(base_url=server.base_url)])
"""

import json
import re

from support.loopback import Reply, Server, json_reply

DONE = b"data: [DONE]\n\n"
USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_FIELDS = {
    *("model", "messages", "stream", "stream_options", "tools", "tool_choice", "parallel_tool_calls", "user"),
    *("max_tokens", "max_completion_tokens", "temperature", "top_p", "seed", "stop", "reasoning_effort"),
    *("response_format", "prompt_cache_key", "frequency_penalty", "presence_penalty"),
}


def event(value):
    return b"data: %b\n\n" % json.dumps(value, ensure_ascii=False).encode("utf-8", "backslashreplace")


def delta(finish=None, **fields):
    return event(
        {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}
    )


def call_delta(name=None, arguments=None, **labels):
    """One piece of a tool call. `labels` are its `index` and `id`, if it has them."""
    function = {key: value for key, value in (("name", name), ("arguments", arguments)) if value is not None}
    return delta(tool_calls=[{**labels, "function": function}])


def stream(*events, finish="stop", usage=USAGE, end="keep"):
    """These events between the usual opening and ending."""
    ending = [delta(finish), event({"choices": [], "usage": usage}), DONE]
    return raw(delta(role="assistant", content=""), *events, *ending, end=end)


def raw(*chunks, end="keep"):
    return Reply(chunks, headers={"content-type": "text/event-stream"}, end=end)


def says(*pieces, **options):
    return stream(*(delta(content=piece) for piece in pieces), **options)


def calls(*named_arguments):
    """A turn of (name, arguments) calls. Like many servers, it numbers them from call_0 in every turn."""
    events = []
    for index, (name, arguments) in enumerate(named_arguments):
        text = json.dumps(arguments)
        events.append(call_delta(name, "", index=index, id=f"call_{index}", type="function"))
        events += [call_delta(None, piece, index=index) for piece in (text[:3], text[3:])]
    return stream(*events, finish="tool_calls")


class ChatServer(Server):
    """`bodies` are the requests that it accepted. Leaving the `with` block fails the test if it refused any."""

    route = "/v1/chat/completions"

    def __init__(self, *replies, key=None, **options):
        super().__init__(*replies, **options)
        self.key, self.base_url = key, f"{self.url}/v1"
        self.bodies, self.refused = [], []

    def check(self, body):
        check_request(body)

    def respond(self, request):
        if self.key and request.headers.get("authorization") != f"Bearer {self.key}":
            given = request.headers.get("authorization", "").removeprefix("Bearer ")
            return _error(f"Incorrect API key provided: {given}.", 401, "invalid_api_key")
        route = (request.method, request.path.partition("?")[0])
        if route == ("GET", "/v1/models"):
            return json_reply({"object": "list", "data": [{"id": "fake", "object": "model"}]})
        if route != ("POST", self.route):
            return _error(f"Unknown route {route}.", 404)
        try:
            need(request.headers.get("content-type") == "application/json", "the body must be declared as JSON")
            self.check(body := json.loads(request.body.decode(), object_pairs_hook=_no_repeats))
        except (ValueError, LookupError, TypeError, AttributeError) as problem:
            self.refused.append(repr(problem))
            return _error(repr(problem), 400)
        self.bodies.append(body)
        return super().respond(request)

    def __exit__(self, *failure):
        super().__exit__()
        assert not self.refused, f"The server refused a request: {self.refused}"


def check_request(body):
    """Raise ValueError, or the error of a failed lookup, for a request that a strict service would refuse."""
    json.dumps(body, ensure_ascii=False, allow_nan=False).encode()  # fails on a lone surrogate
    need(body.keys() <= _FIELDS, f"unknown fields {body.keys() - _FIELDS}")
    need(body["model"] and body["messages"], "model and messages must not be empty")
    need(body.get("stream") or "stream_options" not in body, "stream_options needs stream")
    need(body.get("tools") != [], "tools must not be empty")
    names = [tool["function"]["name"] for tool in body.get("tools", ())]
    need(len(set(names)) == len(names) and all(map(NAME.fullmatch, names)), f"bad tool names {names}")
    for tool in body.get("tools", ()):
        schema = tool["function"]["parameters"]
        need(tool["type"] == "function" and schema["type"] == "object" and "properties" in schema, "bad tool schema")
        if tool["function"].get("strict"):
            check_strict(schema)
    if (wanted := body.get("response_format", {}).get("json_schema", {})).get("strict"):
        check_strict(wanted["schema"])
    if "tool_choice" in body:
        choice = body["tool_choice"]
        need(names, "tool_choice needs tools")
        need(choice in ("auto", "none", "required") or choice["function"]["name"] in names, "unknown tool_choice")
    _check_messages(body["messages"])


def check_strict(schema, top=True):
    """The rules for a schema that is marked as strict."""
    need(not top or (schema.get("type") == "object" and "anyOf" not in schema), "the root must be an object")
    need(schema.keys() & {"type", "anyOf", "$ref"}, "a schema must have a type")
    need("$ref" not in schema or len(schema) == 1, "$ref must stand alone")
    refused = schema.keys() & {"oneOf", "allOf", "not", "if", "default", "uniqueItems", "prefixItems", "propertyNames"}
    need(not refused, f"{refused} is not permitted")
    if schema.get("type") == "object":
        need(schema.get("additionalProperties") is False, "additionalProperties must be false")
        need(set(schema["required"]) == set(schema["properties"]), "every property must be required")
    children = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    for child in [*children, schema["items"]] if schema.get("type") == "array" else children:
        check_strict(child, top=False)


def _check_messages(messages):
    waiting, seen = [], set()
    for index, message in enumerate(messages):
        role, content = message["role"], message.get("content")
        if role == "tool":
            need(message["tool_call_id"] in waiting, f"message {index} answers no call")
            need(isinstance(content, str), "a tool's reply must be text")
            waiting.remove(message["tool_call_id"])
            continue
        need(not waiting, f"calls {waiting} are not directly followed by their replies")
        need(role in ("user", "assistant") or (role == "system" and index == 0), f"misplaced role {role}")
        need(message.get("tool_calls") != [], "tool_calls must not be empty")
        if role == "user" and isinstance(content, list):
            for part in content:
                if part["type"] == "file":
                    need(part["file"]["filename"] and part["file"]["file_data"].startswith("data:"), "bad file")
                    continue
                image = part["type"] == "image_url"
                need(part["image_url"]["url"].startswith("data:image/") if image else part["text"], "bad part")
        else:
            need(isinstance(content, str) or (content is None and message.get("tool_calls")), "bad content")
        for call in message.get("tool_calls", ()):
            need(role == "assistant" and call["type"] == "function", "misplaced call")
            need(re.fullmatch("[A-Za-z0-9]{9}", call["id"]) and call["id"] not in seen, f"bad id {call['id']}")
            need(NAME.fullmatch(call["function"]["name"]), "bad name in a call")
            need(isinstance(json.loads(call["function"]["arguments"]), dict), "arguments must be a JSON object")
            seen.add(call["id"])
            waiting.append(call["id"])
    need(not waiting, f"calls {waiting} have no replies")
    need(messages[-1]["role"] in ("user", "tool"), "the last message must be a user's or a tool's")


def _no_repeats(pairs):
    need(len(dict(pairs)) == len(pairs), "a key occurs twice")
    return dict(pairs)


def need(condition, problem):
    if not condition:
        raise ValueError(problem)


def _error(message, status, code=None):
    return json_reply({"error": {"message": message, "type": "invalid_request_error", "code": code}}, status)
