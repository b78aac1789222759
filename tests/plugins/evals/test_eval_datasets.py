"""Data sets as spreadsheets and scripts save them, and what CI is told."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from plugins.evals.test_eval_command import run  # noqa: F401
from seamline import ConfigError
from seamline_evals import load_cases

ROWS = [("a", 'Say "hi", twice;\nplease', "010", ("x", "y"), 0.8, 2), ("b", "Grüße", None, (), 1, 1)]
QUOTED = '"Say ""hi"", twice;\nplease"'
SAME = {
    "plain.csv": f'name,prompt,expected,tags,threshold,samples\na,{QUOTED},010,"x, y",0.8,2\nb,Grüße,,,,\n',
    "german.csv": "\ufeffsep=;\r\nName;Prompt;Expected;Tags;Threshold;Samples\r\n"
    f"a;{QUOTED};010;x, y;0,8;2\r\nb;Grüße\r\n;;;;;\r\n",
    "titled.csv": "Our prompts,,\n\n ID , Question ,Expected Output,tags,threshold,samples,,\n"
    f"a, {QUOTED},010,x|y,80%,2,,\n\nb,Grüße",
    "pandas.csv": ",name,input,ideal,tags,threshold,samples\n"
    f"0,a,{QUOTED},010,\"['x', 'y']\",0.8,2.0\n1,b,Grüße,,[],,\n",
    "excel.tsv": (
        f"name\tprompt\texpected\ttags\tthreshold\tsamples\na\t{QUOTED}\t010\tx;y\t0.8\t2\nb\tGrüße\n"
    ).encode("utf-16"),
    "plain.jsonl": '{"name": "a", "prompt": "Say \\"hi\\", twice;\\nplease", "expected": "010", "tags": ["x", "y"], '
    '"threshold": 0.8, "samples": 2.0}\r\n\r\n{"id": "b", "input": "Gr\\u00fc\\u00dfe", "expected": NaN, "tags": null}',
}  # fmt: skip


def load(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_cases(folder / name)


@pytest.mark.parametrize("name", SAME)
def test_each_way_to_save_a_data_set_gives_the_same_cases(tmp_path, name):
    cases = load(tmp_path, name, SAME[name])
    assert [(c.name, c.prompt, c.expected, c.tags, c.threshold, c.samples) for c in cases] == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "prompt,expected\nHi, there,x\n", "line 2: This row has more cells"),
        ("a.csv", 'prompt,expected\nfine,x\n"open,x\nmore,y\n', "line 3: This row is not CSV"),
        ("a.csv", "prompt,expectd\nHi,x\n", "line 1: Is the column 'expectd' meant to be 'expected'"),
        ("a.csv", "prompt,Prompt\nHi,x\n", "two columns named"),
        ("a.csv", "Frage,Antwort\nHi,x\n", "no header row"),
        ("a.csv", "prompt,expected\n", "has no cases"),
        ("a.csv", 'prompt,expected\n"a\nb",x\n,y\n', "line 4: 'prompt' is missing"),
        ("a.csv", "prompt,checks\nHi,[{contanis: x}]\n", "line 2: There is no key 'contanis'"),
        ("a.csv", "prompt,attachments\nHi,gone.png\n", "line 2: Cannot read"),
        ("a.csv", "prompt\nGrüße".encode("cp1252"), "line 2, is not UTF-8"),
        ("a.jsonl", "{\"prompt\": \"a\"}\n\n{'prompt': 'b'}\n", "line 3: This is not JSON"),
        ("a.jsonl", '{"prompt": "a"}\n"b"\n', "line 2: Each case is an object"),
        ("a.jsonl", '{"prompt": ' + "[" * 99 + "]" * 99 + "}", "nested more than"),
        ("a.xlsx", "PK", "Save its sheet as CSV"),
    ],
)
def test_a_data_set_that_is_unclear_is_refused_with_its_line(tmp_path, name, content, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, name, content)


def test_rows_are_turns_and_a_chat_is_history(tmp_path):
    rows = "conversation,prompt,contains,answers,user\nc,one,x,,ann\nd,other,,,\nc,two,,[yes],\n"
    first, second = load(tmp_path, "a.csv", rows)
    assert (first.name, first.user, second.name) == ("c", "ann", "d")
    assert [(turn.prompt, len(turn.checks), len(turn.answers)) for turn in first.turns] == [
        ("one", 1, 0),
        ("two", 0, 1),
    ]
    chat = [{"role": role, "content": role[0]} for role in ("user", "assistant", "user")]
    (case,) = load(tmp_path, "a.jsonl", json.dumps({"input": chat}, indent=2))
    assert (case.prompt, [message.text for message in case.history]) == ("u", ["u", "a"])


def test_a_yaml_file_gives_a_data_set_its_columns_checks_and_settings(run):  # noqa: F811
    Path("data.csv").write_text(
        'Frage;Antwort;tags;Notiz\nOSLO;oslo;x;1\nOSLO;Bergen;y;2\n"{""n"": 1}";"{""n"":1}";x;3\n'
    )
    suite = "cases: data.csv\ncolumns: {prompt: Frage, expected: Antwort}\nignore_case: yes\n"
    suite += "checks: [{score: 'echoing:short', name: short}]\n"
    done = run(suite, "--json")
    cases = json.loads(done.out)["cases"]
    assert [(case["name"], case["passed"]) for case in cases] == [
        ("OSLO", True),
        ("OSLO (2)", False),
        ('{"n": 1}', True),
    ]
    assert done.status == 1 and "Notiz" in done.err
    done = run(suite, "--tag", "x")
    assert done.status == 0 and "x    2/2           short: 1" in done.out
    assert "Did you mean 'x'" in run(suite, "--tag", "xx").err


def test_junit_fails_exactly_when_the_command_does(run):  # noqa: F811
    def evaluated(rows, *flags):
        status = run("name,prompt,expected\n" + rows, "--junit", "out.xml", *flags, file="cases.csv").status
        suite = ElementTree.parse("out.xml").find("testsuite")
        return status, int(suite.get("failures")) + int(suite.get("errors")), int(suite.get("skipped"))

    known = "a,x,y\nb,x,y\n"
    assert evaluated(known + "c,x,x\n", "--save", "base.json") == (1, 2, 0)
    assert evaluated(known + "c,x,x\n", "--baseline", "base.json") == (0, 0, 2)
    assert evaluated(known + "c,x,y\n", "--baseline", "base.json") == (1, 1, 2)
    assert evaluated(known + "d,x,y\n", "--baseline", "base.json") == (1, 1, 2)
