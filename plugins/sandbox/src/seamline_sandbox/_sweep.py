"""Undoes what no mount can prevent: a new file that git, an editor or an agent would act on unasked.

A mount needs a path that is known when the command starts. All else is found by comparing the folders with how they
were then. A file is renamed, never deleted, since it may be the user's own. One that is just as the user once
committed it stays: that is what `git switch` and `git stash pop` bring.
"""

import os
import re
import stat
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from seamline_sandbox._git import Git
from seamline_sandbox._git_settings import as_text, is_harmless
from seamline_sandbox._history import History
from seamline_sandbox._index import mark_missing
from seamline_sandbox._news import News
from seamline_sandbox._paths import opened_folder, read_file, read_pointer, resolved, within, within_any
from seamline_sandbox._placeholders import is_placeholder
from seamline_sandbox._repositories import git_dir_of
from seamline_sandbox._tree import MAX_PATH, Rules, Survey, Tree, Zone
from seamline_workspace import protected_among

_TODO = "rebase-merge/git-rebase-todo"
_STRATEGY = "rebase-merge/strategy"
_OPTIONS = "sequencer/opts"
_ALTERNATES = "objects/info/alternates"
_EXEC_LINE = re.compile(rb"(?m)^[ \t\r]*(?:exec|x)[ \t].*")
_STRATEGIES = frozenset({"", "octopus", "ort", "ours", "recursive", "resolve", "subtree"})
_PASSES_MEANWHILE = 8
_PASSES_AT_THE_END = 2000


def instructions_in(git_dir: Path) -> set[bytes]:
    """What the files that git must be able to change tell it: what a rebase will run, and where else objects are."""
    whole_files = {read_file(git_dir / name) or b"" for name in (_STRATEGY, _OPTIONS, _ALTERNATES)}
    return whole_files | set(_EXEC_LINE.findall(read_file(git_dir / _TODO) or b""))


@dataclass
class Baseline:
    """How things stood when the command started. It is plain data, so that another process can do the last sweep."""

    root: Path
    areas: dict[Path, Zone]
    """The folders that the command can change."""
    guarded: set[Path]
    """What is hidden or read-only."""
    links: dict[Path, str]
    """The links that lead to those or are in a git directory, with their text. A link cannot be mounted over."""
    repositories: set[Path]
    """The user's git directories and `.git` entries. Any other is taken to be the command's."""
    instructions: set[bytes]
    """See `instructions_in`. These are the user's own."""
    absent_programs: set[Path]
    relative_programs: set[str]
    history: History


