import gc
from collections import Counter

import pytest

from seamline import Agent
from seamline.testing import ScriptedModel, call


def census():
    """Seamline's own objects, by type. Others come and go with the test runner and its threads."""
    gc.collect()
    kinds = Counter(map(type, gc.get_objects()))
    return Counter({kind: count for kind, count in kinds.items() if str(kind.__module__).startswith("seamline")})


@pytest.mark.parametrize("text", ["[plugins.sqlite]", 'preset = "default"'], ids=["sqlite", "default"])
@pytest.mark.slow
async def test_finished_runs_leave_no_objects_behind(tmp_path, text):
    async def refund() -> str:
        """Refund."""
        return "Refunded."

    async def census_after(runs):
        for _ in range(runs):
            assert (await agent.run("Go.")).messages[2].result.text == "Refunded."
        model.requests.clear()
        return census()

    (tmp_path / "agent.toml").write_text(text)
    model = ScriptedModel(lambda request: "Done." if request.messages[-1].result else call("refund"))
    async with Agent.from_file(tmp_path / "agent.toml", model=model, tools=[refund]) as agent:
        before = await census_after(260)  # more sessions than the kernel keeps folded
        assert not await census_after(5) - before
