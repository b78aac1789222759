import pytest

from seamline import Agent
from seamline.testing import ScriptedModel, call
from support.kit import results


def describe(tmp_path, preset):
    (tmp_path / "a.toml").write_text(f'preset = "{preset}"\nmodel = "openai:m"')
    return Agent.from_file(tmp_path / "a.toml").describe()


def test_minimal_is_only_a_model(tmp_path):
    description = describe(tmp_path, "minimal")
    assert description["tools"] == description["instructions"] == []


def test_default_has_a_handful_of_harmless_tools(tmp_path):
    tools = describe(tmp_path, "default")["tools"]
    assert "read_file" in [tool["name"] for tool in tools]
    assert len(tools) <= 6
    assert all(tool["effects"] in ([], ["read"]) for tool in tools)


def test_coding_can_edit_and_run_commands(tmp_path):
    assert {"edit_file", "write_file", "shell"} <= {tool["name"] for tool in describe(tmp_path, "coding")["tools"]}


@pytest.mark.parametrize(
    ("preset", "tool"), [("research", "http_fetch"), ("full", "ask_human"), ("airgapped", "read_file")]
)
def test_each_preset_runs(tmp_path, preset, tool):
    describe(tmp_path, preset)
    model = ScriptedModel([call("list_files"), "Done."])
    result = Agent.from_file(tmp_path / "a.toml", model=model).run_sync("Look around.")
    assert "a.toml" in results(result)[0].text
    assert tool in [spec.name for spec in model.requests[0].tools]
