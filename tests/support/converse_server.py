"""A strict fake of Bedrock's Converse. It holds each request to botocore's model of the API, and to the rules that
the service is known to have beyond that.

with ConverseServer(says(tool_use("add", {"a": 1})), says("Three.")) as server:
    agent = Agent("bedrock:MODEL", tools=[add], plugins=[Bedrock(base_url=server.base_url, api_key="key")])
"""

import itertools
import json
import re
import struct
import zlib
from functools import cache
from urllib.parse import unquote

from support.loopback import Reply, Server, json_reply

CLAUDE = "us.anthropic.claude-opus-5"
NOVA = "us.amazon.nova-2-lite-v1:0"
LLAMA = "us.meta.llama4-maverick-17b-instruct-v1:0"
USAGE = {"inputTokens": 10, "outputTokens": 5}
_serial = itertools.count()


def frame(headers, fields):
    head = b""
    for name, value in headers.items():
        head += struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
    payload = json.dumps(fields, ensure_ascii=False).encode("utf-8", "backslashreplace")
    message = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    message += zlib.crc32(message).to_bytes(4) + head + payload
    return message + zlib.crc32(message).to_bytes(4)


def event(kind, **fields):
    return frame({":event-type": kind, ":content-type": "application/json", ":message-type": "event"}, fields)


def exception(kind, message):
    return frame({":exception-type": kind, ":message-type": "exception"}, {"message": message})


def text(*pieces):
    """A block is its opening, if it has one, and its deltas."""
    return None, [{"text": piece} for piece in pieces]


def thinking(*pieces):
    deltas = [{"text": piece} for piece in pieces] + [{"signature": f"signed+{next(_serial)}/="}]
    return None, [{"reasoningContent": delta} for delta in deltas]


def tool_use(name, arguments, **more):
    """`arguments` is an object, or the very text to send."""
    raw_json = arguments if isinstance(arguments, str) else json.dumps(arguments)
    deltas = [{"toolUse": {"input": piece}} for piece in (raw_json[:3], raw_json[3:])]
    return {"toolUse": {"toolUseId": "tooluse_0", "name": name, **more}}, deltas


def content(*blocks):
    events = [event("messageStart", role="assistant")]
    for index, block in enumerate(blocks):
        start, deltas = text(block) if isinstance(block, str) else block
        if start:
            events.append(event("contentBlockStart", contentBlockIndex=index, start=start))
        events += [event("contentBlockDelta", contentBlockIndex=index, delta=delta) for delta in deltas]
        events.append(event("contentBlockStop", contentBlockIndex=index))
    return b"".join(events)


def ending(stop="end_turn", usage=USAGE):
    return event("messageStop", stopReason=stop) + event("metadata", usage=usage)


def raw(*chunks):
    return Reply(chunks, headers={"content-type": "application/vnd.amazon.eventstream"})


def says(*blocks, **ending_fields):
    return raw(content(*blocks), ending(**ending_fields))


def error(status, message):
    return json_reply({"message": message}, status)


class ConverseServer(Server):
    """`bodies` are the requests that it accepted. Leaving the `with` block fails the test if it refused any."""

    def __init__(self, *replies, key=None):
        super().__init__(*replies)
        self.key, self.base_url = key, self.url
        self.bodies, self.refused = [], []
        self._signers = {}

    def respond(self, request):
        if self.key and request.headers.get("authorization") != f"Bearer {self.key}":
            return error(403, "Authentication failed")
        route = re.fullmatch(r"/model/([^/:]+)/(converse-stream|converse|count-tokens)", request.path)
        if not route:
            return error(404, "UnknownOperationException")
        model, body = unquote(route[1]), request.json
        try:
            _check_shape(route[2].title().replace("-", ""), model, body)
            body = body.get("input", {}).get("converse") or body
            _check_request(body, model)
            signer = (model, body.get("system"), body.get("toolConfig", {}).get("tools"))
            for signature in re.findall(r'"signature": "([^"]*)', json.dumps(body)):
                _need(self._signers.get(signature) == signer, "a thinking block is bound to a different conversation")
        except (ValueError, LookupError, TypeError) as problem:
            self.refused.append(repr(problem))
            return error(400, repr(problem))
        self.bodies.append(body)
        reply = super().respond(request)
        for signature in re.findall(rb'"signature": "([^"]*)', b"".join(reply.chunks[:2])):
            self._signers[signature.decode()] = signer
        return reply

    def __exit__(self, *failure):
        super().__exit__()
        assert not self.refused, f"The server refused a request: {self.refused}"


