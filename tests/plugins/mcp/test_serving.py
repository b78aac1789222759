"""`kernel mcp serve` as a real process, with the official SDK's client."""

import base64
import json
import os
import re
import shlex
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import anyio
import httpx2
import mcp_types as types
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from seamline import home
from support.commands import KERNEL, kernel

SHOP = '''
import os
from pathlib import Path
import anyio
from seamline import Deny, Image, Plugin, Run, hookimpl, tool
from seamline.testing import ScriptedModel, call, say

print("noise on import")

def log(line):
    with Path(__file__).with_name("log").open("a") as file:
        print(line, file=file)

@tool(needs_approval=True)
def refund(cents: int) -> str:
    """Refund."""
    log(cents)
    return f"refunded {cents}"

@tool(effects=["read"])
def chart(run: Run):
    os.system("echo noise from a child")
    run.progress("drawing")
    return ["sales", Image.from_bytes(b"\\x89PNG")]

@tool
def echo(text: str) -> str:
    return text

@tool
async def greet(run: Run) -> str:
    return f"{(await run.ask('a', 'Greeting?')).value} {(await run.ask('b', 'Name?')).value}"

@tool
async def hang(run: Run):
    try:
        run.progress("hanging")
        await anyio.sleep_forever()
    finally:
        log("ended")

class Rules(Plugin):
    @hookimpl
    def models(self):
        return {"script": ScriptedModel([call("refund", cents=7), say("Done."), say("You asked for a refund.")])}

    @hookimpl
    def before_tool_call(self, call):
        return Deny("too much") if call.arguments.get("cents", 0) > 100 else None

    @hookimpl
    def output_guardrail(self, text):
        return Deny("a leak") if "top\\nsecret" in text else None
'''
AGENT = """
name = "shop keeper"
model = "script:m"
tools = ["shop:refund", "shop:chart", "shop:echo", "shop:greet", "shop:hang"]
[plugins."shop:Rules"]
[plugins.sqlite]
"""
SERVE = ["mcp", "serve", "-f", "shop.toml"]
ERAS = pytest.mark.parametrize("mode", ["legacy", "auto"])


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the server has its own process and loop


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SEAMLINE_MCP_TOKEN", raising=False)
    Path("shop.py").write_text(SHOP)
    Path("shop.toml").write_text(AGENT)
    Path("log").touch()


def logged():
    return Path("log").read_text().split()


def connect(*flags, **options):
    return Client(StdioServerParameters(command=KERNEL, args=[*SERVE, *flags], env=dict(os.environ)), **options)


class Person:
    """Gives these replies in turn: a form's content, or an action."""

    def __init__(self, *replies):
        self.replies, self.saw = list(replies), []

    async def __call__(self, context, params):
        self.saw.append(params.message)
        if isinstance(reply := self.replies.pop(0), str):
            return types.ElicitResult(action=reply)
        return types.ElicitResult(action="accept", content=reply)


def text(result, error=False):
    assert result.is_error == error, result
    return result.content[0].text


def follow_advice(message, verb):
    return kernel(*shlex.split(re.search(rf"kernel ({verb} .*)", message)[1]), cwd="/")


