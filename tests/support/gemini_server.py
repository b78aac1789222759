"""A strict fake of Gemini's `generateContent`, on its own API and on Vertex. It refuses what they are known to refuse.

with GeminiServer(says(call("add", {"a": 1})), says("Three.")) as server:
    agent = Agent("google:gemini-3.8-flash", tools=[add], plugins=[Google(base_url=server.base_url)])

It remembers which model wrote each signature, and refuses one that comes back to another.
"""

import itertools
import json
import re

from support.loopback import Reply, Server, json_reply

USAGE = {"promptTokenCount": 10, "candidatesTokenCount": 5}
_ROUTE = re.compile(r"/v1(?:beta)?/.*models/([^/:]+):(streamGenerateContent\?alt=sse|countTokens)")
_FIELDS = {"contents", "systemInstruction", "tools", "toolConfig", "generationConfig", "safetySettings"}
_KINDS = {
    "user": {"text", "inlineData", "functionResponse"},
    "model": {"text", "functionCall", "executableCode", "codeExecutionResult", "toolCall", "toolResponse"},
}
_KEYWORDS = {
    *("$defs", "$ref", "type", "description", "enum", "items", "prefixItems", "minItems", "maxItems", "minimum"),
    *("maximum", "anyOf", "properties", "additionalProperties", "required"),
}
# By model, the levels of thinking that it takes, or the range of its budget.
MODELS = {
    "gemini-2.0-flash": None,
    "gemini-2.5-flash": range(24_577),
    "gemini-2.5-pro": range(128, 32_769),
    "gemini-3-pro-preview": ("LOW", "HIGH"),
    "gemini-3-flash-preview": ("MINIMAL", "LOW", "MEDIUM", "HIGH"),
    "gemini-3.8-flash": ("LOW", "MEDIUM", "HIGH"),
    "gemini-4-neon": ("LOW", "MEDIUM", "HIGH", "XHIGH"),
}
_serial = itertools.count()


def event(**fields):
    return b"data: %b\r\n\r\n" % json.dumps(fields, ensure_ascii=False).encode("utf-8", "backslashreplace")


def chunk(part):
    part = {"text": part} if isinstance(part, str) else part
    return event(candidates=[{"content": {"role": "model", "parts": [part]}}])


def signed(part):
    return {**part, "thoughtSignature": f"signed+{next(_serial)}/="}


def thought(text):
    return {"text": text, "thought": True}


def call(name, arguments, **more):
    return signed({"functionCall": {"name": name, "args": arguments, **more}})


def ending(finish="STOP", usage=USAGE, **more):
    candidate = {"content": {"role": "model", "parts": [{"text": ""}]}, "finishReason": finish, **more}
    return event(candidates=[candidate], usageMetadata=usage)


def raw(*chunks):
    return Reply(chunks, headers={"content-type": "text/event-stream"})


def says(*parts, **ending_fields):
    return raw(*map(chunk, parts), ending(**ending_fields))


def error(status, message, **more):
    return json_reply({"error": {"code": status, "message": message, **more}}, status)


class GeminiServer(Server):
    """`bodies` are the requests that it accepted. Leaving the `with` block fails the test if it refused any."""

    def __init__(self, *replies, key=None, pages=({},)):
        super().__init__(*replies)
        self.key, self.base_url, self.pages = key, self.url, pages
        self.bodies, self.refused = [], []
        self._signers = {}

    def respond(self, request):
        if self.key and request.headers.get("x-goog-api-key") != self.key:
            return error(400, "API key not valid. Please pass a valid API key.")
        if request.method == "GET":
            return json_reply(self.pages[int(request.path.partition("pageToken=")[2] or 0)])
        route = _ROUTE.fullmatch(request.path)
        if not route:
            return error(404, "Not found")
        model, body = route[1], request.json
        try:
            if route[2] == "countTokens" and "publishers" not in request.path:
                body = body["generateContentRequest"]
                _need(body.pop("model") == f"models/{model}", "a count must name its model")
            _check_request(body, model, on_vertex="publishers" in request.path)
            for signature in re.findall(r'"thoughtSignature": "(signed[^"]*)', json.dumps(body)):
                _need(self._signers.get(signature) == model, "Corrupted thought signature.")
        except (ValueError, LookupError, TypeError) as problem:
            self.refused.append(repr(problem))
            return error(400, repr(problem))
        self.bodies.append(body)
        reply = super().respond(request)
        for signature in re.findall(rb'"thoughtSignature": "([^"]*)', b"".join(reply.chunks)):
            self._signers[signature.decode()] = model
        return reply

    def __exit__(self, *failure):
        super().__exit__()
        assert not self.refused, f"The server refused a request: {self.refused}"


