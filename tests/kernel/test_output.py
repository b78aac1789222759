"""What is printed for a result, and what reaches standard output."""

import pytest

from seamline import Agent, ConfigError, tool
from seamline.entries import Answered
from seamline.testing import ScriptedModel, call
from support.forked import kernel
from support.kit import entries

NOISY = """
from seamline import Plugin, hookimpl
from seamline.testing import ScriptedModel, call

def shout():
    print("noise")

class Script(Plugin):
    @hookimpl
    def models(self):
        return {"script": ScriptedModel([call("shout"), "Done."])}
"""


async def test_a_result_prints_as_its_output_or_as_why_it_has_none():
    pay = tool(lambda: "paid", name="pay", needs_approval=True)
    agent = Agent(ScriptedModel([call("pay"), "Done."]), tools=[pay])
    assert str(paused := await agent.run("go")) == "[paused: pay needs approval]"
    assert str(done := await agent.resume(paused.run_id, approver=lambda question: True, by="night shift")) == "Done."
    assert [entry.answer.by for entry in await entries(agent, done, Answered)] == ["night shift"]


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_what_a_tool_prints_stays_out_of_the_answer(tmp_path, flags):
    (tmp_path / "noisy.py").write_text(NOISY)
    (tmp_path / "a.toml").write_text('model = "script:x"\ntools = ["noisy:shout"]\n[plugins."noisy:Script"]')
    done = kernel("run", "-f", tmp_path / "a.toml", *flags, "go")
    assert "noise" in done.stderr and (done.json["output"] if flags else done.stdout.strip()) == "Done."


async def test_a_newcomers_mistakes_get_a_remedy():
    with pytest.raises(ConfigError, match=r"\{question\.id: True\}"):
        await Agent().resume("r", True)
    with pytest.raises(ConfigError, match="only in that agent's memory"):
        await Agent().resume("r")
    with pytest.raises(ConfigError, match="a preset's name"):
        Agent(plugins=["coding"])
    assert "in quotes" in kernel("run", "Refund", "order", "A1").stderr
