"""What a command sees of the user's files, as a list of mounts that either executor can make."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from seamline_sandbox._paths import within
from seamline_sandbox._placeholders import occupied

# What stands for a hidden folder can be listed, and shows this one name, but cannot be entered. If it could, git would
# take the files in it for deleted.
HIDDEN_NOTE = "hidden-by-the-sandbox"
HIDDEN_MODE = 0o444


@dataclass(frozen=True)
class Mount:
    path: Path
    access: Literal["write", "read", "none"]
    source: Path
    is_pin: bool = False
    """It gives no new access. It is there because a mount point cannot be renamed or removed."""


@dataclass(frozen=True)
class Layout:
    readable: Sequence[Path]
    writable: Sequence[Path]
    reveal: Sequence[str]
    agent_folders: Sequence[Path]


class View:
    """Starts with the areas that a command sees, and is then told what to guard in them, outermost first."""

    def __init__(self, areas: Sequence[Mount], stand_ins: Mapping[Path, bytes], stack: ExitStack) -> None:
        self._areas, self._stand_ins, self._stack = areas, stand_ins, stack
        self._mounts = {area.path: area for area in areas}
        self.placeholders: list[Path] = []
        """They last as long as the stack."""

    @property
    def mounts(self) -> list[Mount]:
        """Outermost first."""
        return sorted(self._mounts.values(), key=lambda mount: mount.path.parts)

    def guard(self, path: Path, hide: bool) -> None:
        for area in self._areas:
            if within(path, area.source):
                self._guard_in(area, path, hide)

    def replace(self, path: Path, copy: Path) -> None:
        """Show a copy in place of a file, wherever that can be read."""
        for area in self._areas:
            if within(path, area.source):
                inside = area.path / path.relative_to(area.source)
                nearest = next(self._mounts[each] for each in (inside, *inside.parents) if each in self._mounts)
                if nearest.access == "read":
                    self._mounts[inside] = Mount(inside, "read", copy)

    def _guard_in(self, area: Mount, path: Path, hide: bool) -> None:
        """Each folder on the way is pinned, or a command could move it away with the path inside."""
        source, inside = area.source, area.path
        access = self._mounts[inside].access
        for part in path.parts[len(area.source.parts) :]:
            if access == "none" or (access == "read" and not (hide and os.path.lexists(path))):
                return
            source, inside = source / part, inside / part
            if access == "write" and self._stack.enter_context(occupied(source, self._stand_ins.get(source))):
                self.placeholders.append(source)
                self._mounts[inside] = Mount(inside, "read", source)
            if not os.path.lexists(source):
                return  # its folder is not the user's to change
            if inside in self._mounts:
                access = self._mounts[inside].access
            elif access == "write":
                self._mounts[inside] = Mount(inside, "write", source, is_pin=True)
            if source != path and not source.is_dir():  # a file stands where a folder would
                hide = False
                break
        # A placeholder has nothing to hide, unless a command has given its mode to a folder of the user's.
        if access != "none":
            is_empty = source in self.placeholders and not (source.is_dir() and os.listdir(source))
            self._mounts[inside] = Mount(inside, "none" if hide and not is_empty else "read", source)
