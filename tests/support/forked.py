"""Real processes that start in milliseconds, since they are forked from a server that has the imports ready."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    [
        *("seamline._api", "seamline._setup.agent_file", "seamline.cli._follow", "seamline.testing"),
        *(f"seamline_{name}" for name in ("budget", "compaction", "presets", "retry", "sqlite", "workspace")),
        *("seamline_sessions._cli.control", "seamline_postgres._connection"),
        *("anyio._backends._asyncio", "pytest", "tomllib"),
    ]
)


def kernel(*arguments, cwd=None, stdin="", **environment):
    """As `support.commands.kernel`, in a fraction of the time.

    The interpreter has started already, so use that one to test imports, PYTHONPATH, pipes or the interpreter's exit.
    """
    arguments = list(map(str, arguments))
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        for path, text in zip(streams, (stdin, "", ""), strict=True):
            path.write_text(text)
        surroundings = (os.path.abspath(cwd or "."), {**os.environ, **environment}, streams)
        (process := processes.Process(target=_command, args=(arguments, *surroundings))).start()
        try:
            process.join(120)
            assert process.exitcode is not None, f"{arguments} did not end:\n{streams[2].read_text()}"
        finally:
            if process.exitcode is None:
                process.kill()
        done = subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in streams[1:]))
    done.json = json.loads(done.stdout) if "--json" in arguments else None
    return done


def _command(arguments, cwd, environment, streams):
    from seamline.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(streams):
        with path.open("ab" if number else "rb") as file:
            os.dup2(file.fileno(), number)
    sys.stdin, sys.argv = os.fdopen(0, closefd=False), ["kernel", *arguments]
    main()
