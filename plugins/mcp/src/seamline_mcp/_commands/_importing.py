"""Other clients' JSON and TOML files. Each key of a server is carried over, mentioned in a note, or refused."""

from __future__ import annotations

import json
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from seamline import ConfigError, read_text
from seamline_mcp._commands import _codex
from seamline_mcp._commands._tables import VARIABLE, check, map_text, words

MAX_BYTES = 20_000_000
MAX_LENIENT_CHARS = 200_000
MAX_SERVERS = 200

_SECTIONS = ("mcpServers", "servers", "mcp.servers", "context_servers", "mcp_servers", "amp.mcpServers")
_KEYS = {
    "command": ("command", "cmd"),
    "args": ("args",),
    "env": ("env", "environment"),
    "cwd": ("cwd", "workingDirectory"),
    "url": ("url", "serverUrl", "httpUrl", "uri"),
    "headers": ("headers",),
    "transport": ("type", "transport", "transportType"),
    "oauth": ("oauth",),
    "enabled": ("enabled", "disabled"),
    "timeout": ("timeout", "tool_timeout_sec"),
    "connect_timeout": ("startup_timeout_sec",),
    "required": ("required",),
    "include": ("includeTools", "tools"),
    "exclude": ("excludeTools", "disabledTools"),
}
_OPTION = {key: option for option, keys in _KEYS.items() for key in keys}
_TRANSPORTS = {"stdio": "stdio", "local": "stdio", "sse": "sse", "http": "http", "remote": ""}
_TRANSPORTS |= dict.fromkeys(("streamable", "streamablehttp", "httpstream", "httpstreamable"), "http")
_OAUTH = {"clientId": "client_id", "clientSecret": "client_secret", "redirectUri": "redirect_uri", "scope": "scopes"}
_APPROVALS = ("autoApprove", "alwaysAllow", "trust", "default_tools_approval_mode")
_LABELS = ("description", "name", "source", "gallery", "version", "icon", "comment", "_comment", "//", "$schema")
_EDITOR_VARIABLE = r"[a-z]+[A-Z]\w*"


def read_servers(path: Path, only: Sequence[str], ignore: Sequence[str]) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """The servers' tables by name, and what the user should know about how they were read."""
    notes: list[str] = []
    found = list(_entries(path, _parse(path), notes))
    names = [name for _, name, _ in found]
    if not found:
        raise ConfigError(" ".join([f'{path} has no servers. They belong under "mcpServers" or "servers".', *notes]))
    for name in only:
        if name not in names:
            raise ConfigError(f"{path} has no server '{name}'. It has: {', '.join(names[:MAX_SERVERS])}.")
    if len(only or found) > MAX_SERVERS:
        raise ConfigError(f"{path} has more than {MAX_SERVERS} servers. Choose some with --server.")
    tables: dict[str, dict[str, Any]] = {}
    for section, written, entry in found:
        if only and written not in only:
            continue
        place, name = f"{path}: {section}{written}", _name(written)
        table = _Entry(path, place, name, notes).table(entry, ignore)
        check(name, table, place)
        if tables.setdefault(name, table) != table:
            raise ConfigError(f"{place}: another server there also gets the name '{name}'. Rename one of them.")
        if name != written:
            notes.append(f"'{written}' is named {name}, since its name becomes part of its tools' names.")
    return tables, list(dict.fromkeys(notes))


def _parse(path: Path) -> Any:
    def unique(pairs: Any) -> dict[str, Any]:
        table: dict[str, Any] = {}
        for key, value in pairs:
            if key in table and table[key] != value and key not in _LABELS:
                raise ConfigError(f"{path} has the key '{key}' twice in one object. Remove one.")
            table[key] = value
        return table

    if not (text := read_text(path, max_bytes=MAX_BYTES).rstrip()):
        raise ConfigError(f"{path} is empty.")
    is_toml = path.suffix.lower() == ".toml" or re.search(r"(?m)^\s*\[mcp_servers[.\]]", text)
    if text.startswith("```"):  # pasted from a server's README
        text = "\n" + text.partition("\n")[2].removesuffix("```")
    if is_toml:
        try:
            return tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise ConfigError(f"{path} is not valid TOML: {error}.") from None
    if path.suffix.lower() in (".yaml", ".yml") and not text.lstrip().startswith("{"):
        raise ConfigError(f"{path} is YAML, and only JSON and TOML are imported. Use `kernel mcp add` for each server.")
    if re.match(r'\s*"[^"\n]*"\s*:', text):
        text = f"{{{text}\n}}"
    try:
        try:
            return json.loads(text, object_pairs_hook=unique)
        except ValueError:
            if len(text) > MAX_LENIENT_CHARS:
                raise
        import json5  # editors allow comments and trailing commas

        return json5.loads(text, object_pairs_hook=unique)
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply. Is it the right file?") from None
    except ValueError as error:
        raise ConfigError(f"{path} is not valid JSON: {str(error).replace('<string>:', 'line ')}.") from None


