"""What a run records of its agent, and how two records differ."""

from __future__ import annotations

import dataclasses
import enum
import re
from collections.abc import Container, Iterator, Mapping
from functools import cached_property
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from seamline._values.records import scrub

MASK = "**********"
_SECRET_NAME = re.compile(
    r"(?i:(api|access|secret|private|subscription)[-_]?keys?|token|secrets?|passwords?|authorization|cookies?)$|_KEY$"
)
_PASSWORD_IN_URL = re.compile(r"(://[^/:@\s]*:)[^/\s]*@")


class HasPolicy:
    """An agent. One that is among a plugin's options is recorded as its policy."""

    @cached_property
    def policy(self) -> dict[str, Any]:
        raise NotImplementedError


class _Options(dict[str, Any]):
    """Knows which were left at their defaults, since an option that a newer version adds is no change of policy."""

    unset: Container[str] = ()


def recordable(value: Any, written: Any = None, name: str = "") -> Any:
    """An option as JSON that is the same in every process: secrets masked, and `${NAME}` as it was `written`."""
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return MASK
    if _SECRET_NAME.search(name) and (isinstance(value, str) or callable(value)):
        return MASK
    if isinstance(written, str) and "${" in written:
        value = written
    if isinstance(value, HasPolicy):
        return value.policy
    if isinstance(value, BaseModel):
        fields = {key: getattr(value, key) for key, info in type(value).model_fields.items() if not info.exclude}
        options = _Options(recordable(fields, value.__dict__.get("_written", written)))
        options.unset = fields.keys() - value.model_fields_set
        return options
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        raw = written if isinstance(written, dict) else {}
        return {str(key): recordable(item, raw.get(key), str(key)) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(
            (recordable(item, None, name) for item in (written if isinstance(written, list) else value)), key=str
        )
    if isinstance(value, list | tuple):
        raws = written if isinstance(written, list) and len(written) == len(value) else [None] * len(value)
        return [recordable(item, raw, name) for item, raw in zip(value, raws, strict=True)]
    if isinstance(value, Iterator) or (callable(value) and not isinstance(value, enum.Enum)):
        return _name(value)
    value = scrub(value) if type(value) is str else value
    value = to_jsonable_python(value, fallback=_name, inf_nan_mode="strings", bytes_mode="base64")
    return _PASSWORD_IN_URL.sub(rf"\1{MASK}@", value) if isinstance(value, str) else value


def _name(value: Any) -> str:
    value = getattr(value, "function", None) or getattr(value, "func", value)
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"


def differences(old: Any, new: Any, place: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            inner = f"{place}.{key}" if place else key
            if key in old and key in new:
                yield from differences(old[key], new[key], inner)
            elif key not in getattr(new, "unset", ()):
                yield f"{inner} was {'removed' if key in old else 'added'}"
        if place == "plugins" and old.keys() == new.keys() and list(old) != list(new):
            yield f"the plugins' order was {', '.join(old)} and is now {', '.join(new)}"
    elif type(old) is type(new) is list and len(old) == len(new) and all(isinstance(item, dict) for item in new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{place}.{index}")
    elif old != new:
        yield f"{place} was {old!r:.200} and is now {new!r:.200}"
