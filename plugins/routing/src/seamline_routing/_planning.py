"""The planner's turn: a forced call, so that a plan can never be taken for the answer."""

from __future__ import annotations

from typing import cast

from seamline import CallNext, ModelError, Request, Response, Run, tool


@tool(effects=(), replay="idempotent")
async def write_plan(steps: list[str]) -> str:
    """Write the plan for the task: short, concrete steps, in order."""
    return "The plan is noted. Carry it out now, step by step."


async def ask_for_plan(run: Run, request: Request, planner: str) -> Request:
    """A model that cannot be forced takes the turn freely."""
    try:
        forcible = (await run.model_info(planner)).forced_tool_choice is not False
    except ModelError:
        forcible = True  # unknown: calling it will tell, and a fallback may answer
    return request.replace(settings=request.settings.replace(tool_choice=write_plan.name if forcible else "auto"))


async def call_planner(call_next: CallNext, request: Request) -> Response:
    """Some models cannot be forced while they reason. If the user chose no effort, one plans without reasoning.

    Where that does not help either, it takes the turn freely.
    """
    settings = request.settings
    if settings.tool_choice != write_plan.name:
        return cast(Response, await call_next(request))
    forced = [request]
    if settings.reasoning is None:
        forced.append(request.replace(settings=settings.replace(reasoning="none")))
    for attempt in forced:
        try:
            return cast(Response, await call_next(attempt))
        except ModelError as error:
            if error.retryable or error.kind not in ("unsupported", "rejected"):
                raise
    return cast(Response, await call_next(request.replace(settings=settings.replace(tool_choice="auto"))))
