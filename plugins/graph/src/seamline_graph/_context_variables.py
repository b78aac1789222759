"""Finding the context variables that code can read, since applications keep the current user in one."""

from __future__ import annotations

import inspect
from collections import deque
from contextvars import ContextVar
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from seamline import Agent, Plugin, Tool
from seamline_graph._contents import captured
from seamline_graph._plan import Plan


def context_variables(*code: Any) -> list[ContextVar[Any]]:
    """Those that the code names, directly or through the functions that it names. The order is always the same."""
    found = []
    waiting = deque(code)
    seen: dict[int, Any] = {}  # holds each value, so that no id is used again
    while waiting:
        value = waiting.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, ContextVar):
            found.append(value)
        else:
            waiting += _code_in(value)
    return found


def _code_in(value: Any) -> list[Any]:
    match value:
        case FunctionType():
            return _named_by(value)
        case partial():
            return [value.func, *value.args, *value.keywords.values()]
        case Plan():
            return [node.work for node in value.nodes.values()]
        case Agent():
            return list(value.plugins.values())
        case Plugin():
            return list(vars(value).values())  # not its hooks, whose variables differ with each run
        case Tool():
            return [value.function]
        case tuple():  # as an agent's tools are
            return list(value)
    if inspect.ismethod(value):
        return [value.__func__, *vars(type(value.__self__)).values()]  # it may call the other methods
    return []


def _named_by(function: FunctionType) -> list[Any]:
    """Its globals and its closure, and what it takes from modules, as in `auth.current_user`."""
    names = _names_in(function.__code__)
    values = [function.__globals__.get(name) for name in names] + captured(function)
    modules = [vars(value) for value in values if inspect.ismodule(value)]
    return values + [module.get(name) for module in modules for name in names]


def _names_in(code: CodeType) -> list[str]:
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant)]
    return [*code.co_names, *inner]
