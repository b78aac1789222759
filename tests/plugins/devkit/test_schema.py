import json
import tomllib
from importlib.metadata import entry_points

import pytest
from jsonschema import Draft202012Validator

from support.commands import kernel
from support.project import RAISES, empty_project


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    with empty_project(tmp_path, monkeypatch, capsys) as made:
        yield made


@pytest.fixture(scope="module")
def validator():
    done = kernel("schema")
    assert (done.returncode, done.stderr) == (0, "")
    Draft202012Validator.check_schema(schema := json.loads(done.stdout))
    return Draft202012Validator(schema)


def test_every_preset_fits(validator):
    for point in entry_points(group="seamline.presets"):
        validator.validate(tomllib.loads(point.load().read_text()))


@pytest.mark.parametrize(
    "text",
    [
        'plugins.budget = {max_tool_calls = "${LIMIT:-4}", enabled = true}',
        'plugins.workspace.mode = "${MODE}"',
        'plugins.mcp.servers.git = {url = "${URL}", timeout = "${T}", oauth = true}',
        'plugins."shop:Limit".anything = 1',
        "plugins.gone.enabled = false",
        "profiles.quick.plugins.budget.max_tool_calls = 1",
    ],
)
def test_what_a_file_may_say_fits(validator, text):
    validator.validate(tomllib.loads(text))


@pytest.mark.parametrize(
    "text",
    [
        'modle = "x"',
        "[plugins.budgt]",
        "plugins.budget.max_calls = 1",
        'plugins.workspace.mode = "wild"',
        'plugins.todo.enabled = "no"',
        'plugins.mcp.servers.git.comand = "x"',
        'profiles.quick.plugins.budget.max_tool_calls = "many"',
    ],
)
def test_a_mistake_does_not_fit(validator, text):
    assert not validator.is_valid(tomllib.loads(text))


def test_a_third_partys_options_are_described_and_a_broken_one_is_named(project):
    project.install("thing")
    project.install("bad", RAISES)
    project.install("same", distribution="made-a")
    project.install("same", distribution="made-b")
    done = project.kernel("schema", "--json")
    size = done.json["$defs"]["plugins"]["properties"]["thing"]["properties"]["size"]
    assert (size["default"], size["description"]) == (3, "How large it is.")
    assert done.returncode == 0 and "'bad'" in done.stderr and "made-a and made-b" in done.stderr
