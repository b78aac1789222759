"""The plugin: offers `run_code`, and shows the other tools as its functions."""

from __future__ import annotations

from contextvars import ContextVar
from fnmatch import fnmatchcase
from typing import Any

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from seamline import Plugin, Request, Run, Tool, ToolError, ToolResult, hookimpl, tool
from seamline_codemode._functions import MODULES, Function, as_functions
from seamline_codemode._limits import Limits

RUN_CODE = "run_code"

_DESCRIPTION = f"""\
Run a Python script that calls the functions below. You get what it prints, and the value of its last line.
- Await each call. `await asyncio.gather(a(), b())` runs calls side by side, and takes no keywords.
- A function returns text. Use `json.loads` where that is JSON.
- A refused call raises PermissionError, wrong arguments ValueError, and a failed call RuntimeError.
- This is a subset of Python, without files or network. You can import {", ".join(MODULES)}.
- Nothing is kept from one script to the next."""

# The run whose script is making the current call. Another tool that calls tools could lead back to `run_code`.
_calling_run: ContextVar[str | None] = ContextVar("calling_run", default=None)


class CodeMode(Plugin):
    """Let the model call its tools from one sandboxed Python script."""

    direct: tuple[str, ...] = ()
    """Tools that the model goes on calling directly, and not from scripts. `*` is a wildcard."""
    timeout: PositiveFloat = 30
    """The seconds that a script may compute. Waiting for tools and for people does not count."""
    max_sleep: NonNegativeFloat = 60
    """The seconds that a script may sleep, in all."""
    max_memory_mb: PositiveInt = 256
    """The memory that a script may use."""
    max_calls: PositiveInt = 200
    """The calls that a script may make."""
    max_chars: PositiveInt = 30_000
    """Where a script's output is cut."""

    @hookimpl
    def tools(self) -> list[Tool[..., Any]]:
        return [self.run_code]

    # Each inner call has its own effects and replay policy, and may be one that must run alone. The script bounds its
    # own output, and a second cut would drop the error at its end.
    @tool(description=_DESCRIPTION, effects=(), replay="idempotent", pure=True, parallel=False, max_chars=2**62)
    async def run_code(self, run: Run, code: str) -> ToolResult:
        from seamline_codemode._script import Script  # loads Monty, which most commands never need

        if _calling_run.get() == run.id:
            raise ToolError("A script cannot start another script. Put that code in the first one.")
        limits = Limits(
            timeout=self.timeout,
            max_sleep=self.max_sleep,
            max_memory_mb=self.max_memory_mb,
            max_calls=self.max_calls,
            max_chars=self.max_chars,
        )
        token = _calling_run.set(run.id)
        try:
            return await Script(run, code, self._functions(run), limits).run()
        finally:
            _calling_run.reset(token)

    @hookimpl(trylast=True)  # so that a tool which another plugin hides is not listed here
    def transform_context(self, run: Run, request: Request) -> Request | None:
        """Move the tools into the description of `run_code`. The same tools always give the same text."""
        offered = {spec.name: spec for spec in request.tools}
        if RUN_CODE not in offered:
            return None
        stubs = []
        for function in self._functions(run).values():
            name = function.spec.name
            if name in offered:
                stubs.append(function.stub())
                if name != request.settings.tool_choice:  # a provider can force only a tool that it is sent
                    del offered[name]
        description = "\n\n".join([offered[RUN_CODE].description, *stubs])
        offered[RUN_CODE] = offered[RUN_CODE].replace(description=description)
        return request.replace(tools=tuple(offered.values()))

    @hookimpl(optional=True)
    def pass_through_tools(self) -> list[str]:
        """For `secrets`: a script holds only placeholders, and each inner call is judged and filled on its own."""
        return [RUN_CODE]

    def _functions(self, run: Run) -> dict[str, Function]:
        patterns = (RUN_CODE, *self.direct)
        return as_functions([spec for spec in run.tools if not any(fnmatchcase(spec.name, p) for p in patterns)])
