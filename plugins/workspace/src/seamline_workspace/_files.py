"""The workspace's files, for other plugins."""

import os
from collections.abc import Hashable
from pathlib import Path

from seamline import Deny, ToolError
from seamline_workspace._names import show
from seamline_workspace._policy import Policy, strictest
from seamline_workspace._root import Place, Root
from seamline_workspace._withholding import Withholder


class Files:
    """What a run may read without asking, by its workspace and its ancestors'. The seam `workspace_files` gives one.

    A `str` is a path as the model writes it, and a `Path` is literal. The methods block, so call them in a thread.
    """

    def __init__(self, root: Root, policies: list[Policy], withhold: Withholder) -> None:
        self._root, self._policies, self._withhold = root, policies, withhold
        self.root = root.path

    @property
    def rules(self) -> Hashable:
        """Equal for two runs that have the same rules, so that what was worked out for one can serve the other."""
        return tuple((policy.root.path, policy.read, policy.write) for policy in self._policies)

    def locate(self, path: str | Path) -> Path:
        """Where a path leads. It need not exist. Raises `ToolError` if `read_file` would refuse it, or ask."""
        return self._allowed(path).target

    def read(self, path: str | Path, max_bytes: int) -> bytes:
        """A whole regular file. Raises `ToolError` as `locate` does, and if it is unreadable or larger."""
        place = self._allowed(path)
        root = self._root.reaching(place.target)
        with root.explaining(place), root.file(root.parts(place.target)) as descriptor:
            if (size := os.fstat(descriptor).st_size) > max_bytes:
                raise ToolError(f"{place} has {size:,} bytes, and the limit here is {max_bytes:,}. Use read_file.")
            return os.read(descriptor, size)

    def name(self, target: Path) -> str:
        """A resolved path as the model should see it, and may give it back."""
        return show(str(target.relative_to(self.root) if self._root.holds(target) else target))

    def withhold(self, text: str) -> str:
        """The text with a mark in place of each key. Pass through it whatever the model is shown of a file."""
        return self._withhold(text)

    def unreadable(self, folder: Path, names: list[str]) -> set[str]:
        """Those of a folder's files and folders that a `read` rule denies or asks about. See also `secrets_among`."""
        return {name for policy in self._policies for name in policy.unreadable(folder, names)}

    def unwritable(self, folder: Path, names: list[str]) -> set[str]:
        """Those that are protected, or that a `write` rule denies or asks about. They need not exist."""
        return {name for policy in self._policies for name in policy.unwritable(folder, names)}

    def under_write_rule(self, folder: Path, names: list[str]) -> set[str]:
        """Those of the `unwritable` ones that a rule covers."""
        return {name for policy in self._policies for name in policy.under_write_rule(folder, names)}

    def _allowed(self, path: str | Path) -> Place:
        place = self._root.locate(path if isinstance(path, str) else show(str(path)))
        if verdict := strictest(policy.on_file("read", place) for policy in self._policies):
            raise ToolError(verdict.reason + ("" if isinstance(verdict, Deny) else " Only read_file can ask for it."))
        return place
