"""A tree of runs on disk, in real processes that are killed. KILL_STRIDE=1 tries every commit."""

import os
from collections import Counter

import anyio
import pytest

from seamline_subagents import Job
from support.durable import lines, processes
from support.trees import die_at_each, firm, see_through

STRIDE = int(os.environ.get("KILL_STRIDE", "3"))


@pytest.mark.slow
def test_a_kill_in_a_tree_repeats_no_effect_and_loses_no_result(tmp_path):
    async def recover(folder):
        async with firm(folder) as agent:
            result = await see_through(agent)
            return result, await Job.read(await agent.journal(), "s"), await agent.run("Thanks.", session_id="s")

    (killer := processes.Process(target=die_at_each, args=(tmp_path, STRIDE))).start()
    killer.join(300)
    moments = lines(tmp_path / "kills")
    assert killer.exitcode == 0 and len(moments) * STRIDE > 40
    for moment in moments:
        folder = tmp_path / moment
        result, jobs, later = anyio.run(recover, folder)
        assert result.output == "close done", moment
        assert max(Counter(lines(folder / "effects")).values()) == 1, moment
        assert [job.status for job in jobs] == ["completed"], moment
        assert sum('"index done"' in message.text for message in result.messages) == 1, moment
        assert [m.text for m in result.messages if m.result][1:3] == ["mail done", "refund done"], moment
        assert (later.output, later.usage.requests) == ("close done", 1), moment
    assert sorted(lines(tmp_path / "whole/effects")) == ["close", "index", "mail", "refund"]
