"""Messages in the conventions' JSON form: masked, then cut to size."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel, SecretStr

from seamline import Call, File, HostedUse, Image, Message, Reasoning, Request, Run, Text, ToolResult

MASK = "**********"
_SHORTEST_SECRET = 6  # masking a shorter one would garble ordinary text


class Content:
    """Tool results arrive masked. This also masks secret options that a prompt, a reply or an error repeats."""

    def __init__(self, run: Run, limit: int) -> None:
        self._limit, secrets = limit, set[str]()
        member: Run | None = run
        while member:
            secrets.update(_secrets(member.agent.plugins))
            member = member.parent
        spellings = {form for value in secrets for form in (value, json.dumps(value, ensure_ascii=False)[1:-1])}
        pattern = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        self._pattern = re.compile(pattern) if pattern else None

    def text(self, text: str) -> str:
        text = self._pattern.sub(MASK, text) if self._pattern else text
        return text if len(text) <= self._limit else f"{text[: self._limit]} [cut]"

    def arguments(self, arguments: Mapping[str, Any]) -> str:
        return self.text(_json(arguments))

    def request(self, request: Request) -> dict[str, Any]:
        """The latest messages that fit, so that a span's size does not grow with the session."""
        kept, room = list[str](), self._limit
        for message in reversed(request.messages):
            room -= len(encoded := _json(self._message(message)))
            if room < 0 and kept:
                break
            kept.append(encoded)
        attributes: dict[str, Any] = {"gen_ai.input.messages": f"[{','.join(reversed(kept))}]"}
        if omitted := len(request.messages) - len(kept):
            attributes["seamline.input.omitted_messages"] = omitted
        if request.instructions:
            attributes["gen_ai.system_instructions"] = _json([self._part(Text(request.instructions))])
        if request.tools:
            attributes["gen_ai.tool.definitions"] = _json([{"type": "function", "name": t.name} for t in request.tools])
        return attributes

    def reply(self, message: Message, finish: str) -> str:
        return _json([{**self._message(message), "finish_reason": finish}])

    def _message(self, message: Message) -> dict[str, Any]:
        return {"role": message.role, "parts": [self._part(part) for part in message.parts]}

    def _part(self, part: Text | Image | File | Reasoning | Call | ToolResult | HostedUse) -> dict[str, Any]:
        match part:
            case Image():
                return {"type": "image", "mime_type": part.media_type}
            case File():
                return {"type": "file", "mime_type": part.media_type, "name": self.text(part.name)}
            case HostedUse():
                used = {"type": part.tool, "input": self.text(part.input), "output": self.text(part.output)}
                return {"type": "server_tool_call", "name": part.tool, "server_tool_call": used}
            case Call():
                arguments = self.arguments(part.arguments)
                return {
                    "type": "tool_call",
                    "id": part.id,
                    "name": self.text(part.name),
                    "arguments": _whole(arguments),
                }
            case ToolResult():
                return {"type": "tool_call_response", "id": part.call_id, "response": self.text(part.text)}
        return {"type": part.type, "content": self.text(part.text)}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _whole(text: str) -> Any:
    """The object, or its text if cutting or masking broke it."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def _secrets(value: Any) -> Iterator[str]:
    if isinstance(value, SecretStr):
        if len(secret := value.get_secret_value()) >= _SHORTEST_SECRET:
            yield secret
    elif isinstance(value, BaseModel):
        yield from _secrets([getattr(value, name) for name in type(value).model_fields])
    elif isinstance(value, Mapping):
        yield from _secrets(list(value.values()))
    elif isinstance(value, Sequence) and not isinstance(value, str | bytes):
        for item in value:
            yield from _secrets(item)
