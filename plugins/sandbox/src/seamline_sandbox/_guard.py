"""Guards the user's files around each command, for either executor.

Before it starts, what exists is hidden or made read-only by mounts. While it runs, and once it has ended, sweeps undo
what it has made that no mount could prevent.
"""

import os
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Hashable, Iterable, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import anyio

from seamline import ToolError, home
from seamline_sandbox._git import Git, Setting
from seamline_sandbox._git_home import INSIDE, write_git_home
from seamline_sandbox._git_settings import without_credentials
from seamline_sandbox._history import History, position_of
from seamline_sandbox._index import skipping, unmark_returned
from seamline_sandbox._news import News
from seamline_sandbox._paths import read_file, resolved, within, within_any
from seamline_sandbox._placeholders import is_placeholder
from seamline_sandbox._repositories import Controls, enclosing_work_tree, git_dir_of, outside_git_dir
from seamline_sandbox._standby import Remains, standing_by
from seamline_sandbox._sweep import Baseline, Sweep, instructions_in
from seamline_sandbox._switching import finish_switch, passed_over
from seamline_sandbox._tree import DOT_GIT, Survey, Tree, Zone
from seamline_sandbox._view import Layout, Mount, View
from seamline_workspace import Command, Files

MAX_HIDDEN = 500
MAX_READ_ONLY = 800  # each takes a descriptor, and a process may have only 1,024
INTERVAL = 0.1
_SHARE = 0.1  # of the time, at most, goes to sweeping a large tree
_MAX_UNDOINGS = 3
_GIT_FATAL = 128
_LEDGER = "sandbox-commits"


@asynccontextmanager
async def blocking_stack() -> AsyncIterator[ExitStack]:
    """A stack that is closed in a thread, since what `Guard.protect` puts on it may wait for git."""
    stack = ExitStack()
    try:
        yield stack
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(stack.close)


@dataclass
class Protection:
    """That of one command."""

    mounts: list[Mount]
    sweep: Sweep
    foreground: Collection[object]
    """The run's foreground commands that are running. One of them may be in the middle of `git rebase --exec`."""
    inodes: dict[Path, int]
    """Those of the guarded paths, as they were mounted."""
    unseen_repository: Path | None
    files: Files
    fixed: Collection[Path]
    """What the agent or git itself runs. These do not follow a switch of branch."""
    stopped_because: str | None = None
    _finished: bool = False

    async def watch(self, kill: Callable[[], Awaitable[None]]) -> None:
        """Sweep until cancelled, or until the command has to be killed."""
        undoings, due = 0, 0.0
        while not self.stopped_because:
            await anyio.sleep(INTERVAL)
            if self._finished:
                return
            replaced = await anyio.to_thread.run_sync(self._replaced)
            if replaced:
                self.stopped_because = (
                    f"The sandbox killed the command, since {str(replaced)!r} was replaced from outside, "
                    "which ends its protection. Start the command again."
                )
            elif time.monotonic() >= due:
                began = time.monotonic()
                undoings += await anyio.to_thread.run_sync(self.sweep.meanwhile, not self.foreground)
                due = began + (time.monotonic() - began) / _SHARE
                if undoings >= _MAX_UNDOINGS:
                    self.stopped_because = "The sandbox killed the command, since it kept making protected files."
        await kill()

    async def finish(self, kill: Callable[[], Awaitable[None]]) -> None:
        """End what is left of the command, and do the last sweep. A second call does nothing."""
        if self._finished:
            return
        self._finished = True
        await kill()
        await anyio.to_thread.run_sync(self._tidy_up)

    def _tidy_up(self) -> None:
        self.sweep.at_the_end()
        baseline, news = self.sweep.baseline, self.sweep.news
        for work_tree in self.sweep.before.work_trees:
            updated, stale = finish_switch(work_tree, baseline.history, baseline.guarded, self._may_follow)
            news.updated += updated
            news.stale += stale

    def _may_follow(self, path: Path) -> bool:
        return not within_any(path, self.fixed) and not self.files.under_write_rule(path.parent, [path.name])

    def notes(self, status: int) -> list[str | None]:
        notes = [self.stopped_because, self.sweep.news.take()]
        if status == _GIT_FATAL and self.unseen_repository:
            notes.append(
                f"The workspace is part of the git repository {str(self.unseen_repository)!r}, which is outside the "
                "sandbox. The user can list that folder in sandbox.mounts, and its .git in sandbox.writable."
            )
        return notes

    def _replaced(self) -> Path | None:
        """The system lifts a mount when its file is replaced or removed, as editors and git do to save one."""
        return next((path for path, inode in self.inodes.items() if _inode(path) != inode), None)


