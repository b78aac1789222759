"""A strict fake of Anthropic's Messages. It refuses, with a 400, what the hosted service is documented to refuse.

with MessagesServer(says(thinking("Hm."), tool_use("add", {"a": 1})), says("Three.")) as server:
    agent = Agent("anthropic:claude-opus-5", tools=[add], plugins=[Anthropic(base_url=server.base_url)])

It remembers which model wrote each signed block, and after what, and refuses one that comes back any other way.
"""

import base64
import hashlib
import itertools
import json
import re
from urllib.parse import parse_qs

from support.loopback import Reply, Server, json_reply

USAGE = {"input_tokens": 10, "output_tokens": 5}
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_FIELDS = {
    *("model", "messages", "max_tokens", "stream", "system", "tools", "tool_choice", "thinking", "output_config"),
    *("stop_sequences", "temperature", "top_p", "top_k", "metadata", "cache_control", "service_tier", "container"),
}
_BLOCKS = {
    "text": ({"text"}, {"cache_control", "citations"}),
    "document": ({"source"}, {"title", "citations", "cache_control"}),
    "server_tool_use": ({"id", "name", "input"}, set()),
    "web_search_tool_result": ({"tool_use_id", "content"}, set()),
    "bash_code_execution_tool_result": ({"tool_use_id", "content"}, set()),
    "image": ({"source"}, {"cache_control"}),
    "thinking": ({"thinking", "signature"}, set()),
    "redacted_thinking": ({"data"}, set()),
    "tool_use": ({"id", "name", "input"}, {"cache_control"}),
    "tool_result": ({"tool_use_id"}, {"content", "is_error", "cache_control"}),
}
_ENFORCED = {"type", "description", "properties", "required", "additionalProperties", "items", "enum", "anyOf"}
# By model: the types of thinking that it takes, whether it takes sampling settings, and whether a call can be forced.
MODELS = {
    "claude-haiku-4-5": ({"enabled", "disabled"}, True, True),
    "claude-sonnet-4-6": ({"enabled", "adaptive", "disabled"}, True, True),
    "claude-opus-4-8": ({"adaptive", "disabled"}, False, True),
    "claude-opus-5": ({"adaptive", "disabled"}, False, True),
    "claude-haiku-5-5": ({"adaptive", "disabled"}, False, True),
    "claude-sonnet-5-5": ({"adaptive", "between_tools"}, False, False),
    "claude-sonnet-5-6": ({"adaptive"}, False, False),
    "claude-opus-5-6": ({"adaptive"}, False, False),
    "claude-fable-5-2": ({"adaptive"}, False, False),
}
_ANY_MODEL = ({"enabled", "adaptive", "disabled"}, True, True)
_serial = itertools.count()


def event(kind, **fields):
    data = json.dumps({"type": kind, **fields}, ensure_ascii=False).encode("utf-8", "backslashreplace")
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), data)


def text(*pieces):
    """A block is its opening and its deltas."""
    return {"type": "text", "text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces]


def thinking(*pieces, signed=True):
    deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces]
    deltas.append({"type": "signature_delta", "signature": f"signed+{next(_serial)}/=" if signed else ""})
    return {"type": "thinking", "thinking": "", "signature": ""}, deltas


def redacted():
    return {"type": "redacted_thinking", "data": f"sealed+{next(_serial)}/="}, []


