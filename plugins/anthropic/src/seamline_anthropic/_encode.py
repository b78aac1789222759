"""A request, as the body of a Messages call.

Each message is encoded once, as a fragment that either adds blocks to the wire message before it or closes that
one and opens the next. So neighbours of one role, such as a turn's results, become one message by plain joining.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from seamline import Call, Image, Message, ModelError, Reasoning, Request, Text, ToolSpec
from seamline_anthropic._endpoints import Cache
from seamline_anthropic._images import objection
from seamline_anthropic._profiles import Profile
from seamline_anthropic._schemas import Allowance, described, enforceable
from seamline_anthropic._settings import fields_of
from seamline_http import dump_json

MAX_PREAMBLES = 32
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")
_REFUSED_AT_THE_TOP: tuple[str, ...] = ("anyOf", "oneOf", "allOf")
_MARKERS = {
    "5m": b',"cache_control":{"type":"ephemeral"}}',
    "1h": b',"cache_control":{"type":"ephemeral","ttl":"1h"}}',
    "off": b"}",
}
_USER, _ASSISTANT = b'{"role":"user","content":[', b'{"role":"assistant","content":['
_OPENING = _USER + b'{"type":"text","text":"(continued)"}]},'
Block = dict[str, Any]


@dataclass(frozen=True)
class _Preamble:
    """The tools and instructions, which stay the same from step to step."""

    tools: tuple[ToolSpec, ...]
    encoded: bytes
    origin: str
    allowance: Allowance


class MessagesEncoder:
    """For one model on one server."""

    def __init__(self, profile: Profile, cache: Cache, server: bytes) -> None:
        self.profile, self._marker, self._server = profile, _MARKERS[cache], server
        self._preambles: dict[str, _Preamble] = {}
        self._output: tuple[Any, Allowance, Block | None] = (None, Allowance(), None)

    def encode(self, request: Request) -> tuple[bytes, str]:
        """The body, and the origin of the reply's thinking: a digest of the server, tools and instructions.

        A signature holds only under the same three, so thinking returns only in a request of the same origin.
        """
        self._refuse_the_impossible(request)
        preamble, messages = self._preamble(request), request.messages
        origin, model = preamble.origin, request.model
        key = ("messages", model, origin, self.profile.max_image_bytes, self.profile.info.images)
        fragments = list(messages.map(key, lambda _, index: self._fragment(messages, index, model, origin)))
        for index in _breakpoints(messages):
            fragments[index] = self._marked(fragments[index])
        head = dump_json(self._fields(request, preamble.allowance))[:-1]
        fragments.insert(0, b'%b%b,"messages":[' % (head, preamble.encoded))
        fragments.append(b"]}]}")
        body = b"".join(fragments)
        if (limit := self.profile.max_request_bytes) and len(body) > limit:
            problem = f"The request is {len(body):,} bytes, and {model} takes {limit:,}."
            raise ModelError(f"{problem} Send fewer or smaller images, or shorten the conversation.", "overflow")
        return body, origin

    def _refuse_the_impossible(self, request: Request) -> None:
        """Only the newest prompt's images are refused. Any other becomes a note, so that the session can go on."""
        if request.tools and self.profile.info.tools is False:
            raise ModelError(f"{request.model} cannot call tools. Use another model, or give no tools.", "unsupported")
        for message in reversed(request.messages):
            if message.role != "user":
                break
            for part in message.parts:
                if isinstance(part, Image) and (why := objection(part, self.profile)):
                    remedy = "Send a new message without it, or with an image that fits, or use another model."
                    raise ModelError(f"An image cannot go to {request.model}: {why}. {remedy}", "unsupported")
            if message.author == "user":
                break

    def _marked(self, encoded: bytes) -> bytes:
        """With a cache marker in the last block."""
        return encoded[:-1] + self._marker

    def _fields(self, request: Request, allowance: Allowance) -> dict[str, Any]:
        fields = fields_of(request, self.profile)
        if (schema := request.output_schema) is not None and self.profile.info.output_schema:
            output = self._output
            if output[0] is not schema or output[1] is not allowance:
                output = self._output = (schema, allowance, enforceable(schema, allowance)[0])
            if output[2] is not None:
                fields.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": output[2]}
        for name, value in request.settings.extra.items():
            if name in ("messages", "system", "tools", "stream"):
                raise ModelError(f"The setting extra cannot replace '{name}'. Remove it.", "unsupported")
            merge = name == "output_config" and isinstance(value, dict)
            fields[name] = {**fields.get(name, {}), **value} if merge else value
        return {name: value for name, value in fields.items() if value is not None}

    def _preamble(self, request: Request) -> _Preamble:
        known = self._preambles.get(request.instructions)
        if known and (known.tools is request.tools or known.tools == request.tools):
            return known
        allowance, tools = Allowance(), []
        for spec in request.tools:
            strict = None
            if spec.strict and self.profile.info.output_schema:
                strict, allowance = enforceable({"type": "object", **spec.schema}, allowance)
            tools.append(dump_json(_tool(spec, strict)))
        system = [dump_json(_text(request.instructions))] if request.instructions.strip() else []
        origin = hashlib.sha256(b"\n".join([self._server, *tools, *system])).hexdigest()[:16]
        if last := system or tools:
            last[-1] = self._marked(last[-1])
        sections = ((b"tools", tools), (b"system", system))
        encoded = b"".join([b',"%b":[%b]' % (name, b",".join(items)) for name, items in sections if items])
        if len(self._preambles) >= MAX_PREAMBLES:
            self._preambles.clear()
        preamble = self._preambles[request.instructions] = _Preamble(request.tools, encoded, origin, allowance)
        return preamble

    def _fragment(self, messages: Sequence[Message], index: int, model: str, origin: str) -> bytes:
        if _is_silent(message := messages[index]):
            return b""
        if replying := message.role == "assistant":
            blocks = _reply(message, origin if message.model == model else None)
        elif result := message.result:
            content = self._content(result.content) or [_text("(no output)")]
            blocks = [{"type": "tool_result", "tool_use_id": result.call_id, "content": content}]
            if result.is_error:
                blocks[0]["is_error"] = True
        else:
            blocks = self._content(message.parts) or [_text("(empty)")]
        before = index - 1
        while before >= 0 and _is_silent(messages[before]):
            before -= 1
        if before < 0:
            joint = _OPENING + _ASSISTANT if replying else _USER
        elif (messages[before].role == "assistant") == replying:
            joint = b","
        else:
            joint = b"]}," + (_ASSISTANT if replying else _USER)
        return joint + dump_json(blocks)[1:-1]

    def _content(self, parts: Iterable[object]) -> list[Block]:
        blocks = []
        for part in parts:
            if isinstance(part, Text) and part.text.strip():
                blocks.append(_text(part.text))
            elif isinstance(part, Image):
                source = {"type": "base64", "media_type": part.media_type, "data": part.data}
                why = objection(part, self.profile)
                blocks.append(_text(f"[An image was left out: {why}.]") if why else {"type": "image", "source": source})
        return blocks


