"""A run's policy: what it records of its agent, so that it notices being resumed by another."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import json
import os
import re
from collections.abc import Collection, Container, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from seamline import entries as e
from seamline._seams import discovery
from seamline._seams.wiring import Wiring
from seamline._values.errors import PolicyChanged
from seamline._values.json_values import scrub
from seamline._values.secrets import Mask

MASK = "**********"
_SECRET_NAME = re.compile(
    r"(?i:(api|access|secret|private|subscription)[-_]?keys?|token|secrets?|passwords?|authorization|cookies?)$|_KEY$"
)
_PASSWORD_IN_URL = re.compile(r"(://[^/:@\s]*:)[^/\s]*@")
_SALT = os.urandom(8).hex()


class HasPolicy:
    """An agent, as this layer knows it. One that is among a plugin's options is recorded as its policy."""

    @property
    def policy(self) -> dict[str, Any]:
        raise NotImplementedError


class Policy:
    """An agent's model, settings, own instructions and plugins, in the form that its runs record."""

    def __init__(
        self, model: str | None, settings: BaseModel, wiring: Wiring, from_presets: Collection[str] = ()
    ) -> None:
        self._from_presets = from_presets
        self._model = model
        self._settings = settings
        self._wiring = wiring

    @cached_property
    def recorded(self) -> dict[str, Any]:
        """All of it as JSON, with no secrets."""
        wiring = self._wiring
        plugins = _Options({name: recordable(plugin) for name, plugin in wiring.plugins.items()})
        plugins.unset = wiring.enabled.keys() - wiring.listed.keys()
        instructions = plugins.pop("agent")["prompt"]
        settings = recordable(self._settings)
        return {"model": self._model, "instructions": instructions, "settings": settings, "plugins": plugins}

    @cached_property
    def _masked_rules(self) -> dict[str, str]:
        """By plugin, the values that `recorded` hides although they may decide what is allowed.

        A gate's rule can look like a secret, or come from the environment. So all that a plugin with a gate hides is
        compared. Only what is typed as a secret may change unnoticed.
        """
        wiring = self._wiring
        deciders = set(wiring.filling("answer"))
        for seam in wiring.seams.values():
            if seam.info.mode == "gate":
                deciders.update(hook.plugin for hook in seam.hooks)
        rules = {}
        for name in sorted(deciders):
            hidden: list[Any] = []
            recordable(wiring.plugins[name], hidden=hidden)
            if hidden:
                rules[name] = json.dumps(hidden)
        return rules

    @cached_property
    def _listeners(self) -> tuple[str, ...]:
        """The plugins that hear of sessions, and those that keep their data for them, through an exclusive seam."""
        listeners = list(self._wiring.filling("on_session"))
        for seam in self._wiring.seams.values():
            if seam.info.mode == "exclusive" and seam.declared_by in listeners:
                listeners += [hook.plugin for hook in seam.hooks]
        return tuple(dict.fromkeys(listeners))

    @cached_property
    def _versions(self) -> dict[str, Any]:
        points = {name: discovery.published_as(type(plugin)) for name, plugin in self._wiring.plugins.items()}
        return {name: discovery.version(point) for name, point in points.items() if point}

    def upgraded_since(self, old: e.Configured | None) -> set[str]:
        """The plugins that were recorded with another version than they have now."""
        recorded = old.versions if old else {}
        return {name for name, version in self._versions.items() if recorded.get(name, version) != version}

    def check(self, old: e.Configured | None, allow_changed: bool, mask: Mask | None) -> None:
        """Raise PolicyChanged if this differs from a recorded policy, unless that is allowed."""
        changes = self._changes_since(old, mask)
        if changes and not allow_changed:
            raise PolicyChanged(changes)

    def _changes_since(self, old: e.Configured | None, mask: Mask | None) -> list[str]:
        if old is None:
            return []
        changes = list(differences(_masked(old.policy, mask), _masked(self.recorded, mask)))
        if old.listeners is None:  # the run is from format 1, and our presets have gained plugins since
            gained = {f"plugins.{name} was added" for name in self._from_presets}
            changes = [change for change in changes if change not in gained]
        for plugin, sealed in (old.sealed or {}).items():
            salt = sealed.partition(":")[0]
            if not changes and sealed != _seal(self._masked_rules.get(plugin, ""), salt):
                changes.append(f"plugins.{plugin} has another value for an option that is masked or is a ${{NAME}}")
        return changes

    def entry_after(self, old: e.Configured | None, mask: Mask | None) -> e.Configured | None:
        """The entry that records this policy, unless the session's last one does."""
        is_complete = old and old.listeners == self._listeners and set(old.sealed or ()) == set(self._masked_rules)
        if old and is_complete and old.versions == self._versions and not self._changes_since(old, mask):
            return None
        sealed = {plugin: _seal(rules, _SALT) for plugin, rules in self._masked_rules.items()}
        return e.Configured(_masked(self.recorded, mask), self._versions, sealed or None, self._listeners)


