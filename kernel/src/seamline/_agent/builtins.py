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
_HOW_TO_REPLY = "If you need a tool, call it now, in exactly the format that you were given for calls. If not, answer."

# The ways in which models write a call when their server fails to take it for one.
_CALL_MARK = re.compile(r"<(tool_call|function_calls?|\|python_tag\||\|channel\|)>|<function=|\[TOOL_CALLS\]")
_CALL_AS_JSON = re.compile(r'\{\s*"name":\s*"([\w-]+)",\s*"(arguments|parameters)":.*\}', re.DOTALL)
_REASONING = re.compile(r".*</think(ing)?>|\s*<think(ing)?>.*", re.DOTALL)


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
        return Continue(f"Your reply {problem}. {_HOW_TO_REPLY}")


def after_reasoning(text: str) -> str:
    """A reply without the reasoning that some servers leave in its text."""
    reasoning = _REASONING.match(text)
    return text[reasoning.end() if reasoning else 0 :].strip()


def why_no_answer(run: Run, text: str) -> str | None:
    """What is wrong with the text of a reply that has no calls, or None if it can pass for an answer."""
    text = after_reasoning(text)
    if not text:
        return "had no text"
    text = re.sub(r"\A```\w*|```\Z", "", text).strip()
    names = {tool.name for tool in run.tools}
    mark = _CALL_MARK.search(text)
    bare = _CALL_AS_JSON.fullmatch(text)
    # After prose, a mark counts only if the reply ends on a call to one of the tools. An answer may well speak of one.
    ends_on_call = mark and text.endswith((">", "}", "]")) and any(name in text[mark.start() :] for name in names)
    if (mark and mark.start() == 0) or ends_on_call or (bare and bare[1] in names):
        return "had a tool call written as text, which was not run"
    return None


def may_ask_again(run: Run, counter: str, limit: int) -> bool:
    """Count a bad reply. False once there have been more than `limit`."""
    run.state[counter] = run.state.get(counter, 0) + 1
    if run.state[counter] <= limit:
        return True
    run.state[counter] = -1  # a resumed run counts this reply once more, and must then get to ask
    return False
