"""The tool that lets a model ask a person."""

from __future__ import annotations

from typing import Any, ClassVar

from pydantic import Field

from seamline import Plugin, Run, Tool, ToolError, hookimpl
from seamline_sessions._seams import ErasureSeams


class AskHuman(Plugin):
    """Offer `ask_human`, which waits for a person's answer and pauses the run if nobody is there."""

    seams: ClassVar[type | None] = ErasureSeams

    expires_in: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """Seconds after which an unanswered question counts as refused."""
    choices: bool = False
    """Whether the model may offer answers to choose from."""

    @hookimpl
    def tools(self) -> list[Tool[..., Any]]:
        async def ask_human(run: Run, question: str) -> str:
            """Ask the user a question and wait for the answer. Use it only when you cannot go on without one."""
            return await self._ask(run, question, ())

        async def with_choices(run: Run, question: str, choices: tuple[str, ...] = ()) -> str:
            """Ask the user a question and wait for the answer. Use it only when you cannot go on without one.

            Args:
                choices: The only answers allowed. Leave it out for free text.
            """
            return await self._ask(run, question, tuple(dict.fromkeys(filter(str.strip, choices))))

        return [Tool(with_choices if self.choices else ask_human, name="ask_human", effects=(), replay="idempotent")]

    async def _ask(self, run: Run, question: str, choices: tuple[str, ...]) -> str:
        if not question.strip():
            raise ToolError("The question is empty. Say what you need to know.")
        answer = await run.ask("question", question, choices=choices, expires_in=self.expires_in)
        if not isinstance(answer.value, str):
            raise ToolError(f"No answer was given. {answer.reason}".strip())
        return answer.value if answer.value.strip() else "(The answer was empty.)"
