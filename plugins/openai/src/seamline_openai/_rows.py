"""The shape of a service's row: where it is, what its models can do, and how it bends the format."""

from fnmatch import fnmatchcase
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, PositiveInt

from seamline_http import Headers, Key

Api = Literal["responses", "chat"]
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
    max_image_bytes: PositiveInt = 20_000_000

    rejects: tuple[_Sampling, ...] = ()
    """Settings that are never sent."""
    rejects_while_reasoning: tuple[_Sampling | Literal["forced_tool_choice", "chat_tools"], ...] = ()
    reasons_by_default: bool = False
    efforts: tuple[Literal["none", "low", "medium", "high"], ...] = ("none", "low", "medium", "high")
    """The values of the setting `reasoning` that are sent."""
    strict: bool = True
    """Whether schemas may be marked as strict."""
    schema_beside_tools: bool = False
    """Whether the model can still call tools under an output schema. Many servers constrain every token."""
    tool_choice: Literal["full", "unnamed", "absent"] = "full"
    """Without names, the named tool is offered alone. Without the field, "none" offers no tools."""
    marks_cut_replies: bool = False
    """Whether Responses always reports a reply that met the output limit. If not, its token count decides."""
    body: dict[str, Any] = {}
    """Fields added to each request for a reply."""

    # The rest concern Chat Completions alone.
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    seed_field: str = "seed"
    reasoning_field: Literal["reasoning_effort", "reasoning", "thinking"] = "reasoning_effort"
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
        for layer in (row, *(traits for glob, traits in patterns if fnmatchcase(name.lower(), glob.lower()))):
            given = stated(layer) if isinstance(layer, Traits) else layer
            merged |= {**given, "body": merged.get("body", {}) | given.get("body", {})}
    return Traits.model_construct(**{key: merged[key] for key in merged.keys() & Traits.model_fields.keys()})
