"""An agent's settings as the fields that one model accepts, and what to change when the service refuses one."""

import re
from collections.abc import Mapping
from typing import Any

from seamline import ModelError, Request, Settings
from seamline_anthropic import ClaudeRules
from seamline_bedrock._profiles import Profile
from seamline_http import Adjustment, nearest_effort, refuses

_INFERENCE = {"max_tokens": "maxTokens", "temperature": "temperature", "top_p": "topP", "stop": "stopSequences"}
_REASONING_FIELDS = ("effort", "reasoning_effort", "reasoningConfig", "outputConfig")
_STREAMED_ARGUMENTS = "fine-grained-tool-streaming-2025-05-14"
Json = dict[str, Any]


def fields_of(request: Request, profile: Profile, notices: list[str]) -> Json:
    """Adds to `notices` each setting that had to be changed."""
    if profile.claude:
        return _for_claude(request, profile, profile.claude, notices)
    settings = request.settings
    inference = {}
    left_out = {*profile.left_out, "seed"}
    if (settings.temperature or 0) > 1:  # the most that Converse takes
        left_out.add("temperature")
    if profile.family == "nova" and _effort(settings, profile) == "high":
        left_out |= {"temperature", "top_p"}
    for name in (*_INFERENCE, "seed"):
        value = getattr(settings, name)
        if value is None or value == ():
            continue
        if name in left_out:
            notices.append(f"does not take {name} with these settings, so it is left out.")
        else:
            inference[_INFERENCE[name]] = value
    if profile.output_limit and inference.get("maxTokens", 0) > profile.output_limit:
        inference["maxTokens"] = profile.output_limit
        notices.append(f"writes at most {profile.output_limit:,} tokens, so max_tokens is lowered to that.")
    if settings.max_hosted_uses and settings.hosted_tools:
        notices.append("does not take max_hosted_uses, so it is left out.")
    fields = _reasoning(settings, profile, notices)
    return {"inferenceConfig": inference, **fields} if inference else fields


def _for_claude(request: Request, profile: Profile, rules: ClaudeRules, notices: list[str]) -> Json:
    """Converse has its own names for some of Claude's fields, and passes the others on."""
    own = rules.fields(request, notices)
    if "stop_sequences" in own:
        own["stop"] = own.pop("stop_sequences")
    inference = {field: own.pop(name) for name, field in _INFERENCE.items() if name in own}
    if request.settings.tool_choice != "none":  # the one choice that Converse lacks
        own.pop("tool_choice", None)
    if profile.eager and request.tools:
        own["anthropic_beta"] = [_STREAMED_ARGUMENTS]
    return {"inferenceConfig": inference, "additionalModelRequestFields": own or None}


def _effort(settings: Settings, profile: Profile) -> str | None:
    if settings.reasoning is None or "reasoning" in profile.left_out or profile.info.reasoning is False:
        return None
    if profile.family == "nova" and settings.max_tokens:  # its highest takes no output limit, which a budget needs
        return nearest_effort(settings.reasoning, ("low", "medium"))
    return nearest_effort(settings.reasoning, ("low", "medium", "high"))


def _reasoning(settings: Settings, profile: Profile, notices: list[str]) -> Json:
    wanted = settings.reasoning
    if wanted is None or (wanted == "none" and profile.family == "nova"):  # which thinks only when asked
        return {}
    effort = _effort(settings, profile)
    if effort is None:
        notices.append(f"does not take reasoning='{wanted}', so it is left out.")
        return {}
    if effort != wanted:
        notices.append(f"does not take reasoning='{wanted}', so it gets '{effort}'.")
    if profile.family == "nova":
        return {"additionalModelRequestFields": {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": effort}}}
    if profile.family == "gpt-oss":
        return {"additionalModelRequestFields": {"reasoning_effort": effort}}
    return {"outputConfig": {"effort": effort}}


def diagnose(error: ModelError, learned: Mapping[str, Any], profile: Profile) -> Adjustment | None:
    """Each adjustment is named for the field that it sets, in Profile or in Claude's rules."""
    if "invalid beta flag" in str(error):
        return Adjustment("eager", False)
    if refuses(error, "cachePoint", "prompt caching", "ttl"):
        return Adjustment("caches", False, "takes no such cache points, so they are left out.")
    if "tool use in streaming mode" in str(error):
        return Adjustment("streams_with_tools", False, "does not stream beside tools, so its replies come whole.")
    if refuses(error, "system messages"):
        return Adjustment("takes_system", False)
    if profile.claude:
        if refuses(error, "outputConfig", "textFormat"):
            return Adjustment("enforces", False, "refused to enforce a schema, so replies are only checked against it.")
        if refuses(error, "topP"):
            return Adjustment("sampling", False)
        return ClaudeRules.diagnose(error, learned)
    if limit := re.search(r"exceeds the model limit of (\d+)", str(error)):
        return Adjustment("output_limit", int(limit[1]))
    for name, field in _INFERENCE.items():
        if name not in profile.left_out and refuses(error, field):
            return Adjustment("left_out", (*profile.left_out, name))
    if "reasoning" not in profile.left_out and refuses(error, *_REASONING_FIELDS):
        return Adjustment("left_out", (*profile.left_out, "reasoning"))
    return None
