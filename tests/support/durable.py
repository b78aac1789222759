"""A scenario whose effects are lines of a file, and the processes that run it, die in it and race through it.

Each function takes `plugins`, the journal under test, so that any shared store can be put through the same proof.
"""

import itertools
import os
import signal
import sys
from collections import Counter
from pathlib import Path

import anyio

from seamline import Agent, Run, tool
from seamline.testing import ScriptedModel, call
from support.forked import processes as processes
from support.kit import results

HARD_CASES = {("mail", "unknown"), ("refund", "unknown"), ("upsert", 2), ("ship", 2)}


def log(file, line):
    with open(file, "a") as opened:
        opened.write(line + "\n")


def lines(file):
    return Path(file).read_text().splitlines() if Path(file).exists() else []


def shop(folder, plugins):
    """Parallel calls with each replay policy, an approval, and a child. The model refuses a malformed request."""

    def acts(name, **options):
        async def act(run: Run):
            await anyio.lowlevel.checkpoint()
            log(folder / "effects", f"{name} {run.idempotency_key}")
            await anyio.lowlevel.checkpoint()
            return f"{name} done"

        return tool(act, name=name, **options)

    def script(*turns):
        return ScriptedModel(lambda request: turns[sum(message.role == "assistant" for message in request.messages)])

    child = Agent(script(call("restock"), "restocked"), name="stock", tools=[acts("restock")])

    @tool(replay="idempotent")
    async def delegate(run: Run):
        return (await (await run.spawn("job", child, "Restock.")).wait()).output

    tools = [
        acts("mail"),
        acts("upsert", replay="idempotent"),
        acts("ship", replay="ask"),
        acts("refund", needs_approval=True),
    ]
    model = script([call("mail"), call("upsert"), call("ship"), call("refund")], call("delegate"), "all done")
    return Agent(model, tools=[*tools, delegate], plugins=plugins)


async def see_through(agent, folder):
    """Start or resume the run, approving the refund and every other attempt at shipping."""
    result = await agent.run("go", run_id="r", session_id="s")
    while result.status == "paused":
        for question in result.questions:
            log(folder / "approvals", f"{question.tool} {question.id}")
        result = await agent.resume("r", {question.id: True for question in result.questions})
    return result


def check_recovery(result, folder):
    """No effect was repeated without leave, and the model was told the truth. Counts what became of each tool."""
    assert result.output == "all done"
    effects = Counter(line.split()[0] for line in lines(folder / "effects"))
    permits = Counter(line.split()[0] for line in set(lines(folder / "approvals")))
    assert max(effects["mail"], effects["refund"], effects["restock"]) <= 1, folder
    assert 1 <= effects["ship"] <= 1 + permits["ship"]
    assert len({line for line in lines(folder / "effects") if line.startswith("upsert")}) == 1  # one key
    calls = results(result)[:4]
    for told in calls:
        assert effects[told.name] >= 1 if not told.is_error else "outcome is unknown" in told.text
    return Counter((told.name, "unknown" if told.is_error else effects[told.name]) for told in calls)


def die_at(moment, folder, plugins):
    """Run the scenario, and be killed at the given moment: the even ones come before a commit, the odd ones after."""
    moments = itertools.count()

    def maybe_die():
        if next(moments) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    async def main():
        async with shop(folder, plugins) as agent:
            lease = await (await agent.journal()).acquire("", "any")
            await lease.release()
            append = type(lease).append

            async def mortal(self, session_id, start, entries, **options):
                maybe_die()
                await append(self, session_id, start, entries, **options)
                for position, entry in enumerate(entries, start):
                    log(folder / "committed", f"{session_id} {position} {entry.to_json()}")
                maybe_die()

            type(lease).append = mortal
            await see_through(agent, folder)

    anyio.run(main)


def command(barrier, home, output, arguments):
    """The `kernel` command, started at the same instant as its rivals."""
    from seamline.cli import main

    os.environ["SEAMLINE_HOME"] = home
    os.chdir(output.parent)
    with output.open("w") as sys.stdout:
        sys.stderr = sys.stdout
        barrier.wait(60)
        main(arguments)


def stall(folder, plugins):
    """Freeze inside a tool, with another call still to come."""

    async def first():
        log(folder / "effects", "first")
        os.kill(os.getpid(), signal.SIGSTOP)

    try:
        sleepy_shop(folder, plugins, first).run_sync("go", run_id="r", session_id="s")
    except Exception as error:
        log(folder / "woke", f"{type(error).__name__}: {error}")


def sleepy_shop(folder, plugins, first):
    turns = [call("first"), call("second"), "all done"]
    model = ScriptedModel(lambda request: turns[len(request.messages) // 2])
    second = tool(lambda: log(folder / "effects", "second"), name="second")
    return Agent(model, tools=[tool(first, name="first"), second], plugins=plugins)
