"""The command group: finding commands, and turning errors into messages and exit statuses."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import click

from seamline import __version__
from seamline._seams import discovery
from seamline._values.errors import ConfigError, SeamlineError, explain, suggest
from seamline.cli import _commands
from seamline.cli._output import failure_json, print_json, say

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


def _installed(name: str) -> click.Command:
    command = discovery.load("commands", name)
    if not isinstance(command, click.Command):
        raise ConfigError(f"The entry point of command '{name}' is not a click command.")
    return command


class _Subcommand(click.Command):
    """The entry point GROUP.NAME adds to another plugin's group, and is imported only to be run."""

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        return _installed(self.name or "").make_context(*args, **kwargs)

    def get_short_help_str(self, limit: int = 45) -> str:
        try:
            return _installed(self.name or "").get_short_help_str(limit)
        except ConfigError:
            return "Broken. Run it to see why."


class _Group(click.Group):
    """A plugin's command is imported only when it is the one being run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *(name for name in discovery.installed("commands") if "." not in name)})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if not ctx.resilient_parsing:
            return self._load(ctx, cmd_name)
        from seamline.cli._completion import completing

        return completing(lambda: self._load(ctx, cmd_name))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """click's own would import each command for its line of help."""
        from click.shell_completion import CompletionItem

        helps = {name: command.get_short_help_str() for name, command in self.commands.items()}
        names = [name for name in self.list_commands(ctx) if name.startswith(incomplete)]
        flags = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=helps.get(name)) for name in names), *flags]

    def _load(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name in self.commands:
            return self.commands[cmd_name]
        if cmd_name not in discovery.installed("commands"):
            raise click.UsageError(
                f"There is no command '{cmd_name}'. {suggest(cmd_name, self.list_commands(ctx))}", ctx
            )
        if isinstance(command := _installed(cmd_name), click.Group):
            for name in discovery.installed("commands"):
                if name.startswith(f"{cmd_name}."):
                    command.commands.setdefault(name.partition(".")[2], _Subcommand(name))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, command.get_short_help_str(64)) for name, command in self.commands.items()])
        packages: dict[str, list[str]] = {}
        for name, points in discovery.installed("commands").items():
            package = points[0].module.partition(".")[0].removeprefix("seamline_")
            packages.setdefault(package, []).append(name.replace(".", " "))
        if packages:
            with formatter.section("Commands of plugins (each has --help)"):
                formatter.write_dl([(package, ", ".join(names)) for package, names in sorted(packages.items())])


@click.group(
    cls=_Group,
    commands=[_commands.run, _commands.describe, _commands.models, _commands.trust],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="seamline %(version)s")
@click.option("--debug", is_flag=True, expose_value=False, help="Add the traceback to an error.")
def kernel() -> None:
    """Run and inspect agents made of plugins."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    leave = _exit if arguments is None else sys.exit  # a caller that passes arguments keeps its process
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    flags = arguments[: arguments.index("--")] if "--" in arguments else arguments
    try:
        status = kernel.main(arguments, standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains on its way out
        status = 1
    except (Exception, KeyboardInterrupt, BaseExceptionGroup) as raised:
        error: BaseException = raised
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        status = _fail(error, "--json" in flags, "--debug" in flags)
    leave(status if isinstance(status, int) else 0)


def _exit(status: int) -> NoReturn:
    """A sync tool that was cancelled or timed out leaves a thread, which cannot be killed. Do not wait long for it."""
    import threading

    if threading.active_count() > 1:
        timer = threading.Timer(2, os._exit, [status])
        timer.daemon = True
        timer.start()
    sys.exit(status)


def _fail(error: BaseException, as_json: bool, debug: bool) -> int:
    if isinstance(error, click.Abort | KeyboardInterrupt):
        status, message = 130, "Cancelled."
        say(message)
    elif isinstance(error, click.ClickException):
        status, message = error.exit_code, error.format_message()
        error.show()
    else:
        status, message = 2 if isinstance(error, ConfigError) else 1, explain(error)
        if debug:
            import traceback

            say("".join(traceback.format_exception(error)))
        say(f"Error: {message}" + ("" if debug or isinstance(error, SeamlineError) else "\n--debug shows where."))
    if as_json:
        print_json(failure_json("cancelled" if status == 130 else "failed", message))
    return status
