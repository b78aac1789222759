"""What a shell is offered after a command's flags. Only a shell that is completing imports this."""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import redirect_stdout

import click
from click.shell_completion import CompletionItem

from seamline._seams.discovery import installed
from seamline._values.errors import ConfigError


class _Installed(click.types.StringParamType):
    def __init__(self, group: str) -> None:
        self.group = group

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        return [CompletionItem(name) for name in installed(self.group) if name.startswith(incomplete)]


def completing(load: Callable[[], click.Command]) -> click.Command:
    """The command, ready to complete. A broken or unknown one offers nothing, and prints nothing into the line."""
    try:
        with redirect_stdout(io.StringIO()):
            command = load()
    except (ConfigError, click.UsageError):
        return click.Command(None, add_help_option=False)
    _offer_values(command)
    return command


def _offer_values(command: click.Command) -> None:
    kinds = {"FILE": click.Path(), "PLUGIN": _Installed("plugins"), "--preset": _Installed("presets")}
    for parameter in command.params:
        for key in kinds.keys() & {parameter.metavar, *parameter.opts}:
            parameter.type = kinds[key]
    for inner in getattr(command, "commands", {}).values():
        _offer_values(inner)
