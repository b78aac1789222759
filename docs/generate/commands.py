"""The reference of the command line, from the commands of the kernel and of this repository's packages."""

import inspect
from collections.abc import Iterator

import click
from packages import everything

from seamline.cli import agent_options, installed, load_installed
from seamline.cli._main import kernel

STANDARD = click.command()(agent_options(lambda options: None))


def _records(command: click.Command, context: click.Context) -> list[tuple[str, str]]:
    options = (parameter for parameter in command.params if isinstance(parameter, click.Option))
    return [record for option in options if (record := option.get_help_record(context))]


def _text(text: str) -> str:
    """Help is plain text, with a rare span in backticks."""
    pieces = text.split("`")
    pieces[::2] = [piece.replace("<", "&lt;").replace("*", "\\*") for piece in pieces[::2]]
    return "`".join(pieces)


def _table(records: list[tuple[str, str]]) -> str:
    rows = ["| flag | effect |", "|---|---|"]
    for flag, text in records:
        cells = [f"`{flag}`", _text(" ".join(text.split()))]
        rows.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(rows)


def standard_flags() -> str:
    return _table(_records(STANDARD, click.Context(STANDARD)))


def _sections(name: str, command: click.Command) -> Iterator[str]:
    context = click.Context(command, info_name=name)
    yield f"### kernel {name}"
    yield f"`kernel {name} {' '.join(command.collect_usage_pieces(context))}`"
    for help_text in (command.help, command.epilog):
        for paragraph in inspect.cleandoc(help_text or "").partition("\f")[0].split("\n\n"):
            if paragraph.startswith("\b"):  # click's mark for text that is not to be wrapped
                yield f"```text{paragraph[1:]}\n```"
            elif paragraph:
                yield _text(paragraph)
    records, standard = _records(command, context), _records(STANDARD, context)
    if set(standard) <= set(records):
        yield "It takes the [standard flags](#standard-flags)."
        records = [record for record in records if record not in standard]
    if records:
        yield _table(records)
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            if f"{name}.{child}" not in installed("commands") and (found := command.get_command(context, child)):
                yield from _sections(f"{name} {child}", found)


def reference() -> str:
    parts = ["## The kernel's commands"]
    for name, command in kernel.commands.items():
        parts += _sections(name, command)
    owners = {name: points[0].module.partition(".")[0] for name, points in installed("commands").items()}
    for name in sorted(name for name, module in owners.items() if module == "seamline"):
        parts += _sections(name.replace(".", " "), load_installed("commands", name))
    for package in everything():
        if names := sorted(name for name, module in owners.items() if module == f"seamline_{package.name}"):
            parts.append(f"## From [{package.name}]({package.link})")
            for name in names:
                parts += _sections(name.replace(".", " "), load_installed("commands", name))
    return "\n\n".join(parts)
