import json
import re
import shutil
from pathlib import Path

import pytest

from seamline import Agent, ConfigError
from seamline.cli import main
from seamline.testing import ScriptedModel
from seamline_graph import Graph
from support.commands import kernel

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(HERE / "fixtures", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def load(text):
    Path("flow.yaml").write_text(text)
    return Graph.from_file("flow.yaml")


@pytest.fixture
def command(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main([*arguments, "--json"])
        return exit.value.code or 0, json.loads(capsys.readouterr().out)

    return run


def test_another_process_in_another_folder_approves_and_no_model_is_loaded(tmp_path):
    paused = kernel("graph", "run", "refund.yaml", "A1", "--json", PYTHONPROFILEIMPORTTIME="1")
    assert paused.returncode == 3 and paused.json["questions"][0]["reason"] == "Refund 9000 cents of A1?"
    assert not re.search(r"\| +(llama_cpp|torch|numpy|gguf|huggingface_hub)$", paused.stderr, re.M)
    done = kernel("approve", paused.json["run_id"], "--json", cwd=tmp_path.parent)
    assert done.json["output"] == ["found", "paid 9000"] and Path("effects").read_text() == "looked\n"


def test_runs_lists_it_a_changed_file_is_refused_and_a_denial_takes_its_edge(command):
    assert command("graph", "run", "refund.yaml", "A1", "--run-id", "r")[0] == 3
    assert "paused" in str(command("runs", "list")[1])
    text = Path("refund.yaml").read_text()
    Path("refund.yaml").write_text(text.replace("5000", "7000"))
    status, result = command("deny", "r")
    assert status == 2 and "7000" in result["error"]
    Path("refund.yaml").write_text("# A comment is no change.\n" + text)
    assert "'review' was denied" in command("deny", "r")[1]["output"][1]


def test_check_draw_and_an_agent_file(command):
    Path("shop.toml").write_text('[plugins.graph]\nfile = "refund.yaml"\n')
    assert command("run", "-f", "shop.toml", "B2")[1]["output"] == ["found", "paid 100"]
    assert len(command("graph", "check", "-f", "shop.toml")[1]["nodes"]) == 4
    assert '-.->|"large"|' in command("graph", "draw", "refund.yaml")[1]["mermaid"]
    for arguments in (["check"], ["check", "missing.yaml"], ["run", "refund.yaml"]):
        assert command("graph", *arguments)[0] == 2


def test_agents_and_subgraphs_are_named_from_the_files_folder():
    Path("parts").mkdir()
    Path("parts/writer.toml").write_text('instructions = "Write."\n')
    Path("parts/inner.yaml").write_text("state: {text: str}\nnodes:\n  text: {agent: writer.toml, prompt: '{text}!'}")
    flow = load(
        "input: text\noutput: text\nstate: {text: str}\nnodes:\n  no: {graph: parts/inner.yaml, next: 1.10}\n"
        "  1.10: {agent: {instructions: Edit.}, into: text}"
    )
    model = ScriptedModel(lambda request: f"{request.instructions} {request.messages[-1].text}")
    assert flow.as_agent(model).run_sync("hi").output == "Edit. Write. hi!"


def test_files_that_include_each_other_name_the_loop():
    Path("a.toml").write_text('[plugins.graph]\nfile = "flow.yaml"\n')
    Path("other.yaml").write_text("nodes: {b: {graph: flow.yaml}}")
    with pytest.raises(ConfigError, match=r"flow\.yaml > other\.yaml > flow\.yaml"):
        load("nodes: {a: {graph: other.yaml}}")
    Path("flow.yaml").write_text("state: {a: str}\nnodes: {a: {agent: a.toml}}")
    with pytest.raises(ConfigError, match=r"a\.toml -> .*a\.toml"):
        Agent.from_file("a.toml")


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("{field: word, equals: no}", True),
        ("{field: word, one_of: [yes, maybe]}", False),
        ("{field: n, above: 1, at_most: 2}", True),
        ("{field: d.list, contains: 1}", True),
        ("{field: d.absent, below: 1}", False),
        ("{all: [n, {not: {field: d, empty: true}}]}", True),
        ("{any: [{field: word, starts_with: y}, {field: n, not_equals: 2}]}", False),
    ],
)
def test_conditions(condition, holds):
    flow = load(
        f"state: {{word: str, n: int, d: dict}}\nstart: [{{if: {condition}, to: a}}, else: END]\n"
        "nodes: {a: {approve: Go on}}"
    )
    result = flow.as_agent().run_sync(json.dumps({"word": "no\n", "n": 2, "d": {"list": [1]}}))
    assert result.status == ("paused" if holds else "completed")


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("next: pay", "next: pai", 23, "Did you mean 'pay'"),
        ("timeout: 90.5", "timout: 2.5", 15, "Did you mean 'timeout'"),
        ("timeout: 90.5", "timeout: 2,5", 15, "does not fit"),
        ("timeout: 90.5", "timeout: 1:30", 15, "does not fit"),
        ("5000", "'5,000'", 10, "takes a number"),
        ("if: large", "if: cents > 5", 17, "not evaluated"),
        ("desk:pay", "desk:pays", 25, "has no 'pays'"),
        ("desk:pay", "!!python/name:os.getcwd ''", 25, "tag"),
        ("  decline:", "  pay:", 26, "given twice"),
        ("    on_denied: decline\n", "", 25, "'decline' is unreachable"),
        ("{cents}", "{cent}", 20, "Did you mean 'cents'"),
        ("cents: int", "cents: integer", 7, "Did you mean 'int'"),
        ("input: order", "input: orders", 3, "no field"),
        ("    replay", "\treplay", 14, "Indent with spaces"),
        ("name: refund", "name:", 2, "value is missing"),
        ("name: refund", "name:\xa0refund", 3, "Line 2 has a no-break space"),
        ("name: refund", "name: &a [*a]", 2, "with aliases"),
    ],
)
def test_an_error_names_file_and_line(old, new, line, message):
    with pytest.raises(ConfigError, match=rf"flow\.yaml, line {line}: .*{message}"):
        load(Path("refund.yaml").read_text().replace(old, new))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(encoding):
    Path("flow.yaml").write_text(Path("refund.yaml").read_text(), encoding, newline="\r\n")
    assert Graph.from_file("flow.yaml").mermaid() == Graph.from_file("refund.yaml").mermaid()


