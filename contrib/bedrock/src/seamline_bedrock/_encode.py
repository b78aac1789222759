"""A request, as the body of a Converse call."""

import hashlib
from dataclasses import dataclass
from typing import Any

from seamline import ModelError, Request, ToolSpec
from seamline_bedrock._messages import Style, fragment
from seamline_bedrock._profiles import Profile
from seamline_bedrock._settings import fields_of
from seamline_http import cache_breakpoints, dump_json, fit_schema, unless_refused

MAX_PREAMBLES = 32
SYSTEM_TOOLS = {"web_search": "nova_grounding", "code_execution": "nova_code_interpreter"}
_CACHE_POINTS = {"5m": b',{"cachePoint":{"type":"default"}}', "1h": b',{"cachePoint":{"type":"default","ttl":"1h"}}'}
Json = dict[str, Any]


@dataclass(frozen=True)
class _Preamble:
    """The tools, instructions and output schema, which stay the same from step to step."""

    tools: tuple[ToolSpec, ...]
    schema: Json | None
    encoded: bytes
    text_format: Json | None
    style: Style


@dataclass
class Encoded:
    """A request's settings, which the caller may still change, and the rest of it as JSON."""

    fields: Json
    rest: bytes
    style: Style
    notices: list[str]

    def body(self) -> bytes:
        return dump_json(self.fields)[:-1] + self.rest if self.fields else b"{" + self.rest[1:]


class ConverseEncoder:
    """For one model."""

    def __init__(self, profile: Profile, cache: str) -> None:
        self.profile = profile
        self.caches_long = cache == "1h" and profile.family == "claude"  # only Claude takes a time
        self._cache_point = b""
        if profile.caches and cache != "off":
            self._cache_point = _CACHE_POINTS["1h" if self.caches_long else "5m"]
        self._preambles: dict[tuple[object, ...], _Preamble] = {}

    def encode(self, request: Request, *, stale: int = 0) -> Encoded:
        """From the first `stale` messages, nothing that the service signed goes back."""
        preamble, messages = self._preamble(request), request.messages
        style = preamble.style._replace(stale=stale) if stale else preamble.style
        fragments = list(messages.map(("converse", style), lambda _, index: fragment(messages, index, style)))
        for index in cache_breakpoints(messages):
            fragments[index] += self._cache_point
        notices: list[str] = []
        fields = fields_of(request, self.profile, notices)
        if preamble.text_format:
            fields["outputConfig"] = {"textFormat": preamble.text_format}
        for name, value in request.settings.extra.items():
            if name in ("messages", "system", "toolConfig"):
                raise ModelError(f"The setting extra cannot replace '{name}'. Remove it.", "unsupported")
            merges = isinstance(value, dict) and isinstance(fields.get(name), dict)
            fields[name] = _without_nulls({**fields[name], **value}) if merges else value
        rest = b"".join([preamble.encoded, b',"messages":[', *fragments, b"]}]}"])
        return Encoded(_without_nulls(fields), rest, style, notices)

    def _preamble(self, request: Request) -> _Preamble:
        settings = request.settings
        key = (request.instructions, settings.tool_choice, settings.hosted_tools)
        known = self._preambles.get(key)
        if known is None or known.tools != request.tools or known.schema != request.output_schema:
            if len(self._preambles) >= MAX_PREAMBLES:
                self._preambles.clear()
            known = self._preambles[key] = self._new_preamble(request)
        return known

    def _new_preamble(self, request: Request) -> _Preamble:
        profile = self.profile
        specs, hosted = self._offered(request)
        schemas = [{"type": "object", **spec.schema} for spec in specs if spec.strict]
        if request.output_schema is not None:
            schemas.append(request.output_schema)
        enforced = iter(profile.claude.enforced(schemas) if profile.claude else ())
        tools = [{"toolSpec": _declaration(spec, next(enforced, None) if spec.strict else None)} for spec in specs]
        tools += [{"systemTool": {"name": SYSTEM_TOOLS[name]}} for name in hosted]
        output = next(enforced, None)
        instructions = request.instructions if request.instructions.strip() else ""
        system = dump_json({"text": instructions}) if instructions and profile.takes_system else b""
        encoded = b',"system":[%b%b]' % (system, self._cache_point) if system else b""
        if tools:
            point = self._cache_point if profile.family == "claude" and not system else b""
            choice = self._tool_choice(request)
            encoded += b',"toolConfig":{"tools":[%b%b]%b}' % (dump_json(tools)[1:-1], point, choice)
        style = Style(
            model=request.model,
            family=profile.family,
            origin=hashlib.sha256(dump_json([tools, instructions])).hexdigest()[:16],
            has_tools=bool(tools),
            hosted_tools=hosted,
            file_types=profile.info.file_types,
            cites=profile.cites and request.output_schema is None,
            lead="" if profile.takes_system else instructions,
        )
        text_format = None
        if output is not None:
            definition = {"name": "output", "schema": dump_json(output).decode()}
            text_format = {"type": "json_schema", "structure": {"jsonSchema": definition}}
        return _Preamble(request.tools, request.output_schema, encoded, text_format, style)

    def _offered(self, request: Request) -> tuple[tuple[ToolSpec, ...], tuple[str, ...]]:
        """The agent's tools and the hosted ones. Only Claude can be shown tools and told to call none."""
        settings = request.settings
        for name in settings.hosted_tools:
            if name not in self.profile.hosted_tools:
                remedy = "Take it out of hosted_tools, or use Nova 2."
                raise ModelError(f"{request.model} has no hosted {name} on Bedrock. {remedy}", "unsupported")
        if settings.tool_choice == "none" and not self.profile.claude:
            return (), ()
        tools = tuple(unless_refused(tool, self.profile.refused_schemas) for tool in request.tools)
        return tools, tuple(name for name in SYSTEM_TOOLS if name in settings.hosted_tools)

    def _tool_choice(self, request: Request) -> bytes:
        choice = request.settings.tool_choice
        if choice in ("auto", "none"):
            return b""
        if choice == "required":
            return b',"toolChoice":{"any":{}}'
        if all(tool.name != choice for tool in request.tools):
            remedy = "Give 'auto', 'none', 'required' or the name of one of the agent's tools."
            raise ModelError(f"tool_choice is {choice!r:.80}, and there is no such tool. {remedy}", "unsupported")
        return b',"toolChoice":%b' % dump_json({"tool": {"name": choice}})


def _declaration(spec: ToolSpec, strict: Json | None) -> Json:
    declaration: Json = {"name": spec.name}
    if spec.description.strip():  # an empty one is refused
        declaration["description"] = spec.description
    if strict is not None and strict.get("type") == "object":
        return {**declaration, "inputSchema": {"json": strict}, "strict": True}
    schema = {key: value for key, value in fit_schema(spec.schema).items() if key not in ("$schema", "title")}
    return {**declaration, "inputSchema": {"json": schema}}


def _without_nulls(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