def parts(body, kind):
    return [part for content in body["contents"] for part in content["parts"] if kind in part]


def _check_request(body, model, on_vertex):
    json.dumps(body, ensure_ascii=False).encode()  # fails on a lone surrogate
    _need(body.keys() <= _FIELDS, f"unknown fields {body.keys() - _FIELDS}")
    is_modern = not model.startswith("gemini-2")
    tools = {name: value for tool in body.get("tools", ()) for name, value in tool.items()}
    for declaration in tools.get("functionDeclarations", ()):
        _need(re.fullmatch(r"[A-Za-z_][\w.:-]{0,127}", declaration["name"]), "a bad function name")
        _need(declaration["parametersJsonSchema"]["type"] == "object", "parameters must be an object")
        _check_schema(declaration["parametersJsonSchema"])
    config, tool_config = body["generationConfig"], body.get("toolConfig", {})
    _need("functionCallingConfig" not in tool_config or "functionDeclarations" in tools, "a mode with no functions")
    shows_calls = tool_config.get("includeServerSideToolInvocations")
    _need(not shows_calls or (is_modern and not on_vertex), "Tool call context circulation is not enabled")
    _need(shows_calls or on_vertex or len(tools) < 2, "built-in tools cannot be combined with functions")
    if "responseJsonSchema" in config:
        _need(is_modern or not tools, "tools cannot be used with a JSON response")
        _check_schema(config["responseJsonSchema"])
    thinking = config.get("thinkingConfig")
    if thinking and model in MODELS:
        _need(MODELS[model], "thinking is not supported by this model")
        for value in [thinking[name] for name in ("thinkingLevel", "thinkingBudget") if name in thinking]:
            _need(value in MODELS[model], f"{value} is not for this model")
    _check_contents(body["contents"], is_modern)


def _check_schema(schema):
    _need(schema.keys() <= _KEYWORDS, f"unknown keywords in {schema}")
    _need("$ref" not in schema or len(schema) == 1, "a reference must stand alone")
    _need(schema.get("$ref", "#/$defs/").startswith("#/$defs/"), "reference to undefined schema")
    _need(set(schema.get("required", ())) <= schema.get("properties", {}).keys(), "a required name is no property")
    _need(schema.get("type") != "array" or schema.keys() & {"items", "prefixItems"}, "an array needs items")
    tables = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for child in (*tables, *schema.get("anyOf", ()), *schema.get("prefixItems", ()), schema.get("items")):
        if child:
            _check_schema(child)


def _check_contents(contents, is_modern):
    _need(contents[0]["role"] == contents[-1]["role"] == "user", "the first and last contents must be a user's")
    waiting = []
    for content in contents:
        _need(content["parts"], "a content is empty")
        for part in content["parts"]:
            [kind] = part.keys() - {"thought", "thoughtSignature"}
            _need(kind in _KINDS[content["role"]], f"a misplaced {kind}")
            _need(part[kind] or "thoughtSignature" in part, "a part is empty")
        results = [part["functionResponse"] for part in content["parts"] if "functionResponse" in part]
        _need([(result["name"], result.get("id")) for result in results] == waiting, f"{waiting} need their results")
        _need(len(results) in (0, len(content["parts"])), "results cannot share a content")
        _need(is_modern or not any("parts" in result for result in results), "a result cannot hold files")
        calls = [part for part in content["parts"] if "functionCall" in part]
        _need(not is_modern or not calls or "thoughtSignature" in calls[0], "a call is missing a thought_signature")
        waiting = [(part["functionCall"]["name"], part["functionCall"].get("id")) for part in calls]


def _need(condition, problem):
    if not condition:
        raise ValueError(problem)
