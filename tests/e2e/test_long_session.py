"""MCP, skills, todo, memory and compaction together keep the prompt prefix stable."""

import itertools

import anyio
import pytest

from seamline import Agent, ModelError, ModelInfo, Usage
from seamline import entries as e
from seamline.testing import ScriptedModel, call, say
from seamline_mcp import Mcp
from seamline_skills import Skills
from support.kit import approve, entries, results
from support.mcp_kit import Fake

pytestmark = pytest.mark.slow
WINDOW, RUNS, TURNS = 16_000, 12, 30


def add_skill(folder, name):
    (folder / name).mkdir(parents=True)
    (folder / name / "SKILL.md").write_text(f"---\nname: {name}\ndescription: About {name}.\n---\nThe rule of {name}.")


def tokens(request):
    tools = sum(len(tool.description) + len(str(tool.schema)) for tool in request.tools)
    return (len(request.instructions) + tools + sum(len(m.text) + len(str(m.calls)) for m in request.messages)) // 4


def test_a_long_session_only_appends_between_compactions(tmp_path):
    turns = itertools.count()

    def reply(request):
        if (size := tokens(request)) > WINDOW:
            return ModelError("too long", "overflow")
        if request.purpose != "turn":
            return say("Work went on.", usage=Usage(size, 5))
        run, turn = divmod(next(turns), TURNS)
        special = {
            0: call("load_skill", name=f"skill-{run}"),
            5: call("todo_write", todos=[{"content": f"finish part {run}", "status": "in_progress"}]),
            10: call("remember", fact=f"Rack {run} is wired."),
            15: call("recall", query="rack"),
        }
        parts = say("Done.").message.parts if turn == TURNS - 1 else None
        step = special.get(turn) or call("shop__echo", text=f"{run} {turn} " + "stock " * 150)
        response = say("", reasoning="Hmm.", usage=Usage(size, 5))
        return response.replace(message=response.message.replace(parts=parts or (response.message.parts[0], step)))

    model = ScriptedModel(reply, info=ModelInfo(context_window=WINDOW))
    mcp = Mcp(servers={"shop": Fake(tmp_path).options()})

    async def main():
        for run in range(RUNS):
            add_skill(tmp_path / "skills", f"skill-{run}")
            # A new agent each time, as each `kernel run` makes: what stays stable must come from the journal.
            plugins = ["sqlite", mcp, Skills(paths=["skills"]), "todo", "memory", "compaction"]
            agent = Agent(model, instructions="Mind the shop.", plugins=plugins, folder=tmp_path)
            result = await agent.run(f"Part {run}.", session_id="s")
            while result.status == "paused":
                result = await agent.resume(result.run_id, approve(result))
            assert result.output == "Done."
        return result, await entries(agent, result)

    result, stored = anyio.run(main)
    requests = [request for request in model.requests if request.purpose == "turn"]
    assert len(requests) == RUNS * TURNS  # so none overflowed
    assert not [told.text for told in results(result) if told.is_error]
    assert not [entry for entry in stored if isinstance(entry, e.PrefixChanged)]
    assert all((r.instructions, r.tools) == (requests[0].instructions, requests[0].tools) for r in requests)
    breaks = sum(b.messages[: len(a.messages)] != list(a.messages) for a, b in itertools.pairwise(requests))
    assert 3 <= breaks == sum(isinstance(entry, e.Compacted) for entry in stored) <= len(requests) / 10
    last = "\n".join(message.text for message in requests[-1].messages)
    assert all(text in last for text in ("The rule of skill-0.", "Rack 0 is wired.", f"finish part {RUNS - 1}"))
