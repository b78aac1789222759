"""A coding agent in the sandbox mends a temporary copy of the sample project, and the diff is shown.

It needs Linux and bubblewrap.
The model is scripted, unless SEAMLINE_MODEL names a real one.

Prints: +    ordered = sorted(values)
Prints: +    return (ordered[middle] + ordered[~middle]) / 2
Prints: The run is completed.
"""

import difflib
import os
import shutil
import sys
import tempfile
from pathlib import Path

import anyio

from seamline import Agent, events
from seamline.cli import printable

HERE = Path(__file__).parent


async def work() -> None:
    agent = Agent.from_file(HERE / "agent.toml")
    async with agent.stream("The tests fail. Mend the code. Run them with: python -B -m unittest") as stream:
        async for event in stream:
            match event:
                case events.ToolStarted(name=name, arguments=arguments):
                    print(printable(f"> {name} {arguments.get('command') or arguments.get('path', '')}"))
                case events.Finished(result) if result.status == "failed":
                    sys.exit(result.error)
                case events.Finished(result):
                    print(printable(f"{result}\nThe run is {result.status}."))


def show_changes(project: Path) -> None:
    for before in sorted((HERE / "sample").glob("*.py")):
        after = project / before.name
        now = after.read_text(errors="replace") if after.is_file() and not after.is_symlink() else ""
        lines = difflib.unified_diff(before.read_text().splitlines(True), now.splitlines(True), *[before.name] * 2)
        print(printable("".join(lines)), end="")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        project = shutil.copytree(HERE / "sample", Path(scratch, "project"))
        os.environ.update(PROJECT=str(project), SEAMLINE_HOME=str(Path(scratch, "home")))
        os.environ.pop("TEST_COMMAND", None)
        anyio.run(work)
        show_changes(project)
