"""What a server offers: the agent as one tool, or the agent's tools."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any
from uuid import uuid4

import mcp_types as types

from seamline import Agent, Call, ConfigError, RunResult, Text, ToolError, ToolResult
from seamline.cli import result_json
from seamline.entries import Recorded, StepFinished

_SESSION = "^mcp-[0-9a-f]{32}$"


def new_session() -> str:
    return f"mcp-{uuid4().hex}"


class WholeAgent:
    def __init__(self, agent: Agent[Any], description: str | None) -> None:
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", agent.name)[:64] or "agent"
        properties = {
            "prompt": {"type": "string", "description": "The task or question, with all that is needed to do it."},
            "session_id": {"type": "string", "description": "From an earlier result, to go on with that conversation."},
        }
        schema = {"type": "object", "properties": properties, "required": ["prompt"], "additionalProperties": False}
        description = description or f"Give a task to the agent '{agent.name}', and get its answer."
        self.tools = {name: types.Tool(name=name, description=description, input_schema=schema)}

    def input(self, name: str, arguments: dict[str, Any]) -> tuple[str, str | None]:
        """The run's prompt and session. A client reaches only sessions that were begun here, by their random ids."""
        prompt, session = arguments.get("prompt"), arguments.get("session_id") or None
        if not isinstance(prompt, str) or not prompt.strip() or arguments.keys() - {"prompt", "session_id"}:
            raise ToolError(f"Invalid arguments. '{name}' takes prompt, which is text, and optionally session_id.")
        if session is not None and not re.fullmatch(_SESSION, str(session)):
            raise ToolError("That session_id is not from an earlier result. Leave it out to begin a conversation.")
        return prompt, session

    async def output(self, result: RunResult[Any], tenant: str) -> types.CallToolResult:
        output = result_json(result)["output"]
        texts = [
            output if isinstance(output, str) else json.dumps(output, ensure_ascii=False),
            f"session_id: {result.session_id}",
        ]
        return types.CallToolResult(
            content=[types.TextContent(text=text) for text in texts],
            structured_content={"output": output, "session_id": result.session_id, "run_id": result.run_id},
        )


class AgentTools:
    """For an agent that has the `ServedCall` plugin."""

    def __init__(self, agent: Agent[Any], patterns: Sequence[str]) -> None:
        self._agent, specs = agent, agent.describe(connect=True, unused=False)["tools"]
        names = [spec["name"] for spec in specs]
        for pattern in patterns:
            if not any(fnmatchcase(name, pattern) for name in names):
                raise ConfigError(f"No tool matches '{pattern}'. The agent has: {', '.join(names) or 'none'}.")
        self.tools = {s["name"]: _declared(s) for s in specs if any(fnmatchcase(s["name"], p) for p in patterns)}

    def input(self, name: str, arguments: dict[str, Any]) -> tuple[str, str | None]:
        if problem := Call.parse(name, arguments).error:
            raise ToolError(problem)
        return json.dumps({"tool": name, "arguments": arguments}, ensure_ascii=False), None

    async def output(self, result: RunResult[Any], tenant: str) -> types.CallToolResult:
        """From the journal, since another process may have finished the run."""
        entries = await (await self._agent.journal()).read(tenant, result.session_id)
        keys = [entry.data for entry in entries if isinstance(entry, Recorded) and entry.name == "served"]
        steps = [entry for entry in entries if isinstance(entry, StepFinished) and entry.key in keys]
        if not steps:
            raise ToolError("The tool was not called, since another plugin of the agent took over the run.")
        given = ToolResult.from_json(steps[-1].value)
        if given.text != result.output:  # a plugin changed the output, and only that has passed the guardrails
            given = ToolResult.of(result.output, is_error=given.is_error)
        content: list[types.ContentBlock] = [
            types.TextContent(text=part.text)
            if isinstance(part, Text)
            else types.ImageContent(data=part.data, mime_type=part.media_type)
            for part in given.content
        ]
        return types.CallToolResult(content=content, is_error=given.is_error)


def _declared(spec: dict[str, Any]) -> types.Tool:
    hints = None
    if (effects := spec["effects"]) is not None:
        hints = types.ToolAnnotations(
            read_only_hint=set(effects) <= {"read"}, open_world_hint=bool({"network", "execute"} & set(effects))
        )
    return types.Tool(
        name=spec["name"], description=spec["description"], input_schema=spec["schema"], annotations=hints
    )
