"""The agent of a session: the chosen one, in the editor's folder and with the editor's MCP servers.

Both are given as `--set` would give them, so a run records them and `kernel approve` rebuilds the same agent.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from acp import schema

from seamline import Agent, ConfigError
from seamline.cli import AgentOptions, say

McpServer = schema.HttpMcpServer | schema.SseMcpServer | schema.AcpMcpServer | schema.McpServerStdio


class Agents:
    def __init__(self, options: AgentOptions) -> None:
        self.options = options
        self._base = options.agent()
        self._built: WeakValueDictionary[tuple[str, ...], Agent[Any]] = WeakValueDictionary()
        self._durable = bool(self._base.wiring.filling("journal"))
        self.name = self._base.name
        self.store = options.journal_agent() if self._durable else self._base.clone(model=None, plugins=())
        """Has the journal, and starts nothing else."""

    def flags_at(self, cwd: str, servers: Sequence[McpServer]) -> AgentOptions:
        if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
            raise ConfigError(f"cwd must be the absolute path of a folder, not {cwd!r:.200}.")
        given, served = self.options, list(self._servers(cwd, servers))
        plugins = [*given.plugins, "seamline_workspace:WorkFolder"]
        if served and self._base.wiring.with_role("loop"):
            say("The agent is a team or a workflow, which takes no tools, so the editor's MCP servers are not used.")
            served = []
        if served and not self._base.wiring.with_role("mcp"):
            plugins.append("mcp")
        chosen = (given.file, given.preset, given.profile, given.model)
        sets = [*given.sets, *self._workspace(cwd), *served]
        return AgentOptions(*chosen, plugins, sets, given.env_file, False, given.debug)

    def of(self, flags: AgentOptions) -> Agent[Any]:
        """Sessions that are set up alike share an agent, and so its connections."""
        agent = self._built.get(tuple(flags.sets))
        if agent is None:
            agent = flags.agent()
            if not self._durable:  # clones share the journal that is in memory
                agent = self._base.clone(plugins=agent.wiring.enabled.values())
            self._built[tuple(flags.sets)] = agent
        return agent

    def _workspace(self, cwd: str) -> Iterator[str]:
        """A root that the file narrows stays narrow, and an absolute one stays where it is."""
        yield f"WorkFolder.path={_toml(cwd)}"  # for children, whose options `--set` cannot all reach
        name, root = self._option("workspace", "root")
        if root is not None:
            yield f"{name}.root={_toml(str(Path(cwd, os.path.expanduser(root))))}"

    def _option(self, role: str, option: str) -> tuple[str, Any]:
        """What `--set` calls the plugin that has a role, and one of its options. Without one, the role and None."""
        for name, plugin in self._base.wiring.with_role(role).items():
            return name.rpartition(":")[2], plugin.model_dump(include={option}).get(option)
        return role, None

    def _servers(self, cwd: str, servers: Sequence[McpServer]) -> Iterator[str]:
        plugin, own = self._option("mcp", "servers")
        seen: set[str] = set()
        for server in servers:
            name = "-".join(re.findall(r"[A-Za-z0-9]+(?:_[A-Za-z0-9]+)*", server.name))[:30].strip("-_")
            name = name if name[:1].isalpha() else f"mcp{name}"
            if name in (own or ()):
                say(f"The agent has an MCP server '{name}' of its own, so the editor's is not used.")
                continue
            if name in seen:
                raise ConfigError(f"Two of the editor's MCP servers would be called '{name}'. Rename one.")
            seen.add(name)
            table: dict[str, Any]
            if isinstance(server, schema.McpServerStdio):
                env = {variable.name: variable.value for variable in server.env}
                table = {"command": server.command, "args": server.args, "env": env, "cwd": cwd}
            elif isinstance(server, schema.AcpMcpServer):
                raise ConfigError(f"The MCP server '{name}' is served over ACP. Give a command or a URL.")
            else:
                headers = {header.name: header.value for header in server.headers}
                table = {"url": server.url, "transport": server.type, "headers": headers}
            yield f"{plugin}.servers.{name}={_toml(table)}"


def _toml(value: str | list[str] | dict[str, Any]) -> str:
    """What the editor sends is literal, so `${NAME}` is escaped."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_quoted(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return _quoted(re.sub(r"\$\{\w+(?::-[^}]*)?\}", r"$\g<0>", value))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")
