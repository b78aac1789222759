"""The plugin: its options, and the hooks that give the tools and watch edits."""

from typing import Any, Self

import anyio
from pydantic import Field, model_validator

from seamline import Agent, CallNext, ConfigError, Plugin, Run, Tool, ToolCall, ToolResult, hookimpl, tool
from seamline_lsp._client import Patience
from seamline_lsp._edits import Edit
from seamline_lsp._options import Server, find_program, not_installed
from seamline_lsp._pool import Pool
from seamline_lsp._tools import CodeTools


class Lsp(Plugin):
    """Ask language servers about code, and report the errors that an edit adds."""

    require = ("workspace",)

    servers: dict[str, Server] = Field(
        default={"ty": Server(command="ty", args=("server",), extensions=(".py", ".pyi"))}, min_length=1
    )
    """The language servers, by names of your choice. Giving any replaces the default."""
    after_edit: bool = True
    """Whether `write_file` and `edit_file` report the errors that they add."""
    max_results: int = Field(default=50, ge=1, le=200)
    """The most places, completions or problems in one result."""
    timeout: float = Field(default=30, gt=0, allow_inf_nan=False)
    """The seconds that a server has for one request, before it is killed."""
    push_timeout: float = Field(default=5, gt=0, allow_inf_nan=False)
    """The seconds to wait for diagnostics from a server that cannot be asked for them."""
    push_quiet: float = Field(default=0.3, ge=0, allow_inf_nan=False)
    """The seconds of silence after which such a server is taken to have finished."""
    outside_sandbox: bool = False
    """Accept that servers run unconfined although commands are confined."""

    @model_validator(mode="after")
    def _one_server_each(self) -> Self:
        owners: dict[str, str] = {}
        for name, server in self.servers.items():
            for extension in server.extensions:
                if (other := owners.setdefault(extension, name)) != name:
                    raise ValueError(f"the servers '{other}' and '{name}' both take {extension}. Give it to one")
        return self

    @hookimpl
    async def lifespan(self, agent: Agent[Any], call_next: CallNext) -> None:
        async with anyio.create_task_group() as tasks:
            pool = Pool(tasks, self.servers, agent.folder, Patience(self.timeout, self.push_timeout, self.push_quiet))
            await call_next(pool)
            await pool.close()
            tasks.cancel_scope.cancel()

    @hookimpl
    async def tools(self, run: Run) -> list[Tool[..., Any]]:
        if not run.agent.wiring.filling("workspace_files"):
            names = " and ".join(f"'{name}'" for name in run.agent.wiring.with_role("workspace"))
            raise ConfigError(
                f"{names} replaces the workspace, but does not fill the seam workspace_files, through which "
                "language servers get their files. Add that hook (see the workspace's README), or drop the lsp plugin."
            )
        if not self.outside_sandbox and await _confined(run):
            raise ConfigError(
                "Language servers run outside the sandbox, and some run code or settings that the model can write. "
                "Set lsp.outside_sandbox = true to accept that, or drop the lsp plugin."
            )
        code = CodeTools(self.max_results)
        asking = tool(effects=("read", "execute"), replay="idempotent")
        return [
            asking(code.lsp_definition),
            asking(code.lsp_references),
            asking(code.lsp_hover),
            asking(code.lsp_completions),
            asking(code.lsp_diagnostics),
        ]

    @hookimpl(when=lambda self: self.after_edit)
    async def wrap_tool_call(self, run: Run, call: ToolCall, call_next: CallNext) -> ToolResult:
        if call.name in ("write_file", "edit_file") and call.tool.plugin in run.agent.wiring.with_role("workspace"):
            return await Edit(run, call, await run.seams.workspace_files(), self.max_results).perform(call_next)
        result: ToolResult = await call_next()
        return result

    def diagnose(self, agent: Agent[Any]) -> None:
        for name, server in self.servers.items():
            if not find_program(server, agent.folder):
                raise ConfigError(not_installed(name, server))


async def _confined(run: Run | None) -> bool:
    """Whether the commands of this run, or of an ancestor, are."""
    while run:
        if "executor" in run.agent.wiring.seams:
            executor = await run.seams.executor()
            if executor and executor.confines:
                return True
        run = run.parent
    return False
