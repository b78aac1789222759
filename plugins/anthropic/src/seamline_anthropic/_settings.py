"""An agent's settings, as the fields that one model accepts."""

from typing import Any

from seamline import ModelError, Request, Settings
from seamline_anthropic._profiles import Profile
from seamline_http import nearest_effort

MIN_BUDGET = 1024
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 32_000, "max": 64_000}


def fields_of(request: Request, profile: Profile, notices: list[str]) -> dict[str, Any]:
    """Adds to `notices` each setting that had to be changed. Raises ModelError for a tool choice that cannot be met."""
    settings = request.settings
    limit = settings.max_tokens or profile.max_tokens
    limit = min(limit, profile.output_limit or profile.info.max_output_tokens or limit)
    if settings.max_tokens and limit < settings.max_tokens:
        notices.append(f"writes at most {limit:,} tokens, so max_tokens is lowered to that.")
    fields: dict[str, Any] = {"max_tokens": limit}
    if settings.tool_choice != "auto" and (request.tools or settings.hosted_tools):
        fields["tool_choice"] = _tool_choice(request, profile)
    forced = "tool_choice" in fields and settings.tool_choice != "none"
    fields |= _thinking(settings, profile, limit, forced, notices)
    if stops := [stop for stop in settings.stop if stop.strip() or not profile.claude]:
        fields["stop_sequences"] = stops
    if len(stops) < len(settings.stop):
        notices.append("takes no stop sequence that is only white space, so that one is left out.")
    thinking = fields.get("thinking", {}).get("type") in ("adaptive", "enabled")
    if profile.sampling and not (profile.claude and thinking):
        if settings.temperature is not None and not (profile.claude and settings.temperature > 1):
            fields["temperature"] = settings.temperature
        if settings.top_p is not None and not (profile.claude and "temperature" in fields):
            fields["top_p"] = settings.top_p
    for name in ("temperature", "top_p", "seed"):
        if getattr(settings, name) is not None and name not in fields:
            notices.append(f"does not take {name} with these settings, so it is left out.")
    return fields


def _tool_choice(request: Request, profile: Profile) -> dict[str, str]:
    if (choice := request.settings.tool_choice) == "none":
        return {"type": "none"}
    if profile.info.forced_tool_choice is False:
        remedy = "Set tool_choice to 'auto' and ask for the call in the prompt, or use another model."
        raise ModelError(f"{request.model} cannot be forced to call a tool. {remedy}", "unsupported")
    if choice == "required":
        return {"type": "any"}
    if choice not in request.settings.hosted_tools and all(tool.name != choice for tool in request.tools):
        remedy = "Give 'auto', 'none', 'required' or the name of one of the agent's tools."
        raise ModelError(f"tool_choice is {choice!r:.80}, and there is no such tool. {remedy}", "unsupported")
    return {"type": "tool", "name": choice}


def _thinking(settings: Settings, profile: Profile, limit: int, forced: bool, notices: list[str]) -> dict[str, Any]:
    wanted = settings.reasoning
    if wanted == "none" and profile.info.reasoning is False:
        return {}
    if wanted == "none" and profile.thinking_off:
        return {"thinking": {"type": profile.thinking_off}}
    fields: dict[str, Any] = {}
    if profile.info.reasoning is not False and profile.adaptive and (wanted or profile.thinks_unasked):
        fields["thinking"] = {"type": "adaptive", "display": "summarized"}
    if wanted is None:
        return fields
    effort = nearest_effort(wanted, profile.efforts)
    if fields and effort:
        if effort != wanted:
            notices.append(f"does not take reasoning='{wanted}', so it gets '{effort}'.")
        return {**fields, "output_config": {"effort": effort}}
    if fields or profile.info.reasoning is False or wanted == "none" or forced or limit <= MIN_BUDGET:
        notices.append(f"does not take reasoning='{wanted}' with these settings, so it is left out.")
        return fields
    return {"thinking": {"type": "enabled", "budget_tokens": max(MIN_BUDGET, min(_BUDGETS[wanted], limit // 2))}}
