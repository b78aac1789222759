"""Digests of what Python objects hold, the same in every process, so that a cache can tell two users' values apart."""

from __future__ import annotations

import copyreg
import hashlib
import inspect
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from types import CodeType, FunctionType, ModuleType
from typing import Any

from seamline import Agent, Plugin, Provider, Tool
from seamline_graph._plan import Plan

MAX_VALUES = 100_000
MAX_DEPTH = 50


class Incomparable(Exception):
    """A value holds something that is not plain data, such as a connection, or it is too large or contains itself."""


def exact_digest(value: Any) -> str:
    """Equal only for values with equal contents. Raises `Incomparable`."""
    numbers = count(1)

    def read(value: Any, depth: int) -> str:
        if next(numbers) > MAX_VALUES or depth > MAX_DEPTH:
            raise Incomparable(f"more than {MAX_VALUES:,} values, or values nested more than {MAX_DEPTH} deep")
        label, parts = _split(value)
        return _join(value, label, [read(part, depth + 1) for part in parts])

    return read(value, 0)


def partial_digest(value: Any) -> str:
    """Of what can be compared in a value: for a client, its user's name but not its socket.

    It reads the nearest values first, so that a large one does not hide a small one beside it.
    """
    digests: list[str] = []
    waiting = deque([value])
    seen: dict[int, Any] = {}  # holds each value, so that no id is used again
    while waiting and len(digests) < MAX_VALUES:
        value = waiting.popleft()
        label, parts = "", list[Any]()
        with suppress(Incomparable):
            if type(value) in (set, frozenset):
                label = exact_digest(value)
            else:
                label, parts = _split(value)
        digests.append(_join(value, f"{label} {len(parts)}", []))
        if id(value) not in seen:
            seen[id(value)] = value
            waiting += parts
    return _join(None, "", digests)


def captured(function: FunctionType) -> list[Any]:
    """The values that a function brings along: its defaults and its closure."""
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that is not assigned yet
            values.append(cell.cell_contents)
    return values


def _join(value: Any, label: str, digests: list[str]) -> str:
    if type(value) in (set, frozenset):  # whose order differs between processes
        digests = sorted(digests)
    return hashlib.sha256(ascii([_name(type(value)), label, digests]).encode()).hexdigest()


def _name(value: Any) -> str:
    return f"{value.__module__}.{value.__qualname__}"


def _split(value: Any) -> tuple[str, list[Any]]:
    """What a value is by itself, and the values in it."""
    kind = type(value)
    if value is None or kind in (bool, float, complex, str, bytes, bytearray):
        return repr(value), []
    if kind is int:
        return hex(value), []  # repr refuses a very large one
    if kind in (list, tuple, set, frozenset):
        return "", list(value)
    if kind is dict:
        return "", list(value.items())
    if isinstance(value, type):
        return _name(value), []
    if isinstance(value, ModuleType):
        return value.__name__, []
    if inspect.isfunction(value):
        return _name(value), [value.__code__, *captured(value)]
    if inspect.ismethod(value):
        return "", [value.__func__, value.__self__]
    if isinstance(value, CodeType):
        return value.co_code.hex(), [value.co_names, value.co_consts]
    # Of an agent's parts, only what they were given: the rest changes as they are used.
    if isinstance(value, Agent):
        return "", [value.name, value.folder, value.model, *value.plugins.values()]
    if isinstance(value, Plugin):
        return "", list(value)
    if isinstance(value, Tool):
        return value.name, [value.function]
    if isinstance(value, Provider | Plan):  # the model's name and the cached node stand for these
        return "", []
    return "", _as_pickled(value)


def _as_pickled(value: Any) -> list[Any]:
    """What pickle would rebuild the value from, which for most objects is their class and their attributes."""
    incomparable = Incomparable(f"a {type(value).__qualname__}")
    if type(value) is object:  # it has nothing but its identity
        raise incomparable
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return [reduced]
        # The fourth and fifth parts iterate over the items of a list or a dictionary.
        return [*reduced[:3], *(list(items) if isinstance(items, Iterator) else items for items in reduced[3:])]
    except Exception as error:  # a class refuses to be pickled with whatever error it likes
        raise incomparable from error
