"""Reads a server's refusal as a change to the model's traits, so that a table that has gone stale does no harm."""

import re
from collections.abc import Mapping
from typing import Any

from seamline import ModelError
from seamline_http import EFFORTS, Adjustment, blame_schemas, refuses, schema_digest
from seamline_openai._fit import Fitted
from seamline_openai._rows import Traits

# These are left for `re` to compile on first use, which most processes never reach.
_STALE_HISTORY = (
    r"(?i)encrypted.content|provided without its required|item with id .{1,200} not found"
    r"|container .{0,80}(expired|found)|expected container_id"
    r"|thought.signature|invalid .?signature|bound to a different conversation|tool.call.id.{0,80}(length|must be)"
    r"|messages.{1,60}reasoning|(unknown|missing required) parameter: 'input\["
)
_BAD_SCHEMA = (
    r"(?i)invalid.{0,30}schema|schema.{0,60}(invalid|not valid|not supported|unsupported|failed|too )"
    r"|function.?declarations|tools\W{1,2}\d+\W.{0,30}(parameters|input_schema)|(parse|compile) (the )?grammar"
)
_OUTPUT_LIMIT = (
    r"max_(?:completion_|output_)?tokens.{0,120}?"
    r"(?:at most|less than or equal to|<=|\[1, ?|maximum value of)\W{0,2}(\d+)"
)
_OUTPUT_FORMATS = ("response_format", "text.format", "json_schema", "response_schema")


def is_stale_history(error: ModelError) -> bool:
    """Whether the server refuses what it once gave: reasoning sealed for another key, or a container that is gone."""
    is_refusal = error.kind == "rejected" and not error.retryable
    return is_refusal and re.search(_STALE_HISTORY, str(error)) is not None


def reclassified(error: ModelError, fitted: Fitted) -> ModelError:
    """The error under a kind that leads to its remedy, where its status or its words suggest another."""
    said = str(error).rpartition(". ")[0]  # the last sentence is the usual remedy
    if error.status == 404 and re.search(r"No endpoints found that support .{0,20}(image|audio|file|video)", said):
        return ModelError(f"{said}. Leave the attachment out, or choose another model.", "unsupported")  # OpenRouter
    if error.kind == "overflow" and _room_for_output(said, fitted):
        return ModelError(f"{said}. Lower max_tokens.", "rejected", status=error.status)
    return error


def _room_for_output(said: str, fitted: Fitted) -> int | None:
    """Half of the window, if max_tokens is more. vLLM keeps that many free, and no compaction could make room."""
    window = re.search(r"maximum context length is (\d{3,9}) tokens", said)
    half = int(window[1]) // 2 if window else None
    return half if half and half < (fitted.max_tokens or 0) else None


def diagnose(error: ModelError, traits: Traits, fitted: Fitted, learned: Mapping[str, Any]) -> Adjustment | None:
    """The trait to change. Only what the request had is blamed. `fit` announces changes to the user's settings."""
    if re.search(_BAD_SCHEMA, str(error)) and not refuses(error, "json_schema"):
        return _schema(str(error), traits, fitted)
    return _own_field(error, traits, fitted) or _setting(error, traits, fitted, learned)


