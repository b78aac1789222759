import re
from pathlib import Path

import pytest

from seamline import ConfigError
from seamline_formats import encode_like
from seamline_formats.agent_files import AgentFile, editing
from seamline_formats.yaml_files import parse_yaml

FILE = Path("shop.yaml")


@pytest.mark.parametrize(
    ("written", "text", "data"),
    [
        ("no", "no", "no"),
        ("010", "010", "010"),
        ("1:30", "1:30", "1:30"),
        ("2040-01-31", "2040-01-31", "2040-01-31"),
        ("1.10", "1.10", 1.1),
        ("-1_000", "-1_000", -1000),
        ("1e3", "1e3", 1000.0),
        ("TRUE", "TRUE", True),
        ("~", "~", None),
        ("'5'", "5", "5"),
        ("!!str 5", "5", "5"),
        ("!!int 5", "5", 5),
        ("''", "", ""),
    ],
)
def test_a_scalar_is_text_until_data_is_asked_for(written, text, data):
    value = parse_yaml(f"a: {written}", FILE).table()["a"]
    assert (value.as_typed(), value.data(), type(value.data())) == (text, data, type(data))


def test_merged_tables_yield_to_the_earlier_and_to_own_keys():
    root = parse_yaml("---\n---\na: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3, '<<': 4}", FILE)
    assert root.data()["c"] == {"x": 3, "y": 1, "z": 2, "<<": 4}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing", "line 1: 'name' is missing"),
        ("\nnmae: a", "line 2: .*Did you mean 'name'"),
        ("name: a\nname: b", "line 2: 'name' is given twice"),
        ("name: null", "line 1: The value is missing"),
        ("name: #1", "line 1: .*quote it"),
        ("name: {a}", "line 1: One piece of text"),
        ("name:a", "line 1: .*space after the colon"),
        ("name: a\n---\nname: b", "line 3: A second document"),
        ("name:\n\ta", "line 2: .*Indent with spaces"),
        ("```yaml\nname: a\n```", "line 1: .*code fence"),
        ("name: a\x07", "line 1: .*control character"),
        ("name: !!python/name:os.getcwd ''", "line 1: The tag"),
        ("name: &a [*a]", "line 1: .*with aliases"),
        ('name: "\\UFFFFFFFF"', "no character"),
        ("[" * 600, "nested more than 50"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_named_with_its_place(text, message):
    with pytest.raises(ConfigError, match=rf"^shop\.yaml.*{message}"):
        parse_yaml(text, FILE).table(["name"], required=["name"])["name"].text()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[plugins.a]  # mine\nn = 1",
        "[plugins.a]\nenabled = true\n\n# mine\n[plugins.b]\nx = nan\n",
        "plugins = {a = {enabled = true}}  # mine\n",
        "[plugins]\n# mine\na.n = 1.50\n",
    ],
)
def test_edits_change_one_table_and_keep_comments(text):
    file, place = AgentFile(Path("agent.toml"), text), ("plugins", "a")
    before = file.table(*place)
    file.update(place, {"enabled": False})
    assert file.table(*place) == before | {"enabled": False}
    file.replace(place, {"env": {"A": "1"}, "timeout": 0.5})
    assert file.table(*place) == {"env": {"A": "1"}, "timeout": 0.5}
    file.remove(place)
    assert "a" not in file.table("plugins") and ("b" in file.table("plugins")) == ("plugins.b" in text)
    assert "\n# mine" not in text or "# mine" in file.text


def test_a_block_that_raises_saves_nothing(tmp_path):
    (path := tmp_path / "agent.toml").write_text("plugins = 1\n")
    with pytest.raises(ConfigError, match="must be a table"), editing(str(path)) as file:
        file.update(["profiles", "a"], {})
        file.update(["plugins", "a"], {})
    assert path.read_text() == "plugins = 1\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_file_is_written_back_in_its_own_form(encoding):
    assert encode_like("\ufeffé\r\n".encode(encoding), "ø\n") == "\ufeffø\r\n".encode(encoding)


def test_the_readme_runs(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[3] / "plugins/formats/README.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {})
    assert capsys.readouterr().out == "no 501\n" and "enabled = false" in Path("shop.toml").read_text()
