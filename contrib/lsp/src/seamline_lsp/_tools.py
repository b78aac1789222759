"""The tools as the model sees them. Their docstrings are its documentation."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from anyio import to_thread

from seamline import Run, ToolError
from seamline_lsp._client import Client
from seamline_lsp._locations import any_guarded, describe, locations_in
from seamline_lsp._pool import Pool
from seamline_lsp._source import Source
from seamline_lsp._wording import completion_lines, hover_text, listing
from seamline_workspace import Files, Workspace

_Work = Callable[[Client, Files, Source], Awaitable[str]]
_Question = Callable[[Client, Files, dict[str, Any]], Awaitable[str]]


@dataclass
class CodeTools:
    workspace: Workspace
    limit: int

    async def lsp_definition(self, run: Run, path: str, symbol: str, line: int = 0) -> str:
        """Find where a name is defined.

        Args:
            path: A file that uses the name.
            symbol: The name as written there, such as total or order.total.
            line: Its line, or 0 for the first use.
        """

        async def question(client: Client, files: Files, at: dict[str, Any]) -> str:
            found = locations_in(await client.ask("definition", at))
            return await to_thread.run_sync(describe, files, found, self.limit)

        return await self._about(run, path, symbol, line, question, "definition of")

    async def lsp_references(self, run: Run, path: str, symbol: str, line: int = 0) -> str:
        """Find every use of a name in the project.

        Args:
            path: A file that has the name.
            symbol: The name as written there.
            line: Its line, or 0 for the first use.
        """

        async def question(client: Client, files: Files, at: dict[str, Any]) -> str:
            found = locations_in(await client.ask("references", at | {"context": {"includeDeclaration": True}}))
            return await to_thread.run_sync(describe, files, found, self.limit)

        return await self._about(run, path, symbol, line, question, "references to")

    async def lsp_hover(self, run: Run, path: str, symbol: str, line: int = 0) -> str:
        """Get a name's type, signature and documentation.

        Args:
            path: A file that has the name.
            symbol: The name as written there.
            line: Its line, or 0 for the first use.
        """

        async def question(client: Client, files: Files, at: dict[str, Any]) -> str:
            await _refuse_guarded(client, files, at)
            return hover_text(await client.ask("hover", at))

        return await self._about(run, path, symbol, line, question, "information on")

    async def lsp_completions(self, run: Run, path: str, text: str, line: int = 0) -> str:
        """List the names that could follow some text. The file is not changed.

        Args:
            path: The file's path.
            text: What to complete, such as order. or order.to
            line: The line that has the text, or below which it would go. 0 is the file's end.
        """

        async def work(client: Client, files: Files, source: Source) -> str:
            draft, row, column = source.typing(text, line)
            client.show(draft, saved=False)  # the next caller's catching up puts the file's own text back
            for word in re.finditer(r"\w+", text.lstrip()):
                await _refuse_guarded(client, files, draft.at(row, column - len(text.lstrip()) + word.start()))
            found = completion_lines(await client.ask("completion", draft.at(row, column)), text)
            return listing(found, self.limit) or f"The language server has no completions for {text!r}."

        return await self._with(run, path, work)

    async def lsp_diagnostics(self, run: Run, path: str) -> str:
        """List a file's errors and warnings.

        Args:
            path: The file's path.
        """

        async def work(client: Client, files: Files, source: Source) -> str:
            if (problems := await client.problems(source)) is None:
                return (
                    f"The language server has said nothing about '{source.name}'. It may be clean, or not checked yet."
                )
            return listing(problems, self.limit) or f"No problems in '{source.name}'."

        return await self._with(run, path, work)

    async def _about(self, run: Run, path: str, symbol: str, line: int, question: _Question, what: str) -> str:
        async def work(client: Client, files: Files, source: Source) -> str:
            for row, column in source.find(symbol, line):  # the first may be in a comment
                if answer := await question(client, files, source.at(row, column)):
                    moved = line > 0 and line != row + 1
                    return answer + (f"\n[{symbol!r} is not on line {line}. This is for line {row + 1}.]" * moved)
            return f"The language server has no {what} {symbol!r}. Give another line, or use search_files."

        return await self._with(run, path, work)

    async def _with(self, run: Run, path: str, work: _Work) -> str:
        pool: Pool = run.resource
        files = self.workspace.files(run)
        source = await to_thread.run_sync(Source.read, files, path)

        async def shown(client: Client) -> str:
            client.show(source)
            return await work(client, files, source)

        return await pool.use(files, source.path, shown)


async def _refuse_guarded(client: Client, files: Files, at: dict[str, Any]) -> None:
    """A name's type and documentation quote the file that defines it."""
    if client.can("definition"):
        found = locations_in(await client.ask("definition", at))
        if await to_thread.run_sync(any_guarded, files, found):
            raise ToolError("That is defined in a file that the workspace does not let you read.")
