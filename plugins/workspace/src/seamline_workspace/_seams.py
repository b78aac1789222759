"""The seams that the workspace declares."""

from collections.abc import Mapping
from typing import Protocol

from seamline import Run, hookspec
from seamline_workspace._executor import Executor
from seamline_workspace._files import Files


class WorkspaceSeams(Protocol):
    @hookspec("exclusive")
    def executor(self, run: Run) -> Executor | None:
        """Return the executor that runs shell commands, or None to run them on the host.

        Runs when a run's tools are collected: before the first model call, on each resume, and under `describe`, where
        `run.replaying` is true. It never runs in the `readonly` mode. Raise `ConfigError` to refuse to start.
        """

    @hookspec("exclusive")
    def workspace_files(self, run: Run) -> Files | None:
        """Return this run's files and the rules on them, for other plugins to use.

        The workspace has the hook on this seam, and your plugin calls it. Call it again for each use, since a `Files`
        caches what it has seen on the disk.
        """

    @hookspec("collect")
    def secret_values(self, run: Run) -> Mapping[str, str] | None:
        """Return more values to hide in file and shell results, as `{value: the text to show in its place}`.

        Runs for each call of a workspace tool, so it must be cheap. If it raises, the call fails.
        """
