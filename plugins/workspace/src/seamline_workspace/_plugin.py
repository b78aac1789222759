"""The plugin: its options, and the hooks that give the tools and gate their calls."""

import os
from contextlib import suppress
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import Any, ClassVar, Literal

import anyio
from pydantic import Field

from seamline import (
    Agent,
    Ask,
    Call,
    CallNext,
    ConfigError,
    Deny,
    Plugin,
    Question,
    Request,
    Run,
    Tool,
    ToolCall,
    ToolResult,
    ToolSpec,
    UnknownOutcome,
    home,
    hookimpl,
    tool,
)
from seamline_workspace._approvals import note_question
from seamline_workspace._current_folder import require_same_folder
from seamline_workspace._editor import card
from seamline_workspace._executor import Command, Executor
from seamline_workspace._files import Files
from seamline_workspace._gate import Unfit, judge
from seamline_workspace._grant_files import Kept, all_kept, project_grants
from seamline_workspace._grants import Grant, grants_for, offer_of, session_grants, set_session_grants, state_for_grants
from seamline_workspace._instructions import instructions_from, kept_notes, read_notes
from seamline_workspace._knowledge import note_altered
from seamline_workspace._names import parse, show
from seamline_workspace._policy import Mode, Policy, Reach, Verdict
from seamline_workspace._root import Root
from seamline_workspace._rules import Rules
from seamline_workspace._seams import WorkspaceSeams
from seamline_workspace._shell import Jobs, ShellTools, environment
from seamline_workspace._tools import FileTools
from seamline_workspace._withholding import MARK, Withholder, own_secrets
from seamline_workspace._work_folder import root_path

# A tool's version is one of these and its root. So a resume notices another root or a lost sandbox, and an ancestor's
# gate knows where a child's path starts and what its commands can reach.
_VERSIONS: dict[Reach, str] = {
    "host": "workspace at ",
    "network": "networked workspace at ",
    "workspace": "confined workspace at ",
}


