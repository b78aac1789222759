"""Scripts for agents that are run many times, and a tree of runs whose effects are lines of a file."""

import itertools
import os
import signal
import sys

import anyio

from seamline import Agent, tool
from seamline.testing import ScriptedModel, call
from seamline_sqlite import Sqlite
from seamline_subagents import Subagents
from support.durable import log


def script(*turns, **options):
    """A model that gives the reply for the turn that it is at, so it serves any process and any number of runs."""

    def reply(request):
        own = itertools.takewhile(lambda message: "handed this" not in message.text, reversed(request.messages))
        turn = turns[min(sum(message.role == "assistant" for message in own), len(turns) - 1)]
        return turn(request) if callable(turn) else turn

    return ScriptedModel(reply, **options)


def echo(request):
    return request.messages[-1].text


def firm(folder):
    """Two parallel children, of which one needs an approval, and a job; then a handoff that is passed on."""

    def acts(name, **options):
        async def act():
            log(folder / "effects", name)

        return tool(act, name=name, **options)

    def worker(name, **options):
        return Agent(script(call(name), f"{name} done"), tools=[acts(name, **options)])

    def lead(request):
        heard = any("Background job 1 (index) has ended" in message.text for message in request.messages)
        return call("transfer_to_desk") if heard else "Waiting."

    first = [call("job_start", agent="index", task="go"), call("mail", task="go"), call("refund", task="go")]
    plugin = Subagents(
        agents={"mail": worker("mail"), "refund": worker("refund", needs_approval=True), "index": worker("index")},
        handoffs={"desk": Agent(script(call("transfer_to_closer"))), "closer": worker("close")},
        background=True,
    )
    return Agent(script(first, lead), plugins=[Sqlite(path=folder / "journal.db"), plugin])


async def see_through(agent):
    result = await agent.run("go", run_id="r", session_id="s")
    while result.status == "paused":
        result = await agent.resume("r", {question.id: True for question in result.questions})
    return result


def die_at(moment, folder):
    """Be killed before the given commit. Nothing else is stored, so this also stands for just after the one before."""
    moments = itertools.count()

    async def main():
        async with firm(folder) as agent:
            lease = await (await agent.journal()).acquire("", "any")
            await lease.release()
            append = type(lease).append

            async def mortal(*arguments, **options):
                if next(moments) == moment:
                    os.kill(os.getpid(), signal.SIGKILL)
                await append(*arguments, **options)

            type(lease).append = mortal
            await see_through(agent)

    anyio.run(main)


def die_at_each(folder, stride):
    """Leave a folder for each kill, named after its moment. Forks of a warm process start in milliseconds."""
    (folder / "whole").mkdir()
    die_at(-1, folder / "whole")
    for moment in itertools.count(0, stride):
        (place := folder / str(moment)).mkdir()
        if not (victim := os.fork()):
            try:
                die_at(moment, place)
                os._exit(0)
            finally:
                os._exit(1)
        if (status := os.waitstatus_to_exitcode(os.waitpid(victim, 0)[1])) != -signal.SIGKILL:
            sys.exit(status)
        log(folder / "kills", str(moment))
