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
from seamline_lsp._withheld import EMPTY_NOTE, without_keys
from seamline_lsp._wording import completion_lines, hover_text, listing
from seamline_workspace import Files

_Work = Callable[[Client, Files, Source], Awaitable[str]]
_Question = Callable[[Client, Files, dict[str, Any]], Awaitable[str]]


@dataclass
class CodeTools:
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
            text = await to_thread.run_sync(describe, files, found, self.limit)
            if text and client.has_stand_ins:
                text += "\n[Files that the workspace does not let you read were not searched.]"
            return text

        return await self._about(run, path, symbol, line, question, "references to")

    async def lsp_hover(self, run: Run, path: str, symbol: str, line: int = 0) -> str:
        """Get a name's type, signature and documentation.

        Args:
            path: A file that has the name.
            symbol: The name as written there.
            line: Its line, or 0 for the first use.
        """

        async def question(client: Client, files: Files, at: dict[str, Any]) -> str:
            is_defined = await _refuse_guarded(client, files, at)
            text = hover_text(await client.ask("hover", at))
            return text + _perhaps_withheld(client) if text and not is_defined else text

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
            if not problems:
                return f"No problems in '{source.name}'."
            return listing(problems, self.limit) + (EMPTY_NOTE if client.has_empty_stand_ins else "")

        return await self._with(run, path, work)

    async def _about(self, run: Run, path: str, symbol: str, line: int, question: _Question, what: str) -> str:
        async def work(client: Client, files: Files, source: Source) -> str:
            for row, column in source.find(symbol, line):  # the first may be in a comment
                if answer := await question(client, files, source.at(row, column)):
                    moved = line > 0 and line != row + 1
                    return answer + (f"\n[{symbol!r} is not on line {line}. This is for line {row + 1}.]" * moved)
            nothing = f"The language server has no {what} {symbol!r}. Give another line, or use search_files."
            return nothing + _perhaps_withheld(client)

        return await self._with(run, path, work)

    async def _with(self, run: Run, path: str, work: _Work) -> str:
        pool: Pool = run.resource
        files: Files = await run.seams.workspace_files()
        source = await to_thread.run_sync(Source.read, files, path)

        async def shown(client: Client) -> str:
            client.show(source)
            return await work(client, files, source)

        return without_keys(files, await pool.use(files, source.path, shown))


async def _refuse_guarded(client: Client, files: Files, at: dict[str, Any]) -> bool:
    """A name's type and documentation quote the file that defines it. Gives whether the server knows that file."""
    if not client.can("definition"):
        return False
    found = locations_in(await client.ask("definition", at))
    if await to_thread.run_sync(any_guarded, files, found):
        raise ToolError("That is defined in a file that the workspace does not let you read.")
    return bool(found)


def _perhaps_withheld(client: Client) -> str:
    if not client.has_stand_ins:
        return ""
    return "\n[It may be defined in a file that the workspace does not let you read.]"
