"""An agent's settings, as the fields that one model accepts."""

from typing import Any

from seamline import ModelError, Request, Settings
from seamline_anthropic._profiles import Profile

MIN_BUDGET = 1024
_BUDGETS = {"low": 2048, "medium": 8192, "high": 16_384}


def fields_of(request: Request, profile: Profile) -> dict[str, Any]:
    """Raises ModelError for a tool choice that cannot be met."""
    settings = request.settings
    limit = settings.max_tokens or profile.max_tokens
    limit = min(limit, profile.info.max_output_tokens or limit)
    fields: dict[str, Any] = {"model": request.model_name, "stream": True, "max_tokens": limit}
    if request.tools and settings.tool_choice != "auto":
        fields["tool_choice"] = _tool_choice(request, profile)
    forced = "tool_choice" in fields and settings.tool_choice != "none"
    fields |= _thinking(settings, profile, limit, forced)
    if stops := [stop for stop in settings.stop if stop.strip() or not profile.claude]:
        fields["stop_sequences"] = stops
    thinking = fields.get("thinking", {}).get("type") in ("adaptive", "enabled")
    if profile.sampling and not (profile.claude and thinking):
        if settings.temperature is not None and not (profile.claude and settings.temperature > 1):
            fields["temperature"] = settings.temperature
        if settings.top_p is not None and not (profile.claude and "temperature" in fields):
            fields["top_p"] = settings.top_p
    return fields


def _tool_choice(request: Request, profile: Profile) -> dict[str, str]:
    if (choice := request.settings.tool_choice) == "none":
        return {"type": "none"}
    if profile.info.forced_tool_choice is False:
        remedy = "Set tool_choice to 'auto' and ask for the call in the prompt, or use another model."
        raise ModelError(f"{request.model} cannot be forced to call a tool. {remedy}", "unsupported")
    if choice == "required":
        return {"type": "any"}
    if all(tool.name != choice for tool in request.tools):
        remedy = "Give 'auto', 'none', 'required' or the name of one of the agent's tools."
        raise ModelError(f"tool_choice is {choice!r:.80}, and there is no such tool. {remedy}", "unsupported")
    return {"type": "tool", "name": choice}


def _thinking(settings: Settings, profile: Profile, limit: int, forced: bool) -> dict[str, Any]:
    effort = settings.reasoning
    if profile.info.reasoning is False:
        return {}
    if effort == "none":
        if profile.thinking_off:
            return {"thinking": {"type": profile.thinking_off}}
        if not profile.adaptive:
            return {}
        effort = "low"  # the nearest that a model which always thinks can do
    if profile.adaptive and (effort or profile.thinks_unasked):
        thinking = {"thinking": {"type": "adaptive", "display": "summarized"}}
        return {**thinking, "output_config": {"effort": effort}} if effort else thinking
    if effort is None or forced or limit <= MIN_BUDGET:
        return {}
    return {"thinking": {"type": "enabled", "budget_tokens": max(MIN_BUDGET, min(_BUDGETS[effort], limit // 2))}}
