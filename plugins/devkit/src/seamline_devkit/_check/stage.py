"""An agent around the plugin, with a scripted model and one harmless tool. No other model or tool can run in it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
from uuid import uuid4

from pydantic import Field

from seamline import (
    Agent,
    CallNext,
    Deny,
    Plugin,
    Question,
    Request,
    Run,
    RunResult,
    Stream,
    Tool,
    ToolCall,
    hookimpl,
    tool,
)
from seamline.testing import ScriptedModel, call, say

TOOL, MAX_PAUSES = "check_probe", 20


class Stage:
    """A run makes two calls to the probe, of which the second asks a question, and then answers."""

    def __init__(self, plugins: list[Plugin], folder: Path, deps: Any, *, pausing: bool = False) -> None:
        self.pausing, self.pauses, self._deps = pausing, 0, deps
        self.building = False
        """Whether a request is being put together: from collecting its tools until it leaves for the model."""
        self.on_model: Callable[[], Awaitable[None]] | None = None
        self.on_tool: Callable[[], Awaitable[None]] | None = None
        self.model, self._probe = ScriptedModel(self._reply), CheckProbe(stage=self)
        self.agent: Agent[Any] = Agent(self.model, plugins=[*plugins, self._probe], folder=folder, max_turns=12)
        self._scripts: dict[str, list[Any]] = {}

    async def _reply(self, request: Request) -> Any:
        if request.purpose != "turn" or not (script := self._scripts.get(request.session_id)):
            return "Done."
        if self.on_model:
            await self.on_model()
        return script.pop(0)

    def start(
        self, word: str, session: str | None = None, prompt: Any = None, script: Any = None, **options: Any
    ) -> Stream[Any]:
        session = session or uuid4().hex
        self._scripts[session] = script or script_for(word)
        return self.agent.stream(prompt or f"Please look at {word}.", session_id=session, deps=self._deps, **options)

    async def play(self, word: str, session: str | None = None, **options: Any) -> RunResult[Any]:
        async with self.start(word, session, **options) as stream:
            return await stream.wait()

    async def resume(self, paused: RunResult[Any], plugins: list[Plugin]) -> RunResult[Any]:
        """With new instances, as another process would have."""
        self.agent, self.pauses = self.agent.clone(plugins=[*plugins, self._probe]), self.pauses + 1
        answers = {question.id: agree(question) for question in paused.questions}
        async with self.agent.resume_stream(paused.run_id, answers, deps=self._deps) as stream:
            return await stream.wait()

    def turns(self, session: str) -> list[Request]:
        return [r for r in self.model.requests if r.session_id == session and r.purpose == "turn"]


def script_for(word: str) -> list[Any]:
    return [call(TOOL, note=word, ask=False), call(TOOL, note=word, ask=True), f"Saw {word}."]


def agree(question: Question) -> bool | str:
    if question.kind == "approval":
        return True
    return question.choices[0] if question.choices else "yes"


class CheckProbe(Plugin):
    stage: Any = Field(exclude=True)

    @hookimpl(tryfirst=True)
    def transform_context(self) -> None:
        self.stage.building = True

    @hookimpl(specname="wrap_model_call", tryfirst=True)
    async def note_request(self, call_next: CallNext) -> Any:
        self.stage.building = False
        return await call_next()

    @hookimpl(tryfirst=True)
    def tools(self) -> list[Tool[..., Any]]:
        self.stage.building = True

        @tool(name=TOOL, effects=("read",), replay="idempotent")
        async def probe(run: Run, note: str, ask: bool) -> str:
            """Look at a note."""
            if self.stage.on_tool:
                await self.stage.on_tool()
            if ask:
                await run.ask("go-on", "Go on?", approval=True)
            return f"It says {note}."

        return [probe]

    @hookimpl
    def before_tool_call(self, call: ToolCall) -> Deny | None:
        return None if call.name == TOOL else Deny("kernel check runs none of a plugin's tools")

    @hookimpl(trylast=True)
    def answer(self, question: Question) -> bool | str | None:
        return None if self.stage.pausing else agree(question)

    @hookimpl(trylast=True)
    async def wrap_model_call(self, request: Request, call_next: CallNext) -> Any:
        return await call_next(request.replace(model=self.stage.agent.model))

    @hookimpl(specname="wrap_model_call", inherit=True)
    async def answer_for_children(self, run: Run, call_next: CallNext) -> Any:
        """A child has providers of its own, which must not be reached."""
        return await call_next() if run.parent is None else say("Done.")
