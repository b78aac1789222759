"""The errors that an edit adds, found by checking before and after it."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anyio import to_thread

from seamline import CallNext, Run, Text, ToolCall, ToolError, ToolResult, UnknownOutcome, tool
from seamline_lsp._client import Client
from seamline_lsp._pool import Pool
from seamline_lsp._problems import ERROR, Problem, added
from seamline_lsp._source import Source
from seamline_lsp._withheld import EMPTY_NOTE, without_keys
from seamline_lsp._wording import listing
from seamline_workspace import Files

_UNCHECKED = "[Not checked for new errors. lsp_diagnostics tells why.]"


@dataclass
class Edit:
    """Both checks are steps, so that a pause or a replay keeps what they found."""

    run: Run
    call: ToolCall
    files: Files
    limit: int
    _new: list[Problem] | None = None
    _note: str = ""

    async def perform(self, call_next: CallNext) -> ToolResult:
        before = await self._step("before", self._before)
        result: ToolResult = await call_next()
        if result.is_error or before is None:
            return result

        async def after() -> int | None:
            return None if (new := await self._added(before)) is None else len(new)

        async def new_errors(path: str) -> str:
            """List the errors that an edit has added."""
            errors = listing(await self._added(before) or [], self.limit)
            return without_keys(self.files, errors) + (self._note if errors else "")

        if before is False or (count := await self._step("after", after)) is None:
            return _with_note(result, _UNCHECKED)
        if not count:
            return result
        # A message may quote the file. As a tool's result it passes the masks and guards, which a wrapper's text skips.
        telling = tool(new_errors, name="lsp_diagnostics", effects=("read",), replay="idempotent")
        told = await self.run.call_tool(f"errors {self.call.id}", telling, {"path": self.call.arguments["path"]})
        return result if told.is_error or not told.text else _with_note(result, f"New errors:\n{told.text}")

    async def _step(self, key: str, function: Any) -> Any:
        with suppress(UnknownOutcome):  # a replay of a run that had no such step
            return await self.run.step(f"{key} {self.call.id}", function, replay="idempotent")
        return None

    async def _before(self) -> dict[str, list[list[str]]] | bool | None:
        """The marks of each open file's errors. None for a file that is no server's, and False if its server fails."""
        pool: Pool = self.run.resource
        try:
            path = await self._target()
        except ToolError:
            return None
        if not pool.serving(path):
            return None
        try:
            found = await self._errors(path)
        except ToolError:
            return False
        if found.get(self.files.name(path), []) is None:  # its old errors would pass for new
            return False
        marks = {name: [error.marks for error in errors] for name, errors in found.items() if errors is not None}
        return {self.files.name(path): [], **marks}

    async def _added(self, before: dict[str, list[list[str]]]) -> list[Problem] | None:
        if self._new is None:
            with suppress(ToolError):
                found = await self._errors(path := await self._target())
                if found.get(self.files.name(path)) is not None:
                    self._new = [
                        new for name in found if name in before for new in added(before[name], found[name] or [])
                    ]
        return self._new

    async def _target(self) -> Path:
        return await to_thread.run_sync(self.files.locate, self.call.arguments["path"])

    async def _errors(self, path: Path) -> dict[str, list[Problem] | None]:
        """Those of the file if it exists, and then of the others that are open, which may depend on it."""

        async def work(client: Client) -> dict[str, list[Problem] | None]:
            if await to_thread.run_sync(path.exists):
                client.show(await to_thread.run_sync(Source.read, self.files, path))
            self._note = EMPTY_NOTE if client.has_empty_stand_ins else ""
            found = {one.name: await client.problems(one, trust_silence=True) for one in reversed(client.sources)}
            return {name: some and [one for one in some if one.severity == ERROR] for name, some in found.items()}

        pool: Pool = self.run.resource
        return await pool.use(self.files, path, work)


def _with_note(result: ToolResult, note: str) -> ToolResult:
    return result.replace(content=(*result.content, Text(note)))
