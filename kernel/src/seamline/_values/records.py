"""Immutable records, and their JSON form."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import re
from operator import attrgetter
from typing import Any, ClassVar, NoReturn, Self, dataclass_transform

from pydantic_core import to_jsonable_python


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Record:
    """Every subclass is a frozen dataclass. `type` is its name in snake case."""

    type: ClassVar[str]
    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    _key: ClassVar[attrgetter[Any]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.__doc__ = cls.__doc__ or " "  # generating this, and the three methods below, slows every start
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        cls._key = attrgetter("type", *(f.name for f in dataclasses.fields(cls) if f.compare))
        cls.type = re.sub(r"(?<=.)([A-Z])", r"_\1", cls.__name__).lower()

    def __eq__(self, other: Any) -> bool:
        return self._key(self) == self._key(other) if other.__class__ is self.__class__ else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key(self))

    def __repr__(self) -> str:
        shown = (f"{f.name}={getattr(self, f.name)!r}" for f in dataclasses.fields(self) if f.repr)
        return f"{type(self).__qualname__}({', '.join(shown)})"

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)


_STORED: dict[str, type[Stored]] = {}


class Stored(Record):
    """A record that journals keep. Its class name and field names are part of the stored format."""

    _layout: ClassVar[dict[str, tuple[Any, bool]]]  # per field: its default, and whether it holds free-form JSON

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._layout = {f.name: (f.default, "Any" in str(f.type)) for f in dataclasses.fields(cls)}
        _STORED.setdefault(cls.type, cls)

    def to_json(self) -> str:
        """The record as one line of ASCII JSON. Fields at their default are left out."""
        return _encode(self)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """The reverse of `to_json`. Raises ValueError for anything else."""
        try:
            record = _revive(json.loads(text))
        except (KeyError, TypeError) as error:
            raise ValueError(f"not a stored {cls.type}: {error!r}") from error
        if not isinstance(record, cls):
            raise ValueError(f"not a stored {cls.type}")
        return record


def _flatten(record: Stored) -> dict[str, Any]:
    data, values = {"type": record.type}, record.__dict__
    for name, (default, _) in record._layout.items():
        if values[name] != default:
            data[name] = values[name]
    return data


_encode = json.JSONEncoder(separators=(",", ":"), default=_flatten, check_circular=False).encode


def _revive(value: Any) -> Any:
    if type(value) is list:
        return tuple(map(_revive, value))
    if type(value) is not dict:
        return value
    cls = _STORED[value.pop("type")]
    return cls(**{name: item if cls._layout[name][1] else _revive(item) for name, item in value.items()})


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("A call's arguments are read-only, so that what was approved is what runs. Work on a copy.")


class _FrozenDict(dict[str, Any]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


class _FrozenList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = append = clear = extend = _refuse
    insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> Any:
        return list, (list(self),)


def map_text(value: Any, change: Any, mapping: Any = dict, sequence: Any = list) -> Any:
    """A copy of a JSON value with `change` applied to every string in it."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return mapping({map_text(k, change): map_text(v, change, mapping, sequence) for k, v in value.items()})
    if isinstance(value, list | tuple):
        return sequence([map_text(item, change, mapping, sequence) for item in value])
    return value


def freeze(value: Any) -> Any:
    """A read-only copy of a JSON value."""
    return value if type(value) is _FrozenDict else map_text(value, scrub, _FrozenDict, _FrozenList)


def scrub(text: str) -> str:
    """Join surrogate pairs and replace lone surrogates, which no encoder or service accepts."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def plain(value: Any) -> Any:
    """A JSON copy of a value, as the journal will give it back. Raises ValueError if there is none."""
    return to_jsonable_python(map_text(value, scrub), inf_nan_mode="strings")


def digest(*values: Any) -> str:
    """A short, stable fingerprint of JSON values and stored records."""
    return hashlib.sha256(_encode(values).encode()).hexdigest()[:16]