def _breakpoints(messages: Sequence[Message]) -> list[int]:
    """The end of this request, and that of the one before: the server looks back only some 20 blocks for a match."""
    last = len(messages) - 1
    if last < 0 or messages[last].role == "assistant":
        raise ModelError("The conversation must end with a user's message or a tool's result.", "unsupported")
    for index in range(last - 1, 0, -1):
        if messages[index].role == "assistant":
            return [last] if messages[index - 1].role == "assistant" else [index - 1, last]
    return [last]


def _text(text: str) -> Block:
    return {"type": "text", "text": text}


def _tool(spec: ToolSpec, strict: Block | None) -> Block:
    tool: Block = {"name": spec.name, "description": spec.description}
    if strict is not None:
        return {**tool, "input_schema": strict, "strict": True}
    schema = {"properties": {}, **spec.schema, "type": "object"}
    rules = {key: schema.pop(key) for key in _REFUSED_AT_THE_TOP if key in schema}
    return {**tool, "input_schema": described(schema, rules)}


def _is_silent(message: Message) -> bool:
    """A reply with no words and no call is left out, since the service refuses an empty message."""
    return message.role == "assistant" and not any(
        isinstance(part, Call) or (isinstance(part, Text) and part.text.strip()) for part in message.parts
    )


def _reply(message: Message, origin: str | None) -> list[Block]:
    blocks = []
    for part in message.parts:
        if isinstance(part, Text) and part.text.strip():
            blocks.append(_text(part.text))
        elif isinstance(part, Call):
            name = _NOT_IN_NAMES.sub("_", part.name[:64]) or "unnamed"  # a model can invent a name that is refused
            blocks.append({"type": "tool_use", "id": part.id, "name": name, "input": part.arguments})
        elif isinstance(part, Reasoning) and origin and isinstance(kept := part.opaque, dict):
            if kept.get("origin") != origin:
                continue
            if "data" in kept:
                blocks.append({"type": "redacted_thinking", "data": kept["data"]})
            else:
                blocks.append({"type": "thinking", "thinking": part.text, "signature": kept["signature"]})
    while blocks[-1]["type"] not in ("text", "tool_use"):  # a message may not end in thinking
        blocks.pop()
    return blocks
