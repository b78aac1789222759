"""Listings for people."""

from __future__ import annotations

import time
from collections.abc import Sequence

import click

from seamline.cli import printable, say, write

limit_option = click.option(
    "--limit", type=click.IntRange(1), default=50, metavar="N", help="List at most this many. Default: 50."
)
user_option = click.option("--user", metavar="NAME", help="Only this user's.")


def when(at: float, form: str = "%Y-%m-%d %H:%M") -> str:
    return time.strftime(form, time.localtime(at))


def table(head: Sequence[str], rows: Sequence[Sequence[str]], none: str, more: bool = False) -> None:
    """One line a row, whatever its cells hold. The column USER is left out where nobody has one."""
    if not rows:
        say(none)
        return
    if "USER" in head and not any(row[head.index("USER")] for row in rows):
        unused = head.index("USER")
        head, *rows = [[*row[:unused], *row[unused + 1 :]] for row in (head, *rows)]
    cells = [[printable(" ".join(cell.split())) for cell in row] for row in (head, *rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(head) - 1)]
    write("\n".join("  ".join([*map(str.ljust, row, widths), row[-1]]).rstrip() for row in cells))
    if more:
        say("There are more. Raise --limit to see them.")
