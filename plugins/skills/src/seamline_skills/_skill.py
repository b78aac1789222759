"""What a skill is, wherever it comes from."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seamline import ConfigError

MAX_NAME_CHARS = 200
MAX_DESCRIPTION_CHARS = 8_000
MAX_BODY_CHARS = 200_000


class BadSkill(ConfigError):
    """A skill, or one of its files, cannot be used."""


def one_line(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


@dataclass(frozen=True)
class Skill:
    """A skill. `files` maps relative paths to contents, and is used in a thread, so it may fetch them lazily.

    `fields` is the whole frontmatter, and `folder` is where the skill lies, if it is on disk.
    """

    name: str
    description: str
    body: str
    files: Mapping[str, str | bytes] = field(default_factory=dict, repr=False, compare=False)
    fields: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    folder: Path | None = None

    def __post_init__(self) -> None:
        self.__dict__.update(name=one_line(self.name), description=one_line(self.description))
        if not self.name or not self.description:
            raise BadSkill("A skill needs a name, and a description that says when to use it. Add what is missing.")
        for part, limit in ("name", MAX_NAME_CHARS), ("description", MAX_DESCRIPTION_CHARS), ("body", MAX_BODY_CHARS):
            if len(getattr(self, part)) > limit:
                raise BadSkill(f"The skill's {part} is longer than {limit:,} characters. Move detail to other files.")
