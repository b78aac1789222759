"""Real processes that start in milliseconds, since they are forked from a server that has the imports ready."""

import json
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    [
        *("seamline._api", "seamline._config.agent_file", "seamline.cli._follow", "seamline.testing"),
        *(f"seamline_{name}" for name in ("budget", "compaction", "presets", "retry", "sqlite", "workspace")),
        *("seamline_sessions._cli.control", "seamline_postgres._connection"),
        *("anyio._backends._asyncio", "pytest", "tomllib"),
    ]
)


def kernel(*arguments, cwd=None, stdin="", **environment):
    """As `support.commands.kernel`, in a fraction of the time.

    The interpreter has started already, so use that one to test imports, PYTHONPATH, pipes or the interpreter's exit.
    """
    done = _run(_command, arguments, cwd, stdin, environment)
    done.json = json.loads(done.stdout) if "--json" in done.args else None
    return done


def python(script, *arguments, cwd=None, stdin="", **environment):
    """As `python SCRIPT ARGUMENTS`, except that `atexit` functions do not run."""
    return _run(_script, (script, *arguments), cwd, stdin, environment)


def _run(work, arguments, cwd, stdin, environment):
    arguments = list(map(str, arguments))
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        for path, text in zip(streams, (stdin, "", ""), strict=True):
            path.write_text(text)
        surroundings = (os.path.abspath(cwd or "."), {**os.environ, **environment}, streams)
        (process := processes.Process(target=_enter, args=(work, arguments, *surroundings))).start()
        try:
            process.join(120)
            assert process.exitcode is not None, f"{arguments} did not end:\n{streams[2].read_text()}"
        finally:
            if process.exitcode is None:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in streams[1:]))


def _enter(work, arguments, cwd, environment, streams):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(streams):
        with path.open("ab" if number else "rb") as file:
            os.dup2(file.fileno(), number)
    sys.stdin = os.fdopen(0, closefd=False)
    work(arguments)


def _command(arguments):
    from seamline.cli import main

    sys.argv = ["kernel", *arguments]
    main()


def _script(arguments):
    sys.argv, tempfile.tempdir = arguments, None
    sys.path.insert(0, os.path.dirname(arguments[0]))
    runpy.run_path(arguments[0], run_name="__main__")
