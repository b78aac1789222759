"""The command group, which finds plugins' commands and imports only the one that is run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from seamline._seams import discovery
from seamline._values.errors import ConfigError, suggest

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


class LazyGroup(click.Group):
    """The kernel's own commands, and those of the entry points `seamline.commands`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        installed = [name.partition(".")[0] for name in discovery.installed("commands")]
        return sorted({*self.commands, *installed})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if not ctx.resilient_parsing:  # which click sets while a shell is completing
            return self._load(ctx, cmd_name)
        from seamline.cli._completion import completing

        return completing(lambda: self._load(ctx, cmd_name))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """click's own would import each command for its line of help."""
        from click.shell_completion import CompletionItem

        helps = {name: command.get_short_help_str() for name, command in self.commands.items()}
        names = [name for name in self.list_commands(ctx) if name.startswith(incomplete)]
        commands = [CompletionItem(name, help=helps.get(name)) for name in names]
        flags = click.Command.shell_complete(self, ctx, incomplete)
        return commands + flags

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Plugins' commands are only named, by package, since their help would take importing them."""
        with formatter.section("Commands"):
            formatter.write_dl([(name, command.get_short_help_str(64)) for name, command in self.commands.items()])
        by_package: dict[str, list[str]] = {}
        for name, points in discovery.installed("commands").items():
            package = points[0].module.partition(".")[0].removeprefix("seamline_")
            by_package.setdefault(package, []).append(name.replace(".", " "))
        if by_package:
            with formatter.section("Commands of plugins (each has --help)"):
                formatter.write_dl([(package, ", ".join(names)) for package, names in sorted(by_package.items())])

    def _load(self, ctx: click.Context, name: str) -> click.Command:
        if name in self.commands:
            return self.commands[name]
        installed = discovery.installed("commands")
        if name in installed:
            command = _load_installed(name)
        elif name in self.list_commands(ctx):  # the group's own package is missing, but others add commands to it
            command = click.Group(name, help=f"The rest of this group is missing. {discovery.how_to_install(name)}")
        else:
            raise click.UsageError(f"There is no command '{name}'. {_remedy(name, self.list_commands(ctx))}", ctx)
        if isinstance(command, click.Group):
            for full_name in installed:
                group, _, subcommand = full_name.partition(".")
                if group == name and subcommand:
                    command.commands.setdefault(subcommand, _LazySubcommand(full_name))
        return command


class _LazySubcommand(click.Command):
    """The entry point GROUP.NAME, which adds a command to another plugin's group."""

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        return _load_installed(self.name or "").make_context(*args, **kwargs)

    def get_short_help_str(self, limit: int = 45) -> str:
        try:
            return _load_installed(self.name or "").get_short_help_str(limit)
        except ConfigError:
            return "Broken. Run it to see why."


def _remedy(name: str, known: list[str]) -> str:
    from seamline.cli._install.own_packages import local_source, own_packages

    for full_name in discovery.installed("commands"):
        if full_name.endswith(f".{name}"):
            return f"Did you mean '{full_name.replace('.', ' ')}'?"
    if any(name in package.offers for package in own_packages(local_source()).values()):
        return discovery.how_to_install(name)
    return suggest(name, known)


def _load_installed(name: str) -> click.Command:
    command = discovery.load("commands", name)
    if not isinstance(command, click.Command):
        raise ConfigError(f"The entry point of command '{name}' is not a click command.")
    return command