def test_the_readme_runs(capsys):
    page = (HERE.parents[2] / "plugins/graph/README.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), {"__name__": __name__})
    assert "refunded 9000" in capsys.readouterr().out
    assert "subgraph" not in load(re.search(r"```yaml\n(.*?)```", page, re.S)[1]).mermaid()


def test_history_and_fork_from_the_command_line(command):
    assert command("graph", "run", "refund.yaml", "A1", "--run-id", "r")[0] == 3
    last = command("graph", "history", "r")[1]["history"][-1]
    assert last["state"]["cents"] == 9000
    place = ["r", "--after", last["node"], "--state", '{"cents": 20}']
    assert [each["kept"] for each in command("graph", "fork", *place, "--dry-run")[1]["effects"]] == [True]
    assert command("graph", "fork", *place)[1]["output"] == ["found", "paid 20"]
    assert Path("effects").read_text() == "looked\n"
    assert command("graph", "fork", "r", "--before", "review", "--state", "[1]")[0] == 2
    forked = command("graph", "fork", "r", "--before", "review", "--state", '{"cents": 7000}')[1]
    assert command("approve", forked["run_id"])[1]["output"] == ["found", "paid 7000"]


def test_a_file_keeps_state_and_its_cache_is_listed_and_cleared(command):
    Path("counting.py").write_text("def more(state):\n    return state['n'] + 1\n")
    load("state: {n: int}\nkeep: n\noutput: n\nnodes:\n  more: {call: 'counting:more', into: n, cache: 600}")
    run = ["graph", "run", "flow.yaml", "--session", "s", "--user", "ann"]
    assert [command(*run, *more)[1]["output"] for more in ([], [], ["--state", '{"n": 7}'])] == [1, 2, 8]
    results = command("graph", "cache", "list", "--user", "ann")[1]["results"]
    assert [(each["node"], each["value"]) for each in results] == [("more", 8), ("more", 2), ("more", 1)]
    assert command("graph", "cache", "clear", "--graph", "flow")[1]["cleared"] == 3
    assert command("graph", "cache", "list")[1]["results"] == []


def test_instructions_that_no_node_gets_are_refused_unless_a_command_names_the_workflow(command):
    Path("other.toml").write_text('instructions = "Be kind."\n[plugins.sqlite]\n')
    assert command("graph", "run", "refund.yaml", "A1", "-f", "other.toml", "--run-id", "r")[0] == 3
    assert command("approve", "r")[0] == 0
    Path("shop.toml").write_text('instructions = "Be kind."\n[plugins.graph]\nfile = "refund.yaml"\n')
    assert "has instructions" in command("run", "-f", "shop.toml", "B2")[1]["error"]