class Guard:
    """Serves the commands of one run."""

    def __init__(self, root: Path, layout: Layout, git: Git) -> None:
        self._root, self._layout, self._git = root, layout, git
        self._tree: Tree | None = None
        # The repositories that this run's commands made. They are swept instead of being made read-only, so that
        # later commands can still configure and remove them.
        self._made: set[Path] = set()
        self._foreground: list[Command] = []
        self._news = News(root)

    @cached_property
    def _user_settings(self) -> list[Setting]:
        return self._git.user_settings(self._root)

    def protect(self, command: Command, stack: ExitStack, programs: Sequence[Path] = ()) -> Protection:
        """What is set up for the command lasts as long as `stack`. `programs` are further folders to show."""
        if command.files is None:
            raise ToolError("The sandbox needs the workspace's rules, and this command came without `files`.")
        areas, zones = self._areas(programs)
        changeable = [area.source for area in areas if area.access == "write"]
        remains = stack.enter_context(standing_by(changeable))

        listed = frozenset(path for path in command.read_only if within_any(path, changeable))
        tree = _shared_tree(self._root, tuple(self._layout.reveal), (command.files.rules, listed, home()))
        if tree is not self._tree:
            self._tree = tree
            tree.forget_protected()
        survey = tree.survey(zones, command.files)
        # A sweep leaves alone what is guarded, so a repository with such a file in it has to be guarded too.
        found = survey.hidden | survey.protected
        self._made -= {made for made in list(self._made) if any(within(path, made) for path in found)}
        git_dirs = [path for path in survey.git_dirs if path not in self._made]
        work_trees = [folder for folder in survey.work_trees if folder / ".git" not in self._made]
        enclosing = enclosing_work_tree(self._root)
        controls = Controls(self._git, changeable)
        for git_dir in git_dirs:
            controls.add_git_dir(git_dir)
        for folder in filter(None, [*work_trees, enclosing]):
            controls.add_work_tree(folder)

        hidden = {*command.hidden, *survey.hidden, *survey.closed}
        # The workspace lists the root's `.git` too. Leaving it to `controls` lets a command make one.
        named = {path for path in listed if not within(path, self._root / ".git")}
        named |= {*controls.read_only, *survey.protected_links}
        read_only = {*survey.protected, *self._own_files(), *map(resolved, named)}
        # A link may lead to the root or above, which would make all of it read-only.
        read_only = {path for path in read_only if path in survey.protected or not within(self._root, path)}
        # A listed folder inside the workspace needs its parents held in place as much as a protected one does.
        read_only |= {area.source for area in areas if area.access == "read" and within(area.source, self._root)}
        view = _view_of(areas, hidden, read_only, controls, stack)
        guards = [mount for mount in view.mounts if mount.access != "write" and within_any(mount.source, changeable)]

        baseline = Baseline(
            root=self._root,
            areas={path: zone for path, zone in zones.items() if path in changeable},
            guarded={mount.source for mount in guards},
            links=_links_to(named | survey.git_links, changeable),
            repositories={*git_dirs, *(folder / ".git" for folder in work_trees)},
            instructions={text for git_dir in survey.git_dirs for text in instructions_in(git_dir)},
            absent_programs=controls.absent_programs,
            relative_programs=controls.relative_programs,
            history=History(
                self._git, home() / _LEDGER, {path: position_of(self._git, path) for path in survey.git_dirs}
            ),
        )
        # Git must not add, stash or clean what is hidden, nor a placeholder.
        unusable = {*filter(os.path.lexists, hidden), *view.placeholders}
        unusable |= passed_over(command.text, baseline.guarded, survey.work_trees, self._git)
        hidden_files = _hidden_by_git_dir(survey, unusable)
        indexes = [git_dir for git_dir in hidden_files if within_any(git_dir, changeable)]
        Remains(baseline, self._git, view.placeholders, indexes).write(remains)
        for folder in survey.work_trees:
            if git_dir_of(folder) in indexes:
                unmark_returned(self._git, folder)
        for git_dir in indexes:
            stack.enter_context(skipping(self._git, git_dir, hidden_files[git_dir]))

        scratch = resolved(stack.enter_context(tempfile.TemporaryDirectory(prefix="seamline-")))
        write_git_home(scratch, self._user_settings, _names_under(self._root, unusable), hidden_files)
        _leave_out_credentials(controls.config_files, [area.source for area in areas], view, scratch)
        if not command.background:
            self._foreground.append(command)
            stack.callback(self._foreground.remove, command)
        is_unseen = enclosing and not {enclosing, self._root} & set(survey.work_trees)
        return Protection(
            mounts=[*view.mounts, Mount(INSIDE, "read", scratch)],
            sweep=Sweep(baseline, self._git, tree, command.files, self._news, before=survey, made=self._made),
            foreground=self._foreground,
            inodes={path: _inode(path) for path in baseline.guarded},
            unseen_repository=enclosing if is_unseen else None,
            files=command.files,
            fixed={*command.hidden, *map(resolved, named)},
        )

    def _areas(self, programs: Sequence[Path]) -> tuple[list[Mount], dict[Path, Zone]]:
        """The folders that a command sees, and what to look for in each."""
        areas = [Mount(path, "read", resolved(path)) for path in (*programs, *self._layout.readable)]
        areas += [Mount(path, "write", resolved(path)) for path in (self._root, *self._layout.writable)]
        zones = {}
        for area in areas[len(programs) :]:
            # The user listed the others knowing what they hold, so secrets are looked for only around the workspace.
            zone = Zone(secrets=within(self._root, area.source), protected=area.access == "write")
            if area.source == self._root or not within(area.source, self._root):
                zones[area.source] = DOT_GIT if area.source.name == ".git" else zone
        git_dir = outside_git_dir(self._root, self._git)
        if git_dir and not within_any(git_dir, (area.source for area in areas if area.access == "write")):
            areas.append(Mount(git_dir, "write", git_dir))
            zones[git_dir] = DOT_GIT
        return areas, zones

    def _own_files(self) -> list[Path]:
        """The workspace leaves these out when they are folders, as they are while another command runs."""
        folders = (self._root, *self._layout.agent_folders)
        paths = [folder / name for folder in folders for name in (".env", "agent.toml")]
        return [path for path in paths if is_placeholder(path) or not os.path.lexists(path)]