def tool_use(name, arguments, call_id="toolu_0"):
    """`arguments` is an object, or the very text to send."""
    raw_json = arguments if isinstance(arguments, str) else json.dumps(arguments)
    deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in (raw_json[:3], raw_json[3:]) if raw_json]
    return {"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas


def cited(words, **citation):
    start, deltas = text(words)
    return start, [{"type": "citations_delta", "citation": citation}, *deltas]


def hosted_use(name, arguments, use_id="srvtoolu_1"):
    start, deltas = tool_use(name, arguments, use_id)
    return {**start, "type": "server_tool_use"}, deltas


def hosted_result(name, result, use_id="srvtoolu_1"):
    return {"type": f"{name}_tool_result", "tool_use_id": use_id, "content": result}, []


def opening(usage=USAGE):
    message = {"id": "msg_0", "type": "message", "role": "assistant", "model": "fake", "content": []}
    return event("message_start", message={**message, "stop_reason": None, "usage": {**usage, "output_tokens": 1}})


def content(*blocks):
    """The events of some blocks. A string stands for a text block."""
    events = []
    for index, block in enumerate(blocks):
        start, deltas = text(block) if isinstance(block, str) else block
        events.append(event("content_block_start", index=index, content_block=start))
        events += [event("content_block_delta", index=index, delta=delta) for delta in deltas]
        events.append(event("content_block_stop", index=index))
    return events


def ending(stop="end_turn", usage=USAGE, **more):
    return event("message_delta", delta={"stop_reason": stop, **more}, usage=usage) + event("message_stop")


def raw(*chunks, end="keep"):
    return Reply(chunks, headers={"content-type": "text/event-stream"}, end=end)


def says(*blocks, stop=None, usage=USAGE, **more):
    calling = any(not isinstance(block, str) and block[0]["type"] == "tool_use" for block in blocks)
    stop = stop or ("tool_use" if calling else "end_turn")
    return raw(opening(usage), event("ping"), *content(*blocks), ending(stop, usage, **more))


def error(status, kind, message, **more):
    return json_reply({"type": "error", "error": {"type": kind, "message": message, **more}}, status)


class MessagesServer(Server):
    """`bodies` are the requests that it accepted. Leaving the `with` block fails the test if it refused any.

    It lists `models`, two to a page.
    """

    def __init__(self, *replies, key=None, models=({"id": "fake"},), **options):
        super().__init__(*replies, **options)
        self.key, self.base_url, self.models = key, self.url, list(models)
        self.bodies, self.refused = [], []
        self._signed = {}

    def respond(self, request):
        headers = request.headers
        given = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if self.key and given != self.key:
            return error(401, "authentication_error", f"invalid key {given}")
        path, _, query = request.path.partition("?")
        if (request.method, path) == ("GET", "/v1/models"):
            return self._page(parse_qs(query).get("after_id", [None])[0])
        on_vertex = re.fullmatch(r"/v1/.*publishers/anthropic/models/([^/:]+):(streamRawPredict|rawPredict)", path)
        if request.method != "POST" or not (on_vertex or path in ("/v1/messages", "/v1/messages/count_tokens")):
            return error(404, "not_found_error", "Not found")
        try:
            _need(headers.get("content-type") == "application/json", "the body must be declared as JSON")
            _need(len(request.body) <= 32 * 2**20, "the request is too large")
            body = json.loads(request.body.decode(), object_pairs_hook=_no_repeats)
            counting = "count" in path
            if on_vertex:
                _need(body.pop("anthropic_version") == "vertex-2023-10-16", "unknown anthropic_version")
                _need(("model" in body) == counting, "the model belongs in the path")
                body.setdefault("model", on_vertex[1].partition("@")[0])
            else:
                _need(headers.get("anthropic-version") == "2023-06-01", "unknown anthropic-version")
            if counting:
                _need(not body.keys() & {"max_tokens", "stream", "temperature"}, "a count takes no such field")
                _need(all("input_schema" in tool for tool in body.get("tools", ())), "a count takes no hosted tool")
            check_request({"max_tokens": 64_000, **body} if counting else body)
            self._check_signatures(body)
        except (ValueError, LookupError, TypeError, AttributeError) as problem:
            self.refused.append(repr(problem))
            return error(400, "invalid_request_error", repr(problem))
        self.bodies.append(body)
        reply = super().respond(request)
        self._sign(reply, _prefix(body, len(body["messages"])))
        return reply

    def _page(self, after):
        start = [model["id"] for model in self.models].index(after) + 1 if after else 0
        page = self.models[start : start + 2]
        return json_reply({"data": page, "has_more": start + 2 < len(self.models), "last_id": page[-1]["id"]})

    def _sign(self, reply, prefix):
        sent, thought = b"".join(chunk for chunk in reply.chunks if isinstance(chunk, bytes)), ""
        for line in re.findall(rb'^data: (.*"(?:thinking_delta|signature_delta|redacted_thinking)".*})$', sent, re.M):
            fields = (data := json.loads(line)).get("delta") or data["content_block"]
            thought += fields.get("thinking", "")
            if fields["type"] != "thinking_delta":
                self._signed[fields.get("signature") or fields.get("data")], thought = (prefix, thought), ""

    def _check_signatures(self, body):
        for index, message in enumerate(body["messages"]):
            for block in _blocks(message["content"]):
                if signature := block.get("signature") or block.get("data"):
                    _need(signature in self._signed, "invalid signature in a thinking block")
                    prefix, thought = self._signed[signature]
                    _need(thought == block.get("thinking", ""), "thinking blocks cannot be modified")
                    _need(prefix == _prefix(body, index), "a thinking block is bound to a different conversation")

    def __exit__(self, *failure):
        super().__exit__()
        assert not self.refused, f"The server refused a request: {self.refused}"


def unmarked(value):
    """Without cache markers, which are no part of the prompt."""
    if isinstance(value, dict):
        return {key: unmarked(item) for key, item in value.items() if key != "cache_control"}
    return [unmarked(item) for item in value] if isinstance(value, list) else value


def _prefix(body, length):
    prompt = [body["model"], body.get("tools"), body.get("system"), body["messages"][:length]]
    return hashlib.sha256(json.dumps(unmarked(prompt)).encode()).digest()


def check_request(body):
    """Raise ValueError, or the error of a failed lookup, for a request that the service would refuse."""
    whole = json.dumps(body, ensure_ascii=False, allow_nan=False).encode()  # fails on a lone surrogate
    _need(body.keys() <= _FIELDS, f"unknown fields {body.keys() - _FIELDS}")
    _need(body["model"] and body["messages"], "model and messages must not be empty")
    _need(whole.count(b'"cache_control": {') <= 4, "at most four cache markers")
    _check_settings(body)
    for block in _blocks(body.get("system", [])):
        _check_block(block, {"text"})
    names = [tool["name"] for tool in body.get("tools", ())]
    _need(len(set(names)) == len(names) and all(map(_NAME.fullmatch, names)), f"bad tool names {names}")
    for tool in body.get("tools", ()):
        if tool.get("type") in ("web_search_20250305", "code_execution_20250825"):
            continue
        schema = tool["input_schema"]
        _need(schema["type"] == "object" and not schema.keys() & {"anyOf", "oneOf", "allOf"}, "bad tool schema")
        if tool.get("strict"):
            _check_enforced(schema)
    if output := body.get("output_config", {}).get("format"):
        _check_enforced(output["schema"])
    if choice := body.get("tool_choice"):
        _need(names, "tool_choice needs tools")
        _need(choice["type"] in ("auto", "none", "any") or choice["name"] in names, "unknown tool_choice")
    _check_messages(body["messages"])
    _check_hosted(body["messages"], names)
    _check_citations(body)


def _check_hosted(messages, offered):
    """A use waits for its result across the results of the agent's own tools, and across nothing else."""
    waiting = set()
    for message in messages:
        for block in _blocks(message["content"]):
            if block["type"] == "server_tool_use":
                _need(block["name"].removeprefix("bash_") in offered, f"{block['name']} is not among the tools")
                waiting.add(block["id"])
            elif block["type"].endswith("_tool_result"):
                waiting.remove(block["tool_use_id"])
            elif message["role"] == "user":
                _need(not waiting or block["type"] == "tool_result", f"{waiting} found without a result")


def _check_citations(body):
    documents = []
    for block in [block for message in body["messages"] for block in _blocks(message["content"])]:
        inner = block["content"] if block["type"] == "tool_result" else [block]
        documents += [item for item in _blocks(inner) if item["type"] == "document"]
        for citation in block.get("citations", ()) if block["type"] == "text" else ():
            _need(citation.get("document_index", -1) < len(documents), "a citation of no document")
            _need("file_id" not in citation, "a citation takes no file_id")
    enabled = {"citations" in document for document in documents}
    _need(len(enabled) < 2, "citations must be on for all documents or for none")
    _need(True not in enabled or "format" not in body.get("output_config", {}), "citations exclude an output format")


def _check_settings(body):
    modes, samples, forcible = MODELS.get(body["model"], _ANY_MODEL)
    mode, sampling = body.get("thinking", {}).get("type"), body.keys() & {"temperature", "top_p", "top_k"}
    forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
    _need(0 < body["max_tokens"] <= (128_000 if "adaptive" in modes else 64_000), "max_tokens is out of range")
    _need(mode is None or mode in modes, f"this model does not take thinking of type {mode}")
    _need("adaptive" in modes or "effort" not in body.get("output_config", {}), "this model takes no effort")
    efforts = ("low", "medium", "high", "max", *["xhigh"] * ("4-6" not in body["model"]))
    _need(body.get("output_config", {}).get("effort", "low") in efforts, "this model does not take that effort")
    _need(not forced or (forcible and mode != "enabled"), "a call cannot be forced")
    if mode == "enabled":
        _need(1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"], "budget_tokens is out of range")
    if body["model"] in MODELS:
        _need(not sampling or (samples and mode in (None, "disabled")), f"{sampling} cannot be set")
        _need(len(sampling) < 2 and 0 <= body.get("temperature", 0) <= 1, "bad sampling settings")
        _need(all(stop.strip() for stop in body.get("stop_sequences", ())), "a stop sequence is blank")


def _check_enforced(schema):
    _need(schema.keys() <= {*_ENFORCED, "format", "minItems"}, f"keywords that cannot be enforced in {schema}")
    _need(schema.keys() & {"type", "enum", "anyOf"}, "a schema has no type")
    _need(schema.get("minItems", 0) <= 1, "minItems may be 0 or 1")
    _need(schema.get("type") != "object" or schema["additionalProperties"] is False, "objects must be closed")
    items = [schema["items"]] if "items" in schema else []
    for child in (*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *items):
        _check_enforced(child)


def _check_messages(messages):
    waiting, seen = [], set()
    _need(messages[0]["role"] == "user", "the first message must be a user's")
    is_paused = any(block["type"] == "server_tool_use" for block in _blocks(messages[-1]["content"]))
    _need(messages[-1]["role"] == "user" or is_paused, "the last message must be a user's")
    for index, message in enumerate(messages):
        _need(blocks := _blocks(message["content"]), f"message {index} is empty")
        answered = [block.get("tool_use_id") for block in blocks[: len(waiting)]]
        _need(set(answered) == set(waiting), f"message {index} must begin with the results of {waiting}")
        _need(all(block["type"] != "tool_result" for block in blocks[len(waiting) :]), "a result answers no call")
        replying = {"user": False, "assistant": True}[message["role"]]
        for block in blocks:
            prompting = {"image", "document", "tool_result"}
            _check_block(block, _BLOCKS.keys() - prompting if replying else {"text", *prompting})
        _need("thinking" not in blocks[-1]["type"], "a message cannot end in thinking")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        _need(len(seen) + len(waiting) == len(seen := seen | set(waiting)), "tool_use ids must be unique")


def _check_block(block, allowed):
    _need((kind := block["type"]) in allowed, f"a misplaced {kind} block")
    required, optional = _BLOCKS[kind]
    _need(required <= block.keys() - {"type"} <= required | optional, f"bad fields in a {kind} block")
    if kind == "text":
        _need(block["text"].strip(), "a text block is blank")
    elif kind == "thinking":
        _need(block["signature"], "a signature is empty")
    elif kind == "image":
        source = block["source"]
        _need(
            source["type"] == "base64" and re.fullmatch("image/(png|jpeg|gif|webp)", source["media_type"]), "bad image"
        )
        _need(len(source["data"]) <= 5 * 2**20 and base64.b64decode(source["data"], validate=True), "bad image data")
    elif kind == "document":
        form = (block["source"]["type"], block["source"]["media_type"])
        _need(form in (("base64", "application/pdf"), ("text", "text/plain")), "bad document")
    elif kind == "tool_use":
        _need(_NAME.fullmatch(block["id"]) and _NAME.fullmatch(block["name"]), "a bad id or name in a call")
        _need(isinstance(block["input"], dict), "input must be an object")
    elif kind == "tool_result":
        _need(block.get("content") or not block.get("is_error"), "an error must have content")
        for inner in _blocks(block.get("content", [])):
            _check_block(inner, {"text", "image", "document"})


def _blocks(value):
    return [{"type": "text", "text": value}] if isinstance(value, str) else value


def _no_repeats(pairs):
    _need(len(dict(pairs)) == len(pairs), "a key occurs twice")
    return dict(pairs)


def _need(condition, problem):
    if not condition:
        raise ValueError(problem)
