"""The tutorial is followed as it is written, and the generated pages are current."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from seamline import Agent, KernelSeams, seams_of
from seamline.testing import ScriptedModel, call
from support.chat_server import ChatServer, calls, says
from support.forked import kernel
from support.programs import find

ROOT = Path(__file__).parents[2]
BREAK = "=== next block ==="


def test_the_generated_pages_are_current(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs/generate")
    pages = runpy.run_path(ROOT / "docs/generate/update.py")["pages"]()
    assert {path.stem for path in pages} == {"seams", "packages", "commands", "limits"}
    stale = [path.name for path, text in pages.items() if path.read_text() != text]
    assert not stale, "Run: python docs/generate/update.py"


def test_the_seam_reference_has_the_seams_that_an_agent_describes():
    page = (ROOT / "docs/seams.md").read_text()
    for seam in Agent(plugins=["workspace"]).describe()["seams"]:
        assert f"| [`{seam['name']}`](#{seam['name']}) | {seam['mode']} |" in page


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs/plugins.md").read_text(), re.S | re.M)


def test_the_first_plugin_is_one_file_and_one_command(tmp_path):
    (tmp_path / "dice.py").write_text(blocks("python")[0])
    with ChatServer(calls(("roll", {})), says("Rolled.")) as server:
        arguments = shlex.split(blocks("sh")[0])[1:]
        done = kernel(*arguments, cwd=tmp_path, SEAMLINE_MODEL="openai:fake", OPENAI_BASE_URL=server.base_url)
    assert done.stdout == "Rolled.\n", done.stderr
    assert 1 <= int(server.bodies[1]["messages"][-1]["content"]) <= 20


def test_the_picture_has_every_seam_of_the_kernel():
    assert {seam.name for seam in seams_of(KernelSeams)} <= set(re.findall(r"\w+", blocks("text")[0]))


def test_the_step_before_a_question_runs_once():
    page = {}
    exec(blocks("python")[1], page)
    agent = Agent(ScriptedModel([call("book_table"), "Done."]), tools=[page["book_table"]])
    paused = agent.run_sync("Book a table.")
    result = agent.resume_sync(paused.run_id, {paused.questions[0].id: "21:00"})
    assert (page["held"], result.messages[2].text) == (["table 4"], "Booked for 21:00.")


@pytest.mark.slow
def test_the_tutorial_works_up_to_publishing(tmp_path):
    """In one shell. A `text` block is part of what the commands before it print; any other block is a file."""
    followed, publishing = (ROOT / "docs/tutorial.md").read_text().split("\n## Publish\n")
    assert "gh release" in publishing and "gh release" not in followed
    script, promised, blocks = [], {}, 0
    for path, language, body in re.findall(r"(?:`(\S+)` with:\n\n)?^```(\w+)\n(.*?)^```", followed, re.S | re.M):
        if language == "sh":
            script += [*(f"{{ {line}; }} || exit 1" for line in body.splitlines()), f"echo '{BREAK}'"]
            blocks += 1
        elif language == "text":
            promised[blocks - 1] = body.strip()
        else:
            script.append(f"printf %s {shlex.quote(body)} > {shlex.quote(path)}")
    environment = {
        **os.environ,
        "SEAMLINE": str(ROOT),
        "PATH": os.pathsep.join([str(find("uv").parent), str(Path(sys.executable).parent), os.environ["PATH"]]),
    }
    done = subprocess.run(
        ["bash", "-c", "\n".join(script)], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    outputs = done.stdout.split(BREAK)
    assert promised and all(text in outputs[block] for block, text in promised.items()), done.stdout
    assert re.search(r"before_tool_call.*refund-limit", done.stdout) and re.search(r"max_cents.*2000", done.stdout)
