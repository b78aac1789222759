import json
import os
from pathlib import Path

import pytest

from seamline import Agent, ConfigError, PolicyChanged, Run, tool
from seamline.testing import ScriptedModel, call, say
from seamline_workspace import Workspace
from support.kit import approve


def reading(path):
    return ScriptedModel([call("read_file", path=path), say("ok")])


def test_the_entry_point_gives_three_tools_on_the_current_folder(root, write, monkeypatch):
    write({"a": "hello"})
    monkeypatch.chdir(root)
    Agent(model := reading("a"), plugins=["workspace"]).run_sync("Go.")
    required = {spec.name: list(spec.schema.get("required", [])) for spec in model.requests[0].tools}
    assert required == {"read_file": ["path"], "list_files": [], "search_files": ["pattern"]}
    assert model.requests[1].messages[-1].text == "hello"


def test_the_root_starts_at_the_agent_file(root, write):
    write({"agent.toml": '[plugins.workspace]\nroot = "docs"\n', "docs/a": "hello"})
    Agent.from_file(root / "agent.toml", model=(model := reading("a"))).run_sync("Go.")
    assert model.requests[1].messages[-1].text == "hello"


def test_a_missing_root_is_refused_before_the_model_is_called(root):
    with pytest.raises(ConfigError, match="is not a folder"):
        Agent(model := reading("a"), plugins=[Workspace(root=root / "gone")]).run_sync("Go.")
    assert not model.requests


def test_an_unknown_mode_is_refused(root, write):
    write({"agent.toml": '[plugins.workspace]\nmode = "anything"\n'})
    with pytest.raises(ConfigError, match="readonly"):
        Agent.from_file(root / "agent.toml", model=reading("a")).run_sync("Go.")


def test_resuming_on_another_folder_is_noticed(root, write):
    write({"one/.env": "1", "two/.env": "2"})
    (link := root / "current").symlink_to("one")
    agent = Agent(reading(".env"), plugins=[Workspace(root=link)])
    paused = agent.run_sync("Go.")
    link.unlink()
    link.symlink_to("two")
    with pytest.raises(PolicyChanged):
        agent.resume_sync(paused.run_id, answers={paused.questions[0].id: True})


def test_other_tools_are_left_alone(root):
    @tool
    def route(path: str) -> str:
        """Name a route."""
        return path

    model = ScriptedModel([call("route", path="/.env"), say("ok")])
    Agent(model, tools=[route], plugins=[Workspace(root=root)]).run_sync("Go.")
    assert model.requests[1].messages[-1].text == "/.env"


def delegating(workspace, child):
    @tool
    async def delegate(run: Run) -> str:
        """Hand the work to the child."""
        handle = await run.spawn("child", child, "Go.")
        return (await handle.wait()).output

    return Agent(ScriptedModel([call("delegate"), say("ok")]), tools=[delegate], plugins=[workspace])


@pytest.mark.parametrize(
    ("folder", "path", "expected"),
    [
        ("sub", "a", "inner"),
        ("sub", "../a", "outside the workspace"),
        ("..", "root/a", "top"),
        ("..", "outside.txt", "outside the workspace"),
    ],
)
def test_a_child_is_held_to_both_roots(root, write, folder, path, expected):
    write({"a": "top", "sub/a": "inner"})
    delegating(Workspace(root=root), Agent(model := reading(path), plugins=[Workspace(root=root / folder)])).run_sync(
        "Go."
    )
    assert expected in model.requests[1].messages[-1].text


@pytest.mark.parametrize("shared", [True, False])
def test_a_child_reads_a_secret_once_approved(root, write, shared):
    write({".env": "KEY=1"})
    workspace = Workspace(root=root)
    agent = delegating(
        workspace, Agent(model := reading(".env"), plugins=[workspace if shared else Workspace(root=root)])
    )
    paused = agent.run_sync("Go.")
    assert paused.status == "paused"
    agent.resume_sync(paused.run_id, answers={question.id: True for question in paused.questions})
    assert model.requests[1].messages[-1].text == "KEY=1"


def test_a_root_may_have_an_odd_name(root, write):
    write({"two\nlines\\x41/a": "hello"})
    Agent(model := reading("a"), plugins=[Workspace(root=root / "two\nlines\\x41")]).run_sync("Go.")
    assert model.requests[1].messages[-1].text == "hello"


def test_the_options_are_described_and_a_change_to_them_is_noticed(root):
    agent = Agent(reading(".env"), plugins=[Workspace(root=root, mode="ask", commands={"allow": ["ls"]})])
    described = json.loads(json.dumps(agent.describe()))
    assert [p["options"]["commands"]["allow"] for p in described["plugins"] if p["name"] == "workspace"] == [["ls"]]
    paused = agent.run_sync("Go.")
    with pytest.raises(PolicyChanged, match="mode"):
        agent.clone(plugins=[Workspace(root=root, mode="trusted")]).resume_sync(paused.run_id)


def test_with_only_the_workspaces_tools_a_run_is_resumed_from_any_folder(root, tmp_path, monkeypatch):
    model = ScriptedModel([call("write_file", path="a", content="hello"), "Done."])
    agent = Agent(model, plugins=[Workspace(root=root, mode="ask")])
    paused = agent.run_sync("Go.")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert agent.resume_sync(paused.run_id, approve(paused)).output == "Done."
    assert (root / "a").read_text() == "hello"


@pytest.mark.parametrize("way", ["go back", "through a link", "accept", "never noted"])
def test_a_run_is_not_resumed_in_another_current_folder_unasked(root, tmp_path, monkeypatch, way):
    @tool(needs_approval=True)
    def touch(path: str):
        Path(path).touch()

    first, second = tmp_path / "first \udce9", tmp_path / "second"
    first.mkdir(), second.mkdir()
    (tmp_path / "link").symlink_to(first)
    model = ScriptedModel([call("touch", path="a"), call("touch", path="b"), "Done."])
    agent = Agent(model, tools=[touch], plugins=[Workspace(root=root)], folder=root)
    monkeypatch.chdir(first)
    with monkeypatch.context() as patch:
        if way == "never noted":  # as in a run that release 0.1 paused
            patch.setattr("os.getcwd", lambda: os.stat(tmp_path / "gone"))
        paused = agent.run_sync("Go.")

    monkeypatch.chdir(second)
    if way != "never noted":
        with pytest.raises(PolicyChanged, match=r"current folder was .*first.* and is now .*second"):
            agent.resume_sync(paused.run_id, approve(paused))
        assert not os.listdir(second)
    chosen = {"go back": first, "through a link": tmp_path / "link"}.get(way, second)
    monkeypatch.chdir(chosen)
    paused = agent.resume_sync(paused.run_id, approve(paused), allow_changed=way == "accept")
    assert agent.resume_sync(paused.run_id, approve(paused)).output == "Done."
    assert sorted(os.listdir(chosen)) == ["a", "b"]
