import pytest

from seamline import Agent
from seamline.testing import ScriptedModel, say
from seamline_workspace import Workspace


def instructions(root, **options):
    Agent(model := ScriptedModel([say("ok")]), plugins=[Workspace(root=root, **options)]).run_sync("Go.")
    return model.requests[0].instructions


def test_agents_md_joins_the_instructions(root, write):
    assert instructions(root) == ""
    write({"AGENTS.md": "Use tabs.\n".encode("utf-16")})
    assert instructions(root) == "From the workspace's AGENTS.md:\n\nUse tabs."
    assert instructions(root, agents_md=False) == ""


@pytest.mark.parametrize("target", [".env", "../outside.txt", "AGENTS.md"])
def test_a_link_brings_in_nothing_that_could_not_be_read(root, write, target):
    write({".env": "KEY=1"})
    (root / "AGENTS.md").symlink_to(target)
    assert instructions(root) == ""


@pytest.mark.parametrize("first", ["", "Use tabs."])
def test_a_later_version_arrives_once_as_a_message(root, write, first):
    agent = Agent(model := ScriptedModel([say("ok")] * 3), plugins=[Workspace(root=root)])
    for text in (first, "Use spaces.", "Use spaces."):
        write({"AGENTS.md": text})
        agent.run_sync("Go.", session_id="one")
    assert len({request.instructions for request in model.requests}) == 1
    assert [sum("Use spaces." in m.text for m in request.messages) for request in model.requests] == [0, 1, 1]