def blocks(body, kind):
    return [block[kind] for message in body["messages"] for block in message["content"] if kind in block]


@cache
def _api():
    from botocore.loaders import Loader
    from botocore.model import ServiceModel

    return ServiceModel(Loader().load_service_model("bedrock-runtime", "service-2"))


def _check_shape(operation, model, body):
    from botocore.validate import ParamValidator

    report = ParamValidator().validate({"modelId": model, **body}, _api().operation_model(operation).input_shape)
    _need(not report.has_errors(), report.generate_report())


def _check_request(body, model):
    whole = json.dumps(body, ensure_ascii=False).encode()  # fails on a lone surrogate
    is_claude, is_nova = "claude" in model or "arn:" in model, "nova" in model
    messages = body["messages"]
    roles = [message["role"] for message in messages]
    _need(roles == ["user", "assistant"] * (len(roles) // 2) + ["user"], "roles must alternate, from a user to a user")
    _need(whole.count(b'"cachePoint"') <= (4 if is_claude or is_nova else 0), "too many cache points")
    _need(is_claude or (b'"ttl"' not in whole and "cachePoint" not in str(body.get("toolConfig"))), "only for Claude")
    _need("toolConfig" in body or not blocks(body, "toolUse"), "toolConfig must be defined")
    for tool in body.get("toolConfig", {}).get("tools", ()):
        schema = tool.get("toolSpec", {}).get("inputSchema", {"json": {"type": "object"}})["json"]
        _need(schema["type"] == "object" and not schema.keys() & {"anyOf", "oneOf", "allOf"}, "bad tool schema")
    names = re.findall(r'"document": {"name": "([^"]*)"', whole.decode())
    _need(len(set(names)) == len(names), "documents need different names")
    _need(all(re.fullmatch(r"([A-Za-z0-9()\[\]-]+ ?)+", name) for name in names), "a bad document name")
    waiting = []
    for message in messages:
        kinds = [next(iter(block)) for block in message["content"]]
        _need(kinds and kinds[-1] != "reasoningContent", "a message is empty, or ends in thinking")
        _need(all(block.get("text", "x").strip() for block in message["content"]), "a text block is blank")
        _need("document" not in kinds or "text" in kinds, "a document needs text beside it")
        if message["role"] == "assistant":
            uses = [block["toolUse"] for block in message["content"] if "toolUse" in block]
            _need(all(re.fullmatch(r"[\w-]{1,64}", use["name"]) for use in uses), "a bad name in a call")
            waiting = [use["toolUseId"] for use in uses if "type" not in use]
            continue
        results = [block["toolResult"] for block in message["content"] if "toolResult" in block]
        _need([result["toolUseId"] for result in results] == waiting, f"{waiting} need their results")
        _need(kinds[: len(results)] == ["toolResult"] * len(results), "results come first")
        beside = {"text", "image", "cachePoint"} if is_claude or is_nova else set()
        _need(not results or set(kinds) <= {"toolResult", *beside}, "that cannot share a message with results")
        for result in results:
            inside = {next(iter(block)) for block in result["content"]}
            _need(inside and (is_claude or inside <= {"text", "image" if is_nova else "json"}), "a bad result")
            _need(is_claude or is_nova or "status" not in result, "This model doesn't support the status field")


def _need(condition, problem):
    if not condition:
        raise ValueError(problem)