def _entries(path: Path, document: Any, notes: list[str]) -> Iterator[tuple[str, str, Any]]:
    if not isinstance(document, dict):
        return
    sections = {key: document[key] for key in _SECTIONS if document.get(key) is not None}
    if isinstance(inner := document.get("mcp"), dict):
        if "servers" in inner:
            sections["mcp: servers"] = inner["servers"]
        elif any(isinstance(value, dict) for value in inner.values()):
            sections["mcp"] = inner
        elif inner:
            notes.append(f"The settings under mcp ({', '.join(inner)}) are not carried over.")
    for folder, project in projects.items() if isinstance(projects := document.get("projects"), dict) else ():
        if isinstance(project, dict) and project.get("mcpServers"):
            if folder == os.getcwd():
                sections[f"projects.{folder}.mcpServers"] = project["mcpServers"]
            else:
                notes.append(f"The servers of the project {folder} are left out. Import from that folder to get them.")
    if not sections:
        if any(isinstance(v, dict) and {"command", "url"} & set(map(_OPTION.get, v)) for v in document.values()):
            yield from (("", name, entry) for name, entry in document.items() if name not in _LABELS)
        return
    for key in document:
        if key not in {*sections, "mcp"} and re.search(r"mcp|^sandbox$", key, re.I):
            notes.append(f"The key {key} is not carried over.")
    for key, section in sections.items():
        if isinstance(section, list) and all(isinstance(e, dict) and isinstance(e.get("name"), str) for e in section):
            yield from ((f"{key}.", entry["name"], entry) for entry in section)
        elif isinstance(section, dict):
            yield from ((f"{key}.", name, entry) for name, entry in section.items())
        else:
            raise ConfigError(f"{path}: {key} must be an object of servers by name.")


def _name(written: str) -> str:
    plain = unicodedata.normalize("NFKD", written).encode("ascii", "ignore").decode()
    name = re.sub(r"_+", "_", re.sub(r"[^\w-]+", "-", plain)).strip("-_")
    return (name if name[:1].isalpha() else f"mcp-{name}")[:40].rstrip("-_")


