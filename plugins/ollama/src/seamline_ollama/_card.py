"""What Ollama knows about a model."""

import re
from dataclasses import dataclass
from typing import Any

from seamline import ModelInfo

DEFAULT_WINDOW = 32_768


@dataclass(frozen=True)
class Card:
    info: ModelInfo
    thinks_by_level: bool
    is_remote: bool


def read_card(shown: dict[str, Any], *, window: int | None, usual_window: int | None, hosted: bool) -> Card:
    """From the answer of /api/show. `window` overrides the model's setting, and `usual_window` stands in for it."""
    facts = shown["model_info"] if isinstance(shown.get("model_info"), dict) else {}
    architecture = facts.get("general.architecture")
    own = facts.get(f"{architecture}.context_length")
    own = own if isinstance(own, int) and own > 0 else None
    setting = re.search(r"^num_ctx\s+(\d{1,9})\s*$", str(shown.get("parameters")), re.MULTILINE)
    remote = hosted or bool(shown.get("remote_host"))
    wanted = window or (setting and int(setting[1])) or (own if remote else usual_window) or DEFAULT_WINDOW

    def can(capability: str) -> bool | None:
        listed = shown.get("capabilities")
        return capability in listed if isinstance(listed, list) and listed else None

    info = ModelInfo(
        tools=can("tools"),
        images=can("vision"),
        reasoning=can("thinking"),
        output_schema=None if remote else can("completion"),
        forced_tool_choice=None if remote else can("tools"),
        context_window=min(wanted, own or wanted),
    )
    return Card(info, thinks_by_level=architecture in ("gptoss", "gpt-oss"), is_remote=remote)
