"""Codex's names for a server's keys, in the names that other clients use."""

from __future__ import annotations

from typing import Any

_RENAMED = {"enabled_tools": "includeTools", "disabled_tools": "excludeTools", "http_headers": "headers"}


def translated(entry: dict[str, Any]) -> dict[str, Any]:
    """A key whose value has an unexpected type stays as it is, and is then refused by its name."""
    entry = {_RENAMED.get(key, key): value for key, value in entry.items()}

    def add(table: str, values: dict[str, str]) -> None:
        if isinstance(entry.setdefault(table, {}), dict):
            entry[table] = {**values, **entry[table]}

    if isinstance(entry.get("bearer_token_env_var"), str):
        add("headers", {"Authorization": f"Bearer ${{{entry.pop('bearer_token_env_var')}}}"})
    if isinstance(entry.get("env_http_headers"), dict):
        add("headers", {name: f"${{{variable}}}" for name, variable in entry.pop("env_http_headers").items()})
    if isinstance(entry.get("env_vars"), list) and all(isinstance(name, str) for name in entry["env_vars"]):
        add("env", {name: f"${{{name}}}" for name in entry.pop("env_vars")})
    if isinstance(entry.get("startup_timeout_ms"), int | float):
        entry.setdefault("startup_timeout_sec", entry.pop("startup_timeout_ms") / 1000)
    if isinstance(entry.get("scopes"), list):
        entry.setdefault("oauth", {"scopes": entry.pop("scopes")})
    if isinstance(entry.get("tools"), dict):  # each tool's approval mode
        entry["default_tools_approval_mode"] = entry.pop("tools")
    return entry
