"""What mypy and pyright make of a user's program."""

import re
import subprocess
import sys

import pytest

from support import programs

PROGRAM = """
from dataclasses import dataclass
from typing import assert_type

from seamline import Agent, Run, tool
from seamline_mcp import Mcp, Server
from seamline_openai import OpenAI
from seamline_postgres import Postgres
from seamline_secrets import Secret, Secrets


@dataclass
class Shop:
    user: str


@tool(retries=1)
def double(n: int) -> int:
    return 2 * n


def owner(run: Run[Shop]) -> str:
    print(run.deps.usre)  # wrong
    return run.deps.user


def untyped(run: Run) -> object:
    return run.deps.anything


async def outputs() -> None:
    assert_type(double(1), int)
    assert_type(Agent("m", output_type=int | bytes, tools=[double]).run_sync("go").output, int | bytes)
    assert_type(Agent("m").run_sync("go").output, str)
    assert_type(Agent("m", output_type=int).run_sync("go").output, int)
    assert_type((await Agent("m").run("go", output_type=list[int])).output, list[int])
    assert_type((await Agent("m").run("go", output_type=int | bytes)).output, int | bytes)
    assert_type((await Agent("m", output_type=int | None).resume("r")).output, int | None)
    assert_type((await Agent("m").resume("r", output_type=int)).output, int)
    assert_type((await Agent("m").stream("go", output_type=int).wait()).output, int)


async def deps() -> None:
    agent = Agent("m", deps_type=Shop, output_type=int, tools=[owner], instructions=owner)
    assert_type((await agent.run("go", deps=Shop("ann"), user="ann", model="m")).output, int)
    await Agent("m").run("go", deps=1)
    await agent.run("go", deps="ann")  # wrong
    await agent.resume("r", deps="ann")  # wrong
    agent.stream("go", deps="ann")  # wrong
    await agent.with_plugins("todo").run("go", deps="ann")  # wrong


async def clones() -> None:
    agent = Agent("m", deps_type=Shop, output_type=int)
    assert_type(agent.clone(name="other"), Agent[int, Shop])
    assert_type(agent.clone(output_type=bytes), Agent[bytes, Shop])
    assert_type(agent.clone(deps_type=str), Agent[int, str])
    agent.clone(instrucions="Be brief.")  # wrong


OpenAI(api_key="sk-1")
OpenAI(api_key=lambda run: run.tenant)
OpenAI(api_key=1)  # wrong
Postgres(url="postgresql://shop")
Postgres(url=1)  # wrong
Secrets(vault={"shop": Secret(value="hunter2", tools=["sign_in"], arguments=["password"])})
Secret(value=1)  # wrong
Mcp(servers={"s": Server(url="https://shop.example", headers={"X-Plan": "gold", "X-Key": lambda run: run.user})})
"""


@pytest.mark.slow
@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_it_finds_the_wrong_lines_and_no_others(checker, tmp_path):
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict"]
    if checker == "pyright":
        command = [programs.find("pyright"), "--pythonpath", sys.executable]
    said = subprocess.run([*command, program], capture_output=True, text=True).stdout
    found = {int(line) for line in re.findall(r"program\.py:(\d+)(?::\d+ -|:) error", said)}
    assert found == {number for number, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}, said
