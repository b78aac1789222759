"""The file tools as the model sees them. Their docstrings are its documentation, kept short for small models."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from seamline import Ask, Deny, Image, Run, ToolError
from seamline_workspace._approvals import fingerprint, was_approved
from seamline_workspace._listing import list_names
from seamline_workspace._policy import Access, Policy, strictest
from seamline_workspace._reading import read
from seamline_workspace._root import Place, Root
from seamline_workspace._searching import search
from seamline_workspace._writing import ONE_AT_A_TIME, Original

ACCESS: dict[str, Access] = {
    "read_file": "read",
    "list_files": "browse",
    "search_files": "browse",
    "write_file": "write",
    "edit_file": "write",
}


class FileTools:
    """One run's tools. Each judges its path again as it opens it, since the disk may have changed after the gate."""

    def __init__(self, root: Root, policies: Callable[[], list[Policy]]) -> None:
        self._root, self._policies = root, policies

    def read_file(self, run: Run, path: str, start_line: int = 1, end_line: int = 0) -> str | Image:
        """Read a file.

        Args:
            path: The file's path.
            start_line: First line to read.
            end_line: Last line to read, or 0 for all.
        """
        with self._entering(run, "read", path) as (root, place):
            return read(root, place, start_line, end_line if end_line > 0 else None)

    def list_files(self, run: Run, path: str = ".") -> str:
        """List the names of files.

        Args:
            path: A folder, or a glob such as *.py.
        """
        with self._entering(run, "browse", path) as (root, place):
            return list_names(root, place)

    def search_files(self, run: Run, pattern: str, path: str = ".") -> str:
        """Find the lines in files that match a pattern.

        Args:
            pattern: Text or a regular expression.
            path: A folder, file or glob to search.
        """
        policies = self._policies()

        def withheld(folder: Path, names: list[str]) -> set[str]:
            return {name for policy in policies for name in policy.withheld(folder, names)}

        with self._entering(run, "browse", path) as (root, place):
            return search(root, place, pattern, withheld)

    def write_file(self, run: Run, path: str, content: str) -> str:
        """Create a file, or replace all that it holds.

        Args:
            path: The file's path. Missing folders are made.
            content: The whole text.
        """
        return self._change(run, path, content=content)

    def edit_file(self, run: Run, path: str, old: str, new: str, replace_all: bool = False) -> str:
        """Replace a piece of text in a file.

        Args:
            path: The file's path.
            old: The exact text to replace, with enough around it to occur only once.
            new: The text to put in its place.
            replace_all: Replace every occurrence.
        """
        return self._change(run, path, old=old, new=new, replace_all=replace_all)

    def _change(self, run: Run, path: str, **arguments: Any) -> str:
        root, place, asks = self._judge("write", path)
        with ONE_AT_A_TIME:
            original = Original.of(root, place)
            if asks and not was_approved(run, original.fingerprint):
                raise ToolError(f"{place} has changed, and this change was not approved. Call the tool again to ask.")
            data, summary = original.changed(arguments)
            original.replace(data)
        return summary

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
