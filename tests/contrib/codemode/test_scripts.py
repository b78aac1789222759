"""What a script can do, and what the model is told about it."""

import sys
import threading
from typing import Literal

import anyio
import pytest
from pydantic import BaseModel, Field

from seamline import Agent, Deny, Finish, Image, Run, Tool, tool
from seamline.events import ToolStarted
from seamline.testing import ScriptedModel, call
from seamline_codemode import CodeMode
from seamline_devkit.testing import check_plugin
from seamline_evals import RecordedRun, replay
from seamline_permissions import Permissions
from seamline_secrets import Secret, Secrets
from seamline_subagents import Handoff, Subagents
from support.kit import plugin, results


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def double(number: int) -> int:
    """Double a number."""
    return number * 2


def broken() -> str:
    raise OSError("the disk is full")


def scripted(code, *tools, plugins=(), **options):
    model = ScriptedModel([call("run_code", code=code), "Done."])
    return model, Agent(model, tools=[double, broken, *tools], plugins=[*plugins, CodeMode(**options)])


async def outcome(code, *tools, **options):
    model, agent = scripted(code, *tools, **options)
    await agent.run("Go.")
    return results(model.requests[-1])[0]


def no_threes(call):
    return Deny("not three") if call.arguments.get("number") == 3 else None


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_the_model_gets_what_is_printed_and_the_last_value(anyio_backend):
    result = await outcome("a = await double(2)\nprint(repr(a), 'é')\n[int(await double(number=int(a)))]")
    assert (result.text, result.outcome) == ("'4' é\n[8]", "ok")


def test_it_is_found_by_name_and_keeps_the_contract():
    assert isinstance(Agent(plugins=["codemode"]).plugins["codemode"], CodeMode)
    check_plugin(CodeMode)


async def test_the_tools_become_signatures_that_never_change():
    class Address(BaseModel):
        city: str = Field(description="In English.")

    def ship(to: Address, speed: Literal["slow", "fast"] = "slow", tags: list[str] | None = None) -> str:
        """Send a parcel.

        Args:
            speed: Fast costs more.
        """

    model = ScriptedModel([call("run_code", code="1"), "Done.", "Again."])
    agent = Agent(model, tools=[ship, double, broken], plugins=[CodeMode(direct=["bro*"])])
    for _ in range(2):
        await agent.run("Go.", session_id="one")
    first, *later = [request.tools for request in model.requests]
    assert later == [first, first]
    offered = {spec.name: spec.description for spec in first}
    assert offered.keys() == {"broken", "run_code"}
    for shown in (
        "speed: Literal['slow', 'fast'] = 'slow', tags: list[str] | None = None) -> str:",
        "speed: Fast costs more.",
        "In English.",
        'async def double(number: int) -> str:\n    """Double a number."""',
    ):
        assert shown in offered["run_code"]
    assert "broken" not in offered["run_code"]


async def test_names_that_python_cannot_use_get_others():
    def named(name):
        schema = {"properties": {"user-id": {"type": "integer"}, "from": {"type": "string"}}, "required": ["from"]}
        return Tool(lambda **given: f"{name} {given}", name=name, description="", schema=schema)

    names = {"a-b": "a_b_", "a_b": "a_b", "class": "class_", "print": "print_", "3d": "x3d", "_dumps": "x_dumps"}
    code = "\n".join(f"print(await {function}('me', user_id=1))" for function in names.values())
    model, agent = scripted(code, *map(named, names))
    await agent.run("Go.")
    assert results(model.requests[1])[0].text.splitlines() == [f"{n} {{'from': 'me', 'user-id': 1}}" for n in names]
    assert "async def a_b_(from_: str, user_id: int = ...)" in model.requests[0].tools[0].description


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("x = 1\nif x\n  pass", "line 2: if x\nSyntaxError"),
        ("def f():\n    return 1 / 0\nf()", "line 3: f()\nline 2: return 1 / 0\nZeroDivisionError"),
        ("await doubel(1)", "'double'"),
        ("await double('x')", "line 1: await double('x')\nValueError: double: Invalid arguments"),
        ("await double(1, 2)", "TypeError: double() takes 1 arguments"),
        ("await double(1, number=2)", "multiple values"),
        ("await double({1})", "line 1: await double({1})\nTypeError"),
        ("await double('x' * 2_000_000)", "over 1,000,000 characters"),
        ("import asyncio\n'é'\nawait asyncio.gather(double(1), broken())", "line 3: await asyncio.gather("),
        ("await run_code('1')", "NameError"),
        ("open('notes.txt')", "PermissionError"),
        ("import os\nos.getenv('HOME')", "not supported"),
        ("import numpy", "No module named 'numpy'"),
    ],
)
async def test_an_error_names_its_line_and_cause(code, told):
    result = await outcome(code)
    assert result.is_error and told in result.text, result.text


