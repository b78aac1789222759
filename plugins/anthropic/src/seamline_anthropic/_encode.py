"""A request, as the body of a Messages call.

Each message is encoded once, as a fragment that either adds blocks to the wire message before it or closes that
one and opens the next. So neighbours of one role, such as a turn's results, become one message by plain joining.
"""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from seamline import File, Image, Message, ModelError, Request, ToolSpec
from seamline_anthropic._content import Block, Style, prompt_blocks, reply_blocks, text_block
from seamline_anthropic._endpoints import Cache
from seamline_anthropic._hosted import DECLARATIONS, declaration, live_container, paired_elsewhere, unpaired
from seamline_anthropic._profiles import Profile
from seamline_anthropic._schemas import Allowance, enforceable
from seamline_anthropic._settings import fields_of
from seamline_http import cache_breakpoints, dump_json, fit_schema, is_silent, unless_refused

MAX_PREAMBLES = 32
_MARKERS = {
    "5m": b',"cache_control":{"type":"ephemeral"}}',
    "1h": b',"cache_control":{"type":"ephemeral","ttl":"1h"}}',
    "off": b"}",
}
_USER, _ASSISTANT = b'{"role":"user","content":[', b'{"role":"assistant","content":['
_OPENING = _USER + b'{"type":"text","text":"(continued)"}]},'


@dataclass(frozen=True)
class _Preamble:
    """The tools and instructions, which stay the same from step to step."""

    tools: tuple[ToolSpec, ...]
    encoded: bytes
    allowance: Allowance
    style: Style


@dataclass
class Encoded:
    """A request's settings, which the caller may still change, and the rest of it as JSON."""

    fields: dict[str, Any]
    rest: bytes
    style: Style
    notices: list[str]

    def body(self) -> bytes:
        return dump_json(self.fields)[:-1] + self.rest


class MessagesEncoder:
    """For one model on one server."""

    def __init__(self, profile: Profile, cache: Cache, server: bytes) -> None:
        self._profile, self._server = profile, server
        self._marker = _MARKERS[cache if profile.caches else "off"]
        self._enforces = profile.info.output_schema and profile.enforces
        self._preambles: dict[tuple[object, ...], _Preamble] = {}
        self._output: tuple[Any, Allowance, Block | None] = (None, Allowance(), None)

    def encode(self, request: Request, *, stale: int = 0, paused: Message | None = None) -> Encoded:
        """With `paused`, the request asks for the rest of that reply."""
        if request.tools and self._profile.info.tools is False:
            raise ModelError(f"{request.model} cannot call tools. Use another model, or give no tools.", "unsupported")
        preamble, messages = self._preamble(request), request.messages
        style = replace(preamble.style, stale=stale) if stale else preamble.style
        fragments = list(messages.map(style, lambda message, at: _fragment(messages, at, style, unpaired(message))))
        if style.hosted_tools:
            # Whether the half of a pair may go back depends on the messages that follow, so that is never kept.
            for index, halves in enumerate(messages.map("unpaired blocks", lambda message, _: unpaired(message))):
                if halves:
                    fragments[index] = _fragment(messages, index, style, halves - paired_elsewhere(messages, index))
        for index in cache_breakpoints(messages):
            fragments[index] = self._marked(fragments[index])
        conversation: Sequence[Message] = messages
        if paused:
            conversation = [*messages, paused]
            fragments.append(_fragment(conversation, len(messages), preamble.style, ()))
        rest = b"".join([preamble.encoded, b',"messages":[', *fragments, b"]}]}"])
        self._check_size(request, len(rest))
        notices: list[str] = []
        fields = fields_of(request, self._profile, notices)
        if "code_execution" in style.hosted_tools:
            fields["container"] = live_container(conversation[stale:], style.model, style.server)
        return Encoded(self._completed(fields, request, preamble.allowance), rest, style, notices)

    def _check_size(self, request: Request, size: int) -> None:
        limit = self._profile.max_request_bytes
        if not limit or size <= limit:
            return
        problem = f"The request is {size:,} bytes, and {request.model} takes {limit:,}."
        for message in request.messages:
            parts = message.result.content if message.result else message.parts
            if any(isinstance(part, Image | File) for part in parts):
                raise ModelError(f"{problem} Send fewer or smaller attachments.", "rejected", status=413)
        raise ModelError(f"{problem} Shorten the conversation.", "overflow")

    def _marked(self, encoded: bytes) -> bytes:
        """With a cache marker in the last block."""
        return encoded[:-1] + self._marker

    def _completed(self, fields: dict[str, Any], request: Request, allowance: Allowance) -> dict[str, Any]:
        fields = {"model": request.model_name, "stream": True, **fields}
        if (schema := request.output_schema) is not None and self._enforces:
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
        hosted = tuple(name for name in DECLARATIONS if name in request.settings.hosted_tools)
        cites = self._profile.cites and request.output_schema is None  # the service refuses the two together
        cap = request.settings.max_hosted_uses if self._profile.caps_searches else None
        key = (request.instructions, hosted, cap, cites)
        known = self._preambles.get(key)
        if known and (known.tools is request.tools or known.tools == request.tools):
            return known
        allowance, tools = Allowance(), [dump_json(declaration(name, cap)) for name in hosted]
        for spec in [unless_refused(tool, self._profile.refused_schemas) for tool in request.tools]:
            if spec.name in hosted:
                remedy = "Take it out of hosted_tools, or remove the agent's own tool."
                raise ModelError(f"'{spec.name}' is both a hosted tool and one of the agent's. {remedy}", "unsupported")
            strict = None
            if spec.strict and self._enforces:
                strict, allowance = enforceable({"type": "object", **spec.schema}, allowance)
            tools.append(dump_json(self._tool(spec, strict)))
        system = [dump_json(text_block(request.instructions))] if request.instructions.strip() else []
        style = Style(
            model=request.model,
            profile=self._profile,
            server=_digest([self._server]),
            origin=_digest([self._server, *tools, *system]),
            hosted_tools=hosted,
            cites=cites,
        )
        if last := system or tools:
            last[-1] = self._marked(last[-1])
        sections = ((b"tools", tools), (b"system", system))
        encoded = b"".join([b',"%b":[%b]' % (name, b",".join(items)) for name, items in sections if items])
        if len(self._preambles) >= MAX_PREAMBLES:
            self._preambles.clear()
        preamble = self._preambles[key] = _Preamble(request.tools, encoded, allowance, style)
        return preamble

    def _tool(self, spec: ToolSpec, strict: Block | None) -> Block:
        tool: Block = {"name": spec.name, "description": spec.description}
        if strict is not None and strict.get("type") == "object":
            tool |= {"input_schema": strict, "strict": True}
        else:
            tool["input_schema"] = fit_schema(spec.schema)
        if self._profile.eager:
            tool["eager_input_streaming"] = True
        return tool


def _digest(items: list[bytes]) -> str:
    return hashlib.sha256(b"\n".join(items)).hexdigest()[:16]


def _fragment(messages: Sequence[Message], index: int, style: Style, withheld: Collection[str]) -> bytes:
    message = messages[index]
    if is_silent(message):
        return b""
    replying = message.role == "assistant"
    blocks = reply_blocks(messages, index, style, withheld) if replying else prompt_blocks(message, style)
    before = index - 1
    while before >= 0 and is_silent(messages[before]):
        before -= 1
    if before < 0:
        joint = _OPENING + _ASSISTANT if replying else _USER
    elif (messages[before].role == "assistant") == replying:
        joint = b","
    else:
        joint = b"]}," + (_ASSISTANT if replying else _USER)
    return joint + dump_json(blocks)[1:-1]
