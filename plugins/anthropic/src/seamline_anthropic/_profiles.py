"""What a model can do and which settings it takes, from its name."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from seamline import ModelInfo
from seamline_anthropic._endpoints import Endpoint

_CLAUDE = re.compile(r"claude-(?:([a-z]+)-)?(\d{1,2})(?!\d)(?:[-.](\d{1,2})(?!\d))?")
_STATED = ("tools", "images", "reasoning", "output_schema", "forced_tool_choice", "context_window", "file_types")
_REPORTED = {"images": "image_input", "reasoning": "thinking", "output_schema": "structured_outputs"}


@dataclass(frozen=True)
class Profile:
    """The defaults are for a model of which nothing is known."""

    info: ModelInfo
    claude: bool = False
    adaptive: bool = False
    """It takes an effort, and no budget."""
    efforts: tuple[str, ...] = ("low", "medium", "high")
    thinks_unasked: bool = False
    thinking_off: Literal["disabled", "between_tools"] | None = "disabled"
    sampling: bool = True
    caches: bool = True
    enforces: bool = True
    """False once the server has refused to enforce a schema."""
    caps_searches: bool = True
    refused_schemas: tuple[str, ...] = ()
    """Digests of the tools' schemas that the server has refused."""
    cites: bool = False
    eager: bool = False
    """It must be asked to stream a call's arguments. Else it is silent until the last of them is written."""
    max_tokens: int = 8192
    output_limit: int | None = None
    """As the server gave it in a refusal."""
    max_image_bytes: int | None = None
    max_image_side: int | None = None
    max_request_bytes: int | None = None

    def taught(self, learned: Mapping[str, Any]) -> "Profile":
        """With what the server's refusals have shown."""
        return replace(self, **{field.name: learned[field.name] for field in fields(self) if field.name in learned})


def profile_of(name: str, endpoint: Endpoint) -> Profile:
    if match := _CLAUDE.search(name := name.lower()):
        profile = _claude(match[1] or "", (int(match[2]), int(match[3] or 0)))
    elif name.startswith("minimax-m2"):
        profile = Profile(ModelInfo(True, False, True, context_window=204_800), thinking_off=None, max_tokens=32_000)
    elif name.startswith("minimax-m"):
        profile = Profile(ModelInfo(tools=True, reasoning=True), max_tokens=32_000)
    else:
        profile = Profile(ModelInfo())
    return replace(
        profile,
        info=profile.info.replace(**stated(endpoint)),
        max_tokens=endpoint.max_tokens or profile.max_tokens,
        max_image_bytes=endpoint.max_image_bytes or profile.max_image_bytes,
    )


def _claude(line: str, version: tuple[int, int]) -> Profile:
    """The rules go by version, so that a new model is treated like the newest of its line."""
    top = line in ("fable", "mythos")
    unforced = version >= (5, 1) if top else version >= (5, 5) and line != "haiku"
    always_thinks = top or (line == "opus" and version >= (5, 5)) or version >= (5, 6)
    between_tools = (line, version) == ("sonnet", (5, 5))
    info = ModelInfo(
        tools=True,
        images=True,
        reasoning=version >= (3, 7),
        output_schema=version >= (4, 5),
        forced_tool_choice=False if unforced else True if version <= (5, 5) else None,
        context_window=200_000 if version <= (4, 5) else None,
        max_output_tokens=128_000 if version >= (4, 6) else 64_000 if version == (4, 5) else None,
        file_types=("application/pdf", "text/plain", "text/markdown") if version >= (3, 5) else (),
        capped_hosted_tools=("web_search",),
    )
    return Profile(
        info,
        claude=True,
        adaptive=version >= (4, 6),
        efforts=("low", "medium", "high", "xhigh", "max") if version >= (4, 7) else ("low", "medium", "high", "max"),
        cites=version >= (3, 5),
        eager=True,
        thinks_unasked=version >= (5, 0),
        thinking_off=None if always_thinks else "between_tools" if between_tools else "disabled",
        sampling=version < (4, 7),
        max_tokens=32_000 if version >= (4, 0) else 4096,
        max_image_bytes=5 * 2**20,
        max_image_side=8000,
        max_request_bytes=32 * 2**20,
    )


def stated(endpoint: Endpoint) -> dict[str, Any]:
    """The fields of ModelInfo that the user gave."""
    given = {name: value for name in _STATED if (value := getattr(endpoint, name)) is not None}
    return {"file_types": (), **given} if endpoint.images is False else given  # a PDF's pages are read as images


def reported(row: dict[str, Any]) -> dict[str, Any]:
    """The fields of ModelInfo that a row of the server's list gives."""
    flags = {name: _at(row, "capabilities", key, "supported") for name, key in _REPORTED.items()}
    window = row.get("max_input_tokens") or row.get("max_model_len") or _at(row, "meta", "n_ctx")
    sizes = {"context_window": window, "max_output_tokens": row.get("max_tokens")}
    reads_none = False in (flags["images"], _at(row, "capabilities", "pdf_input", "supported"))
    return {
        **({"file_types": ()} if reads_none else {}),
        **{name: flag for name, flag in flags.items() if type(flag) is bool},
        **{name: size for name, size in sizes.items() if type(size) is int and size > 0},
    }


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
