"""The plugin: its options, and the hooks that give the tools and gate their calls."""

import os
from pathlib import Path
from typing import Any, ClassVar

from seamline import Ask, ConfigError, Deny, Plugin, Run, Tool, ToolCall, ToolError, hookimpl, tool
from seamline_workspace._approvals import note_question
from seamline_workspace._executor import WorkspaceSeams
from seamline_workspace._names import parse, show
from seamline_workspace._policy import Mode, decide
from seamline_workspace._root import Root
from seamline_workspace._tools import ACCESS, FileTools

# A tool's version is this and its root. So a resume notices another root, and a gate knows where a path starts.
_VERSION = "workspace at "


class Workspace(Plugin):
    """Read, list and search the files of one folder."""

    seams: ClassVar[type | None] = WorkspaceSeams

    root: Path = Path()
    """The folder, relative to the agent file's folder, else to the current one."""
    mode: Mode = "readonly"
    """What the tools may do. `readonly`: no writes, no shell, nothing outside the root."""

    @hookimpl
    def tools(self, run: Run) -> list[Tool[..., Any]]:
        if os.open not in os.supports_dir_fd:
            raise ConfigError("The workspace plugin cannot confine files on this system. On Windows, use WSL.")
        root = self._root(run)
        if not os.path.isdir(root.path):
            raise ConfigError(f"The workspace root '{root.path}' is not a folder. Create it, or set workspace.root.")
        files, version = FileTools(root, self.mode), _VERSION + show(str(root.path))
        return [
            tool(getattr(files, name), effects=("read",), replay="idempotent", parallel=True, version=version)
            for name in ACCESS
        ]

    @hookimpl
    def before_tool_call(self, run: Run, call: ToolCall) -> Deny | Ask | None:
        if call.name not in ACCESS or not call.tool.version.startswith(_VERSION):
            return None
        root = Root(Path(parse(call.tool.version.removeprefix(_VERSION))))
        try:
            place = root.locate(call.arguments["path"])
        except ToolError as error:
            return Deny(str(error))
        # A child's path starts at the child's root, and its target is then held to this workspace's policy too.
        boundary = root if run.owner is run else self._root(run.owner)
        decision, reason = decide(self.mode, ACCESS[call.name], boundary, place)
        if decision == "ask":
            note_question(run, call.id, place)
            return Ask(reason, detail=show(str(place.target)))
        return Deny(reason) if decision == "deny" else None

    def _root(self, run: Run) -> Root:
        return Root(Path(os.path.realpath(run.agent.folder / os.path.expanduser(self.root))))