@lru_cache(maxsize=256)
def _seal(text: str, salt: str) -> str:
    """A salted hash, slow as a password's, since the text may be one."""
    return f"{salt}:{hashlib.pbkdf2_hmac('sha256', text.encode(), salt.encode(), 50_000).hex()[:24]}"


class _Options(dict[str, Any]):
    """A mapping that knows which keys the user did not choose. An upgrade that adds one is no change of policy."""

    unset: Container[str] = ()


def _masked(value: Any, mask: Mask | None) -> Any:
    """A recorded value with its texts masked. Its tables still know which keys are unset."""
    if mask and isinstance(value, dict):
        options = _Options({key: _masked(item, mask) for key, item in value.items()})
        options.unset = getattr(value, "unset", ())
        return options
    if mask and isinstance(value, list):
        return [_masked(item, mask) for item in value]
    return mask(value) if mask and isinstance(value, str) else value


def recordable(value: Any, written: Any = None, name: str = "", hidden: list[Any] | None = None) -> Any:
    """An option as JSON that is the same in every process: secrets masked, and `${NAME}` as it was `written`.

    Values that are left out, though they are not typed as secrets, are added to `hidden`.
    """
    hidden = [] if hidden is None else hidden
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return MASK
    if _SECRET_NAME.search(name) and (isinstance(value, str) or callable(value)):
        hidden.append(_simple(value))
        return MASK
    if isinstance(written, str) and "${" in written:
        hidden.append(recordable(value, hidden=hidden))
        value = written
    if isinstance(value, HasPolicy):
        return value.policy
    if isinstance(value, BaseModel):
        fields = {key: getattr(value, key) for key, info in type(value).model_fields.items() if not info.exclude}
        options = _Options(recordable(fields, value.__dict__.get("_written", written), "", hidden))
        options.unset = fields.keys() - value.model_fields_set
        return options
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        table = written if isinstance(written, dict) else {}
        return {str(key): recordable(item, table.get(key), str(key), hidden) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        items = sorted(value, key=str)
        if isinstance(written, list) and "${" in str(written):
            hidden.append(recordable(items, None, name, hidden))
            items = written
        return sorted(recordable(items, None, name, hidden), key=str)
    if isinstance(value, list | tuple):
        if not (isinstance(written, list) and len(written) == len(value)):
            written = [None] * len(value)
        return [recordable(item, text, name, hidden) for item, text in zip(value, written, strict=True)]
    value = _simple(value)
    if isinstance(value, str) and _PASSWORD_IN_URL.search(value):
        hidden.append(value)
        return _PASSWORD_IN_URL.sub(rf"\1{MASK}@", value)
    return value


def _simple(value: Any) -> Any:
    """A single value as JSON. A function or an unknown object is known by its name."""
    if isinstance(value, Iterator) or (callable(value) and not isinstance(value, enum.Enum)):
        return _name(value)
    if type(value) is str:
        return scrub(value)
    return to_jsonable_python(value, fallback=_name, inf_nan_mode="strings", bytes_mode="base64")


def _name(value: Any) -> str:
    value = getattr(value, "function", None) or getattr(value, "func", value)  # a tool, or a partial
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"


def differences(old: Any, new: Any, place: str = "") -> Iterator[str]:
    """How two JSON values differ, in sentences."""
    if old == new and place not in ("", "plugins"):  # equal tables may still differ in the plugins' order
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            inner = f"{place}.{key}".removeprefix(".")
            if key not in new:
                yield f"{inner} was removed"
            elif key in old:
                yield from differences(old[key], new[key], inner)
            elif key not in getattr(new, "unset", ()):
                yield f"{inner} was added"
        if place == "plugins" and [key for key in old if key in new] != [key for key in new if key in old]:
            yield f"the plugins' order was {', '.join(old)} and is now {', '.join(new)}"
    elif type(old) is type(new) is list and len(old) == len(new) and all(isinstance(item, dict) for item in new):
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from differences(before, after, f"{place}.{index}")
    elif old != new:
        yield f"{place} was {old!r:.200} and is now {new!r:.200}"
