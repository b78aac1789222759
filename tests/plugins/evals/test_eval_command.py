"""`kernel eval`: case files, reports and baselines."""

import json
import re
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from seamline.cli import main
from seamline_evals import Report, compare
from support.forked import kernel

ROOT = Path(__file__).parents[3]
FIXTURE = Path(__file__).with_name("eval_report_format_1.json")
ECHO = '''
from seamline import Plugin, hookimpl, tool
from seamline.testing import ScriptedModel, call

def reply(request):
    text = request.messages[0].text
    if text == "pin" and len(request.messages) == 1:
        return call("pin", version="1.10", count=3)
    return "mute" if request.model_name == "mute" else text

class Echo(Plugin):
    @hookimpl
    def models(self):
        return {"echo": ScriptedModel(reply)}

@tool
def pin(version: str, count: int) -> str:
    """Pin a version."""
    return "pinned"

def short(sample):
    return len(sample.text) < 9
'''
ONE = "- name: a\n  prompt: hi\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SEAMLINE_HOME", str(tmp_path / "home"))
    Path("echoing.py").write_text(ECHO)
    Path("echo.toml").write_text('model = "echo:x"\ntools = ["echoing:pin"]\n[plugins."echoing:Echo"]\n')

    def run(text, *arguments, file="cases.yaml", agent=("-f", "echo.toml")):
        Path(file).write_bytes(text if isinstance(text, bytes) else text.encode())
        with pytest.raises(SystemExit) as stop:
            main(["eval", file, *agent, *arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_yaml_has_every_check_and_keeps_text_as_typed(run, encoding):
    text = """
agent: echo.toml
samples: 2
cases:
  - {name: no, prompt: no, checks: [equals: no, not: {equals: false}, no_error, python: "echoing:short"]}
  - {name: 010, prompt: 010, checks: [equals: 010, not: {contains: 8}], samples: 1}
  - {name: 1.10, prompt: 1.1, checks: [not: {equals: 1.10}, any_of: [contains: x, regex: '^1']]}
  - {name: mute, prompt: hi, model: "echo:mute", checks: {equals: MUTE, ignore_case: yes}}
  - name: json
    prompt: '{"n": 2, "ok": "no"}'
    checks:
      - equals: {n: 2, ok: no}
      - shape: {properties: {n: {maximum: 2}, ok: {enum: [yes, no]}}}
  - name: tools
    prompt: pin
    checks:
      - tool_called: pin
        arguments: {version: 1.10, count: 3}
      - all_of: [tool_not_called: other, max_turns: 2, max_tokens: 30]
      - weighted: [{contains: pin, weight: 3}, contains: x]
        threshold: 0.75
"""
    done = run(text.replace("\n", "\r\n").encode(encoding), "--json", agent=())
    assert done.status == 0, done.out
    cases = [(case["name"], case["passes"]) for case in json.loads(done.out)["cases"]]
    assert cases == [("no", 2), ("010", 1), ("1.10", 2), ("mute", 2), ("json", 2), ("tools", 2)]
    assert "11/11" in done.err


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "empty"),
        (f"```yaml\n{ONE}```\n", 1, "fence"),
        ("- name: a\n", 1, "'prompt' is missing"),
        (ONE + "  sample: 3\n", 3, "Did you mean 'samples'"),
        (ONE + "  threshold: 80\n", 3, "such as 0.8"),
        (ONE + "  prompt: again\n", 3, "twice"),
        (ONE + ONE, 3, "Another case"),
        (ONE + "\tsamples: 2\n", 3, "tab"),
        (ONE + "  checks:\n  - contain: x\n", 4, "Did you mean 'contains'"),
        (ONE + "  checks:\n  - contains: #1\n", 4, "quote it"),
        (ONE + "  checks:\n  - contains: x\n    regex: y\n", 4, "dash"),
        (ONE + "  checks:\n  - regex: (\n", 4, "regular expression"),
        (ONE + "  checks:\n  - shape: {type: thing}\n", 4, "JSON schema"),
        (ONE + "  checks:\n  - python: echoing:long\n", 4, "has no 'long'"),
        (ONE + "  checks:\n  - max_usd: $1\n", 4, "number"),
        (ONE + "  checks: !!python/object:os.system x\n", 3, "tag"),
        (ONE + "  checks: &loop [*loop]\n", 3, "deep"),
        (ONE.encode() + b"  model: \xe9\n", 3, "UTF-8"),
    ],
)
def test_a_malformed_file_is_named_with_its_line(run, text, line, words):
    done = run(text)
    assert done.status == 2 and re.search(rf"cases.yaml, line {line}[:,] ", done.err) and words in done.err, done.err


def test_python_cases(run):
    source = (
        "from seamline import Agent\nfrom seamline.testing import ScriptedModel\n"
        "from seamline_evals import Case\nagent = Agent(ScriptedModel(lambda request: 'Hi.'))\n"
        "cases = [Case('good', 'Go.'), Case('bad', 'Go.', [lambda sample: False], samples=%d)]\n"
    )
    done = run(source % 2, file="cases.py", agent=())
    assert done.status == 1 and re.search(r"bad +ScriptedModel +FAIL +0/2 +0% to 66%", done.out)
    assert run(source % 2, "-k", "good", file="cases.py", agent=()).status == 0
    assert "cases.py, line 5: A case's samples" in run(source % 0, file="cases.py").err
    assert "cases.py, line 2: SyntaxError" in run("\ncases = [", file="cases.py").err


