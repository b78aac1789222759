"""The seams that the workspace declares."""

from collections.abc import Mapping
from typing import Protocol

from seamline import Run, hookspec
from seamline_workspace._executor import Executor
from seamline_workspace._files import Files


class WorkspaceSeams(Protocol):
    @hookspec("exclusive")
    def executor(self, run: Run) -> Executor | None:
        """Say where shell commands run. With None, they run on the host.

        Called when a run's tools are collected, so before the first model call, on each resume, and under `describe`
        (where `run.replaying` is true); never in the `readonly` mode. Raise `ConfigError` to refuse to start.
        """

    @hookspec("exclusive")
    def workspace_files(self, run: Run) -> Files | None:
        """Give this run's files and the rules on them, for other plugins. The workspace fills this seam itself.

        Call it for each use, since `Files` remembers what it saw on the disk.
        """

    @hookspec("collect")
    def secret_values(self, run: Run) -> Mapping[str, str] | None:
        """Give further values to withhold from file and shell results, as `{value: the mark to show for it}`.

        Runs for each call of a workspace tool, so it must be cheap. If it raises, the call fails.
        """
