"""Random graphs, with pauses, in processes that are killed around their commits."""

import os
import random
import signal
from collections import Counter

import anyio
import pytest

from plugins.graph.random_graphs import build, die_at, see_through
from seamline.entries import StepFinished
from seamline_sqlite import Sqlite
from support.durable import lines, processes


def survive(seed, moments, folder):
    """The output is that of a run that never paused or crashed, and no effect is repeated without leave."""
    (calm := folder / "calm").mkdir()
    expected = build(seed, calm).run_sync('{"log": []}', run_id="r", session_id="s", approver=lambda question: True)
    killed = 0
    for moment in moments:
        (process := processes.Process(target=die_at, args=(moment, seed, folder))).start()
        process.join(60)
        assert process.exitcode in (0, -signal.SIGKILL)
        killed += process.exitcode != 0

    async def finish():
        async with build(seed, folder, [Sqlite(path=folder / "journal.db")] if moments else []) as agent:
            return await see_through(agent, folder), await (await agent.journal()).read("", "s")

    result, entries = anyio.run(finish)
    assert result.output == expected.output
    effects = Counter(lines(folder / "effects"))
    assert effects.keys() == set(lines(calm / "effects"))
    repeats = sum(count - 1 for effect, count in effects.items() if not effect.startswith("idempotent"))
    assert repeats <= sum(subject.endswith(" again") for subject in lines(folder / "approved"))
    assert max(effects.values()) <= 1 + killed
    finished = [entry.key for entry in entries if isinstance(entry, StepFinished)]
    assert len(finished) == len(set(finished))
    return killed


@pytest.mark.parametrize("seed", range(20))
def test_pauses_change_nothing(seed, tmp_path):
    survive(seed, [], tmp_path)


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPH_SEEDS", "4"))))
def test_crashes_change_nothing(seed, tmp_path):
    dice = random.Random(seed)
    assert survive(seed, [dice.randrange(6, 16), dice.randrange(30)], tmp_path)


@pytest.mark.parametrize("moment", range(8, 14))
def test_a_crash_on_each_side_of_the_first_nodes_commits(moment, tmp_path):
    assert survive(None, [moment], tmp_path)