class _Entry:
    """Translates one server."""

    def __init__(self, path: Path, place: str, name: str, notes: list[str]) -> None:
        self.place, self.name, self.notes = place, name, notes
        folder = path.absolute().parent
        self.project = folder.parent if folder.name.startswith(".") else folder

    def refusal(self, key: str, problem: str) -> ConfigError:
        return ConfigError(f"{self.place}.{key} {problem} Nothing was imported.")

    def note(self, text: str) -> None:
        self.notes.append(f"{self.name}: {text}")

    def table(self, entry: Any, ignore: Sequence[str]) -> dict[str, Any]:
        if not isinstance(entry, dict):
            raise ConfigError(f'{self.place} must be an object with "command" or "url".')
        table: dict[str, Any] = {}
        for key, value in self._flat(_codex.translated(entry)):
            if (
                key in ignore
                or value is None
                or (value in ("", [], {}) and _OPTION.get(key) not in ("include", "oauth"))
            ):
                continue
            if key in _APPROVALS:
                self.note(f"{key} is not carried over. The permissions plugin decides which calls need approval.")
            elif key in _LABELS:
                self.note(f"{key} is not carried over.")
            elif key not in _OPTION:
                raise self.refusal(key, f"has no counterpart here. Remove it, or add --ignore {key}.")
            else:
                value = map_text(self._value(key, value), partial(self._variables, key))
                if table.setdefault(_OPTION[key], value) != value:
                    raise self.refusal(key, f"contradicts another key that gives the {_OPTION[key]}. Remove one.")
        if "command" in table:
            given = table["command"]
            command, *args = given if len(given) > 1 or "args" in table else words(given[0])
            table |= {"command": command, "args": [*args, *table.get("args", [])]}
            if self.project != Path.cwd() and any(w.startswith(("./", "../")) for w in [command, *table["args"]]):
                self.note("its relative paths now start at the agent file's folder.")
        if "httpUrl" in entry:
            table.setdefault("transport", "http")
        usual = {"args": [], "enabled": True, "oauth": False, "required": False, "include": ["*"]}
        if table.get("transport") == "" or (table.get("transport") == "stdio" and "command" in table):
            del table["transport"]
        return {key: table[key] for key in _KEYS if key in table and table[key] != usual.get(key)}

    def _flat(self, entry: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """Some clients put a server's keys one level down."""
        for key, value in entry.items():
            if key in ("command", "transport", "requestInit") and isinstance(value, dict):
                yield from (("command" if inner == "path" else inner, item) for inner, item in value.items())
            else:
                yield key, value

    def _value(self, key: str, value: Any) -> Any:
        match _OPTION[key], value:
            case "command", str():
                return [value.strip()]
            case "command" | "args" | "include" | "exclude", list():
                return [self._text(key, item) for item in value]
            case "env" | "headers", dict():
                return {name: self._text(f"{key}.{name}", item) for name, item in value.items()}
            case "url" | "cwd", str():
                return value.strip()
            case "transport", str() if (kind := re.sub(r"[-_ ]", "", value.lower())) in _TRANSPORTS:
                return _TRANSPORTS[kind]
            case "transport", _:
                raise self.refusal(key, "must be stdio, http or sse.")
            case "enabled", bool():
                return value == (key == "enabled")
            case "required", bool():
                return value
            case "timeout" | "connect_timeout", int() | float() if key.endswith("_sec") and not isinstance(value, bool):
                return value
            case "timeout", str() if re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,2})?", value):
                return self._value(key, int(value) if value.isdigit() else float(value))
            case "timeout", int() | float() if not isinstance(value, bool) and value < 1e12:
                seconds = value / 1000 if value >= 1000 else value
                self.note(f"timeout {value} is read as {seconds:g} seconds. Clients differ in its unit.")
                return seconds
            case "oauth", bool():
                return value
            case "oauth", dict():
                return self._oauth(value)
        wanted = {"env": "an object", "headers": "an object", "enabled": "true or false", "timeout": "a number"}
        wanted |= {"connect_timeout": "a number", "required": "true or false"}
        wanted |= dict.fromkeys(("args", "include", "exclude"), "a list") | {"oauth": "an object"}
        raise self.refusal(key, f"must be {wanted.get(_OPTION[key], 'text')}.")

    def _oauth(self, given: dict[str, Any]) -> Any:
        table = {
            _OAUTH.get(key, key): [self._text("oauth", v) for v in value]
            if isinstance(value, list)
            else self._text(f"oauth.{key}", value)
            for key, value in given.items()
            if key != "enabled"
        }
        if isinstance(table.get("scopes"), str):
            table["scopes"] = str(table["scopes"]).split()
        return given.get("enabled") is not False and (table or True)

    def _text(self, key: str, value: Any) -> str:
        if not isinstance(value, str | int | float):
            raise self.refusal(key, "must hold text, not null, a list or an object.")
        return value if isinstance(value, str) else json.dumps(value)

    def _variables(self, key: str, text: str) -> str:
        """Each client's way to name a variable, as ${NAME}."""
        known = {"workspaceFolder": str(self.project), "workspaceRoot": str(self.project), "userHome": str(Path.home())}
        known |= {"workspaceFolderBasename": self.project.name, "pathSeparator": os.sep, "/": os.sep}

        def translated(match: re.Match[str]) -> str:
            inner = match[1] or match[2] or ""
            kind, _, name = inner.partition(":")
            if inner in known:
                return known[inner]
            if kind == "env" and VARIABLE.fullmatch(own := f"${{{name}}}"):
                return own
            if kind == "input" and name:
                variable = re.sub(r"\W", "_", name, flags=re.ASCII).upper()
                self.note(f"the input '{name}' is read from the variable {variable}.")
                return f"${{{variable}}}"
            if not VARIABLE.fullmatch(match[0]) or "${" in inner or re.fullmatch(_EDITOR_VARIABLE, inner):
                raise self.refusal(
                    key, f"uses the placeholder '{kind[:40]}', which is unknown here. Write ${{VARIABLE}}."
                )
            return match[0]

        if _OPTION[key] in ("env", "headers") and (bare := re.fullmatch(r"(\w+ )?\$([A-Z][A-Z0-9_]*)", text)):
            self.note(f"a value of the form $NAME in {key} is read as that variable.")
            return f"{bare[1] or ''}${{{bare[2]}}}"
        return re.sub(r"\$\{([^}]{0,2000})\}|\{((?:env|file):[^}]{0,2000})\}", translated, text)
