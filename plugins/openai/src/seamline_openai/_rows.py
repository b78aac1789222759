"""The shape of a service's row: where it is, what its models can do, and how it bends the format."""

from fnmatch import fnmatchcase
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, PositiveInt

from seamline_http import Headers, Key

Api = Literal["responses", "chat"]
_Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
_Sampling = Literal["temperature", "top_p", "seed", "stop"]


class Traits(BaseModel):
    """What a model can do (None for unknown), and how to ask. The defaults suit an unknown compatible server."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)

    api: Api = "chat"
    tools: bool | None = None
    images: bool | None = None
    reasoning: bool | None = None
    output_schema: bool | None = None
    forced_tool_choice: bool | None = None
    context_window: PositiveInt | None = None
    max_output_tokens: PositiveInt | None = None
    max_input_tokens: PositiveInt | None = None
    max_image_bytes: PositiveInt = 20_000_000
    file_types: tuple[str, ...] = ()
    """The media types of the files that it reads itself."""

    rejects: tuple[_Sampling, ...] = ()
    """Settings that are never sent."""
    rejects_while_reasoning: tuple[_Sampling | Literal["forced_tool_choice", "chat_tools"], ...] = ()
    reasons_by_default: bool = False
    efforts: tuple[_Effort, ...] = get_args(_Effort)
    """The values of the setting `reasoning` that it takes. Any other becomes the nearest of them."""
    strict: bool = True
    """Whether schemas may be marked as strict."""
    schema_beside_tools: bool = False
    """Whether the model can still call tools under an output schema. Many servers constrain every token."""
    tool_choice: Literal["full", "unnamed", "absent"] = "full"
    """Without names, the named tool is offered alone. Without the field, "none" offers no tools."""
    refused_schemas: tuple[str, ...] = ()
    """Digests of the schemas that the server has refused, and which therefore go as text."""
    streams: bool = True
    system_role: bool = True
    """Whether it takes a system message. If not, the instructions go as a user's."""
    cache_key: bool | None = None
    """Whether each session has a `prompt_cache_key`. By default it has one in Responses."""
    numbered_calls: bool = False
    """Whether another model's calls need ids such as functions.NAME:0."""
    body: dict[str, Any] = {}
    """Fields added to each request for a reply."""

    # These concern Responses alone.
    marks_cut_replies: bool = False
    """Whether a reply that met the output limit is always reported. If not, its token count decides."""
    summary: bool = True
    """Whether summaries of its reasoning are asked for."""
    hosted_tools: tuple[Literal["web_search", "code_execution"], ...] = ("web_search", "code_execution")
    hosted_results: bool = True
    """Whether a search's sources and a program's output are asked for."""
    max_tool_calls: bool | None = None
    """Whether it obeys that cap on the uses of hosted tools. If that is unknown, the cap is sent but not relied on."""

    # The rest concern Chat Completions alone.
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    seed_field: str = "seed"
    reasoning_field: Literal["reasoning_effort", "reasoning", "thinking", "thinking_and_effort"] = "reasoning_effort"
    hosted_chat_tools: dict[str, dict[str, Any]] = {}
    """For each hosted tool that the service has, its item in `tools`."""
    stream_options: bool = True
    """Whether usage is asked for with `stream_options`."""
    user_after_result: bool = True
    """Whether a user's message may directly follow a tool's result."""
    cache_markers: bool = False
    """Whether caching is asked for with `cache_control`, on the instructions and on the last message."""
    reply_defaults: dict[str, Any] = {}
    """Fields that each earlier reply must have, though another model wrote it."""
    call_defaults: dict[str, Any] = {}
    """The same for the first call of each reply."""


class Row(Traits):
    """One service. Its traits hold for all its models, but for what `models` says."""

    enabled: bool = True
    """False leaves the prefix to another plugin."""
    like: str | None = None
    """A built-in service whose traits this one starts from. Its address and key are not copied."""
    base_url: str | None = None
    api_key: Key | None = None
    key_variable: str | None = None
    """The environment variable that holds the key."""
    key_header: str | None = None
    """The header for a bare key. By default the key is a bearer token."""
    headers: Headers = {}
    lists_windows: bool = False
    """Whether the server's list of models gives their context windows."""
    loads_on_demand: bool = False
    """Whether warming a model up is worth a request."""
    models: dict[str, Traits] = {}
    """By name or glob, in any case. Later matches win."""


def stated(model: BaseModel) -> dict[str, Any]:
    """The fields that were given, without the defaults."""
    return {name: getattr(model, name) for name in model.model_fields_set}


def traits_of(name: str, *rows: dict[str, Any]) -> Traits:
    """One model's traits, from rows of which the later ones win."""
    merged: dict[str, Any] = {}
    for row in rows:
        patterns = row.get("models", {}).items()
        for layer in (row, *(traits for glob, traits in patterns if _matches(name.lower(), glob.lower()))):
            given = stated(layer) if isinstance(layer, Traits) else layer
            merged |= {**given, "body": merged.get("body", {}) | given.get("body", {})}
    return Traits.model_construct(**{key: merged[key] for key in merged.keys() & Traits.model_fields.keys()})


def _matches(name: str, glob: str) -> bool:
    """Compiling a glob is slow, and most are ruled out by the plain text that they hold."""
    if "[" not in glob and not all(text in name for text in glob.replace("?", "*").split("*")):
        return False
    return fnmatchcase(name, glob)
