"""What a request asks of a model."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Literal

from seamline import File, HostedUse, Image, Message, ModelError, Request, Run

Capability = Literal["tools", "images", "reasoning", "output_schema", "forced_tool_choice"]
_CHARS_PER_TOKEN = 4


@dataclass(frozen=True)
class Needs:
    tokens: int
    capabilities: frozenset[Capability]

    @classmethod
    def of(cls, request: Request) -> Needs:
        chars = len(request.instructions) + sum(request.messages.map("seamline_routing.size", _characters))
        chars += sum(len(tool.name) + len(tool.description) + len(json.dumps(tool.schema)) for tool in request.tools)
        wanted: dict[Capability, bool] = {
            "tools": bool(request.tools),
            "images": any(request.messages.map("seamline_routing.image", _has_image)),
            "reasoning": request.settings.reasoning not in (None, "none"),
            "output_schema": request.output_schema is not None,
            "forced_tool_choice": request.settings.tool_choice not in ("auto", "none"),
        }
        return cls(chars // _CHARS_PER_TOKEN, frozenset(name for name, needed in wanted.items() if needed))

    @classmethod
    def least_of(cls, request: Request) -> Needs:
        """Without the images from before the user's last message, for which a note can stand in."""
        needs = cls.of(request)
        for message in reversed(request.messages):
            if _has_image(message, 0):
                return needs
            if message.role == "user" and message.author == "user":
                break
        return cls(needs.tokens, needs.capabilities - {"images"})

    async def unmet_by(self, run: Run, model: str) -> str | None:
        """Why the model is known to be unable to answer. Reasoning and a native schema are never essential."""
        try:
            info = await run.model_info(model)
        except ModelError:
            return None  # unknown: calling it will tell
        for name in ("tools", "images", "forced_tool_choice"):
            if name in self.capabilities and getattr(info, name) is False:
                return f"it does not support {name}"
        limit = info.max_input_tokens or info.context_window
        if limit and self.tokens > limit:
            return f"about {self.tokens:,} tokens do not fit its window of {limit:,}"
        return None


def _characters(message: Message, _: int) -> int:
    chars = len(message.text) + sum(len(json.dumps(call.arguments, ensure_ascii=False)) for call in message.calls)
    for part in message.result.content if message.result else message.parts:
        if isinstance(part, HostedUse):
            chars += len(part.input) + len(part.output)
        elif isinstance(part, File) and part.media_type.startswith("text/"):  # of other files, size says little
            chars += len(part.data) * 3 // 4
    return chars


def _has_image(message: Message, _: int) -> bool:
    parts = message.result.content if message.result else message.parts
    return any(isinstance(part, Image) for part in parts)
