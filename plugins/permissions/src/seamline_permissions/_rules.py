"""Rules on a call's name and arguments."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from seamline import ConfigError, ToolCall, ToolSpec, import_object, suggest
from seamline_permissions._conditions import Condition, matches, meets

_imported = lru_cache(maxsize=256)(import_object)


def _name(glob: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_*?-]+", glob):
        raise ValueError(
            f"{glob!r:.80} can match no tool's name, which has only letters, digits, _ and - (with * and ? as "
            'wildcards). A rule on arguments is written {tool = "shell", arguments = {command = "git *"}}'
        )
    return glob


Name = Annotated[str, AfterValidator(_name)]
Effect = Literal["read", "write", "execute", "network"]


class Rule(BaseModel):
    """Matches a call of `tool` whose arguments meet every condition, and for which `when(call)` is true."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    tool: Name
    arguments: dict[str, Condition] = {}
    when: Callable[..., Any] | str | None = None
    reason: str = ""
    optional: bool = False
    """The tool may be missing from the agent's own: it is a child's, say, or its server may be down."""


class Effects(BaseModel):
    """What a tool does. A plain list stands for a table with only `effects`."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    effects: Sequence[Effect]
    optional: bool = False
    """The tool may be missing from the agent's own, as in a rule."""


def _tables(given: Any) -> Any:
    given = [given] if isinstance(given, str | dict | Rule) else given
    if not isinstance(given, list | tuple):
        return given
    return [{"tool": item} if isinstance(item, str) else item for item in given]


if TYPE_CHECKING:
    Rules = Sequence[Rule | str]
else:  # each becomes a Rule, and an error speaks of that alone
    Rules = Annotated[tuple[Rule, ...], BeforeValidator(_tables)]


async def applies(rule: Rule, call: ToolCall, folder: Path, *, allowing: bool, commands: bool) -> bool | None:
    """None if the rule names the tool, but one of its conditions cannot be judged."""
    if not matches(call.name, rule.tool):
        return False
    outcomes = []
    for path, condition in rule.arguments.items():
        top, *below = [path] if path in call.arguments else path.split(".")
        if top in call.arguments or _takes(call.tool, path):
            found = list(_reach(call.arguments.get(top), below))
            outcomes.append(meets(found, condition, allowing=allowing, commands=commands))
        else:  # a wildcard also covers tools that have no such argument
            outcomes.append(None if rule.tool == call.name else False)
    if False in outcomes:
        return False
    if rule.when is not None:
        verdict = _function(rule.when, folder)(call)
        verdict = await verdict if inspect.isawaitable(verdict) else verdict
        if not isinstance(verdict, bool):
            raise ConfigError(f"The `when` of the rule for '{rule.tool}' must return True or False.")
        if not verdict:
            return False
    return None if None in outcomes else True


def _reach(value: Any, path: Sequence[str]) -> Iterable[Any]:
    if not path or value is None:
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _reach(item, path)
    elif isinstance(value, dict) and path[0] in value:
        yield from _reach(value[path[0]], path[1:])
    else:
        yield ...  # which no condition can judge


def _takes(tool: ToolSpec, path: str) -> bool:
    return not {path, path.partition(".")[0]}.isdisjoint(tool.schema["properties"])


def _function(given: Callable[..., Any] | str, folder: Path) -> Callable[..., Any]:
    found: object = _imported(given, folder) if isinstance(given, str) else given
    if not callable(found):
        raise ConfigError(f"Plugin permissions: '{given}' is not a function. Give the import path of one.")
    return found


def verify_effects(name: str, given: Sequence[Effect] | Effects, tools: Sequence[ToolSpec]) -> None:
    """Refuse a name that matches no tool, since the tool that was meant would keep the effects that it declares."""
    names = [tool.name for tool in tools]
    if name == "*" or (isinstance(given, Effects) and given.optional) or any(matches(each, name) for each in names):
        return
    table = f"{{effects = {json.dumps(list(listed(given)))}, optional = true}}"
    raise ConfigError(
        f"Plugin permissions: '{name}' in effects matches no tool. {suggest(name, names)} "
        f"If it is for a tool that the agent does not list, give it {table}."
    )


def listed(given: Sequence[Effect] | Effects) -> Sequence[Effect]:
    return given.effects if isinstance(given, Effects) else given


def verify(kind: str, rule: Rule, tools: Sequence[ToolSpec], folder: Path) -> None:
    """Refuse a rule that could never match. An allow rule may name any tool, since it then allows nothing."""
    if rule.when is not None:
        _function(rule.when, folder)
    named = [tool for tool in tools if matches(tool.name, rule.tool)]
    place = f"Plugin permissions: the {kind} rule for '{rule.tool}'"
    remedy = f'If it is for a tool that the agent does not list, write {{tool = "{rule.tool}", optional = true}}.'
    if not named and kind != "allow" and not rule.optional and (rule.tool != "*" or rule.arguments):
        raise ConfigError(f"{place} matches no tool. {suggest(rule.tool, [tool.name for tool in tools])} {remedy}")
    if not named or (rule.optional and named[0].name != rule.tool):
        return
    for path in rule.arguments:
        if not any(_takes(tool, path) or tool.schema.get("additionalProperties") for tool in named):
            known = sorted({name for tool in named for name in tool.schema["properties"]})
            raise ConfigError(f"{place} names an unknown argument, '{path}'. {suggest(path, known)}")
