"""Ways to change a table in TOML text and keep the rest as it was typed.

No way suits every layout, so each function gives candidates, best first, and the caller checks how they read back.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

import tomlkit
from tomlkit.items import InlineTable


def header(place: Sequence[str]) -> str:
    """The line that starts the table with these keys, such as [plugins.todo]."""
    return f"[{'.'.join(tomlkit.key(key).as_string() for key in place)}]"


def with_values(text: str, place: Sequence[str], values: Mapping[str, Any]) -> Iterator[str]:
    """Plain edits come first: tomlkit would put a new key below the comments that introduce the next table."""
    ended = text.removesuffix("\n") + "\n"
    found = re.search(rf"^[ \t]*{re.escape(header(place))}[ \t]*(#.*)?\n", ended, re.M)
    if found:
        yield ended[: found.end()] + _lines(values) + ended[found.end() :]
    yield _appended(text, place, values)
    document = tomlkit.parse(text)
    table, _ = _descend(document, place)
    _fill(table, values)
    yield tomlkit.dumps(document)


def with_table(text: str, place: Sequence[str], values: Mapping[str, Any]) -> Iterator[str]:
    yield _appended(text, place, values)
    document = tomlkit.parse(text)
    parent, inline = _descend(document, place[:-1])
    if inline or isinstance(parent.get(place[-1]), InlineTable):
        parent[place[-1]] = _fill(tomlkit.inline_table(), values)
    else:
        parent[place[-1]] = _fill(tomlkit.table(), values)
    yield _with_comments(text, tomlkit.dumps(document))


def without_table(text: str, place: Sequence[str]) -> Iterator[str]:
    document = tomlkit.parse(text)
    parent, _ = _descend(document, place[:-1])
    del parent[place[-1]]
    yield _with_comments(text, tomlkit.dumps(document))


def _descend(table: Any, place: Sequence[str]) -> tuple[Any, bool]:
    """The table at this place, made if need be, and whether it is written inside braces."""
    inline = False
    for key in place:
        if key not in table:
            table[key] = tomlkit.inline_table() if inline else tomlkit.table()
        table = table[key]
        inline = inline or isinstance(table, InlineTable)
    return table, inline


def _fill(table: Any, values: Mapping[str, Any]) -> Any:
    for key, value in values.items():
        table[key] = _fill(tomlkit.inline_table(), value) if isinstance(value, dict) else value
    return table


def _lines(values: Mapping[str, Any]) -> str:
    return tomlkit.dumps(_fill(tomlkit.document(), values))


def _appended(text: str, place: Sequence[str], values: Mapping[str, Any]) -> str:
    return f"{text.rstrip()}\n\n{header(place)}\n{_lines(values)}".lstrip("\n")


def _with_comments(old: str, new: str) -> str:
    """tomlkit drops a table with the comments that follow it, which are usually about the next one."""
    before = old.split("\n")
    after = new.split("\n")
    lines = []
    for tag, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        lines += after[new_start:new_end]
        if tag != "equal":
            lines += [line for line in before[start:end] if line.lstrip().startswith("#")]
    return "\n".join(lines)
