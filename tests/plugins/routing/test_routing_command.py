"""Routing from an agent file, through the real command and a strict server."""

from support.chat_server import ChatServer, calls, delta, raw, says
from support.commands import kernel

AGENT = """
model = "openai:own"
tools = ["shop:refund", "shop:stock"]
[plugins.sqlite]
[plugins.retry]
attempts = 2
delay = 0
[plugins.routing]
fallbacks = ["openai:spare"]
planner = "openai:wise"
policy = "shop:policy"
tier = "cheap"
max_tools = 1
always_tools = ["stock"]
[[plugins.routing.rules]]
tier = "cheap"
model = "openai:mini"
"""
SHOP = """
from seamline import tool

@tool(needs_approval=True)
def refund(order: str) -> str:
    return f"{order} refunded"

def stock() -> int:
    return 3

def policy(step):
    return {"settings": {"seed": step.turn}, "tools": ["refund"]}
"""


def test_a_run_is_planned_routed_rescued_and_resumed_in_another_process(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    (file := tmp_path / "agent.toml").write_text(AGENT)
    broken = raw(delta(content="The total is"), end="close")
    plan, use = ("write_plan", {"steps": ["Refund."]}), ("use_tool", {"name": "refund", "arguments": {"order": "A1"}})
    with ChatServer(calls(plan), broken, broken, calls(use), says("Done.")) as server:
        paused = kernel("run", "-f", file, "--run-id", "r1", "Refund A1.", OPENAI_BASE_URL=server.base_url)
        assert paused.returncode == 3, paused.stderr
        done = kernel("approve", "r1", "-f", file, OPENAI_BASE_URL=server.base_url)
    assert (done.returncode, done.stdout) == (0, "Done.\n")
    sent = [(body["model"], body["seed"]) for body in server.bodies]
    assert sent == [("wise", 1), ("mini", 2), ("mini", 2), ("spare", 2), ("spare", 3)]
    assert all(body["tools"] == server.bodies[0]["tools"] for body in server.bodies)
    assert server.bodies[-1]["messages"][-1]["content"] == "A1 refunded"
    assert "[routing] openai:spare: fallback: openai:mini failed" in paused.stderr
