import subprocess
import sys
import textwrap

import pytest

from seamline import home


@pytest.fixture
def path():
    return home() / "journal.db"


@pytest.fixture
def python():
    """Start a script in a process of its own, which ends with the test."""
    started = []

    def start(code, *arguments):
        command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
        started.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
