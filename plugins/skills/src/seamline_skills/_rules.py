"""The format's rules. Breaking one does not keep a skill from loading."""

from collections.abc import Iterator

from seamline_skills._skill import Skill


def name_problem(name: str) -> str | None:
    if len(name) <= 64 and name == name.lower() and all(word.isalnum() for word in name.split("-")):
        return None
    return f"The name {name!r} is not valid. Use up to 64 lower-case letters and digits, with single hyphens between."


def violations(skill: Skill) -> Iterator[str]:
    fields = skill.fields
    for key in ("license", "compatibility", "allowed-tools"):
        if not isinstance(fields.get(key, ""), str):
            yield f"'{key}' must be text, not a list or a table. Write it on one line."
    for key, limit in ("description", 1024), ("compatibility", 500):
        if isinstance(text := fields.get(key), str) and len(text) > limit:
            yield f"'{key}' has {len(text):,} characters, and the format allows {limit:,}. Shorten it."
    metadata = fields.get("metadata") or {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        yield "'metadata' must map names to texts. Write each as an indented 'name: text'."
    for key in fields:
        if " " in key:
            yield f"'{key}' is read as a field of its own. If it continues the line above, indent it."