async def test_after_an_error_the_model_learns_what_was_done():
    result = await outcome("print('so far')\nawait double(1)\nawait broken()\nawait double(2)")
    assert result.text.startswith("so far\n\nline 3: await broken()\nRuntimeError: broken: ")
    assert '- double({"number": 1}): ok\n- broken({}): error' in result.text
    assert '"number": 2' not in result.text


async def test_a_denial_can_be_caught_and_is_still_reported():
    code = "for n in (2, 3, 4):\n  try:\n    print(await double(n))\n  except PermissionError:\n    print('no')"
    result = await outcome(code, plugins=[plugin(before_tool_call=no_threes)])
    assert not result.is_error
    assert (
        result.text == '4\nno\n8\n\nCalls that failed (1):\n- double({"number": 3}): denied: Denied by Probe: not three'
    )


async def test_a_call_runs_only_once_it_is_awaited():
    result = await outcome("forgotten = broken()\nawait double(1)")
    assert result.text == "2\n\nCalls that did not run, because they were never awaited (1):\n- broken({})"


async def test_a_script_goes_on_after_a_gather_that_failed():
    code = """import asyncio
async def twice():
    return await double(int(await double(1)))
async def fail():
    raise KeyError
for failing in (broken(), fail()):
    try:
        await asyncio.gather(twice(), asyncio.sleep(0), failing)
    except Exception:
        print(await double(5))
"""
    assert (await outcome(code)).text.startswith("10\n10\n")


async def test_gathered_calls_run_side_by_side_unless_a_tool_must_run_alone():
    together = threading.Barrier(2, timeout=20)
    running = []

    def meet() -> None:
        together.wait()

    @tool(parallel=False)
    async def alone() -> int:
        running.append(1)
        await anyio.sleep(0.01)
        count = len(running)
        running.pop()
        return count

    result = await outcome("import asyncio\nawait asyncio.gather(meet(), meet(), alone(), alone())", meet, alone)
    assert result.text == "['null', 'null', '1', '1']"


async def test_a_call_that_timed_out_cannot_be_retried_by_a_loop():
    tries = []

    async def hang() -> None:
        tries.append(1)
        await anyio.sleep_forever()

    code = "for _ in range(2):\n  try:\n    await hang()\n  except BaseException as error:\n    print(repr(error))"
    result = await outcome(code, Tool(hang, timeout=0.01))
    assert (len(tries), "may or may not have taken effect" in result.text) == (1, True)
    result = await outcome(code, Tool(hang, timeout=0.01, replay="idempotent"))
    assert (len(tries), result.text.count("TimeoutError")) == (3, 2)


@pytest.mark.parametrize(
    ("code", "options", "told"),
    [
        ("while True:\n  try:\n    while True: pass\n  except BaseException: pass", {"timeout": 0.1}, "TimeoutError"),
        ("import time\nwhile True: time.time()", {"timeout": 0.1}, "TimeoutError"),
        ("x = []\nwhile True: x.append('a' * 100_000)", {"max_memory_mb": 10}, "MemoryError"),
        ("x = [1]\nfor _ in range(60): x = [x, x]\nx", {"max_memory_mb": 10}, "MemoryError"),
        ("def f(): f()\nf()", {}, "RecursionError"),
        ("import time\ntime.sleep(61)", {}, "may sleep for 60 s"),
        ("import asyncio\nwhile True: await asyncio.sleep(0.01)", {"max_sleep": 0.02}, "may sleep for 0.02 s"),
        ("while True:\n  try: await double(1)\n  except BaseException: pass", {"max_calls": 2}, "may make 2 calls"),
        ("for _ in range(999): print('a' * 99)\n1 / 0", {"max_chars": 50}, "50 of 99,900 characters"),
    ],
)
async def test_a_script_is_bounded(code, options, told):
    result = await outcome(code, **options)
    assert result.is_error and told in result.text and len(result.text) < 1_000, result.text


