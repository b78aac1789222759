"""An agent's settings as the fields that one model accepts, and what to change when the server refuses one."""

import re
from typing import Any

from seamline import ModelError, Request, Settings
from seamline_google._profiles import Profile
from seamline_http import Adjustment, nearest_effort, refuses

MAX_STOPS = 5
_FIELDS = {"max_tokens": "maxOutputTokens", "temperature": "temperature", "top_p": "topP", "seed": "seed"}
_BUDGETS = {"none": 0, "minimal": 0, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 24_576, "max": 32_768}
_BAD_TOOL = re.compile(r"function_?declarations\[|parameters_?json_?schema|undefined schema|ref loops", re.IGNORECASE)
_BAD_OUTPUT = re.compile(r"response_?(json_?)?schema|response mime type|json mode", re.IGNORECASE)
_OUTPUT_RANGE = r"(?i)max_?output_?tokens.{0,80}supported range is from \d+\D+(\d+)"
_TOO_COMPLEX = re.compile(r"too many states|too much branching|nesting depth", re.IGNORECASE)


def generation_config(settings: Settings, profile: Profile, notices: list[str]) -> dict[str, Any]:
    """Adds to `notices` each setting that had to be changed."""
    config: dict[str, Any] = {}
    for name, field in _FIELDS.items():
        value = getattr(settings, name)
        if value is not None and name in profile.left_out:
            notices.append(f"does not take this {name}, so it is left out.")
        elif value is not None:
            config[field] = value
    limit = profile.output_limit or profile.info.max_output_tokens
    if limit and config.get("maxOutputTokens", 0) > limit:
        config["maxOutputTokens"] = limit
        notices.append(f"writes at most {limit:,} tokens, so max_tokens is lowered to that.")
    if settings.max_hosted_uses and settings.hosted_tools:
        notices.append("does not take max_hosted_uses, so it is left out.")
    if settings.stop:
        config["stopSequences"] = settings.stop[:MAX_STOPS]
    if len(settings.stop) > MAX_STOPS:
        notices.append(f"takes {MAX_STOPS} stop sequences, so the others are left out.")
    if thinking := _thinking(settings.reasoning, profile, notices):
        config["thinkingConfig"] = thinking
    return config


def _thinking(wanted: str | None, profile: Profile, notices: list[str]) -> dict[str, Any]:
    if not profile.thinks:
        if wanted not in (None, "none"):
            notices.append(f"does not take reasoning='{wanted}', so it is left out.")
        return {}
    if wanted is None:
        return {"includeThoughts": True}
    if profile.levels is None:
        if wanted == "none" and profile.stops_thinking:
            return {"thinkingBudget": 0}
        least, most = profile.budgets
        if wanted == "none":
            notices.append(f"does not take reasoning='none', so it gets a budget of {least} tokens.")
        return {"includeThoughts": True, "thinkingBudget": min(max(_BUDGETS[wanted], least), most)}
    level = nearest_effort(wanted, profile.levels)
    if level is None:
        notices.append(f"does not take reasoning='{wanted}', so it is left out.")
        return {"includeThoughts": True}
    if level != wanted:
        notices.append(f"does not take reasoning='{wanted}', so it gets '{level}'.")
    return {"includeThoughts": True, "thinkingLevel": level.upper()}


def diagnose(error: ModelError, request: Request, profile: Profile) -> Adjustment | None:
    """Each adjustment is named for the field of Profile that it sets."""
    said = str(error).partition(": ")[2]
    has_schema = request.output_schema is not None
    is_validated = profile.validates and any(tool.strict for tool in request.tools)
    thinking = _thinking(request.settings.reasoning, profile, [])
    if "thinkingLevel" in thinking and re.search(r"thinking.level", said, re.IGNORECASE):
        refused = thinking["thinkingLevel"].lower()
        return Adjustment("levels", tuple(level for level in profile.levels or () if level != refused))
    if thinking.get("thinkingBudget") == 0 and re.search(r"budget|contains an invalid argument", said, re.IGNORECASE):
        return Adjustment("stops_thinking", False)
    if refuses(error, "thinking", "thinking_config", "thinkingConfig", "include_thoughts"):
        return Adjustment("thinks", False)
    if is_validated and (refuses(error, "VALIDATED") or _TOO_COMPLEX.search(said)):
        return Adjustment("validates", False, "refused to enforce strict tools, so calls are only checked.")
    if has_schema and profile.output_schema and (_BAD_OUTPUT.search(said) or _TOO_COMPLEX.search(said)):
        return Adjustment("output_schema", False, "refused an output schema, so replies are only checked against it.")
    if _BAD_TOOL.search(said) or _TOO_COMPLEX.search(said):
        return Adjustment("loose_tools", True, "refused a tool's schema, so schemas are given in descriptions.")
    if "Developer instruction is not enabled" in said:  # Gemma
        return Adjustment("takes_system", False, "does not take a system message, so the instructions go as a user's.")
    if above_limit := re.search(_OUTPUT_RANGE, said):
        return Adjustment("output_limit", int(above_limit[1]) - 1)  # the range leaves out its end
    for name, field in _FIELDS.items():
        if name not in profile.left_out and refuses(error, name, field):
            return Adjustment("left_out", (*profile.left_out, name))
    return None
