"""A 2,000-turn session in a 16,000-token window: python tests/benchmarks/compaction.py

The model is scripted and in this process, so a step's cost is Seamline's own. It counts 3.5 characters to a token.
Results have 200 to 1,000 characters, and every fiftieth has 20,000. Cost is mean CPU time, compactions included;
figures are medians of five sessions. Exits with 1 if a target is missed.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1]))

from seamline import Agent
from seamline.testing import call
from seamline_sqlite import Sqlite
from support.windowed import Windowed

TURNS, WINDOW = 2000, 16_000


async def step(n: int) -> str:
    """Take a step."""
    return f"{n} ".ljust(20_000 if n % 50 == 49 else 200 + n % 5 * 200, "x")


def session(plugins):
    clock = []

    def reply(request):
        clock.append(time.process_time())
        return [f"Step {len(clock)} comes next.", call("step", n=len(clock))] if len(clock) <= TURNS else "Done."

    model = Windowed(reply, WINDOW, summary=lambda request: "The steps so far went well. " * 40)
    result = Agent(model, tools=[step], plugins=["compaction", *plugins]).run_sync("Walk.", max_turns=TURNS + 1)
    assert result.output == "Done."
    early, late = clock[200] - clock[100], clock[TURNS] - clock[TURNS - 100]
    return model.overflows, model.peak, len(model.side_calls), model.extending(), early * 10, late * 10, late / early


met = True
for name in ("memory", "sqlite"):
    with tempfile.TemporaryDirectory() as folder:
        samples = [session([Sqlite(path=Path(folder, f"{n}.db"))] if name == "sqlite" else []) for n in range(5)]
    _, peak, summaries, extending, early, late, ratio = map(median, zip(*samples, strict=True))
    overflows = sum(sample[0] for sample in samples)
    print(f"journal in {name}: {overflows} overflows (target 0), at most {peak:,} tokens, {summaries} summary calls")
    print(f"  requests that extend the one before: {extending:.1%} (target 90%)")
    print(f"  ms a step: second hundred {early:.2f}, last hundred {late:.2f}, ratio {ratio:.2f} (target 1.5)")
    met = met and not overflows and extending >= 0.9 and ratio <= 1.5
sys.exit(not met)
