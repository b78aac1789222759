"""What a server offers: the agent as one tool, or the agent's tools."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import quote
from uuid import uuid4

import mcp_types as types

from seamline import Agent, Call, ConfigError, File, Image, Message, RunResult, Text, ToolError, ToolResult
from seamline.cli import result_json
from seamline.entries import Recorded, StepFinished
from seamline_attachments import text_of

_SESSION = "^mcp-[0-9a-f]{32}$"
Prompt = str | list[str | File | Image]
_TEXT = {"type": "string"}
_ATTACHMENT = {
    "type": "object",
    "properties": {"name": _TEXT, "media_type": _TEXT, "data": {"type": "string", "description": "In base64."}},
    "required": ["media_type", "data"],
}


def new_session() -> str:
    return f"mcp-{uuid4().hex}"


class WholeAgent:
    def __init__(self, agent: Agent[Any], description: str | None) -> None:
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", agent.name)[:64] or "agent"
        properties = {
            "prompt": {"type": "string", "description": "The task or question, with all that is needed to do it."},
            "session_id": {"type": "string", "description": "From an earlier result, to go on with that conversation."},
            "attachments": {"type": "array", "items": _ATTACHMENT, "description": "Documents and images."},
        }
        schema = {"type": "object", "properties": properties, "required": ["prompt"], "additionalProperties": False}
        description = description or f"Give a task to the agent '{agent.name}', and get its answer."
        self.tools = {name: types.Tool(name=name, description=description, input_schema=schema)}

    def input(self, name: str, arguments: dict[str, Any]) -> tuple[Prompt, str | None]:
        """The run's prompt and session. A client reaches only sessions that were begun here, by their random ids."""
        prompt, session = arguments.get("prompt"), arguments.get("session_id") or None
        unknown = arguments.keys() - {"prompt", "session_id", "attachments"}
        if not isinstance(prompt, str) or not prompt.strip() or unknown:
            raise ToolError(f"Invalid arguments. '{name}' takes prompt, and optionally session_id and attachments.")
        if session is not None and not re.fullmatch(_SESSION, str(session)):
            raise ToolError("That session_id is not from an earlier result. Leave it out to begin a conversation.")
        try:
            return [prompt, *map(_attachment, arguments.get("attachments") or ())], session
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ToolError("attachments is a list of objects with media_type, data in base64, and a name.") from None
        except ConfigError as error:
            raise ToolError(str(error)) from None

    async def output(self, result: RunResult[Any], tenant: str) -> types.CallToolResult:
        output = result_json(result)["output"]
        texts = [
            output if isinstance(output, str) else json.dumps(output, ensure_ascii=False),
            f"session_id: {result.session_id}",
        ]
        data = {"output": output, "session_id": result.session_id, "run_id": result.run_id}
        citations = result.messages[-1].citations if result.messages else ()
        if citations:
            data["citations"] = [{"url": each.url, "title": each.title, "quote": each.quote} for each in citations]
            sources = dict.fromkeys(f"- {each.title} {each.url}".rstrip() for each in citations)
            texts.insert(1, "\n".join(["Sources:", *sources]))
        return types.CallToolResult(content=[types.TextContent(text=text) for text in texts], structured_content=data)


def _attachment(given: dict[str, Any]) -> File | Image:
    data = base64.b64decode("".join(given["data"].split()), validate=True)
    with suppress(ConfigError):
        return Image.from_bytes(data)
    return File.from_bytes(data, given["media_type"], str(given.get("name") or ""))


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
        if await text_of(Message("tool", (given,))) != result.output:
            # A plugin changed the output, and only that has passed the guardrails.
            given = ToolResult.of(result.output, is_error=given.is_error)
        return types.CallToolResult(content=list(map(_block, given.content)), is_error=given.is_error)


def _block(part: Text | Image | File) -> types.ContentBlock:
    if isinstance(part, Text):
        return types.TextContent(text=part.text)
    if isinstance(part, Image):
        return types.ImageContent(data=part.data, mime_type=part.media_type)
    if part.media_type.startswith("audio/"):
        return types.AudioContent(data=part.data, mime_type=part.media_type)
    uri = f"attachment:///{quote(part.name or 'file', safe='')}"
    return types.EmbeddedResource(
        resource=types.BlobResourceContents(uri=uri, mime_type=part.media_type, blob=part.data)
    )


def _declared(spec: dict[str, Any]) -> types.Tool:
    hints = None
    if (effects := spec["effects"]) is not None:
        hints = types.ToolAnnotations(
            read_only_hint=set(effects) <= {"read"}, open_world_hint=bool({"network", "execute"} & set(effects))
        )
    return types.Tool(
        name=spec["name"], description=spec["description"], input_schema=spec["schema"], annotations=hints
    )
