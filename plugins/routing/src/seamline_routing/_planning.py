"""The planner's turn: a forced call, so that a plan can never be taken for the answer."""

from __future__ import annotations

from seamline import ModelError, Request, Run, tool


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
