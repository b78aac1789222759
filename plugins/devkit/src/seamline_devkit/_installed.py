"""What is installed. Only `load` and what calls it import anything."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from typing import Any

from seamline import BrokenPlugin, Plugin, SeamlineError, cli
from seamline.cli import installed, load_installed


def reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    text = str(error) if isinstance(error, SeamlineError) else f"{type(error).__name__}: {error}".removesuffix(": ")
    return " ".join([text, *(f"({note})" for note in getattr(error, "__notes__", ()))])


def load(group: str, name: str) -> Any:
    with redirect_stdout(sys.stderr):  # what an import prints is not the command's answer
        return load_installed(group, name)


def plugin_class(name: str) -> type[Plugin]:
    cls = load("plugins", name)
    if not (isinstance(cls, type) and issubclass(cls, Plugin)):
        raise BrokenPlugin(name, f"is {cls!r:.80}, not a subclass of seamline.Plugin.")
    return cls


def required_options(cls: type[Plugin]) -> list[str]:
    return [field.alias or name for name, field in cls.model_fields.items() if field.is_required()]


def preset_document(names: str | list[str] | None) -> dict[str, Any]:
    with redirect_stdout(sys.stderr):
        return cli.preset_document(names)


def default_preset() -> str | None:
    return "default" if "default" in installed("presets") else None


def merge(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    tables = [key for key, value in over.items() if isinstance(value, dict) and isinstance(base.get(key), dict)]
    return base | over | {key: merge(base[key], over[key]) for key in tables}
