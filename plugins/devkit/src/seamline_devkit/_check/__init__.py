"""`kernel check`: an installed plugin against the contract. The checks load only when the command runs."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from seamline.cli import print_json, write


@click.command()
@click.argument("name")
@click.option("-f", "--file", metavar="FILE", help="An agent file that gives the plugin's options.")
@click.option("--json", "as_json", is_flag=True, help="Print exactly one JSON object, on failure too.")
@click.option("--debug", is_flag=True, expose_value=False, help="Add the traceback to an error.")
def check(name: str, file: str | None, as_json: bool) -> int:
    """Check a plugin for common mistakes, with no model and no network.

    NAME is an installed plugin, FILE.py, or an import path such as module:Class. Its hooks run, in a scratch folder,
    and its tools never do. The exit status is 0 with no findings, 1 with some, and 2 for an unknown name.
    """
    from seamline_devkit._check.examine import examine

    with redirect_stdout(sys.stderr):  # the plugin may print
        report = examine(name, file=None if file is None else Path(file))
    if as_json:
        print_json(report.to_json())
    else:
        write(str(report))
    return 0 if report.passed else 1