@ERAS
async def test_tools_are_offered_behind_the_gates(mode):
    progress = []

    async def report(done, total, message):
        progress.append(message)

    async with connect("--only", "refund", "--only", "[ceh]*", mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert list(tools) == ["refund", "chart", "echo", "hang"]
        assert tools["refund"].input_schema["required"] == ["cents"]
        assert (tools["chart"].annotations.read_only_hint, tools["refund"].annotations) == (True, None)
        chart = await client.call_tool("chart", {}, progress_callback=report)
        assert (text(chart), chart.content[1].mime_type) == ("sales", "image/png")
        assert "drawing" in progress
        assert "too much" in text(await client.call_tool("refund", {"cents": 101}), error=True)
        assert "Invalid arguments" in text(await client.call_tool("refund", {"cents": "x"}), error=True)
        leak = text(await client.call_tool("echo", {"text": "top\nsecret"}), error=True)
        assert "a leak" in leak
        assert "secret" not in leak
        with pytest.raises(MCPError, match="no tool 'greet'"):
            await client.call_tool("greet", {})
        assert logged() == []

        async with anyio.create_task_group() as tasks:

            async def cancel(done, total, message):
                if message == "Calling hang":  # under an output guardrail, its own progress waits for its end
                    assert text(await client.call_tool("echo", {"text": "meanwhile"})) == "meanwhile"
                    tasks.cancel_scope.cancel()

            await client.call_tool("hang", {}, progress_callback=cancel)
        with anyio.fail_after(30):
            while logged() != ["ended"]:
                await anyio.sleep(0.02)


@ERAS
async def test_questions_go_to_a_client_that_can_answer(mode):
    yes, no = {"approve": True}, {"approve": False}
    person = Person(yes, no, "decline", "cancel", yes, {"answer": "Hello"}, {"answer": "Zoë"})
    async with connect("--tools", mode=mode, elicitation_callback=person) as client:
        assert text(await client.call_tool("refund", {"cents": 1})) == "refunded 1"
        assert "cents = 1" in person.saw[0]
        for _ in range(2):
            assert "Denied by mcp client" in text(await client.call_tool("refund", {"cents": 1}), error=True)
        assert "kernel approve" in text(await client.call_tool("refund", {"cents": 2}), error=True)
        assert text(await client.call_tool("refund", {"cents": 2})) == "refunded 2"
        assert text(await client.call_tool("greet", {})) == "Hello Zoë"
    assert logged() == ["1", "2"]


async def test_an_approval_is_for_one_call_and_runs_it_once():
    async with connect("--tools", elicitation_callback=Person()) as client:

        async def refund(cents, **more):
            return await client.session.call_tool("refund", {"cents": cents}, allow_input_required=True, **more)

        asked = await refund(1)

        def reply(value):
            given = types.ElicitResult(action="accept", content={"approve": value})
            return {"input_responses": dict.fromkeys(asked.input_requests, given), "request_state": asked.request_state}

        assert (await refund(1, **reply("no"))).input_requests == asked.input_requests
        with pytest.raises(MCPError, match="requestState"):
            await refund(99, **reply(True))
        assert logged() == []
        assert [text(await refund(1, **reply(True))) for _ in range(2)] == ["refunded 1"] * 2
    assert logged() == ["1"]


@pytest.mark.parametrize(
    ("flags", "options"), [([], {}), (["--no-client-answers", "--tenant", "a"], {"elicitation_callback": Person()})]
)
async def test_otherwise_the_error_gives_a_command_that_approves(flags, options):
    async with connect("--tools", *flags, **options) as client:
        advice = text(await client.call_tool("refund", {"cents": 5}), error=True)
        assert text(await client.call_tool("refund", {"cents": 5}), error=True) == advice
        assert logged() == []
        approved = follow_advice(advice, "approve")
        assert approved.returncode == 0, approved.stderr
        assert text(await client.call_tool("refund", {"cents": 5})) == "refunded 5"
        assert text(await client.call_tool("refund", {"cents": 5}), error=True) != advice
    assert logged() == ["5"]


async def test_a_journal_in_memory_gets_other_advice():
    Path("shop.toml").write_text('tools = ["shop:refund", "shop:echo"]')
    async with connect("--tools") as client:
        assert "-p sqlite" in text(await client.call_tool("refund", {"cents": 5}), error=True)
        assert text(await client.call_tool("echo", {"text": "hi"})) == "hi"


async def test_the_default_presets_tools_can_be_served():
    Path("shop.toml").write_text('preset = "default"')
    async with connect("--tools") as client:
        result = await client.call_tool("list_files", {})
    assert "shop.toml" in text(result)


async def test_the_workspace_keeps_its_mode_and_its_root():
    Path("shop.toml").write_text('[plugins.workspace]\nmode = "ask"')
    async with connect("--tools", elicitation_callback=Person("decline", {"approve": True}, "decline")) as client:
        assert (await client.call_tool("write_file", {"path": "a", "content": "1"})).is_error
        assert not (await client.call_tool("write_file", {"path": "b", "content": "2"})).is_error
        assert "Denied" in text(await client.call_tool("read_file", {"path": "../outside"}), error=True)
    assert (Path("a").exists(), Path("b").read_text()) == (False, "2")


@ERAS
async def test_an_agent_is_one_tool_whose_conversation_can_go_on(mode):
    async with connect(
        "--description", "Refunds.", mode=mode, elicitation_callback=Person({"approve": True})
    ) as client:
        assert [(t.name, t.description) for t in (await client.list_tools()).tools] == [("shop_keeper", "Refunds.")]
        first = await client.call_tool("shop_keeper", {"prompt": "Refund me."})
        assert (text(first), logged()) == ("Done.", ["7"])
        session = first.structured_content["session_id"]
        second = await client.call_tool("shop_keeper", {"prompt": "What was that?", "session_id": session})
        assert (text(second), second.structured_content["session_id"]) == ("You asked for a refund.", session)
        foreign = await client.call_tool("shop_keeper", {"prompt": "Hi.", "session_id": "private"})
        assert "not from an earlier result" in text(foreign, error=True)
        assert "takes prompt" in text(await client.call_tool("shop_keeper", {}), error=True)
        assert "failed" in text(await client.call_tool("shop_keeper", {"prompt": "Past the script."}), error=True)


@contextmanager
def started(*flags):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([KERNEL, *SERVE, *flags], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("end", ["close", "signal"])
def test_standard_output_carries_only_the_protocol_and_the_server_ends_cleanly(end):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    with started("--tools") as process:
        for message in (
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": {"name": "chart"}},
        ):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
            if "id" in message:
                assert json.loads(process.stdout.readline())["id"] == message["id"]
        process.stdin.close() if end == "close" else process.send_signal(signal.SIGTERM)
        assert (process.wait(30), process.stdout.read()) == (0, "")
        assert set(process.stderr.read().splitlines()) == {"noise on import", "noise from a child"}


async def test_http_needs_the_token_and_asks_in_both_eras():
    with started("--tools", "--http", "0", "--json") as process:
        url = json.loads(process.stdout.readline())["url"]
        token = (file := home() / "mcp-serve-token").read_text().strip()
        assert url.startswith("http://127.0.0.1:")
        assert file.stat().st_mode & 0o077 == 0
        async with httpx2.AsyncClient(trust_env=False, timeout=30) as http:
            for wrong in ({}, {"Authorization": "Bearer"}, {"Authorization": f"Bearer {token}x"}):
                assert (await http.post(url, json={}, headers=wrong)).status_code == 401
            http.headers["Authorization"] = f"Bearer {token}"
            assert (await http.post(url, json={}, headers={"Origin": "https://a.test"})).status_code == 403
            for mode in ("legacy", "auto"):
                transport = streamable_http_client(url, http_client=http)
                async with Client(transport, mode=mode, elicitation_callback=Person({"approve": True})) as client:
                    assert text(await client.call_tool("refund", {"cents": 3})) == "refunded 3"
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
        said = process.stderr.read()
        assert token not in said
        assert "Traceback" not in said


def test_wrong_usage_is_refused_before_serving():
    done = kernel(*SERVE, "--only", "refnud")
    assert (done.returncode, done.stdout) == (2, "")
    assert "No tool matches 'refnud'" in done.stderr
    assert "at least 16" in kernel(*SERVE, "--http", "0", SEAMLINE_MCP_TOKEN="").stderr
    Path("shop.toml").write_text('output_type = {type = "object"}' + AGENT)
    assert "output_type" in kernel(*SERVE, "--tools").stderr


DESK = """
from seamline import Citation, File, Plugin, Run, Text, hookimpl, tool
from seamline.testing import ScriptedModel, call

@tool(external=True)
def locate(accuracy: str) -> dict[str, float]:
    ...

@tool
async def choose(run: Run) -> str:
    return (await run.ask("size", "Which size?", choices=["small", "large"])).value

@tool
def export(text: str) -> File:
    return File.from_bytes(text.encode("utf-16"), "text/csv", "a b.csv")

def reply(request):
    last = request.messages[-1]
    if last.text == "Refund.":
        return call("refund", cents=7)
    return Text(last.text, citations=(Citation("https://example.com/a", "A"),))

class Echo(Plugin):
    @hookimpl
    def models(self):
        return {"echo": ScriptedModel(reply)}
"""


@pytest.fixture
def desk():
    Path("desk.py").write_text(DESK)
    agent = AGENT.replace("script:m", "echo:m").replace('"shop:hang"', '"desk:locate", "desk:choose", "desk:export"')
    Path("shop.toml").write_text(agent + '[plugins."desk:Echo"]\n[plugins.attachments]\n')


async def test_results_choices_and_files_are_served(desk):
    person = Person({"result": "north"}, {"result": '{"x": 1.5}'}, "cancel", {"answer": "huge"}, {"answer": "large"})
    async with connect("--tools", elicitation_callback=person) as client:
        assert json.loads(text(await client.call_tool("locate", {"accuracy": "high"}))) == {"x": 1.5}
        assert "--result JSON" in text(await client.call_tool("locate", {"accuracy": "low"}), error=True)
        assert text(await client.call_tool("choose", {})) == "large"
        file = (await client.call_tool("export", {"text": "a,b"})).content[0].resource
        assert (str(file.uri), base64.b64decode(file.blob).decode("utf-16")) == ("attachment:///a%20b.csv", "a,b")
        assert "a leak" in text(await client.call_tool("export", {"text": "top\nsecret"}), error=True)


@pytest.mark.slow
async def test_a_call_that_waited_asks_anew_after_a_restart(desk):
    async with connect() as client:
        attachments = [{"media_type": "text/plain", "data": base64.b64encode(b"Order 12.").decode()}]
        first = await client.call_tool("shop_keeper", {"prompt": "Hello.", "attachments": attachments})
        assert "Order 12." in text(first) and first.content[1].text == "Sources:\n- A https://example.com/a"
        wrong = {"prompt": "Hello.", "attachments": ["a.pdf"]}
        assert "base64" in text(await client.call_tool("shop_keeper", wrong), error=True)
        refund = {"prompt": "Refund.", "session_id": first.structured_content["session_id"]}
        assert "kernel approve" in text(await client.call_tool("shop_keeper", refund), error=True)
    async with connect(elicitation_callback=Person({"approve": True})) as client:
        assert "cents = 7" in text(await client.call_tool("shop_keeper", refund | {"prompt": "Other."}), error=True)
        assert text(await client.call_tool("shop_keeper", refund)) == "refunded 7"
    async with connect() as client:
        assert "kernel approve" in text(await client.call_tool("shop_keeper", refund), error=True)
    async with connect("-p", "todo", elicitation_callback=Person({"approve": True})) as client:
        assert text(await client.call_tool("shop_keeper", refund)) == "refunded 7"
    assert logged() == ["7", "7"]
