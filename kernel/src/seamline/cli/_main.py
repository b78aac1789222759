"""The way in and out of the process: running a command, and turning errors into messages and exit statuses."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import click

from seamline import __version__
from seamline._values.errors import ConfigError, SeamlineError, explain
from seamline.cli import _commands
from seamline.cli._group import LazyGroup
from seamline.cli._output import discard_output, print_json, say
from seamline.cli._results import EXIT_STATUS, WRONG_USAGE, failure_json


@click.group(
    cls=LazyGroup,
    commands=[_commands.run, _commands.describe, _commands.models, _commands.trust],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="seamline %(version)s")
@click.option("--debug", is_flag=True, expose_value=False, help="Add the traceback to an error.")
def kernel() -> None:
    """Run and inspect agents made of plugins."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """The `kernel` command. It ends by raising SystemExit. `arguments` default to those of the process."""
    _open_missing_streams()
    if arguments is not None:  # the caller keeps its process
        sys.exit(_run(list(arguments)))
    status = _run(sys.argv[1:])
    _limit_wait_for_threads(status)
    sys.exit(status)


def _open_missing_streams() -> None:
    """A stream that the shell has closed, as with `<&-`, becomes the null device. No file can then get its number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def _run(arguments: list[str]) -> int:
    try:
        returned = kernel.main(arguments, standalone_mode=False)
        sys.stdout.flush()
        status = returned if isinstance(returned, int) else 0
    except BrokenPipeError:  # the reader has seen enough, so there is nothing to tell it
        status = EXIT_STATUS["failed"]
    except (Exception, KeyboardInterrupt, BaseExceptionGroup) as error:
        # The error may have come before click had parsed the flags.
        flags = list(itertools.takewhile(lambda word: word != "--", arguments))
        status = _report_error(error, as_json="--json" in flags, debug="--debug" in flags)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            discard_output(stream)
    return status


def _report_error(error: BaseException, as_json: bool, debug: bool) -> int:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]

    outcome = "failed"
    if isinstance(error, click.Abort | KeyboardInterrupt):
        outcome = "cancelled"
        status = EXIT_STATUS["cancelled"]
        message = "Cancelled."
    elif isinstance(error, click.ClickException):
        status = error.exit_code
        message = error.format_message()
    else:
        status = WRONG_USAGE if isinstance(error, ConfigError) else EXIT_STATUS["failed"]
        message = explain(error)

    # Either output may be closed, or may be what failed. The other one, and the exit status, still tell.
    with suppress(OSError):
        if outcome == "cancelled":
            say(message)
        else:
            _show_error(error, message, debug)
    if as_json:
        with suppress(OSError):
            print_json(failure_json(outcome, message))
    return status


def _show_error(error: BaseException, message: str, debug: bool) -> None:
    import traceback

    if isinstance(error, click.ClickException):
        error.show()
        return
    if debug:
        say("".join(traceback.format_exception(error)))
    say(f"Error: {message}")
    if not debug and not isinstance(error, SeamlineError):
        say("--debug shows where.")


def _limit_wait_for_threads(status: int) -> None:
    """A sync tool that was cancelled or timed out leaves a thread, which cannot be killed. Do not wait long for it."""
    import threading

    if threading.active_count() > 1:
        timer = threading.Timer(2, os._exit, [status])
        timer.daemon = True
        timer.start()
