"""Fits a request to a model: a setting that it would reject is changed, and what it cannot do is refused."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from seamline import ModelError, Request, Settings, ToolSpec
from seamline_http import nearest_effort
from seamline_openai._rows import Traits

_LEAST_OUTPUT_IN_RESPONSES = 16


@dataclass(slots=True)
class Fitted:
    """The parts of a request that may differ from what was asked. None is not sent.

    Each of `changes` tells the user of one difference, in words that follow the model's name.
    """

    tools: tuple[ToolSpec, ...]
    hosted_tools: tuple[str, ...]
    max_hosted_uses: int | None
    tool_choice: str | None
    output_schema: dict[str, Any] | None
    max_tokens: int | None
    effort: str | None
    reasons: bool
    sampling: dict[str, Any]
    changes: list[str]


def fit(request: Request, traits: Traits) -> Fitted:
    settings = request.settings
    changes: list[str] = []
    effort = _effort(settings.reasoning, traits, changes)
    reasons = traits.reasons_by_default if effort is None else effort != "none"
    rejected = traits.rejects + traits.rejects_while_reasoning if reasons else traits.rejects
    tools, choice = _tools(request, traits, rejected)
    may_call = tools and choice != "none"
    constrained = traits.output_schema is not False and (traits.schema_beside_tools or not may_call)
    hosted_tools = _hosted_tools(request, traits, choice)
    return Fitted(
        tools=tools,
        hosted_tools=hosted_tools,
        max_hosted_uses=_cap(settings.max_hosted_uses, traits, changes) if hosted_tools else None,
        tool_choice=choice,
        output_schema=request.output_schema if constrained else None,
        max_tokens=_output_limit(settings.max_tokens, traits, changes),
        effort=effort,
        reasons=reasons,
        sampling=_sampling(settings, traits, rejected, changes),
        changes=changes,
    )


def _effort(wanted: str | None, traits: Traits, changes: list[str]) -> str | None:
    if wanted is None or (wanted == "none" and traits.reasoning is False):
        return None
    effort = None if traits.reasoning is False else nearest_effort(wanted, traits.efforts)
    if effort is None:
        changes.append(f'does not take reasoning = "{wanted}", so it is left out.')
    elif effort != wanted:
        changes.append(f'does not take reasoning = "{wanted}", so it gets "{effort}".')
    return effort


def _sampling(settings: Settings, traits: Traits, rejected: Iterable[str], changes: list[str]) -> dict[str, Any]:
    sampling = {}
    for name in ("temperature", "top_p", "seed", "stop"):
        value = getattr(settings, name)
        if value is None or value == ():
            continue
        if name in traits.rejects or (traits.api == "responses" and name in ("seed", "stop")):
            changes.append(f"does not take {name}, so it is left out.")
        elif name in rejected:
            changes.append(f"does not take {name} while it reasons, so it is left out.")
        else:
            sampling[name] = value
    return sampling


def _output_limit(wanted: int | None, traits: Traits, changes: list[str]) -> int | None:
    if wanted is None:
        return None
    limit = min(wanted, traits.max_output_tokens or wanted)
    if traits.api == "responses":
        limit = max(limit, _LEAST_OUTPUT_IN_RESPONSES)
    if limit != wanted:
        # Without the wanted number, which a budget may change for each call.
        changes.append(f"takes a max_tokens of at {'most' if limit < wanted else 'least'} {limit:,}, so it gets that.")
    return limit


def _tools(request: Request, traits: Traits, rejected: Iterable[str]) -> tuple[tuple[ToolSpec, ...], str | None]:
    tools, choice = request.tools, request.settings.tool_choice
    no_tools = traits.tools is False or (traits.api == "chat" and "chat_tools" in rejected)
    if not tools or (choice == "none" and (no_tools or traits.tool_choice == "absent")):
        return (), None
    if traits.tools is False:
        raise unsupported(request.model, "call tools", "Remove the tools")
    if no_tools:
        raise unsupported(request.model, "call tools over Chat Completions while it reasons", 'Set api = "responses"')
    if choice in ("auto", "none"):
        return tools, None if choice == "auto" else choice
    if traits.forced_tool_choice is False or traits.tool_choice == "absent":
        raise unsupported(request.model, "be forced to call a tool", 'Set tool_choice = "auto"')
    if "forced_tool_choice" in rejected:
        remedy = 'Set tool_choice = "auto" or reasoning = "none"'
        raise unsupported(request.model, "be forced to call a tool while it reasons", remedy)
    if choice != "required":
        named = tuple([tool for tool in tools if tool.name == choice])
        if not named:
            raise ModelError(
                f"tool_choice is '{choice}', but there is no such tool. Name one, or use auto or required."
            )
        if traits.tool_choice == "unnamed":
            return named, "required"
    return tools, choice


def _hosted_tools(request: Request, traits: Traits, sent_choice: str | None) -> tuple[str, ...]:
    wanted = request.settings.hosted_tools
    if not wanted or (request.settings.tool_choice == "none" and sent_choice is None):
        return ()
    for name in wanted:
        if traits.api == "chat":
            if name not in traits.hosted_chat_tools:
                remedy = 'Remove it from hosted_tools, set api = "responses" if the service has that'
                raise unsupported(request.model, f"use the hosted tool {name} over Chat Completions", remedy)
        elif name not in traits.hosted_tools:
            raise unsupported(request.model, f"use the hosted tool {name}", "Remove it from hosted_tools")
    return tuple(dict.fromkeys(wanted))


def _cap(wanted: int | None, traits: Traits, changes: list[str]) -> int | None:
    if wanted and (traits.api == "chat" or traits.max_tool_calls is False):
        changes.append("does not take max_hosted_uses, so it is left out.")
        return None
    return wanted


def unsupported(model: str, action: str, remedy: str) -> ModelError:
    return ModelError(f"The model '{model}' cannot {action}. {remedy}, or choose another model.", "unsupported")
