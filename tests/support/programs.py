"""Programs that tests need beside Python: finding one, and running one as a server."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

TOOLS = Path(__file__).parents[2] / ".tools"
LIGHT = ("bwrap", "ty")  # no servers, so the quick run uses them where they are present
quick = False  # set by pytest's --quick


def find(command):
    """The path of a program that `tests/run --all` installed, or that is on PATH.

    Without one the test skips, or fails in a full run under CI.
    """
    if quick and command not in LIGHT:
        pytest.skip(f"The quick run does not use {command}. Run `tests/run --all`.")
    if path := shutil.which(command, path=TOOLS / command / "bin") or shutil.which(command):
        return Path(path)
    reason = f"{command} is not installed. Put it on PATH, or install micromamba and run `tests/run --all --setup`."
    if not quick and os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def put_on_path(monkeypatch, *commands):
    """For code under test that looks for these programs itself. The rest of PATH keeps its precedence."""
    for command in commands:
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{find(command).parent}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(command, *, ready, log, env=None, seconds=90):
    """Run a server until the block ends, which begins once the URL `ready` answers 200. Its output goes to `log`.

    It sees only PATH and `env`, so no setting or key of the developer's reaches it.
    """
    with log.open("wb") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            env={"PATH": os.environ["PATH"], **{name: str(value) for name, value in (env or {}).items()}},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + seconds
        with httpx.Client(trust_env=False) as client:
            while not _answers(client, ready):
                if process.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"{command[0]} did not start:\n{log.read_text(errors='replace')[-3000:]}")
                time.sleep(0.05)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its own group, which holds the workers that it started
        process.wait()


def _answers(client, url):
    try:
        return client.get(url).status_code == 200
    except httpx.TransportError:
        return False
