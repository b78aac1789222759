"""A research team answers a question from a library of files, in a temporary SEAMLINE_HOME.

Its arguments, if any, are the question.
The model is scripted, unless SEAMLINE_MODEL names a real one.

Prints: lead > researcher: search_files
Prints: "In WAL mode, every process must be on the same machine." [sqlite.md]
Prints: "Its upkeep includes accounts, backups and upgrades." [postgresql.md]
Prints: writer: completed, 2 requests
"""

import os
import sys
import tempfile
from pathlib import Path

import anyio

from seamline import Agent, events
from seamline.cli import printable
from seamline_subagents import contributions

QUESTION = "Should a service on three machines keep its data in SQLite or in PostgreSQL?"


async def research(question: str) -> None:
    team = Agent.from_file(Path(__file__).with_name("agent.toml"))
    async with team.stream(question) as stream:
        async for event in stream:
            match event:
                case events.ToolStarted(name=name, arguments=arguments):
                    print(printable(f"{' > '.join(event.path)}: {name} {arguments}"))
                case events.Finished(result):
                    print(printable(f"\n{result}\n"))
                    for given in contributions(result):
                        print(f"{given.member}: {given.status}, {given.usage.requests} requests")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SEAMLINE_HOME"] = scratch
        anyio.run(research, " ".join(sys.argv[1:]) or QUESTION)