@dataclass
class Sweep:
    """The sweeps after one command's start."""

    baseline: Baseline
    git: Git
    tree: Tree
    rules: Rules
    news: News
    before: Survey = field(default_factory=Survey)
    """A file that is listed here was not made by the command, even if it has come to be protected since."""
    made: set[Path] = field(default_factory=set)
    """Gains the git directories and `.git` entries that are not the user's."""
    _undone: list[Path] = field(default_factory=list)
    _latest: Survey = field(default_factory=Survey)
    _is_over: bool = False
    _steps: int = 0
    """How many changes have succeeded."""
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def meanwhile(self, rebases: bool) -> bool:
        """Sweep while the command runs, and tell whether it had made anything to undo, or kept the sweep from ending.

        Without `rebases`, one that is running keeps its list.
        """
        count = len(self._undone)
        is_done = self._repeat(_PASSES_MEANWHILE, rebases)
        return len(self._undone) > count or not is_done

    def at_the_end(self) -> None:
        self._is_over = True
        if not self._repeat(_PASSES_AT_THE_END, rebases=True):
            self.news.failed.append(self.baseline.root)
        self.baseline.history.record_new_commits(self._latest.git_dirs)

    def _repeat(self, passes: int, rebases: bool) -> bool:
        """Opening or renaming a folder shows or moves what is in it, so the last pass must change nothing."""
        with self._lock:
            for _ in range(passes):
                steps = self._steps
                self._pass(rebases)
                if self._steps == steps:
                    return True
        return False

    def _pass(self, rebases: bool) -> None:
        survey = self.tree.survey(self.baseline.areas, self.rules, self.baseline.guarded)
        self._latest = survey
        for folder in survey.closed - self.baseline.guarded:
            self._bring_into_view(folder)
        disguised = [git_dir for git_dir in survey.git_dirs if self._is_the_users_folder(git_dir, survey)]
        for folder, name in product(disguised, ("HEAD", "commondir", "objects", "refs", "worktrees")):
            if not self.before.has(folder / name) and not self.before.has_link(folder / name):
                self._set_aside(folder / name)
        for git_dir in sorted(set(survey.git_dirs).difference(disguised), reverse=True):  # the innermost first
            self._sweep_git_dir(git_dir, rebases)
        for work_tree in survey.work_trees:
            if work_tree / ".git" not in self.baseline.repositories:
                self._sweep_work_tree(work_tree)
        # Git writes through a link, so one in place of a log would let it change any file of the user's.
        for link in survey.git_links:
            if not self.before.has_link(link):
                self._remove_link(link)
        for link in survey.protected_links - self.baseline.links.keys():
            # What it leads to must be protected itself, or a command could write that.
            if not (within_any(resolved(link), survey.protected) and self._is_from_history(link)):
                self._set_aside(link)
        new = [path for path in survey.protected if not self.before.has(path) and not _is_empty_placeholder(path)]
        new = [path for path in new if not self._is_from_history(path)]
        # Those that their own name protects go first. A SKILL.md is a skill whatever its folder is called.
        for path in sorted(new, key=lambda path: (not protected_among(path.parent, [path.name]), path)):
            self._set_aside(path)
        if any(path.parent in survey.protected for path in new):
            self.tree.forget_protected()  # that folder was protected only for what it held
        for path in self.baseline.absent_programs:
            self._set_aside(path)
        for link, text in self.baseline.links.items():
            self._restore_link(link, text)
        for work_tree in survey.work_trees:
            if within_any(git_dir_of(work_tree) or "", self.baseline.areas):
                with suppress(OSError):
                    mark_missing(self.git, work_tree, self._undone)

    def _is_from_history(self, path: Path) -> bool:
        """Whether a file, a link, or all that a folder holds, is as the user once committed it."""
        top = next((folder for folder in path.parents if folder in self._latest.work_trees), None)
        if top is None or not self.baseline.history.at_start:
            return False
        try:
            if path.is_symlink():
                data: bytes | None = os.fsencode(os.readlink(path))
            elif path.is_dir():
                entries = list(path.iterdir())
                if not entries:
                    return not self._is_over
                return all(not entry.is_symlink() and self._is_from_history(entry) for entry in entries)
            else:
                data = read_file(path)
        except (OSError, RecursionError):
            return False
        if data == b"" and not self._is_over:
            return True  # git may be about to write it
        return data is not None and self.baseline.history.has(str(path.relative_to(top)), data)

    def _bring_into_view(self, folder: Path) -> None:
        """Git can use a folder that we cannot look into. So a closed one is opened, and a deep one is moved up."""
        with suppress(OSError):
            if len(os.fsencode(folder)) > MAX_PATH:
                top = next(area for area in self.baseline.areas if within(folder, area))
                for each in (top, folder.parent, folder):
                    _open_up(each)
                with opened_folder(folder.parent) as old, opened_folder(top) as new:
                    os.rename(folder.name, _held_name(folder), src_dir_fd=old, dst_dir_fd=new)
                self._note(folder)
            else:
                _open_up(folder)
            self._steps += 1

    def _is_the_users_folder(self, git_dir: Path, survey: Survey) -> bool:
        """Whether it has only been made to look like a repository. Its `config`, `hooks` and links are then theirs."""
        if git_dir in self.baseline.repositories:
            return False
        old_links = filter(self.before.has_link, survey.git_links - self.baseline.links.keys())
        return any(within(path, git_dir) for path in (*self.baseline.guarded, *old_links))

    def _sweep_git_dir(self, git_dir: Path, rebases: bool) -> None:
        if rebases:
            self._sweep_rebase(git_dir)
        self._sweep_alternates(git_dir)
        if git_dir in self.baseline.repositories:
            if git_dir / "config.worktree" not in self.baseline.guarded:
                self._sweep_config(git_dir / "config.worktree")
            return
        self.made.add(git_dir)
        self._sweep_config(git_dir / "config")
        self._sweep_config(git_dir / "config.worktree")
        if not _has_only_samples(git_dir / "hooks"):
            self._set_aside(git_dir / "hooks")
        if read_file(git_dir / "commondir") != b"" and not _has_swept_common_dir(git_dir):
            self._set_aside(git_dir / "commondir")
        self._break_hard_links(git_dir / "commondir")

    def _sweep_config(self, file: Path) -> None:
        settings = self.git.parse(read_file(file))
        if settings is None:
            self._set_aside(file)
            return
        kept = [(key, value) for key, value in settings if is_harmless(key, value) or _is_own_tree(key, value, file)]
        if len(kept) < len(settings):
            self._set_aside(file, as_text(kept))
        self._break_hard_links(file)

    def _break_hard_links(self, file: Path) -> None:
        """In a later run the file is mounted read-only, but a hard link to it could still be written."""
        with suppress(OSError):
            status = os.lstat(file)
            if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                self._set_aside(file, read_file(file))

    def _sweep_alternates(self, git_dir: Path) -> None:
        """Through these, the user's git would copy objects in from a repository that commands cannot see."""
        text = read_file(git_dir / _ALTERNATES)
        if text in self.baseline.instructions or text == b"":
            return
        lines = os.fsdecode(text or b"").replace("\0", "").splitlines()
        folders = [resolved(git_dir / "objects" / line) for line in lines]
        if text is None or b'"' in text or not all(within_any(folder, self.baseline.areas) for folder in folders):
            self._set_aside(git_dir / _ALTERNATES)

    def _sweep_rebase(self, git_dir: Path) -> None:
        todo = read_file(git_dir / _TODO)
        if todo is None:
            self._set_aside(git_dir / _TODO)
        else:
            kept = _EXEC_LINE.sub(lambda line: line[0] if line[0] in self.baseline.instructions else b"", todo)
            if kept != todo:
                self._set_aside(git_dir / _TODO, kept)
        # For a strategy that is not built in, git runs the program `git-merge-STRATEGY`, which may be a path.
        strategy = read_file(git_dir / _STRATEGY)
        if strategy not in self.baseline.instructions and (
            strategy is None or os.fsdecode(strategy).strip() not in _STRATEGIES
        ):
            self._set_aside(git_dir / _STRATEGY)
        text = read_file(git_dir / _OPTIONS)
        if text not in self.baseline.instructions:
            options = self.git.parse(text)
            if options is None or any(key == "options.strategy" and value not in _STRATEGIES for key, value in options):
                self._set_aside(git_dir / _OPTIONS)

    def _sweep_work_tree(self, folder: Path) -> None:
        entry = folder / ".git"
        self.made.add(entry)
        if os.path.islink(entry):
            self._remove_link(entry)
        elif not os.path.isdir(entry) and read_file(entry) != b"":
            target = read_pointer(entry, "gitdir: ")
            if target is None or not within_any(target, self.baseline.areas):
                self._set_aside(entry)
        self._break_hard_links(entry)
        for name in self.baseline.relative_programs:
            program = Path(os.path.normpath(folder / name))
            if program != folder and within(program, folder):
                self._set_aside(_first_link(folder, program))
                if os.path.lexists(program):  # it is guarded, so the repository has to go
                    self._set_aside(entry)

    def _restore_link(self, link: Path, text: str) -> None:
        with suppress(OSError):
            if os.readlink(link) == text:
                return
        if os.path.isdir(link.parent):
            self._set_aside(link)
            self._change(link, lambda folder: os.symlink(text, link.name, dir_fd=folder))

    def _remove_link(self, link: Path) -> None:
        if os.path.islink(link) and link not in self.baseline.links:
            self._change(link, lambda folder: os.unlink(link.name, dir_fd=folder))

    def _set_aside(self, path: Path, replacement: bytes | None = None) -> None:
        """Rename it, if it is there. What is guarded is the user's, and must stay where its mount is."""
        guarded = self.baseline.guarded
        if path in guarded or not os.path.lexists(path) or not within_any(path.parent, self.baseline.areas):
            return
        if not guarded.isdisjoint(path.parents) or any(within(each, path) for each in guarded):
            return

        def rename(folder: int) -> None:
            name = _held_name(path)
            os.rename(path.name, name, src_dir_fd=folder, dst_dir_fd=folder)
            self.news.renamed(path, name)
            if replacement is not None:
                descriptor = os.open(path.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
                with open(descriptor, "wb") as file:
                    file.write(replacement)

        self._change(path, rename)

    def _change(self, path: Path, action: Callable[[int], None]) -> None:
        """`action` is given the folder that has the path."""
        try:
            if not os.access(path.parent, os.W_OK):
                _open_up(path.parent)
            with opened_folder(path.parent) as folder:
                action(folder)
        except (FileNotFoundError, NotADirectoryError, FileExistsError):
            return  # it has just changed, and the next sweep sees how
        except OSError:
            self.news.failed.append(path)
        else:
            self._steps += 1
        self._note(path)

    def _note(self, path: Path) -> None:
        self._undone.append(path)
        self.news.undone.append(path)


def _held_name(path: Path) -> str:
    return f"{path.name[:60]}.held-{os.urandom(3).hex()}"


def _has_only_samples(hooks: Path) -> bool:
    try:
        return all(name.endswith(".sample") for name in os.listdir(hooks))
    except OSError:
        return False


def _is_empty_placeholder(path: Path) -> bool:
    """As one of another command's is."""
    try:
        return is_placeholder(path) and not os.listdir(path)
    except OSError:
        return False


def _has_swept_common_dir(git_dir: Path) -> bool:
    """Whether its `commondir` names itself, or is as `git worktree add` makes it."""
    common = read_pointer(git_dir / "commondir")
    return common == git_dir or (git_dir.parent.name == "worktrees" and common == git_dir.parent.parent)


def _is_own_tree(key: str, value: str, config: Path) -> bool:
    """A submodule's settings name its work tree, whose `.git` file names it in turn."""
    if key != "core.worktree":
        return False
    return read_pointer(resolved(config.parent / value) / ".git", "gitdir: ") == config.parent


def _first_link(folder: Path, path: Path) -> Path:
    """The first link on the way from the folder to the path, or else the path."""
    for part in path.relative_to(folder).parts:
        folder /= part
        if os.path.islink(folder):
            break
    return folder


def _open_up(folder: Path) -> None:
    """Give its owner all rights to it."""
    if not os.access(folder.parent, os.X_OK):
        _open_up(folder.parent)
    with opened_folder(folder) as descriptor:
        # By its descriptor where the system has a name for that, since a link may take the folder's place.
        name = f"/proc/self/fd/{descriptor}" if os.path.isdir("/proc/self/fd") else descriptor
        os.chmod(name, stat.S_IMODE(os.fstat(descriptor).st_mode) | stat.S_IRWXU)
