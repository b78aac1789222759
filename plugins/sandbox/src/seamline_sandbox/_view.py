"""What a command sees of the user's files, as a list of mounts that either executor can make."""

import fcntl
import os
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from seamline import ToolError
from seamline_sandbox._secrets import Secrets, without_credentials
from seamline_workspace import Command

MAX_GUARDED = 500
_PLACEHOLDER = stat.S_IFDIR | stat.S_ISVTX | 0o500  # a mode that tells ours from the user's, after a crash too


@dataclass(frozen=True)
class Mount:
    path: Path
    access: Literal["write", "read", "none"]
    source: Path


@dataclass(frozen=True)
class Layout:
    readable: Sequence[Path]
    writable: Sequence[Path]
    reveal: Sequence[str]
    agent_folders: Sequence[Path]


class View:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._secrets = Secrets(layout.reveal)

    def mounts(self, command: Command, stack: ExitStack, programs: Sequence[Path] = ()) -> list[Mount]:
        """The mounts, outermost first. What is made for them lasts as long as `stack`."""
        areas = [Mount(path, "read", Path(os.path.realpath(path))) for path in (*programs, *self.layout.readable)]
        areas += [Mount(path, "write", path.resolve()) for path in (command.root, *self.layout.writable)]
        hidden = {*command.hidden, *self._secrets.under(command.root)}
        if len(hidden) > MAX_GUARDED:
            raise ToolError(
                f"The workspace has over {MAX_GUARDED} files that are named like secrets, too many to hide. "
                "The user can list the harmless ones in sandbox.reveal."
            )
        mounts = {area.path: area for area in areas}
        # A listed folder inside the workspace needs its parents held in place as much as a protected one does.
        nested = [area.source for area in areas if area.access == "read" and within(area.source, command.root)]
        # The workspace leaves these out when they are folders, as they are while another command runs.
        own = [
            folder / name for folder in (command.root, *self.layout.agent_folders) for name in (".env", "agent.toml")
        ]
        held = [path for path in own if _is_placeholder(path) or not os.path.lexists(path)]
        for path in sorted({*hidden, *command.read_only, *nested, *held}):
            for area in areas:
                if within(path, area.source):
                    _guard(path, path in hidden, area, mounts, stack)
        config = command.root / ".git" / "config"
        if config in mounts and mounts[config].access == "read" and config.is_file():
            with open(config, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NOFOLLOW)) as file:
                text = file.read(2**20)
            if (cleaned := without_credentials(text)) != text:
                copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="seamline-")), "config")
                copy.write_bytes(cleaned)
                mounts[config] = Mount(config, "read", copy.resolve())
        return sorted(mounts.values(), key=lambda mount: mount.path.parts)


def within(path: Path | str, folder: Path) -> bool:
    """`is_relative_to`, which is too slow to use on every pair of paths."""
    return f"{path}/".startswith(f"{folder}/")


def _guard(path: Path, hide: bool, area: Mount, mounts: dict[Path, Mount], stack: ExitStack) -> None:
    """Protect a path within one area. Each folder on the way becomes a mount too, as those cannot be renamed."""
    source, inside = area.source, area.path
    access = mounts[inside].access
    for part in path.parts[len(area.source.parts) :]:
        if access == "none" or (access == "read" and not (hide and os.path.lexists(path))):
            return
        source, inside = source / part, inside / part
        if access == "write" and stack.enter_context(_occupied(source)):
            mounts[inside] = Mount(inside, "read", source)
            return
        if access == "write" and not os.path.lexists(source):
            return  # its folder is not the user's to change
        access = mounts.setdefault(inside, Mount(inside, access, source)).access
        if not source.is_dir() and source != path:  # as when .git is a file that points elsewhere
            hide = False
            break
    if access != "none":
        mounts[inside] = Mount(inside, "none" if hide else "read", source)


def _is_placeholder(path: Path) -> bool:
    try:
        return os.lstat(path).st_mode & ~stat.S_ISGID == _PLACEHOLDER
    except OSError:
        return False


@contextmanager
def _occupied(path: Path) -> Iterator[bool]:
    """Keep an empty folder at a path that does not exist, since only what exists can be mounted over.

    Removing it would lift the mount in every sandbox, so each holds a shared lock on it and the last removes it.
    """
    while True:
        try:
            if os.lstat(path).st_mode & ~stat.S_ISGID != _PLACEHOLDER:
                break
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except FileNotFoundError:
            if path.parent.stat().st_uid != os.getuid() and not os.access(path.parent, os.W_OK):
                break
            with suppress(FileExistsError):
                os.mkdir(path, stat.S_IMODE(_PLACEHOLDER))
                if not os.lstat(path).st_mode & stat.S_ISVTX:  # some systems drop the bit in mkdir
                    os.chmod(path, stat.S_IMODE(_PLACEHOLDER))
            continue
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            if not os.fstat(descriptor).st_nlink:
                continue
            try:
                yield True
            finally:
                with suppress(OSError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    os.rmdir(path)
            return
        finally:
            os.close(descriptor)
    yield False
