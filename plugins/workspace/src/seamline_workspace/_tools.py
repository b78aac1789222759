"""The tools as the model sees them. Their docstrings are its documentation, kept short for small models."""

from collections.abc import Iterator
from contextlib import contextmanager

from seamline import Image, Run, ToolError
from seamline_workspace._approvals import was_approved
from seamline_workspace._listing import list_names
from seamline_workspace._policy import Access, Mode, decide
from seamline_workspace._reading import read
from seamline_workspace._root import Place, Root
from seamline_workspace._searching import search

ACCESS: dict[str, Access] = {"read_file": "read", "list_files": "browse", "search_files": "browse"}


class FileTools:
    """One run's tools. Each judges its path again as it opens it, since the disk may have changed after the gate."""

    def __init__(self, root: Root, mode: Mode) -> None:
        self._root, self._mode = root, mode

    def read_file(self, run: Run, path: str, start_line: int = 1, end_line: int = 0) -> str | Image:
        """Read a file.

        Args:
            path: The file's path.
            start_line: First line to read.
            end_line: Last line to read, or 0 for all.
        """
        with self._entering(run, "read", path) as place:
            return read(self._root, place, start_line, end_line if end_line > 0 else None)

    def list_files(self, run: Run, path: str = ".") -> str:
        """List the names of files.

        Args:
            path: A folder, or a glob such as *.py.
        """
        with self._entering(run, "browse", path) as place:
            return list_names(self._root, place)

    def search_files(self, run: Run, pattern: str, path: str = ".") -> str:
        """Find the lines in files that match a pattern.

        Args:
            pattern: Text or a regular expression.
            path: A folder, file or glob to search.
        """
        with self._entering(run, "browse", path) as place:
            return search(self._root, place, pattern)

    @contextmanager
    def _entering(self, run: Run, access: Access, path: str) -> Iterator[Place]:
        place = self._root.locate(path)
        decision, reason = decide(self._mode, access, self._root, place)
        if decision == "deny":
            raise ToolError(reason)
        if decision == "ask" and not was_approved(run, place):
            raise ToolError(f"{place} now leads to a file that was not approved. Call the tool again to ask.")
        with self._root.explaining(place):
            yield place
