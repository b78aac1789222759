import subprocess

import pytest

from seamline import Agent
from seamline.testing import ScriptedModel, call, say
from seamline_workspace import Workspace
from support.kit import plugin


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


def test_those_above_the_root_count_up_to_the_top_of_the_repository(root, write):
    write({"../AGENTS.md": "Outer.", "AGENTS.md": "Inner."})
    assert "Outer." not in instructions(root)
    subprocess.run(["git", "init", "-q"], cwd=root.parent, check=True)
    assert instructions(root).endswith("[../AGENTS.md]\nOuter.\n\n[AGENTS.md]\nInner.")


@pytest.mark.parametrize(
    "first",
    [
        call("read_file", path="web/ui/app.ts"),
        call("search_files", pattern="let", path="web/ui"),
        call("edit_file", path="web/ui/app.ts", old="let", new="var"),
        call("write_file", path="web/ui/new.ts", content=""),
        call("shell", command="cat web/ui/app.ts"),
    ],
)
def test_those_below_the_root_come_once_with_a_file_that_they_govern(write, work, first):
    write(
        {"web/AGENTS.md": "Use tabs.", "web/ui/AGENTS.md": "No jQuery.", "api/AGENTS.md": "Go.", "web/ui/app.ts": "let"}
    )
    again = call("read_file", path="web/ui/app.ts")
    told, repeated, changed = work(first, again, lambda: write({"web/AGENTS.md": "Use spaces."}), again, mode="trusted")
    assert told.text.index("Use tabs.") < told.text.index("No jQuery.")
    assert "Go." not in told.text and "AGENTS.md" not in repeated.text
    assert "Use spaces." in changed.text and "No jQuery." not in changed.text


def test_those_below_the_root_obey_the_option_and_the_rules(write, work):
    write({"web/AGENTS.md": "Use tabs.", "web/app.ts": "let"})
    for options in ({"agents_md": False}, {"read": {"deny": ["*.md"]}}):
        assert work(call("read_file", path="web/app.ts"), **options)[0].text == "let"


def test_those_below_the_root_outlast_a_compaction(root, write):
    write({"web/AGENTS.md": "Use tabs.", "web/app.ts": "let"})
    kept = []

    async def look(run):
        kept.append(await run.seams.keep_after_compaction())

    model = ScriptedModel([call("read_file", path="web/app.ts"), say("ok")])
    Agent(model, plugins=[Workspace(root=root), "compaction", plugin(turn_end=look)]).run_sync("Go.")
    assert "Use tabs." in kept[-1][0]


def test_an_agent_that_can_act_is_told_to_begin_with_a_tool(root):
    for mode, is_told in (("coding", True), ("trusted", True), ("readonly", False)):
        model = ScriptedModel(["Done."])
        Agent(model, plugins=[Workspace(root=root, mode=mode, agents_md=False)]).run_sync("Go.")
        assert ("begin each task with a tool call" in model.requests[0].instructions) is is_told
