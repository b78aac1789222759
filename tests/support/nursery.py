"""Many short-lived processes, forked from one that has already found the installed plugins."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from seamline import Agent
from support.durable import command
from support.forked import processes

_forks = multiprocessing.get_context("fork")


def nursery():
    """A pool to submit this module's functions to."""
    return ProcessPoolExecutor(1, processes, _find_plugins)


def _find_plugins():
    Agent(plugins=["todo"])


def together(target, *each):
    """The exit statuses of a process for each tuple of arguments."""
    children = [_forks.Process(target=target, args=arguments) for arguments in each]
    try:
        for child in children:
            child.start()
        for child in children:
            child.join(120)
        return [child.exitcode for child in children]
    finally:
        for child in children:
            if child.is_alive():
                child.kill()


def race(home, outputs, arguments):
    """The exit statuses of one `kernel` command, started at the same instant for each output file."""
    barrier = _forks.Barrier(len(outputs))
    return together(command, *[(barrier, home, output, arguments) for output in outputs])
