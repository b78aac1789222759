"""Questions to git, asked so that no setting of the repository makes it run another program."""

import os
import shutil
import subprocess
from pathlib import Path

_SECONDS = 5
_REDIRECTING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def repository_top(folder: Path) -> Path | None:
    """The top folder of the repository that this one is in."""
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


def ignored_paths(folder: Path, root: Path) -> set[str] | None:
    """What git ignores below a folder, relative to it. A folder's path ends with a slash. None if git cannot say."""
    paths = _ask(folder, root, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return None if paths is None else set(paths)


def tracked_though_ignored(folder: Path, root: Path) -> list[str]:
    """The files below a folder that git tracks although an ignore rule matches them, relative to that folder.

    There are none if git cannot say. A program inside `root` is never run as git.
    """
    return _ask(folder, root, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard") or []


def control_paths(root: Path) -> list[Path]:
    """The hooks and the files of settings that the workspace's repository keeps outside `.git`."""
    top = repository_top(root)
    if top is None:
        return []
    paths, hooks = [], top / ".git" / "hooks"
    fields = _ask(top, root, "config", "-z", "--show-origin", "--get-regexp", r"^(core\.hookspath|include.*\.path)$")
    fields = fields or []
    for origin, setting in zip(fields[::2], fields[1::2], strict=False):
        name, _, value = setting.partition("\n")
        if name == "core.hookspath":
            hooks = top / os.path.expanduser(value)
            # With the top folder itself as the folder of hooks, all files would be protected.
            paths += [] if root.is_relative_to(os.path.realpath(hooks)) else [hooks]
        else:
            paths.append((top / origin.removeprefix("file:")).parent / os.path.expanduser(value))
    if os.path.isdir(hooks) and os.access(hooks, os.R_OK):
        paths += [hook for hook in hooks.iterdir() if hook.is_symlink() and not hook.is_dir()]
    return paths


def _ask(folder: Path, root: Path, *arguments: str) -> list[str] | None:
    """The fields of git's answer. None without git, outside a repository, and if it fails."""
    # The model may have written any program that is in the workspace.
    trusted = [each for each in os.get_exec_path() if os.path.isabs(each) and not Path(each).is_relative_to(root)]
    program = shutil.which("git", path=os.pathsep.join(trusted))
    if program is None or Path(os.path.realpath(program)).is_relative_to(root):
        return None
    environment = {name: value for name, value in os.environ.items() if name not in _REDIRECTING}
    environment["GIT_ALLOW_PROTOCOL"] = "none"  # a partial clone would fetch what it lacks
    try:
        done = subprocess.run(
            [program, "-c", "core.fsmonitor=", *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout).split("\0")[:-1]
