"""The boundary. A path is resolved, judged by its target, and then opened without following any link.

A link that appears between the judging and the opening therefore fails the call, and cannot redirect it.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from seamline import ToolError, suggest
from seamline_workspace._names import parse, show
from seamline_workspace._near_misses import first_difference, folded

MAX_PATH = 4096
_MAX_COMPARED = 2000
# Without O_NONBLOCK, opening a named pipe waits for a writer. The plugin refuses to start where these are missing.
READ = os.O_RDONLY | sum(getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_NOCTTY"))


@dataclass(frozen=True)
class Place:
    """A path as the model gave it, and the absolute path that it leads to."""

    given: str
    target: Path

    def __str__(self) -> str:
        return f"'{show(self.given)}'"


@dataclass(frozen=True)
class Root:
    """A folder, by its resolved path."""

    path: Path

    def locate(self, path: str) -> Place:
        """Where a path leads. It need not exist, and may be outside."""
        if len(path) > MAX_PATH:
            raise ToolError(f"The path is longer than {MAX_PATH} characters. Give a shorter one.")
        try:
            given = parse(path) or "."
            at_home = given.startswith("~/") and not os.path.lexists(self.path / "~")
            return Place(given, Path(os.path.realpath(os.path.expanduser(given) if at_home else self.path / given)))
        except ValueError as error:
            raise ToolError(f"{path!r:.200} is not a valid path. Use one that list_files shows.") from error
        except (OSError, RecursionError) as error:
            raise ToolError(f"The links in {path!r:.200} cannot be followed. Name the file itself.") from error

    def holds(self, target: Path) -> bool:
        return target.is_relative_to(self.path)

    def reaching(self, target: Path) -> "Root":
        """The root from which to open a target that was allowed: this one, or the file system's."""
        return self if self.holds(target) else Root(Path("/"))

    @property
    def label(self) -> str:
        """What goes before a path from this root, for the model to use it."""
        return "/" if self.path == Path("/") else ""

    def parts(self, target: Path) -> tuple[str, ...]:
        return target.relative_to(self.path).parts

    @contextmanager
    def folder(self, parts: tuple[str, ...], create: bool = False) -> Iterator[int]:
        """A descriptor for the folder that these names lead to."""
        descriptor = os.open(self.path, READ | os.O_DIRECTORY)
        try:
            for part in parts:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=descriptor)
                parent, descriptor = descriptor, os.open(part, READ | os.O_DIRECTORY, dir_fd=descriptor)
                os.close(parent)
            yield descriptor
        finally:
            os.close(descriptor)

    @contextmanager
    def file(self, parts: tuple[str, ...]) -> Iterator[int]:
        """A descriptor for the regular file that these names lead to."""
        name = parts[-1] if parts else "."
        with self.folder(parts[:-1]) as folder:
            _require_regular(os.lstat(name, dir_fd=folder))  # merely opening a pipe or a device has effects
            descriptor = os.open(name, READ, dir_fd=folder)
        try:
            _require_regular(os.fstat(descriptor))
            yield descriptor
        finally:
            os.close(descriptor)

    @contextmanager
    def explaining(self, place: Place, verb: str = "read") -> Iterator[None]:
        """Turn the system's errors into ones that tell the model what to do."""
        try:
            yield
        except FileNotFoundError as error:
            hint = self.hint(place.target)
            raise ToolError(f"{place} does not exist. {hint} Call list_files with no path to see the files.") from error
        except IsADirectoryError as error:
            raise ToolError(f"{place} is a folder. Use list_files to see what is in it.") from error
        except OSError as error:
            reason = {
                errno.ELOOP: "it is a link that loops, or that has just changed",
                errno.ENOTDIR: "a part of the path is not a folder",
            }.get(error.errno or 0, str(error.strerror).lower())
            raise ToolError(f"{place} cannot be {verb}: {reason}. Choose another path.") from error

    def hint(self, target: Path) -> str:
        """What a path that does not exist may have meant. Its first missing name is the one to mend."""
        parts = self.parts(target)
        depth = next((i for i in range(len(parts)) if not os.path.lexists(self.path.joinpath(*parts[: i + 1]))), None)
        names = []
        if depth is not None:
            with suppress(OSError), self.folder(parts[:depth]) as folder:
                names = sorted(os.listdir(folder))[:_MAX_COMPARED]
        if depth is None or not names:
            return "Use list_files to see what does."
        given, prefix = parts[depth], self.label + "".join(f"{show(part)}/" for part in parts[:depth])
        alike = [name for name in names if folded(name) == folded(given)]
        if alike:
            meant = "/".join([prefix + show(alike[0]), *map(show, parts[depth + 1 :])])
            return f"{suggest(meant, [meant])} {first_difference(alike[0], given)}"
        where = f"In {prefix} there is no '{show(given)}'. " if prefix else ""
        return where + suggest(show(given), map(show, names))


def _require_regular(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        code = {stat.S_IFDIR: errno.EISDIR, stat.S_IFLNK: errno.ELOOP}.get(stat.S_IFMT(status.st_mode), errno.EINVAL)
        raise OSError(code, "it is a pipe, socket or device, not a regular file")
