"""Fits a request to a model: what it would reject is left out, and what it cannot do is refused."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

from seamline import Image, Message, ModelError, Request, Text, ToolResult, ToolSpec
from seamline_openai._rows import Traits


@dataclass(slots=True)
class Fitted:
    """The parts of a request that may differ from what was asked. None is not sent."""

    tools: tuple[ToolSpec, ...]
    tool_choice: str | None
    output_schema: dict[str, Any] | None
    max_tokens: int | None
    effort: str | None
    reasons: bool
    sampling: dict[str, Any]


def fit(request: Request, traits: Traits) -> Fitted:
    settings = request.settings
    effort = settings.reasoning if traits.reasoning is not False and settings.reasoning in traits.efforts else None
    reasons = traits.reasons_by_default if effort is None else effort != "none"
    rejected = traits.rejects + traits.rejects_while_reasoning if reasons else traits.rejects
    tools, choice = _tools(request, traits, rejected)
    may_call = tools and choice != "none"
    constrained = traits.output_schema is not False and (traits.schema_beside_tools or not may_call)
    sampling = {name: getattr(settings, name) for name in ("temperature", "top_p", "seed") if name not in rejected}
    if settings.stop and "stop" not in rejected:
        sampling["stop"] = settings.stop
    limit = settings.max_tokens and min(settings.max_tokens, traits.max_output_tokens or settings.max_tokens)
    return Fitted(tools, choice, request.output_schema if constrained else None, limit, effort, reasons, sampling)


def _tools(request: Request, traits: Traits, rejected: Iterable[str]) -> tuple[tuple[ToolSpec, ...], str | None]:
    tools, choice = request.tools, request.settings.tool_choice
    no_tools = traits.tools is False or (traits.api == "chat" and "chat_tools" in rejected)
    if not tools or (choice == "none" and (no_tools or traits.tool_choice == "absent")):
        return (), None
    if traits.tools is False:
        raise _unsupported(request.model, "call tools", "Remove the tools")
    if no_tools:
        raise _unsupported(request.model, "call tools over Chat Completions while it reasons", 'Set api = "responses"')
    if choice in ("auto", "none"):
        return tools, None if choice == "auto" else choice
    if traits.forced_tool_choice is False or traits.tool_choice == "absent":
        raise _unsupported(request.model, "be forced to call a tool", 'Set tool_choice = "auto"')
    if "forced_tool_choice" in rejected:
        remedy = 'Set tool_choice = "auto" or reasoning = "none"'
        raise _unsupported(request.model, "be forced to call a tool while it reasons", remedy)
    if choice != "required":
        if not (named := tuple([tool for tool in tools if tool.name == choice])):
            raise ModelError(
                f"tool_choice is '{choice}', but there is no such tool. Name one, or use auto or required."
            )
        if traits.tool_choice == "unnamed":
            return named, "required"
    return tools, choice


def check_prompt(messages: Sequence[Message], model: str, traits: Traits) -> None:
    """Only the user's newest message fails for an image. Elsewhere a note stands in, so that the session can go on."""
    unanswered = takewhile(lambda message: message.role == "user", reversed(messages))
    for part in next((message.parts for message in unanswered if message.author == "user"), ()):
        if problem := _image_problem(part, traits):
            raise _unsupported(model, problem, "Leave the image out" if traits.images is False else "Scale it down")


def with_image_notes(message: Message, traits: Traits) -> Message:
    def fit(part: Any) -> Any:
        if isinstance(part, ToolResult):
            return part.replace(content=tuple(map(fit, part.content))) if any(map(unfit, part.content)) else part
        return Text(f"[An image is left out: this model cannot {problem}.]") if (problem := unfit(part)) else part

    unfit = partial(_image_problem, traits=traits)
    parts = tuple(map(fit, message.parts))
    return message if parts == message.parts else message.replace(parts=parts)


def _image_problem(part: object, traits: Traits) -> str | None:
    if not isinstance(part, Image):
        return None
    if traits.images is False:
        return "see images"
    if (size := len(part.data.rstrip("=")) * 3 // 4) > traits.max_image_bytes:
        return f"take an image of {size / 10**6:.3g} MB, since its limit is {traits.max_image_bytes / 10**6:.3g} MB"
    return None


def _unsupported(model: str, action: str, remedy: str) -> ModelError:
    return ModelError(f"The model '{model}' cannot {action}. {remedy}, or choose another model.", "unsupported")
