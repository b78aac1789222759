"""The user's own agent file, in SEAMLINE_HOME. It works in the current folder, but takes no code from there."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from seamline._config.documents import Table, read_document
from seamline._seams.markers import hooks_of
from seamline._seams.resolution import plugin_class
from seamline._values.errors import ConfigError

_IMPORT_PATH = re.compile(r"(?P<module>[^\W\d]\w*(?:\.\w+)*)(?<!\.py)(?P<name>:[^\W\d][\w.]*)")
_CODE_FILE = re.compile(r"(?P<file>[^\s$/~][^\s:]*\.(?:py|toml|ya?ml|sh|[cm]?js))(?P<name>(?::[\w.]+)?)")
_NOT_CODE = ("model", "instructions", "description", "allow", "ask", "deny")


def read_personal(file: str) -> Table:
    """The document, with a full path for each module, script and agent file that it names and that lies beside it."""

    def anchored(text: str) -> str:
        return _located(text, Path(file).parent) or text

    document: Table = _map_names(read_document(file), anchored)
    return document


def code_taken_from(folder: Path, document: Table) -> list[str]:
    """The names in that document which would run code from this folder."""
    found = []

    def note(text: str) -> str:
        top_module = re.sub(r"\.[\w.]*(?=:)", "", text)  # importing a.b runs a first
        # A folder of the module's name, even an empty one, would put this one on the import path.
        has_its_folder = _IMPORT_PATH.fullmatch(text) and os.path.isdir(folder / top_module.partition(":")[0])
        if has_its_folder or _located(text, folder) or _located(top_module, folder):
            found.append(text)
        return text

    _map_names(document, note)
    return found


def providers_in(document: Table) -> Table:
    """The tables of the plugins that serve models. The user's model needs them, as for the address of its server."""
    tables = {}
    for name, table in document.get("plugins", {}).items():
        with suppress(ConfigError):  # the agent that borrows the model does not need the file's other plugins
            if any(hook.seam == "models" for hook in hooks_of(plugin_class(name, Path("/")))):
                tables[name] = table
    return tables


def _located(text: str, folder: Path) -> str | None:
    """The text with a full path, if it names a module or a file of code in the folder."""
    match = _IMPORT_PATH.fullmatch(text)
    if match:
        path = match["module"].replace(".", "/")
        candidates = [f"{path}.py", f"{path}/__init__.py"]
    else:
        match = _CODE_FILE.fullmatch(text)
        if match is None:
            return None
        candidates = [match["file"]]
    for candidate in candidates:
        if os.path.isfile(folder / candidate):
            return os.path.normpath(folder / candidate) + match["name"]
    return None


def _map_names(value: Any, change: Callable[[str], str], key: str = "") -> Any:
    if isinstance(value, dict):
        # The name of a plugin's table may itself be an import path.
        rename = change if key == "plugins" else str
        return {rename(name): _map_names(item, change, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_map_names(item, change, key) for item in value]
    if isinstance(value, str) and key not in _NOT_CODE:
        return change(value)
    return value
