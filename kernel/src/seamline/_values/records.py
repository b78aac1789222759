"""Immutable records, and the JSON that a journal stores them as."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import re
from operator import attrgetter
from typing import Any, ClassVar, Self, dataclass_transform

from seamline._values.constructors import LazyConstructor
from seamline._values.format1 import UPGRADES


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Record:
    """An immutable value. Every subclass is a dataclass, and `type` is its name in snake case."""

    type: ClassVar[str]
    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    _compared: ClassVar[attrgetter[Any]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # dataclass() would write a docstring and compile six methods for each class, which slows every start of the
        # program. Here it only lists the fields.
        cls.__doc__ = cls.__doc__ or " "
        dataclasses.dataclass(init=False, eq=False, repr=False)(cls)
        if "__init__" not in vars(cls):
            cls.__init__ = LazyConstructor(cls)  # type: ignore[method-assign, assignment]
        cls._compared = attrgetter("type", *(field.name for field in dataclasses.fields(cls) if field.compare))
        cls.type = re.sub(r"(?<=.)([A-Z])", r"_\1", cls.__name__).lower()

    def __setattr__(self, name: str, value: Any) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")

    def __delattr__(self, name: str) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot delete field {name!r}")

    def __eq__(self, other: Any) -> bool:
        if other.__class__ is not self.__class__:
            return NotImplemented
        return bool(self._compared(self) == self._compared(other))

    def __hash__(self) -> int:
        return hash(self._compared(self))

    def __repr__(self) -> str:
        shown = (f"{field.name}={getattr(self, field.name)!r}" for field in dataclasses.fields(self) if field.repr)
        return f"{type(self).__qualname__}({', '.join(shown)})"

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return self.__class__(**{**self.__dict__, **changes})  # several times as fast as dataclasses.replace


_STORED_CLASSES: dict[str, type[Stored]] = {}


class Stored(Record):
    """A record that journals keep. Its class name and field names are part of the stored format."""

    _defaults: ClassVar[dict[str, Any]]
    _holds_records: ClassVar[dict[str, bool]]  # by field; one whose type mentions Any holds free-form JSON instead

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._defaults = {field.name: field.default for field in dataclasses.fields(cls)}
        cls._holds_records = {field.name: "Any" not in str(field.type) for field in dataclasses.fields(cls)}
        _STORED_CLASSES.setdefault(cls.type, cls)

    def to_json(self) -> str:
        """The record as one line of ASCII JSON. Fields at their default are left out."""
        return _encode(self)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """The record that `to_json` wrote, in this format or an older one. Raises ValueError for anything else."""
        try:
            record = _revive(json.loads(text))
        except (KeyError, TypeError) as error:
            raise ValueError(f"not a stored {cls.type}: {error!r}") from error
        if not isinstance(record, cls):
            raise ValueError(f"not a stored {cls.type}")
        return record


def _flatten(record: Stored) -> dict[str, Any]:
    data = {"type": record.type}
    values = record.__dict__
    for name, default in record._defaults.items():
        if values[name] != default:
            data[name] = values[name]
    return data


_encode = json.JSONEncoder(separators=(",", ":"), default=_flatten, check_circular=False).encode


def _revive(value: Any) -> Any:
    if type(value) is list:
        return tuple(map(_revive, value))
    if type(value) is not dict:
        return value
    cls = _STORED_CLASSES[value.pop("type")]
    if cls.type in UPGRADES:
        value = UPGRADES[cls.type](value) | value
    for name, item in value.items():
        if cls._holds_records[name]:
            value[name] = _revive(item)
    return cls(**value)


def digest(*values: Any) -> str:
    """A short, stable fingerprint of JSON values and stored records."""
    return hashlib.sha256(_encode(values).encode()).hexdigest()[:16]
