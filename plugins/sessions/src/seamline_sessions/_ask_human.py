"""The tool that lets a model ask a person."""

from __future__ import annotations

from typing import Any

from pydantic import Field

from seamline import Plugin, Run, Tool, ToolError, hookimpl, tool


class AskHuman(Plugin):
    """Offer `ask_human`, which waits for a person's answer and pauses the run if nobody is there."""

    expires_in: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """Seconds after which an unanswered question counts as refused."""

    @hookimpl
    def tools(self) -> list[Tool[..., Any]]:
        @tool(effects=(), replay="idempotent")
        async def ask_human(run: Run, question: str) -> str:
            """Ask the user a question and wait for the answer. Use it only when you cannot go on without one."""
            if not question.strip():
                raise ToolError("The question is empty. Say what you need to know.")
            answer = await run.ask("question", question, expires_in=self.expires_in)
            if not isinstance(answer.value, str):
                raise ToolError(f"No answer was given. {answer.reason}".strip())
            return answer.value if answer.value.strip() else "(The answer was empty.)"

        return [ask_human]
