"""`kernel init`: a commented agent file."""

from __future__ import annotations

import shlex
from typing import Any

import click
import tomlkit

from seamline import ConfigError, suggest
from seamline.cli import how_to_install, installed, print_json, say
from seamline_devkit._installed import default_preset, preset_document
from seamline_formats.agent_files import AgentFile, header, path_of, trust_new_file

_OPENING = """\
# An agent. A line with no space after its # is a setting: remove the # to use it.
# `kernel describe` shows what this file adds up to, and `kernel doctor` checks it."""
_PLUGINS = """\
# A table enables a plugin and holds its options; `enabled = false` drops one of the preset's.
# "${NAME}" in an option reads the environment, which keeps keys out of this file.
# `kernel plugins list` shows what is installed, and `kernel plugins show NAME` its options."""


@click.command()
@click.option(
    "--preset", "presets", metavar="NAME", multiple=True, help="The preset to start from. Repeatable. Default: default."
)
@click.option("-m", "--model", metavar="MODEL", help="The model, as PREFIX:NAME.")
@click.option("-f", "--file", metavar="FILE", help="The file to write. Default: ./agent.toml.")
@click.option("--json", "as_json", is_flag=True, help="Print exactly one JSON object, on failure too.")
@click.option("--debug", is_flag=True, expose_value=False, help="Add the traceback to an error.")
def init(presets: tuple[str, ...], model: str | None, file: str | None, as_json: bool) -> None:
    """Write a commented agent file from a preset. It never overwrites."""
    if model is not None and not (model.strip() and model.isprintable()):
        raise ConfigError("A model is one line of text, PREFIX:NAME. `kernel models PREFIX` lists the names.")
    preset: str | list[str] | None = list(presets) or default_preset()
    if len(presets) == 1:
        preset = presets[0]
    inherited, path = preset_document(preset), path_of(file)
    plugins = inherited.get("plugins", {})
    AgentFile(path, _text(preset, model, inherited)).save()
    say(f"Wrote {path}.")
    for name, table in plugins.items():
        if ":" not in name and name not in installed("plugins") and table.get("enabled", True):
            say(f"Warning: the preset's plugin '{name}' is missing. {how_to_install(name)}")
    prefix = (model or "").partition(":")[0]
    if model and "${" not in prefix and prefix not in {*installed("plugins"), *installed("models")}:
        say(f"Warning: no installed plugin lists the prefix '{prefix}'. {suggest(prefix, installed('models'))}")
    trusted = trust_new_file(path)
    flag = "" if trusted and path == path_of(None) else f" -f {shlex.quote(file or path.name)}"
    say(f'Next: kernel doctor{flag}, then kernel run{flag} "Hello"')
    if as_json:
        print_json({"file": str(path), "preset": preset, "trusted": trusted})


def _text(preset: str | list[str] | None, model: str | None, inherited: dict[str, Any]) -> str:
    def setting(key: str, otherwise: Any) -> str:
        return _commented({key: inherited.get(key, otherwise)})

    parts = [_OPENING]
    if preset:
        parts += [
            "# This file is laid over the preset, whose own settings are shown below.\n" + _line("preset", preset)
        ]
    parts += [
        "# PREFIX:NAME. Without one here or in the preset: SEAMLINE_MODEL, else local.\n"
        + (_line("model", model) if model else setting("model", "local")),
        "# The start of the system prompt.\n" + setting("instructions", "Be brief."),
        "# A run stops after this many replies.\n" + setting("max_turns", 50),
        '# Your functions as tools: "shop:refund" is refund in shop.py, beside this file.\n' + setting("tools", []),
        _PLUGINS,
    ]
    for name, table in inherited.get("plugins", {}).items():
        points = installed("plugins").get(name)
        metadata = points[0].dist.metadata if points and points[0].dist else None
        about = str(metadata.json.get("summary", "")) if metadata else ""
        summary = f"# {' '.join(about.split())}\n" if about else ""
        parts += [f"{summary}#{header(['plugins', name])}\n{_commented(table)}".rstrip()]
    return "\n\n".join(parts) + "\n"


def _line(key: str, value: Any) -> str:
    return f"{tomlkit.key(key).as_string()} = {_inline(value)}"


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_line(key, inner) for key, inner in value.items()) + "}"
    return f"[{', '.join(map(_inline, value))}]" if isinstance(value, list) else tomlkit.item(value).as_string()


def _commented(table: dict[str, Any]) -> str:
    return "\n".join(f"#{_line(key, value)}" for key, value in table.items())
