"""A server's table as it is written, with its `${VARIABLES}` unexpanded."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from seamline import ConfigError
from seamline_mcp._options import Server, ServerName

VARIABLE = re.compile(r"(?<!\$)\$\{(\w+)(?::-([^}]*))?\}")


def from_flags(target: Sequence[str], env: Sequence[str], headers: Sequence[str], **flags: Any) -> dict[str, Any]:
    if re.match(r"[A-Za-z][\w+.-]*://", target[0]) or flags["transport"] in ("http", "sse"):
        if len(target) > 1:
            raise ConfigError("A URL takes no arguments. Give a header as -H 'NAME: VALUE'.")
        table: dict[str, Any] = {"url": target[0]}
    else:
        command, *args = words(target[0]) if len(target) == 1 else target
        table = {"command": command, "args": args}
    table |= {"env": {}, "headers": {}}
    for text in env:
        name, equals, value = text.partition("=")
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise ConfigError("--env takes NAME=VALUE, or NAME to pass on your own variable.")
        table["env"][name] = value if equals else f"${{{name}}}"
    for text in headers:
        name, colon, value = text.partition(":")
        if not colon or not re.fullmatch(r"[\w-]+", name):
            raise ConfigError("--header takes 'NAME: VALUE', as in 'Authorization: Bearer ${TOKEN}'.")
        table["headers"][name] = value.strip()
    table |= {key: list(value) if isinstance(value, tuple) else value for key, value in flags.items()}
    return {key: value for key, value in table.items() if value or isinstance(value, float)}


def words(command: str) -> list[str]:
    """A whole command line that was given as the program. A path may hold spaces, so one is left alone."""
    if not re.match(r"[\w.-]+\s+\S", command):
        return [command]
    try:
        return shlex.split(command.replace("\\", "\\\\"))
    except ValueError:
        return [command]


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def unset_variables(table: dict[str, Any]) -> list[str]:
    found = VARIABLE.finditer(json.dumps(table, default=str, ensure_ascii=False))
    return sorted({match[1] for match in found if match[2] is None and match[1] not in os.environ})


def check(name: str, table: dict[str, Any], place: str) -> None:
    """Refuse what the plugin would refuse, whatever the variables hold."""
    if re.search(r"[\x00\ud800-\udfff]", "".join(_texts(table))):
        raise ConfigError(f"{place} holds a null character, or text that is not Unicode. Remove it.")
    sample = map_text(table, lambda text: VARIABLE.sub(lambda match: match[2] or "1", text))
    if isinstance(table.get("url"), str) and VARIABLE.match(table["url"]):
        sample["url"] = "https://server.invalid"
    try:
        TypeAdapter(ServerName).validate_python(name)
        Server.model_validate(sample)
    except ValidationError as error:
        problems = [
            ": ".join(filter(None, [".".join(map(str, item["loc"])), item["msg"].removeprefix("Value error, ")]))
            for item in error.errors(include_input=False)
        ]
        raise ConfigError(f"{place}: {'; '.join(problems[:5])}.") from None


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    return [text for item in value for text in _texts(item)] if isinstance(value, list) else [str(value)]
