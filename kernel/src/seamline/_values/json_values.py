"""Turning Python values into JSON values, and working on those."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NoReturn

from pydantic import BaseModel
from pydantic_core import to_json


def scrub(text: str) -> str:
    """The text with surrogate pairs joined and lone surrogates replaced, since no encoder or service accepts them."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def map_text(value: Any, change: Callable[[str], str], mapping: Any = dict, sequence: Any = list) -> Any:
    """A copy of a JSON value with `change` applied to every string in it."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        items = value.items()
        return mapping({map_text(key, change): map_text(item, change, mapping, sequence) for key, item in items})
    if isinstance(value, list | tuple):
        return sequence([map_text(item, change, mapping, sequence) for item in value])
    return value


def plain(value: Any) -> Any:
    """A JSON copy of a value, as the journal will give it back. Raises ValueError if it has no JSON form.

    JSON has no NaN or infinity, so those become the strings "NaN" and "Infinity".
    """
    return json.loads(to_json(map_text(value, scrub), inf_nan_mode="strings", fallback=_unpack))


def _unpack(value: Any) -> Any:
    """The contents of an array, a data frame or one of their numbers, by the methods that such libraries share."""
    for name in ("tolist", "to_list", "to_dict"):
        if callable(getattr(value, name, None)):
            return getattr(value, name)()
    raise ValueError(f"a {type(value).__name__} has no JSON form")


def plain_or_noted(value: Any, parents: tuple[int, ...] = ()) -> Any:
    """Like `plain`, but a part that has no JSON form is replaced by a note, so that it does not cost the rest."""
    with suppress(ValueError, TypeError, RecursionError):
        return plain(value)
    # The note leaves out the value's repr, which could show a client's key.
    note = f"<a {type(value).__name__}, which has no JSON form>"
    if id(value) in parents or len(parents) > 32:
        return note
    parents = (*parents, id(value))
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        value = getattr(value, "__dict__", value)
    with suppress(Exception):
        value = _unpack(value)
    if isinstance(value, Mapping):
        return {scrub(str(key)): plain_or_noted(item, parents) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain_or_noted(item, parents) for item in value]
    if len(parents) == 1:  # there is no rest to save
        raise ValueError(f"a {type(value).__name__} has no JSON form")
    return note


def as_text(value: Any) -> str:
    """Text as it is, and any other value as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(plain_or_noted(value), ensure_ascii=False)


def fields_as_json(value: Any) -> str | None:
    """A mapping, a pydantic model or a dataclass as JSON text, and None for anything else. Raises ValueError."""
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json", round_trip=True, by_alias=False)
    elif isinstance(value, Mapping):
        value = dict(value)
    elif not dataclasses.is_dataclass(value) or isinstance(value, type):
        return None
    return json.dumps(plain(value), ensure_ascii=False)


def _refuse_change(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("A call's arguments are read-only, so that what was approved is what runs. Work on a copy.")


class _FrozenDict(dict[str, Any]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse_change

    def __reduce__(self) -> Any:
        return dict, (dict(self),)  # so that a copy can be changed


class _FrozenList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = append = clear = extend = _refuse_change
    insert = pop = remove = reverse = sort = _refuse_change

    def __reduce__(self) -> Any:
        return list, (list(self),)


def freeze(value: Any) -> Any:
    """A read-only copy of a JSON value."""
    if type(value) is _FrozenDict:
        return value
    return map_text(value, scrub, _FrozenDict, _FrozenList)