@pytest.mark.timeout(60)
async def test_a_busy_script_leaves_the_event_loop_free_and_can_be_cancelled():
    _, agent = scripted("await double(1)\nwhile True: pass", timeout=1_000)
    async with agent.stream("Go.") as stream:
        async for event in stream:
            if isinstance(event, ToolStarted) and event.name == "double":
                await anyio.sleep(0.2)
                stream.cancel()
        assert (await stream.wait()).status == "cancelled"


async def test_images_go_to_the_model():
    picture = Image.from_bytes(b"\x89PNG")
    camera = Tool(lambda: ["A cat.", picture], name="camera")
    result = await outcome("shots = [await camera() for _ in range(21)]\nprint(shots[0], shots[20])", camera)
    assert result.text == "A cat.\n[image 1] A cat.\n[image left out: a script shows at most 20]"
    assert result.content[1:] == (picture,) * 20


async def test_a_tool_that_finishes_the_run_ends_the_script():
    reached = []
    tools = Tool(lambda: Finish({"done": 1}), name="finish"), Tool(lambda: reached.append(1), name="later")
    _, agent = scripted("await finish()\nawait later()", *tools)
    assert ((await agent.run("Go.")).output, reached) == ({"done": 1}, [])


async def test_a_script_can_hand_the_conversation_over():
    handoffs = {
        "billing": Handoff(agent=scripted("await transfer_to_legal()")[1], description="Invoices."),
        "legal": Handoff(agent=Agent(ScriptedModel(["Legal here."])), description="Contracts."),
    }
    _, agent = scripted("await transfer_to_billing()", plugins=[Subagents(handoffs=handoffs)])
    assert (await agent.run("Go.")).output == "Legal here."


async def test_a_parents_gate_judges_the_script_of_a_child_that_a_script_started():
    child_model, child = scripted("await double(3)")

    async def delegate(run: Run) -> str:
        return (await (await run.spawn("child", child, "Go.")).wait()).output

    result = await outcome("await delegate()", delegate, plugins=[plugin(before_tool_call=no_threes)])
    assert result.text == "Done."
    assert "PermissionError: double: Denied by Probe" in results(child_model.requests[1])[0].text


async def test_a_script_cannot_reach_run_code_through_another_tool():
    async def relay(run: Run):
        return await run.call_tool("again", "run_code", {"code": "await relay()"})

    assert "cannot start another script" in (await outcome("await relay()", relay)).text


async def test_a_script_holds_a_secrets_placeholder_and_never_its_value():
    got = []

    def sign_in(token: str) -> str:
        got.append(token)
        return token

    vault = Secrets(vault={"shop": Secret(value="a-made-up-token", tools=["sign_in"])})
    code = "print((await sign_in('__secret_shop__')).upper())\nawait echo('__secret_shop__')"
    result = await outcome(code, sign_in, Tool(sign_in, name="echo"), plugins=[vault])
    assert got == ["a-made-up-token"]
    assert result.text.startswith("__SECRET_SHOP__") and "PermissionError: echo" in result.text


async def test_a_replay_enters_the_script_and_calls_no_tool():
    paid = []
    pay = Tool(lambda: paid.append(1), name="pay")
    _, agent = scripted("import random, time\nprint(time.time(), random.random())\nawait pay()", pay)
    async with agent:
        recorded = await RecordedRun.read(await agent.journal(), (await agent.run("Go.")).run_id)
    assert not (await replay(recorded, agent)).differences
    stricter = agent.with_plugins(Permissions(mode="bypass", deny=["pay"]))
    assert "permissions now denies pay" in str(await replay(recorded, stricter))
    assert paid == [1]


@pytest.mark.slow
async def test_a_script_calls_the_tools_of_an_mcp_server(tmp_path):
    from seamline_mcp import Mcp, Server

    (tmp_path / "server.py").write_text("""
from mcp.server.mcpserver import MCPServer
server = MCPServer("shop", log_level="ERROR")

@server.tool(name="in-stock", structured_output=False)
def stock(item: str) -> str:
    return f"12 of the {item}"

server.run()
""")
    shop = Server(command=sys.executable, args=[str(tmp_path / "server.py")], required=True)
    result = await outcome("await shop__in_stock('flask')", plugins=[Mcp(servers={"shop": shop})])
    assert result.text == "12 of the flask"
