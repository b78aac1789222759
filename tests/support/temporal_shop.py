"""An agent for workers to serve. Its model obeys the prompt, and its tools write what they did to a file.

A prompt is a list of steps, such as "pay A1, refund A2". The answer is the tools' results and any later messages.
"""

import os
from pathlib import Path

import anyio

from seamline import Ask, ModelError, Plugin, Run, ToolCall, hookimpl, tool
from seamline.testing import ScriptedModel, call


def _record(run, *words):
    with (run.agent.folder / "effects").open("a") as file:
        file.write(" ".join([*words, str(os.getpid())]) + "\n")


@tool
async def pay(run: Run, order: str) -> str:
    """Pay for an order."""
    _record(run, "pay", order)
    await anyio.sleep(run.agent.plugins["Shop"].tool_seconds)
    return f"paid {order}"


@tool(needs_approval=True)
async def refund(run: Run, order: str) -> str:
    """Refund an order."""
    _record(run, "refund", order)
    return f"refunded {order}"


@tool
async def offer(order: str) -> str:
    """Make an offer, which needs an approval within a second."""
    return f"offered {order}"


@tool
async def hold(run: Run, order: str) -> str:
    """Wait until a file with the order's name exists."""
    _record(run, "hold", order)
    while not (run.agent.folder / order).exists():
        await anyio.sleep(0.02)
    return f"held {order}"


class Shop(Plugin):
    model_seconds: float = 0
    tool_seconds: float = 0

    @hookimpl
    def models(self, agent):
        async def reply(request):
            await anyio.sleep(self.model_seconds)
            return _reply(request.messages, agent.folder)

        return {"shop": ScriptedModel(reply)}

    @hookimpl
    def tools(self):
        return [pay, refund, offer, hold]

    @hookimpl
    def before_tool_call(self, call: ToolCall):
        return Ask("quick", expires_in=1) if call.name == "offer" else None


def _reply(messages, folder):
    answers = [at for at, message in enumerate(messages) if message.role == "assistant" and not message.calls]
    prompt, *rest = messages[answers[-1] + 1 if answers else 0 :]
    steps, done = [step.split() for step in prompt.text.split(",")], sum(message.role == "tool" for message in rest)
    if done == len(steps):
        return "; ".join(m.result.text if m.result else m.text for m in rest if m.role != "assistant")
    verb, order = steps[done]
    if verb in ("rejected", "transport"):  # fails so, until a file with the order's name exists
        with (folder / "effects").open("a") as file:
            file.write(f"{verb} {order} {os.getpid()}\n")
        if not (folder / order).exists():
            raise ModelError(f"no luck with {order}", verb)
        verb = "pay"
    return call(verb, order=order)


def agent_file(folder, database, address, *, lease=2, shop="", temporal=""):
    """Write the agent's file. Each folder has a task queue of its own."""
    (file := folder / "agent.toml").write_text(
        f'model = "shop:keeper"\nshutdown_grace = 30\n'
        f'[plugins."temporal_shop:Shop"]\n{shop}\n'
        f'[plugins.postgres]\nurl = "{database}"\nlease_seconds = {lease}\n'
        f'[plugins.temporal]\naddress = "{address}"\ntask_queue = "q{os.urandom(4).hex()}"\n{temporal}\n'
    )
    (folder / "temporal_shop.py").write_text(Path(__file__).read_text())
    return file


def effects(folder):
    """(verb, order, pid) for each thing done."""
    lines = (folder / "effects").read_text().splitlines() if (folder / "effects").exists() else []
    return [(verb, order, int(pid)) for verb, order, pid in map(str.split, lines)]
