"""The keys that a journal files steps, questions, nested calls and children under.

A key is OWNER/[WITHIN/...]KIND/NAME. The owner is the id of the call whose tool made it, or else a plugin's name, with
a ^ for each generation that the plugin was inherited through.
"""

from __future__ import annotations

import re
from collections.abc import Container
from typing import Literal, cast
from urllib.parse import quote, unquote

from seamline._values.records import Record

KeyKind = Literal["step", "ask", "call", "child"]


class Key(Record):
    """The parts of a stored key. Either a tool's call made it, or a plugin's hook did.

    `name` is the key that was passed to `run.step`, `ask`, `call_tool` or `spawn`, and `within` has the names that were
    passed to `run.within`.
    """

    call_id: str | None
    plugin: str | None
    within: tuple[str, ...]
    kind: KeyKind
    name: str


def scope_within(scope: str, name: str) -> str:
    return f"{scope}/{quote(name, safe=' #:@')}"


def read_key(key: str, call_ids: Container[str]) -> Key | None:
    """The parts of an entry's key or subject, or None if it is not such a key, as a model's call's id is not.

    Pass the ids of the run's calls, nested ones included, since a nested call's id is itself a key.
    """
    owner = key.rpartition("/")[0]
    while "/" in owner and owner not in call_ids:
        owner = owner.rpartition("/")[0]
    match = re.fullmatch(r"((?:/[^/]*)*?)/(step|ask|call|child)/(.*)", key[len(owner) :], re.DOTALL)
    if match is None:
        return None
    within = tuple(map(unquote, match[1].split("/")[1:]))
    kind = cast(KeyKind, match[2])
    if owner in call_ids:
        return Key(owner, None, within, kind, match[3])
    return Key(None, owner.rstrip("^"), within, kind, match[3])
