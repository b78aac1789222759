"""What a model can do and which settings it takes, from its id."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from seamline import ModelInfo
from seamline_anthropic import ClaudeRules

DOCUMENT_FORMATS = {
    "application/pdf": "pdf",
    "application/msword": "doc",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
}


@dataclass(frozen=True)
class Profile:
    """The defaults are for a model of which nothing is known."""

    info: ModelInfo
    family: Literal["claude", "nova", "gpt-oss", "other"] = "other"
    claude: ClaudeRules | None = None
    caches: bool = False
    cites: bool = False
    eager: bool = False
    """It must be asked to stream a call's arguments. Else it is silent until the last of them is written."""
    takes_system: bool = True
    refused_schemas: tuple[str, ...] = ()
    """Digests of the tools' schemas that the service has refused."""
    streams_with_tools: bool = True
    hosted_tools: tuple[str, ...] = ()
    output_limit: int | None = None
    """As the service gave it in a refusal."""
    left_out: tuple[str, ...] = ()
    """The settings that the service refused."""


def profile_of(name: str, learned: Mapping[str, Any]) -> Profile:
    """`learned` is what the service's refusals have shown, by field."""
    name = name.lower()
    if "anthropic.claude" in name:
        rules = ClaudeRules(name, learned)
        reads = bool(rules.info.file_types)
        info = rules.info.replace(file_types=tuple(DOCUMENT_FORMATS) if reads else (), capped_hosted_tools=())
        is_recent = bool(info.reasoning)  # from 3.7
        profile = Profile(info, "claude", rules, caches=is_recent, cites=is_recent, eager=is_recent)
    elif "amazon.nova" in name:
        profile = _nova(name)
    elif "gpt-oss" in name:
        profile = Profile(ModelInfo(tools=True, images=False, reasoning=True), "gpt-oss")
    else:
        profile = Profile(ModelInfo())
    return replace(profile, **{field: value for field, value in learned.items() if hasattr(profile, field)})


def _nova(name: str) -> Profile:
    sees = "micro" not in name
    is_second = re.search(r"nova-[2-9]", name) is not None
    info = ModelInfo(
        tools=True,
        images=sees,
        reasoning=is_second,
        forced_tool_choice=True,
        file_types=tuple(DOCUMENT_FORMATS) if sees else (),
    )
    return Profile(info, "nova", caches=True, hosted_tools=("web_search", "code_execution") if is_second else ())