class Workspace(Plugin):
    """Read, search and change the files of one folder, and run commands in it."""

    seams: ClassVar[type | None] = WorkspaceSeams

    root: Path = Path()
    """The folder, relative to the agent file's folder, else to the current one."""
    mode: Mode = "readonly"
    """`readonly`: no writes or shell. `ask`: both ask. `coding`: shell asks. `trusted`: neither asks, in the root."""
    read: Rules = Field(default_factory=Rules)
    """Globs of files to allow, ask about or deny reading."""
    write: Rules = Field(default_factory=Rules)
    """The same, for writing."""
    commands: Rules = Field(default_factory=Rules)
    """The first words of commands to allow, ask about or deny."""
    remember: Literal["session", "project", "never"] = "session"
    """How long an answer of "always" to a command lasts."""
    simple_tools: bool | None = None
    """Leave out line numbers, context and filters, for a very small model. By default, only in `readonly`."""
    timeout: float = Field(120, gt=0)
    """A command's seconds, unless the model gives others."""
    max_timeout: float = Field(600, gt=0)
    """The most seconds that the model may give a command in the foreground."""
    max_output_bytes: int = Field(2_000_000_000, gt=0)
    """A command that prints more is killed."""
    pass_env: tuple[str, ...] = ()
    """Further environment variables that commands get, by name or glob."""
    agents_md: bool = True
    """Whether the model is given the AGENTS.md files that govern the workspace's files."""

    @hookimpl(when=lambda self: self.mode != "readonly")
    async def lifespan(self, call_next: CallNext) -> None:
        async with anyio.create_task_group() as tasks:
            jobs = Jobs(tasks)
            try:
                await call_next(jobs)
            finally:
                await jobs.end()

    @hookimpl(tryfirst=True, when=lambda self: self.mode != "readonly")
    async def wrap_run(self, run: Run, call_next: CallNext) -> Any:
        jobs: Jobs | None = run.resource
        try:
            return await call_next()
        finally:
            if jobs:
                await jobs.end(run)

    @hookimpl(specname="instructions", tryfirst=True, when=lambda self: self.mode != "readonly")
    def look_first(self) -> str:
        """Without this, a small model gives advice and waits to be shown the code."""
        return (
            "You work through tools. You see no file and no output until you call a tool, so begin each task with a "
            "tool call: run a command, or list, search or read files."
        )

    @hookimpl(when=lambda self: self.agents_md)
    async def instructions(self, run: Run) -> str | None:
        _require_posix()
        policies, withhold = self._policies(run, self._root(run)), await self._withholder(run)
        return instructions_from(run, await anyio.to_thread.run_sync(read_notes, policies, withhold))

    @hookimpl(optional=True, when=lambda self: self.agents_md)
    def keep_after_compaction(self, run: Run) -> str | None:
        return kept_notes(run)

    @hookimpl(optional=True, when=lambda self: self.agents_md)
    def shows_private_text(self, run: Run) -> bool:
        return bool(run.session_state.get("notes") or kept_notes(run))

    @hookimpl(trylast=True, when=lambda self: self.mode != "readonly")
    def transform_context(self, run: Run, request: Request) -> None:
        note_altered(run, request.messages)

    @hookimpl
    async def tools(self, run: Run) -> list[Tool[..., Any]]:
        _require_posix()
        require_same_folder(run)
        root = self._root(run)
        if not os.path.isdir(root.path):
            raise ConfigError(f"The workspace root '{root.path}' is not a folder. Create it, or set workspace.root.")
        policies, withholder = partial(self._policies, run, root), partial(self._withholder, run)
        writable = self.mode != "readonly"
        executor = (await run.seams.executor() if writable else None) or Executor()
        files = FileTools(
            root, policies, withholder, writable=writable, confined=executor.confines, agents_md=self.agents_md
        )
        version = _VERSIONS["host"] + show(str(root.path))
        reading = tool(effects=("read",), replay="idempotent", version=version)
        is_simple = not writable if self.simple_tools is None else self.simple_tools
        tools: list[Tool[..., Any]] = [
            reading(tool(files.simple_read if is_simple else files.read_file, name="read_file")),
            reading(files.list_files),
            reading(tool(files.simple_search if is_simple else files.search_files, name="search_files")),
        ]
        if not writable:
            return tools
        shell = ShellTools(
            executor=executor,
            prepare=partial(self._command, run, root, executor.confines),
            withholder=withholder,
            with_notes=files.with_notes,
            timeout=self.timeout,
            max_timeout=self.max_timeout,
            max_output=self.max_output_bytes,
        )
        writing = tool(effects=("write",), parallel=False, version=version)
        version = _VERSIONS[_reach_of(executor)] + show(str(root.path))
        running = tool(effects=("read", "write", "execute", "network"), parallel=False, version=version)
        return [
            *tools,
            writing(files.write_file),
            writing(tool(files.edit_file, batch="edits")),
            running(shell.shell),
            tool(shell.shell_poll, effects=("read",), parallel=False, version=version),
            running(shell.shell_send),
            tool(shell.shell_stop, effects=("execute",), parallel=False, version=version),
        ]

    @hookimpl
    async def before_tool_call(self, run: Run, call: ToolCall) -> Verdict:
        declared = _declared(call.tool)
        if declared is None:
            return None
        start, reach = declared
        # A child's path starts at the child's root, and its target is then held to this workspace's policy too.
        policy = self._own_policy(run.owner, start if run.owner is run else self._root(run.owner))
        of_session = session_grants(state_for_grants(run)) if call.name == "shell" else []

        def held() -> list[Grant]:
            return [*of_session, *project_grants(run.tenant, run.user, start.path)]

        judging = partial(judge, start=start, reach=reach, scope=self.remember, held=held)
        verdict, seen = await anyio.to_thread.run_sync(judging, run, call, policy, await self._withholder(run))
        if isinstance(unfit := verdict, Unfit):  # kept for a replay, by which time the file will have changed
            await run.step(f"unfit {call.id}", lambda: unfit.reason, replay="idempotent")
        elif run.replaying and isinstance(verdict, Ask):
            with suppress(UnknownOutcome):
                return Deny(await run.step(f"unfit {call.id}", str, replay="idempotent"))
        note_question(run, call.id, seen)
        return verdict

    @hookimpl(inherit=True, when=lambda self: self._takes_grants)
    async def wrap_tool_call(self, run: Run, call: ToolCall, call_next: CallNext) -> ToolResult:
        declared = _declared(call.tool)
        if declared and call.name == "shell":
            for question, answer in run.answers(call.id):
                if answer.always:
                    await self._grant(run, question, declared[0])
        result: ToolResult = await call_next()
        return result

    @property
    def _takes_grants(self) -> bool:
        return self.mode in ("ask", "coding") and self.remember != "never"

    async def _grant(self, run: Run, question: Question, start: Root) -> None:
        """Store what the question offered, if the offer was this workspace's."""
        grants = grants_for((question.arguments or {})["command"], start)
        if not grants or offer_of(grants, self.remember) not in question.offer:
            return
        if self.remember == "project" and not run.replaying:
            for grant in grants:
                await anyio.to_thread.run_sync(Kept(run.tenant, run.user, grant).store)
        else:
            state = state_for_grants(run)
            set_session_grants(state, [*session_grants(state), *grants])
            run.emit("granted", {"text": "In a chat, /grants revokes this or keeps it for the project."})

    @hookimpl(optional=True)
    async def erase_user(self, tenant: str, user: str | None) -> None:
        for kept in await anyio.to_thread.run_sync(all_kept):
            if kept.tenant == tenant and user in (None, kept.user):
                kept.remove()

    @hookimpl(optional=True)
    async def export_user(self, tenant: str, user: str) -> list[dict[str, Any]] | None:
        found = await anyio.to_thread.run_sync(all_kept)
        return [vars(kept.grant) for kept in found if (kept.tenant, kept.user) == (tenant, user)] or None

    # Front ends. Only they import `_chat`, so a plain run does not load their package.

    @hookimpl(optional=True)
    def chat_modes(self) -> Any:
        from seamline_workspace._chat import modes

        return modes(self.mode)

    @hookimpl(optional=True)
    def chat_commands(self) -> dict[str, Any]:
        from seamline_workspace._chat import shell_command

        return {"shell COMMAND": partial(shell_command, self, self.mode)}

    @hookimpl(optional=True, when=lambda self: self._takes_grants)
    def chat_panels(self) -> list[Any]:
        from seamline_workspace._chat import grants_panel

        return [grants_panel(self, self._root_in_chat)]

    @hookimpl(optional=True)
    async def transform_attachment(self, chat: Any, path: Path, data: bytes) -> bytes:
        from seamline_workspace._chat import checked_attachment

        policy = Policy(self._root_in_chat(chat), chat.agent, self.mode, self.read, self.write, self.commands)
        return await checked_attachment(chat, policy, path, data)

    @hookimpl(optional=True)
    def editor_card(self, agent: Agent[Any], call: Call, tool: ToolSpec, upcoming: bool) -> dict[str, Any] | None:
        declared = _declared(tool)
        if declared is None:
            return None
        start = declared[0]
        return card(call, start, Policy(start, agent, self.mode, self.read, self.write, self.commands), upcoming)

    @hookimpl
    async def workspace_files(self, run: Run) -> Files:
        root = self._root(run)
        return Files(root, self._policies(run, root), await self._withholder(run))

    def files(self, run: Run) -> Files:
        """The same as the seam `workspace_files` gives, but its `withhold` lacks the marks of `secret_values`."""
        root = self._root(run)
        return Files(root, self._policies(run, root), Withholder(_own_marks(run)))

    async def _withholder(self, run: Run) -> Withholder:
        marks = _own_marks(run)
        for values in await run.seams.secret_values():
            marks.update(values)
        return Withholder(marks)

    def _root(self, run: Run) -> Root:
        first = run
        while first.parent:
            first = first.parent
        return self._root_of(run.agent, first.agent)

    def _root_in_chat(self, chat: Any) -> Root:
        return self._root_of(chat.agent, chat.first.agent)

    def _root_of(self, agent: Agent[Any], first: Agent[Any]) -> Root:
        if any(plugin is self for plugin in agent.plugins.values()):
            path = root_path(self.root, agent, first)
        else:  # another plugin has made this one, for the rules on files in a folder of its own
            path = agent.folder / os.path.expanduser(self.root)
        return Root(Path(os.path.realpath(path)))

    def _own_policy(self, run: Run, root: Root) -> Policy:
        return Policy(root, run.agent, self.mode, self.read, self.write, self.commands)

    def _policies(self, run: Run, root: Root) -> list[Policy]:
        """This workspace's, and then those of the run's ancestors."""
        policies, ancestor = [self._own_policy(run, root)], run.parent
        while ancestor:
            above = [plugin for plugin in ancestor.agent.plugins.values() if isinstance(plugin, Workspace)]
            policies += [plugin._own_policy(ancestor, plugin._root(ancestor)) for plugin in above]
            ancestor = ancestor.parent
        return policies

    def _command(self, run: Run, root: Root, confined: bool, text: str, timeout: float | None) -> Command:
        policies = self._policies(run, root)
        read_only = dict.fromkeys(path for policy in policies for path in policy.protected)
        files = [root.path / ".env", *(policy.agent.folder / ".env" for policy in policies)]
        files += filter(None, [(policy.agent.origin or {}).get("env_file") for policy in policies])
        hidden = dict.fromkeys(Path(os.path.realpath(path)) for path in [home(), *filterfalse(os.path.isdir, files)])
        return Command(
            text=text,
            root=root.path,
            environment=environment(self.pass_env, confined),
            read_only=tuple(read_only),
            hidden=tuple(hidden),
            timeout=timeout,
            files=Files(root, policies, Withholder(_own_marks(run))),
        )


def _reach_of(executor: Executor) -> Reach:
    if not executor.confines:
        return "host"
    return "network" if executor.open_network else "workspace"


def _declared(tool: ToolSpec) -> tuple[Root, Reach] | None:
    """The root and the reach in a tool's version, or None if the tool is no workspace's."""
    for reach, opening in _VERSIONS.items():
        if tool.version.startswith(opening):
            return Root(Path(parse(tool.version.removeprefix(opening)))), reach
    return None


def _own_marks(run: Run) -> dict[str, str]:
    agents, member = [run.agent], run.parent
    while member:
        agents.append(member.agent)
        member = member.parent
    return dict.fromkeys(own_secrets(agents), MARK)


def _require_posix() -> None:
    if os.open not in os.supports_dir_fd:
        raise ConfigError("The workspace plugin cannot confine files on this system. On Windows, use WSL.")