def _own_field(error: ModelError, traits: Traits, fitted: Fitted) -> Adjustment | None:
    """Fields that the user did not ask for."""
    has_summary = traits.api == "responses" and traits.summary and fitted.reasons
    if has_summary and refuses(error, "reasoning.summary", "summary", "summaries"):
        return Adjustment("summary", False, "gives this key no summaries of its reasoning, so none are asked for.")
    if traits.stream_options and refuses(error, "stream_options"):
        return Adjustment("stream_options", False, "does not take stream_options, so its usage may be unknown.")
    if traits.streams and "must be verified to stream" in str(error):
        return Adjustment("streams", False, "does not stream for this key, so its replies come whole.")
    if traits.cache_key is not False and refuses(error, "prompt_cache_key"):
        return Adjustment("cache_key", False, "does not take prompt_cache_key, so it is left out.")
    if traits.hosted_results and fitted.hosted_tools and refuses(error, "include"):
        return Adjustment("hosted_results", False, "does not report what its hosted tools found.")
    if traits.strict and refuses(error, "strict"):
        return Adjustment("strict", False, "does not take strict schemas, so they are sent as ordinary ones.")
    if fitted.output_schema is not None and refuses(error, *_OUTPUT_FORMATS):
        return Adjustment("output_schema", False, "does not take an output schema, so it reads it in the instructions.")
    if traits.system_role and refuses(error, "'system'", "system role", "developer instruction"):
        return Adjustment("system_role", False, "does not take a system message, so the instructions go as a user's.")
    for name in ("tool_stream", "reasoning_split"):
        if traits.body.get(name) and refuses(error, name):
            return Adjustment("body", {**traits.body, name: None}, f"does not take {name}, so it is left out.")
    return None


def _setting(error: ModelError, traits: Traits, fitted: Fitted, learned: Mapping[str, Any]) -> Adjustment | None:
    said = str(error)
    if fitted.max_hosted_uses and refuses(error, "max_tool_calls"):
        return Adjustment("max_tool_calls", False)
    if fitted.max_tokens:
        ceiling = re.search(_OUTPUT_LIMIT, said)
        if ceiling and 0 < int(ceiling[1]) < fitted.max_tokens:
            return Adjustment("max_output_tokens", int(ceiling[1]))
        if room := _room_for_output(said, fitted):
            return Adjustment("max_output_tokens", room)
        if traits.api == "chat" and "max_tokens_field" not in learned and refuses(error, traits.max_tokens_field):
            other = "max_completion_tokens" if traits.max_tokens_field == "max_tokens" else "max_tokens"
            return Adjustment("max_tokens_field", other)
    for name in fitted.sampling:
        is_fixed = f"invalid {name}: only" in said  # as in "invalid temperature: only 1 is allowed"
        if is_fixed or refuses(error, traits.seed_field if name == "seed" else name):
            trait = "rejects_while_reasoning" if fitted.reasons else "rejects"
            return Adjustment(trait, (*getattr(traits, trait), name))
    if fitted.effort and f"tools cannot be used with reasoning.effort '{fitted.effort}'" in said:  # hosted ones
        return Adjustment("efforts", tuple(effort for effort in traits.efforts if effort != fitted.effort))
    is_about_effort = refuses(error, "reasoning_effort", "reasoningEffort", "reasoning", "thinking", "effort")
    if not is_about_effort or "tool" in said.partition(": ")[2].lower():  # else it is about tools beside reasoning
        return None
    if fitted.effort:
        return Adjustment("efforts", _remaining_efforts(said, fitted.effort, traits))
    return Adjustment("summary", False) if traits.api == "responses" and fitted.reasons else None


def _remaining_efforts(said: str, refused: str, traits: Traits) -> tuple[str, ...]:
    named = [effort for effort in EFFORTS if re.search(rf"\b{effort}\b", said, re.IGNORECASE)]
    offered = tuple(effort for effort in named if effort != refused and effort in traits.efforts)
    if offered:
        return offered
    if named or refused == "none":
        return tuple(effort for effort in traits.efforts if effort != refused)
    return ()  # the field itself is refused


def _schema(said: str, traits: Traits, fitted: Fitted) -> Adjustment | None:
    """A schema that is refused even when fitted goes as text. The kernel still checks what the model writes."""
    refused = traits.refused_schemas
    output = None if fitted.output_schema is None else schema_digest(fitted.output_schema)
    names_a_tool = any(re.search(rf"""['"`]{re.escape(tool.name)}['"`]""", said) for tool in fitted.tools)
    if output and output not in refused and not names_a_tool and not re.search(r"(declarations\[|tools\W)\d", said):
        notice = "refuses the output schema, so it reads it in the instructions."
        return Adjustment("refused_schemas", (*refused, output), notice)
    return blame_schemas(said, fitted.tools, refused)
