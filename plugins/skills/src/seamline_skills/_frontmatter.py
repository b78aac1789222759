"""Parsing SKILL.md as people write it, which is not always valid YAML."""

import re
import textwrap
from functools import lru_cache
from pathlib import Path
from typing import Any

from seamline import ConfigError
from seamline_skills._skill import BadSkill

MAX_FRONTMATTER_CHARS = 32_000
_OPENING = re.compile(r"\s*-{3,}[^\S\n]*(?:#.*)?\n")
_CLOSING = re.compile(r"^(?:-{3,}|\.\.\.)[^\S\n]*(?:#.*)?$", re.M)
_FIELD = re.compile(r"([\w-]+)[^\S\n]*:(.*)", re.S)
_CLOSERS = {"[": "]", "{": "}", '"': '"', "'": "'"}


def parse(text: str) -> tuple[dict[str, Any], str, tuple[str, ...]]:
    """The fields, the body, and what a strict reader would take differently."""
    if not (opening := _OPENING.match(text)):
        raise BadSkill("It has no frontmatter. Start it with a line ---, then name: and description:, then ---.")
    if not (closing := _CLOSING.search(text, opening.end())):
        raise BadSkill("Its frontmatter never ends. Put a line --- after the last field.")
    if len(head := text[opening.end() : closing.start()]) > MAX_FRONTMATTER_CHARS:
        raise BadSkill(f"Its frontmatter is longer than {MAX_FRONTMATTER_CHARS:,} characters. Move text to the body.")
    fields, remarks = _fields(textwrap.dedent(head), opening[0].count("\n") + 1)
    return dict(fields), text[closing.end() :].rstrip("\x1a").lstrip("\n").rstrip(), remarks


@lru_cache(maxsize=2048)
def _fields(head: str, first_line: int) -> tuple[dict[str, Any], tuple[str, ...]]:
    whole = _yaml(head)
    fields: dict[str, Any] = {}
    remarks = []
    for line, block in _blocks(head, first_line):
        match = _FIELD.match(block)
        key, written = (match[1], match[2].strip()) if match else ("", "")
        if isinstance(whole, dict) and key not in whole:
            continue
        if not isinstance(found := whole if isinstance(whole, dict) else _yaml(block), dict):
            if not match or not _is_text(written):
                raise BadSkill(f"Line {line} starts a field that is not valid YAML: {block[:60]!r}. Quote its value.")
            found = _yaml(f"{key}: {match[2].expandtabs(2)}")
            if not isinstance(found, dict) or (key.lower() == "description" and not isinstance(found[key], str)):
                found = {key: written}
            remarks.append(f"Line {line}: '{key}' is not valid YAML. Put a space after the key, and quote the value.")
        if key not in found:
            fields |= {name.lower(): value for name, value in found.items()}
            continue
        value = found[key]
        if key.lower() == "description" and _is_cut(written, value):
            value = written
            remarks.append(f"Line {line}: YAML does not take all of the description for text. Quote it.")
        if key.lower() in fields:
            remarks.append(f"Line {line}: '{key}' is given again, and the last one counts. Remove the other.")
        elif key.lower() != key:
            remarks.append(f"Line {line}: write '{key}' in lower case.")
        fields[key.lower()] = value
    if isinstance(whole, dict):
        fields = {key.lower(): value for key, value in whole.items()} | fields
    return fields, tuple(remarks)


def _blocks(head: str, first_line: int) -> list[tuple[int, str]]:
    """Each top-level field with the lines that continue it, and its line number."""
    blocks: list[tuple[int, list[str]]] = []
    for number, line in enumerate(head.split("\n"), first_line):
        if line.startswith("#"):
            continue
        if blocks and (not line or line[0].isspace() or line[0] in "-]}"):
            blocks[-1][1].append(line)
        elif line.strip() and not line.lstrip().startswith("#"):
            blocks.append((number, [line]))
    return [(number, "\n".join(lines).rstrip()) for number, lines in blocks]


def _is_text(written: str) -> bool:
    """An opening quote or bracket that never closes is a mistake, where `[beta] Counts crates` is a sentence."""
    return written[:1] not in _CLOSERS or _CLOSERS[written[0]] in written[1:]


def _is_cut(written: str, value: Any) -> bool:
    """Whether YAML took `track #12` for a comment, or an indented `Use when: ...` for a table."""
    if written.startswith(("'", '"', "|", ">", "[", "{", "&", "*", "!", "# ")):
        return False
    comment = re.search(r"(?<!\S)#(\S?)", written)
    return isinstance(value, dict) or bool(comment and comment[1])


def _yaml(text: str) -> Any:
    """With every scalar as text, so that `no` and `1.10` stay as written. None if it is not YAML."""
    from seamline_formats.yaml_files import parse_yaml  # an agent without skills need not import PyYAML

    try:
        return parse_yaml(text, Path("SKILL.md")).data(unquoted=str)
    except ConfigError:
        return None
