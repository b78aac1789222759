"""A request, as the body of a `generateContent` call."""

from dataclasses import dataclass
from typing import Any

from seamline import ModelError, Request, ToolSpec
from seamline_google._contents import Style, fragment, wire_name
from seamline_google._profiles import Profile
from seamline_google._schemas import for_gemini, loosened
from seamline_google._settings import generation_config
from seamline_http import dump_json, fit_schema

MAX_TOOL_SETS = 32
_HOSTED = {"web_search": "googleSearch", "code_execution": "codeExecution"}
_MODES = {"none": "NONE", "required": "ANY"}
Json = dict[str, Any]


@dataclass(frozen=True)
class _Declared:
    tools: tuple[ToolSpec, ...]
    encoded: bytes
    names: dict[str, str]


@dataclass
class Encoded:
    """A request's settings, which the caller may still change, and the rest of it as JSON."""

    fields: Json
    rest: bytes
    names: dict[str, str]
    """The tools that are declared under another name, by that name."""
    notices: list[str]

    def body(self) -> bytes:
        return dump_json({"generationConfig": {}, **self.fields})[:-1] + self.rest


class GeminiEncoder:
    """For one model on one server."""

    def __init__(self, profile: Profile, server: str, *, on_vertex: bool, stream_arguments: bool) -> None:
        self.profile, self._server = profile, server
        self._shows_hosted_calls = profile.modern and not on_vertex
        self._streams_arguments = profile.modern and on_vertex and stream_arguments
        self._declared: dict[str, _Declared] = {}
        self._output: tuple[Any, Json] = (None, {})

    def encode(self, request: Request, *, stale: int = 0) -> Encoded:
        """From the first `stale` messages, nothing that the server signed goes back."""
        profile, messages, settings = self.profile, request.messages, request.settings
        if not messages or messages[-1].role == "assistant":
            raise ModelError("The conversation must end with a user's message or a tool's result.", "unsupported")
        hosted = tuple(name for name in _HOSTED if name in settings.hosted_tools and settings.tool_choice != "none")
        style = Style(request.model, self._server, profile.modern, profile.info.file_types, hosted, stale)
        contents = messages.map(("gemini", style), lambda _, index: fragment(messages, index, style))
        declared = self._declare(request)
        tools = [b'{"%b":{}}' % _HOSTED[name].encode() for name in hosted]
        if request.tools:
            tools.append(declared.encoded)
        sections = [b',"tools":[%b]' % b",".join(tools)] if tools else []
        instructions = {"parts": [{"text": request.instructions}]}
        if request.instructions.strip() and profile.takes_system:
            sections.append(b',"systemInstruction":%b' % dump_json(instructions))
        elif request.instructions.strip():
            contents = [dump_json({"role": "user", **instructions}), b",", *contents]
        notices: list[str] = []
        fields = self._fields(request, bool(hosted), notices)
        return Encoded(fields, b"".join([*sections, b',"contents":[', *contents, b"]}]}"]), declared.names, notices)

    def _fields(self, request: Request, is_hosting: bool, notices: list[str]) -> Json:
        config = generation_config(request.settings, self.profile, notices)
        schema = request.output_schema
        has_tools = is_hosting or bool(request.tools)
        if schema is not None and self.profile.output_schema and (self.profile.modern or not has_tools):
            output = self._output
            if output[0] is not schema:
                output = self._output = (schema, for_gemini(schema))
            config |= {"responseMimeType": "application/json", "responseJsonSchema": output[1]}
        tool_config: Json = {}
        if request.tools and (calling := self._calling(request)):
            tool_config["functionCallingConfig"] = calling
        if is_hosting and self._shows_hosted_calls:
            tool_config["includeServerSideToolInvocations"] = True
        fields = (
            {"generationConfig": config, "toolConfig": tool_config} if tool_config else {"generationConfig": config}
        )
        for name in ("contents", "systemInstruction", "tools"):
            if name in request.settings.extra:
                raise ModelError(f"The setting extra cannot replace '{name}'. Remove it.", "unsupported")
        return _merged(fields, request.settings.extra)

    def _calling(self, request: Request) -> Json:
        calling: Json = {"streamFunctionCallArguments": True} if self._streams_arguments else {}
        choice = request.settings.tool_choice
        if choice in _MODES:
            calling["mode"] = _MODES[choice]
        elif choice != "auto":
            if all(tool.name != choice for tool in request.tools):
                remedy = "Give 'auto', 'none', 'required' or the name of one of the agent's tools."
                raise ModelError(f"tool_choice is {choice!r:.80}, and there is no such tool. {remedy}", "unsupported")
            calling |= {"mode": "ANY", "allowedFunctionNames": [wire_name(choice)]}
        elif self.profile.validates and any(tool.strict for tool in request.tools):
            calling["mode"] = "VALIDATED"
        return calling

    def _declare(self, request: Request) -> _Declared:
        known = self._declared.get(request.instructions)
        if known and (known.tools is request.tools or known.tools == request.tools):
            return known
        fit = loosened if self.profile.loose_tools else for_gemini
        declarations = []
        for spec in request.tools:
            schema = fit(fit_schema(spec.schema))
            name = wire_name(spec.name)
            declarations.append({"name": name, "description": spec.description, "parametersJsonSchema": schema})
        names = {wire_name(spec.name): spec.name for spec in request.tools if wire_name(spec.name) != spec.name}
        if len(self._declared) >= MAX_TOOL_SETS:
            self._declared.clear()
        known = _Declared(request.tools, dump_json({"functionDeclarations": declarations}), names)
        self._declared[request.instructions] = known
        return known


def _merged(fields: Json, extra: Json) -> Json:
    """Objects are merged at each level, and a null removes a field."""
    merged = dict(fields)
    for name, value in extra.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict) and isinstance(merged.get(name), dict):
            merged[name] = _merged(merged[name], value)
        else:
            merged[name] = value
    return merged
