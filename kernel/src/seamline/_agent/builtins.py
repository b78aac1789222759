"""The built-in plugin "agent": `Agent`'s own `instructions=`, `tools=` and model object, as hooks like any other."""

from __future__ import annotations

import inspect
import re
from typing import Any

from pydantic import Field

from seamline._engine.run import Run
from seamline._seams.markers import hookimpl
from seamline._seams.plugin import Plugin
from seamline._seams.tasks import resolved
from seamline._values.errors import ModelError
from seamline._values.models import Provider
from seamline._values.verdicts import Continue, Turn

MAX_NON_ANSWERS = 2

# The ways in which models write a call when their server fails to take it for one.
_CALL_AS_TEXT = re.compile(r"<(tool_call|function_calls?|\|python_tag\|)>|<function=|\[TOOL_CALLS\]")
_CALL_AT_END = re.compile(r"</(tool_call|function_calls?|function)>\Z")


class AgentParts(Plugin):
    """The agent's own instructions, tools and provider. It also asks again after a reply that is no answer."""

    prompt: tuple[Any, ...]
    functions: tuple[Any, ...] = Field(exclude=True)
    providers: dict[str, Any] = Field(exclude=True)

    @hookimpl(when=lambda self: self.providers)
    def models(self) -> dict[str, Provider]:
        return self.providers

    @hookimpl(when=lambda self: self.prompt)
    async def instructions(self, run: Run) -> str:
        texts = []
        for part in self.prompt:
            if callable(part):
                takes_run = inspect.signature(part).parameters
                part = await resolved(part(run) if takes_run else part())
            texts.append(part)
        return "\n\n".join(filter(None, texts))

    @hookimpl(when=lambda self: self.functions)
    def tools(self) -> tuple[Any, ...]:
        return self.functions

    @hookimpl
    def turn_end(self, run: Run, turn: Turn) -> Continue | None:
        problem = None if turn.results else why_no_answer(run, turn.message.text)
        if problem is None:
            run.state.pop("non_answers", None)
            return None
        if not may_ask_again(run, "non_answers", MAX_NON_ANSWERS):
            raise ModelError(f"The model gives no answer: its reply {problem}. Resume to try again.", "protocol")
        return Continue(f"Your reply {problem}. Give your answer, or call a tool through the tool interface.")


def after_reasoning(text: str) -> str:
    """A reply without the reasoning that some servers leave in its text."""
    text = text.rpartition("</think>")[2].strip()
    return "" if text.startswith("<think>") else text


def why_no_answer(run: Run, text: str) -> str | None:
    """What is wrong with the text of a reply that has no calls, or None if it can pass for an answer."""
    text = after_reasoning(text)
    if not text:
        return "had no text"
    ends_on_call = _CALL_AT_END.search(text) and any(tool.name in text for tool in run.tools)
    if _CALL_AS_TEXT.match(text) or ends_on_call:
        return "had a tool call written as text, which was not run"
    return None


def may_ask_again(run: Run, counter: str, limit: int) -> bool:
    """Count a bad reply. False once there have been more than `limit`."""
    run.state[counter] = run.state.get(counter, 0) + 1
    if run.state[counter] <= limit:
        return True
    run.state[counter] = -1  # a resumed run counts this reply once more, and must then get to ask
    return False
