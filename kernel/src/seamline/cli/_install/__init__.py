"""`kernel plugins install` and `uninstall`. They are the kernel's, so that they are there whatever is missing."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from seamline._values.errors import ConfigError, suggest
from seamline.cli._install import own_packages as ours
from seamline.cli._install.installers import Installer
from seamline.cli._install.request import Request
from seamline.cli._output import print_json, say
from seamline.cli._user import discard_typed_ahead, on_terminal

_TOOL_RECORDS = ("pipx_metadata.json", "uv-receipt.toml")


def _changing(function: Callable[..., None]) -> click.Command:
    flags = [
        click.option("--debug", is_flag=True, expose_value=False, help="Add the traceback to an error."),
        click.option("--json", "as_json", is_flag=True, help="Print exactly one JSON object, on failure too."),
        click.option("-y", "--yes", is_flag=True, help="Do not ask, even on a terminal."),
        click.option("--dry-run", is_flag=True, help="Only show what would change."),
        click.argument("names", metavar="NAME...", nargs=-1, required=True),
    ]
    for flag in flags:
        function = flag(function)
    return click.command()(function)


@_changing
@click.option("-e", "--editable", is_flag=True, help="Use the given folders in place, so that edits take effect.")
@click.option("--from-index", is_flag=True, help="Look up bare names of third-party packages in the index.")
@click.option(
    "--source",
    metavar="FOLDER",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="A checkout of Seamline, or its wheels. Default: where this one came from.",
)
def install(names: Sequence[str], editable: bool, from_index: bool, source: Path | None, **flags: Any) -> None:
    """Install plugins beside this kernel.

    NAME is one of Seamline's own plugins, presets, model prefixes or commands, or any package's path, URL or
    requirement. Seamline's own packages never come from an index.
    """
    if source and not ours.is_source(source):
        raise ConfigError(f"{source} is neither a checkout of Seamline nor a folder with its wheels.")
    with TemporaryDirectory(prefix="seamline-install-") as folder:
        scratch = Path(folder)
        installer = Installer(scratch)
        source = source or ours.local_source() or ours.cloned_source(scratch)
        request = Request(ours.own_packages(source), editable=editable, from_index=from_index)
        for name in names:
            request.add(name)
        plan = request.plan(installer)
        if plan.shown and any(Path(sys.prefix, record).exists() for record in _TOOL_RECORDS):
            say("pipx and uv tool drop added packages when they rebuild this environment. Repeat this command then.")
        _carry_out("install", plan.shown, lambda: installer.install(plan.own, plan.others), **flags)


@_changing
def uninstall(names: Sequence[str], **flags: Any) -> None:
    """Uninstall packages, each by its name or by one of its plugins'. What they depend on stays."""
    installed = {}
    for dist in distributions():
        if dist.read_text("METADATA"):  # an upgrade may leave an empty folder behind
            package = ours.package_of(dist)
            installed[package.name] = package
    chosen = sorted({_installed_name(name, installed) for name in names})
    if ours.KERNEL in chosen or ours.ROOT in chosen:
        raise ConfigError("That is Seamline itself. Uninstall it with the pip, pipx or uv that installed it.")
    for package in installed.values():
        needed = {ours.package_name(line) for line in package.requires if "extra ==" not in line}
        in_use = sorted(needed.intersection(chosen))
        if in_use and package.name not in [*chosen, ours.ROOT]:
            remedy = "Uninstall both, or just disable the plugin."
            raise ConfigError(f"{package.name} needs {', '.join(in_use)}. {remedy}")
    shown = [f"{name} {installed[name].version}" for name in chosen]
    with TemporaryDirectory(prefix="seamline-install-") as folder:
        _carry_out("uninstall", shown, lambda: Installer(Path(folder)).uninstall(chosen), **flags)


def _installed_name(typed: str, installed: dict[str, ours.Package]) -> str:
    """What a package offers comes before a library's name, since a provider and its vendor's library may share one."""
    offering = sorted(name for name, package in installed.items() if typed in package.offers)
    if len(offering) > 1:
        raise ConfigError(f"'{typed}' is in both {' and '.join(offering)}. Name the package to uninstall.")
    for name in [*offering, f"{ours.ROOT}-{typed}", ours.package_name(typed)]:
        if name in installed:
            return name
    known = [name for package in installed.values() if package.offers for name in (package.name, *package.offers)]
    raise ConfigError(f"No plugin or package named '{typed}' is installed. {suggest(typed, known)}")


def _carry_out(
    verb: str, shown: list[str], change: Callable[[], None], dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Show the change, and make it unless a person on a terminal declines."""
    if shown:
        say("\n  ".join([f"To {verb} in {sys.prefix}:", *shown]))
    else:
        say("That is installed already.")
    is_changing = bool(shown) and not dry_run
    if is_changing:
        if on_terminal() and not yes:
            discard_typed_ahead()
            click.confirm("Continue?", default=True, abort=True, err=True)
        change()
        say("Done.")
    if as_json:
        print_json({"packages": shown, "changed": is_changing, "error": None})
