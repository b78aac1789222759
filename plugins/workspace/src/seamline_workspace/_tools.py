"""The file tools as the model sees them. Their docstrings are its documentation, kept short for small models."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NotRequired

from anyio import to_thread
from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

from seamline import Ask, Deny, Image, Run, Text, ToolError, ToolResult
from seamline_workspace._approvals import fingerprint, question_noted, was_approved
from seamline_workspace._instructions import notes_below, untold
from seamline_workspace._knowledge import ignorance, note_change, note_read
from seamline_workspace._listing import list_names
from seamline_workspace._names import show
from seamline_workspace._policy import Access, Policy, strictest
from seamline_workspace._reading import Lines, read
from seamline_workspace._root import Place, Root
from seamline_workspace._searching import Query, search
from seamline_workspace._secrets import is_secret
from seamline_workspace._shell import Jobs
from seamline_workspace._withholding import Withholder
from seamline_workspace._writing import ONE_AT_A_TIME, Original

ACCESS: dict[str, Access] = {
    "read_file": "read",
    "list_files": "browse",
    "search_files": "browse",
    "write_file": "write",
    "edit_file": "write",
}


@with_config(ConfigDict(extra="forbid"))
class Edit(TypedDict):
    old: str
    new: str
    replace_all: NotRequired[bool]


class FileTools:
    """One run's tools. Each judges its path again as it opens it, since the disk may have changed after the gate.

    They use the disk in a thread, and change the session's state on the event loop, where the kernel stores it.
    """

    def __init__(
        self,
        root: Root,
        policies: Callable[[], list[Policy]],
        withholder: Callable[[], Awaitable[Withholder]],
        *,
        writable: bool,
        confined: bool,
        agents_md: bool,
    ) -> None:
        self._root, self._policies, self._withholder = root, policies, withholder
        self._writable, self._confined, self._agents_md = writable, confined, agents_md

    async def simple_read(self, run: Run, path: str, start_line: int = 1, end_line: int = 0) -> ToolResult:
        """Read a file.

        Args:
            path: The file's path.
            start_line: First line to read.
            end_line: Last line to read, or 0 for all.
        """
        return await self.read_file(run, path, start_line, end_line)

    async def read_file(
        self, run: Run, path: str, start_line: int = 1, end_line: int = 0, line_numbers: bool = False
    ) -> ToolResult:
        """Read a file.

        Args:
            path: The file's path.
            start_line: First line to read.
            end_line: Last line to read, or 0 for all.
            line_numbers: Put each line's number and a tab before it. They are not part of the file.
        """
        withhold = await self._withholder()

        def work() -> tuple[list[str | Image], Original | None]:
            with self._entering(run, "read", path) as (root, place):
                # Taken before the text, so that a save in between makes the version stale and not wrongly fresh.
                original = None
                if self._writable:
                    with suppress(ToolError):  # what is too large to write needs no record
                        original = Original.of(root, place)
                # A person has agreed that the model may learn what a secret file holds.
                masking = None if is_secret(place) else withhold
                return read(
                    root, place, replace(Lines.asked(start_line, end_line), numbered=line_numbers), masking
                ), original

        parts, original = await to_thread.run_sync(work)
        if original:
            note_read(run, original, parts[0])
        result = ToolResult(tuple(Text(part) if isinstance(part, str) else part for part in parts))
        return await self.with_notes(run, result, [path])

    async def list_files(self, run: Run, path: str = ".") -> ToolResult:
        """List the names of files.

        Args:
            path: A folder, or a glob such as *.py.
        """

        def work() -> str:
            with self._entering(run, "browse", path) as (root, place):
                return list_names(root, place)

        return ToolResult.of(await to_thread.run_sync(work))

    async def simple_search(self, run: Run, pattern: str, path: str = ".") -> ToolResult:
        """Find the lines in files that match a pattern.

        Args:
            pattern: Text or a regular expression.
            path: A folder, file or glob to search.
        """
        return await self.search_files(run, pattern, path)

    async def search_files(
        self, run: Run, pattern: str, path: str = ".", glob: str = "", context: int = 0
    ) -> ToolResult:
        """Find the lines in files that match a pattern.

        Args:
            pattern: Text or a regular expression.
            path: A folder, file or glob to search.
            glob: Search only files that match this, such as *.py or *.{ts,tsx}. A leading ! leaves them out.
            context: Lines to show before and after each match.
        """
        policies, withhold = self._policies(), await self._withholder()

        def closed(folder: Path, names: list[str]) -> set[str]:
            return {name for policy in policies for name in policy.withheld(folder, names)}

        def work() -> str:
            with self._entering(run, "browse", path) as (root, place):
                return search(root, place, Query(pattern, glob, context), closed, withhold)

        return await self.with_notes(run, ToolResult.of(await to_thread.run_sync(work)), [path])

    async def write_file(self, run: Run, path: str, content: str) -> ToolResult:
        """Create a file, or replace all that it holds.

        Args:
            path: The file's path. Missing folders are made.
            content: The whole text.
        """
        return await self._change(run, path, content=content)

    async def edit_file(
        self,
        run: Run,
        path: str,
        old: str = "",
        new: str | None = None,
        replace_all: bool = False,
        edits: Sequence[Edit] = (),
    ) -> ToolResult:
        """Replace a piece of text in a file, or several.

        Args:
            path: The file's path.
            old: The exact text to replace, with enough around it to occur only once.
            new: The text to put in its place.
            replace_all: Replace every occurrence.
            edits: Several replacements, in place of old and new. They are made in order, and all or none.
        """
        return await self._change(run, path, old=old, new=new, replace_all=replace_all, edits=edits)

    async def with_notes(self, run: Run, result: ToolResult, paths: list[str]) -> ToolResult:
        """The result, followed by each AGENTS.md that governs one of these paths and is new to the model."""
        if not self._agents_md or not run.turns:
            return result
        withhold = await self._withholder()

        def work() -> dict[str, str]:
            targets = []
            for path in paths:
                with suppress(ToolError):
                    targets.append(self._root.locate(path).target)
            return notes_below(targets, self._policies(), withhold)

        news = untold(run, await to_thread.run_sync(work))
        if not news:
            return result
        reply = next(message for message in reversed(run.messages) if message.role == "assistant")
        if any(call.id == run.call_id for call in reply.calls):
            return result.replace(content=(*result.content, *map(Text, news)))
        run.add_message("\n\n".join(news))  # the result goes to other code, which would take the notes for the file's
        return result

    async def _change(self, run: Run, path: str, **arguments: Any) -> ToolResult:
        withhold, replacing = await self._withholder(), "content" in arguments
        if self._confined and await to_thread.run_sync(self._is_guarded, path):
            # A sandbox cannot tell who made a guarded file while a command ran, and would take it for the command's.
            jobs: Jobs = run.resource
            await jobs.stop(run, "Stopped, since a protected file was changed")

        def work() -> tuple[Original, bytes, str, bool]:
            root, place, asks = self._judge("write", path)
            with ONE_AT_A_TIME:
                original = Original.of(root, place)
                if asks and not was_approved(run, original.fingerprint):
                    raise ToolError(f"{place} has changed, and this change was not approved. Read it again first.")
                data, summary = original.changed(arguments, withhold)
                unknown = ignorance(run, original)
                # This workspace's own gate has checked the version that it asked about.
                if replacing and unknown and question_noted(run, run.call_id) != original.fingerprint:
                    raise unknown
                original.replace(data)
            return original, data, summary, replacing or (run.turns > 0 and not unknown)

        original, data, summary, known = await to_thread.run_sync(work)
        note_change(run, original, original.holding(data).fingerprint, known)
        diff = await to_thread.run_sync(partial(original.diff, data, withhold, name=show(original.place.given)))
        change = {"diff": diff, "call_id": run.call_id}
        run.record("changed", change)  # for a front end that shows the session again later
        run.emit("changed", change)
        return await self.with_notes(run, ToolResult.of(summary), [path])

    def _is_guarded(self, path: str) -> bool:
        target = self._root.locate(path).target
        return any(policy.unwritable(target.parent, [target.name]) for policy in self._policies())

    @contextmanager
    def _entering(self, run: Run, access: Access, path: str) -> Iterator[tuple[Root, Place]]:
        root, place, asks = self._judge(access, path)
        if asks and not was_approved(run, fingerprint(place)):
            raise ToolError(f"{place} now leads to a file that was not approved. Call the tool again to ask.")
        with root.explaining(place):
            yield root, place

    def _judge(self, access: Access, path: str) -> tuple[Root, Place, bool]:
        """Where to open the path from, where it leads, and whether that takes an approval."""
        place = self._root.locate(path)
        verdict = strictest(policy.on_file(access, place) for policy in self._policies())
        if isinstance(verdict, Deny):
            raise ToolError(verdict.reason)
        return self._root.reaching(place.target), place, isinstance(verdict, Ask)