def test_any_text_stays_text(run):
    odd = '"]]></failure><b>&\\e[2J\\0\\uffff\\ud800\\n"'
    done = run(
        f"- {{name: {odd}, prompt: {odd}, checks: [contains: zzz]}}\n{ONE}", "--junit", "o/j.xml", "--save", "o/r"
    )
    assert done.status == 1 and "\x1b" not in done.out + done.err and "\\x1b[2J" in done.out
    suite = ElementTree.parse("o/j.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["2", "1", "0"]
    assert suite[0].get("name").startswith("]]></failure><b>&\\x1b[2J") and "<b>&" in suite[0].findtext("system-out")
    assert "<b>&\x1b[2J" in Report.load("o/r").cases[0].samples[0].output


def test_a_baseline_decides_the_exit_status(run):
    text = ONE + "  checks: [equals: hi]\n- {name: known, prompt: hi, checks: [equals: never]}\n"
    assert run(text, "--save", "base.json").status == 1
    saved = Path("base.json").read_text()
    assert run(text, "--baseline", "base.json").status == 0
    assert run(text + "- {name: new, prompt: hi, checks: [equals: never]}", "--baseline", "base.json").status == 1
    done = run(text, "--baseline", "base.json", "--save", "base.json", "-m", "echo:mute")
    assert done.status == 1 and re.search(r"a +1/1 +0/1 +-100 +-100 to \+12 +REGRESSION.*within noise", done.out)
    assert run(text, "--baseline", "base.json", "--save", "base.json", "-k", "known").status == 0
    assert Path("base.json").read_text() == saved
    assert "none of these cases" in run("- {name: other, prompt: hi}", "--baseline", "base.json").err
    assert "overwritten" in run(text, "--save", "cases.yaml").err
    for broken, words in (saved[:90], "line"), ('{"format": 3}', "Upgrade"), ("[]", "not a report"):
        Path("base.json").write_text(broken)
        done = run(text, "--baseline", "base.json")
        assert done.status == 2 and "base.json" in done.err and words in done.err


def scored(threshold, *counts):
    cases = [
        {"name": str(index), "prompt": "", "model": None, "threshold": threshold}
        | {"samples": [{"outcome": "passed" if n < passes else "failed"} for n in range(samples)]}
        for index, (passes, samples) in enumerate(counts)
    ]
    return Report(started="", seconds=0, cases=cases)


def test_the_rule_for_a_regression():
    assert not compare(scored(0.5, (4, 5)), scored(0.5, (5, 5))).regressed
    assert compare(scored(1, (4, 5)), scored(1, (5, 5))).regressed
    assert compare(scored(0.5, (30, 50)), scored(0.5, (48, 50))).regressed
    together = compare(scored(0.5, *[(4, 5)] * 10), scored(0.5, *[(5, 5)] * 10))
    assert together.regressed and not any(change.regressed for change in together.cases)


def test_the_intervals():
    assert scored(1, (5, 10)).cases[0].interval == pytest.approx((0.2366, 0.7634), abs=1e-4)
    change = compare(scored(1, (56, 70)), scored(1, (48, 80))).cases[0]
    assert change.interval == pytest.approx((0.0524, 0.3339), abs=1e-4) and change.significant and not change.regressed


def test_each_format_is_read_and_the_latest_is_written(tmp_path):
    latest = FIXTURE.with_name("eval_report_format_2.json")
    Report.load(latest).save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(latest.read_text())
    assert [case.count for case in Report.load(FIXTURE).cases] == [(1, 3)]


def test_the_readme_on_evaluating_works(run):
    page = (ROOT / "plugins/evals/README.md").read_text()
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page, re.S | re.M)
    exec(next(body for language, body in blocks if language == "python" and "evaluate" in body), {})
    done = run(next(body for language, body in blocks if language == "yaml"), "--json")
    assert len(json.loads(done.out)["cases"]) == 2


@pytest.mark.slow
def test_one_sample_of_the_example_runs_on_the_local_model(tmp_path):
    arguments = ("--example", "-k", "capital", "--set", "local.threads=1", "--json")
    done = kernel("eval", *arguments, cwd=tmp_path, SEAMLINE_HOME=str(tmp_path))
    (case,) = done.json["cases"]
    assert case["model"] == "local" and case["samples"][0]["outcome"] != "error", done.stdout
    assert done.json["usage"]["output_tokens"] > 0 and done.returncode == (not case["passed"])


INTERRUPTING = """
import os

import anyio

from seamline import Agent
from seamline.testing import ScriptedModel
from seamline_evals import Case

async def reply(request):
    if request.messages[0].text == "interrupt":
        os.kill(os.getpid(), {number})
        await anyio.sleep_forever()
    return "Fine."

agent = Agent(ScriptedModel(reply))
cases = [Case(name=name, prompt=name, samples=2) for name in ("paid", "interrupt", "later")]
"""


@pytest.mark.parametrize("number", [2, 15], ids=["SIGINT", "SIGTERM"])
def test_an_interrupted_evaluation_keeps_the_finished_samples_and_spares_the_saved_report(run, number):
    Path("r.json").write_text("whole")
    done = run(INTERRUPTING.format(number=number), "-j", "1", "--save", "r.json", file=f"cut{number}.py", agent=())
    report = Report.load("r.partial.json")
    assert (done.status, Path("r.json").read_text()) == (128 + number, "whole")
    assert [(case.name, case.passes) for case in report.cases] == [("paid", 2)]
    assert (report.unfinished, report.passed) == (4, False)
    assert "2 of 2 samples" in done.out and "r.partial.json" in done.err
    assert "interrupted evaluation" in run(ONE, "--baseline", "r.partial.json").err
