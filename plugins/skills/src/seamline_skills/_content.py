"""A skill's body and files as tool results. These functions may block."""

from contextlib import suppress
from html import escape
from itertools import islice
from typing import cast

from seamline import ConfigError, File, Image, ToolError
from seamline_skills._files import decode, relative_path
from seamline_skills._skill import BadSkill, Skill

MAX_LISTED_FILES = 100
PAGE_CHARS = 30_000


def _listing(skill: Skill) -> str:
    paths = list(islice((path for path in skill.files if path.lower() != "skill.md"), MAX_LISTED_FILES + 1))
    more = ", and more" if len(paths) > MAX_LISTED_FILES else ""
    return ", ".join(paths[:MAX_LISTED_FILES]) + more


def opening_of(skill: Skill) -> str:
    return f'<skill name="{escape(skill.name)}">'


def body_of(skill: Skill) -> str:
    parts = [f"{opening_of(skill)}\n{skill.body or skill.description}\n</skill>"]
    if isinstance(needs := skill.fields.get("compatibility"), str) and needs:
        parts.append(f"Compatibility: {needs}")
    if listing := _listing(skill):
        parts.append(f"Its files, for read_skill_file: {listing}")
        if skill.folder:
            parts.append(f"Its folder: {skill.folder}")
    return "\n".join(parts)


def file_of(skill: Skill, path: str, offset: int) -> str | Image | File:
    try:
        data = skill.files[relative_path(path)]
        if isinstance(data, bytes) and data.startswith(b"%PDF-"):
            return File.from_bytes(data, "application/pdf", path)
        try:
            content = data if isinstance(data, str) else decode(data)
        except BadSkill:
            with suppress(ConfigError):
                return Image.from_bytes(cast(bytes, data))
            raise
    except KeyError:
        listing = _listing(skill) or "none"
        raise ToolError(f"The skill '{skill.name}' has no file {path!r:.200}. Its files: {listing}.") from None
    except (BadSkill, ConfigError) as error:
        raise ToolError(f"Cannot give {path!r:.200} of the skill '{skill.name}'. {error}") from None
    if not 0 <= offset < max(len(content), 1):
        raise ToolError(f"The file has {len(content)} characters. Give an offset from 0 to below that.")
    end = offset + PAGE_CHARS
    more = f"\n[{len(content) - end} more characters. Go on with offset={end}.]" if end < len(content) else ""
    return content[offset:end] + more or "The file is empty."
