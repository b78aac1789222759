"""What a model can do and which settings it takes, from its name."""

import re
from dataclasses import dataclass

from seamline import ModelInfo

_VERSION = re.compile(r"(gemini|gemma)-(\d{1,2})(?:\.(\d{1,2}))?(?!\d)")
_AUDIO = ("wav", "x-wav", "mp3", "mpeg", "mp4", "aac", "ogg", "flac", "aiff", "x-aiff", "webm")
_VIDEO = ("mp4", "mpeg", "quicktime", "webm")
_FILE_TYPES = ("application/pdf", *[f"audio/{name}" for name in _AUDIO], *[f"video/{name}" for name in _VIDEO])


@dataclass(frozen=True)
class Profile:
    """A refusal by the server can change any field but `info`."""

    info: ModelInfo
    modern: bool = False
    """From Gemini 3: it wants a signature on calls, takes files in results, and mixes schemas with tools."""
    thinks: bool = False
    levels: tuple[str, ...] | None = None
    """The efforts that it takes. None for a model that takes a budget of tokens."""
    budgets: tuple[int, int] = (128, 24_576)
    stops_thinking: bool = False
    output_schema: bool = False
    loose_tools: bool = False
    """The server refused a tool's schema, so schemas travel in descriptions."""
    validates: bool = False
    takes_system: bool = True
    output_limit: int | None = None
    """As the server gave it in a refusal."""
    left_out: tuple[str, ...] = ()
    """The settings that the server refused."""


def profile_of(name: str) -> Profile:
    """A Gemini with no version in its name, such as `gemini-flash-latest`, is treated like the newest."""
    name = name.lower()
    match = _VERSION.search(name)
    version = (int(match[2]), int(match[3] or 0)) if match else (99, 0)
    if "gemma" in name:
        thinks = version >= (4, 0)
        return Profile(ModelInfo(reasoning=thinks), thinks=thinks, levels=("minimal", "high"))
    thinks = version >= (2, 5)
    info = ModelInfo(
        tools=True,
        images=True,
        reasoning=thinks,
        output_schema=True,
        forced_tool_choice=True,
        context_window=1_048_576 if version < (4, 0) else None,
        max_output_tokens=65_536 if (2, 5) <= version < (4, 0) and not re.search("-(image|tts|live)", name) else None,
        file_types=_FILE_TYPES,
    )
    is_pro = "-pro" in name
    if version < (3, 0):
        budgets = (512 if "-lite" in name else 128, 32_768 if is_pro else 24_576)
        return Profile(info, thinks=thinks, budgets=budgets, stops_thinking=not is_pro, output_schema=True)
    return Profile(info, modern=True, thinks=True, levels=_levels(version, is_pro), output_schema=True, validates=True)


def _levels(version: tuple[int, int], is_pro: bool) -> tuple[str, ...]:
    if version >= (4, 0):
        return ("low", "medium", "high", "xhigh")
    if is_pro and version == (3, 0):
        return ("low", "high")
    if is_pro or version >= (3, 7):
        return ("low", "medium", "high")
    return ("minimal", "low", "medium", "high")
