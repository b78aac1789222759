"""The user's own repositories: where they are, and every file through which one tells git what to run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from seamline_sandbox._git import Git, Setting
from seamline_sandbox._git_settings import hook_folders, included_files, program_words
from seamline_sandbox._paths import read_file, read_pointer, resolved, within, within_any

# What an absent `commondir` means: this folder. An empty one would make git give up.
_OWN_COMMON_DIR = b"./\n"


def git_dir_of(work_tree: Path) -> Path | None:
    entry = resolved(work_tree / ".git")
    return entry if os.path.isdir(entry) else read_pointer(entry, "gitdir: ")


def common_dir_of(git_dir: Path) -> Path:
    """The folder with the objects, hooks and settings. It is another only for a linked worktree."""
    return read_pointer(git_dir / "commondir") or git_dir


def enclosing_work_tree(root: Path) -> Path | None:
    return next((folder for folder in root.parents if os.path.lexists(folder / ".git")), None)


def outside_git_dir(root: Path, git: Git) -> Path | None:
    """The repository of a workspace that is a linked worktree or a submodule.

    A `.git` file can name any folder, so it is believed only if that repository names the workspace in turn.
    """
    git_dir = read_pointer(root / ".git", "gitdir: ")
    if git_dir is None:
        return None
    if read_pointer(git_dir / "gitdir") == root / ".git" and common_dir_of(git_dir) == git_dir.parent.parent:
        return git_dir.parent.parent
    work_tree = dict(git.parse(read_file(git_dir / "config")) or ()).get("core.worktree")
    return git_dir if work_tree and resolved(git_dir / work_tree) == root else None


@dataclass
class Controls:
    """Collects the files that control the user's repositories. Paths are as git names them, links included."""

    git: Git
    changeable: Sequence[Path]
    read_only: set[Path] = field(default_factory=set)
    """These must not be changed or made."""
    stand_ins: dict[Path, bytes] = field(default_factory=dict)
    """The text that holds the place of each of those that must be a file, while it is missing."""
    config_files: set[Path] = field(default_factory=set)
    absent_programs: set[Path] = field(default_factory=set)
    """Words of a setting that would be run if they were files. Most never are, so nothing holds their place."""
    relative_programs: set[str] = field(default_factory=set)
    """Hooks and scripts that git looks for in whichever work tree it is in, so in a new one too."""

    def __post_init__(self) -> None:
        home = Path(os.path.expanduser("~"))
        files = [home / ".gitconfig", Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "git", "config")]
        files += [Path(os.environ.get("GIT_CONFIG_SYSTEM") or "/etc/gitconfig")]
        files += map(Path, filter(None, [os.environ.get("GIT_CONFIG_GLOBAL")]))
        self._user_settings = self._read(files)
        self._add_programs(self._user_settings, None)

    def add_git_dir(self, git_dir: Path) -> None:
        checkout = read_pointer(git_dir / "gitdir")
        if checkout and not within_any(checkout, self.changeable):
            # Commands do not see that worktree, so `git worktree prune` would take it for deleted.
            self.read_only.add(git_dir)
            return
        self._hold(git_dir / "commondir")
        if checkout:
            self.read_only.add(git_dir / "gitdir")
        self._add_repository(git_dir, git_dir)

    def add_work_tree(self, folder: Path) -> None:
        if os.path.islink(folder / ".git") or os.path.isfile(folder / ".git"):
            self.read_only.add(folder / ".git")
        git_dir = git_dir_of(folder)
        if git_dir:
            self._add_repository(git_dir, folder)

    def _add_repository(self, git_dir: Path, top: Path) -> None:
        """`top` is the folder in which git runs the repository's hooks and programs."""
        common = common_dir_of(git_dir)
        settings = self._read([common / "config"])
        if "extensions.worktreeconfig" in dict(settings) or os.path.lexists(git_dir / "config.worktree"):
            settings += self._read([git_dir / "config.worktree"])
        self._add_hooks(common / "hooks")
        # A relative path counts from the git directory only where there is no work tree.
        if top != git_dir or ("core.bare", "true") in settings:
            self._add_programs([*self._user_settings, *settings], top)

    def _read(self, files: list[Path]) -> list[Setting]:
        """The settings of these files and of those that they include, all of which are held."""
        settings: list[Setting] = []
        seen = set()
        while files:
            file = files.pop()
            self._hold(file)
            target = resolved(file)
            if target not in seen:
                seen.add(target)
                self.config_files.add(target)
                found = self.git.parse(read_file(target)) or ()
                settings += found
                files += included_files(found, file)
        return settings

    def _hold(self, file: Path) -> None:
        self.read_only.add(file)
        self.stand_ins[resolved(file)] = _OWN_COMMON_DIR if file.name == "commondir" else b""

    def _add_hooks(self, folder: Path) -> None:
        self.read_only.add(folder)
        try:
            with os.scandir(folder) as entries:
                self.read_only.update(Path(entry) for entry in entries if entry.is_symlink())
        except OSError:
            return

    def _add_programs(self, settings: list[Setting], top: Path | None) -> None:
        hooks, words = hook_folders(settings), program_words(settings)
        self.relative_programs.update(name for name in hooks if not os.path.isabs(name))
        self.relative_programs.update(word for word in words if "/" in word and not os.path.isabs(word))
        if top is None:
            return
        for folder in (top / name for name in hooks):
            if not within(top, resolved(folder)):  # or all of the work tree would be read-only
                self._add_hooks(folder)
        for word in words:
            if os.path.isfile(top / word):
                self.read_only.add(top / word)
            elif "/" in word and not os.path.lexists(top / word):
                self.absent_programs.add(resolved(top / word))