@lru_cache(maxsize=8)
def _shared_tree(root: Path, reveal: tuple[str, ...], judged_with: Hashable) -> Tree:
    """Runs share one, as each message of a chat is a run. `judged_with` is all else that its verdicts depend on."""
    return Tree(root, reveal)


def _view_of(areas: list[Mount], hidden: set[Path], read_only: set[Path], controls: Controls, stack: ExitStack) -> View:
    if len(hidden) > MAX_HIDDEN:
        raise ToolError(
            f"The workspace has over {MAX_HIDDEN} files that are named like secrets or fall under a read rule, too "
            "many to hide. The user can list harmless ones in sandbox.reveal, or write the rule for whole folders."
        )
    view = View(areas, controls.stand_ins, stack)
    for path in sorted(hidden | read_only):
        view.guard(path, hide=path in hidden)
    if sum(mount.access == "read" for mount in view.mounts) > MAX_READ_ONLY:
        raise ToolError(
            f"The workspace has over {MAX_READ_ONLY} files that are protected or fall under a write rule, too many "
            "to guard. The user can write the rule for whole folders, or choose a narrower workspace."
        )
    return view


def _hidden_by_git_dir(survey: Survey, hidden: set[Path]) -> dict[Path, list[str]]:
    found = {}
    for folder in survey.work_trees:
        git_dir = git_dir_of(folder)
        if git_dir:
            found[git_dir] = _names_under(folder, hidden)
    return found


def _names_under(folder: Path, paths: Iterable[Path]) -> list[str]:
    return sorted(str(path.relative_to(folder)) for path in paths if within(path, folder) and path != folder)


def _links_to(paths: Iterable[Path], changeable: Sequence[Path]) -> dict[Path, str]:
    """The links on the way to these paths that a command could replace, and those that they lead through in turn."""
    links: dict[Path, str] = {}
    waiting = list(paths)
    while waiting:
        path = waiting.pop()
        if resolved(path) == path:
            continue
        for step in filter(os.path.islink, (path, *path.parents)):
            link = resolved(step.parent) / step.name
            if link not in links:
                links[link] = os.readlink(link)
                waiting.append(link.parent / links[link])
    return {link: text for link, text in links.items() if within_any(link, changeable)}


def _leave_out_credentials(config_files: set[Path], visible: Sequence[Path], view: View, scratch: Path) -> None:
    for number, file in enumerate(config_files):
        text = (read_file(file) or b"") if within_any(file, visible) else b""
        cleaned = without_credentials(text)
        if cleaned != text:
            copy = scratch / f"copy{number}"
            copy.write_bytes(cleaned)
            view.replace(file, copy)


def _inode(path: Path) -> int:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return 0
