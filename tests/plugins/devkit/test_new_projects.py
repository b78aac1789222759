"""Every kind of generated project, and the example plugins, built and installed in one fresh environment."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.chat_server import ChatServer, call_delta, delta, stream
from support.programs import find

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[3]
TOOLS = Path(sys.executable).parent
KINDS = {
    "tool": "tools",
    "guard": "before_tool_call",
    "context": "instructions",
    "command": "chat_commands",
    "pack": "chat_commands",
    "provider": "models",
    "journal": "journal",
}
EXAMPLES = sorted(ROOT.glob("examples/seamline-*"))


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder, uv = tmp_path_factory.mktemp("fresh"), find("uv")
    scripts = folder / "venv/bin"

    def run(*command, cwd=folder):
        environment = {**os.environ, "SEAMLINE_HOME": str(folder / "home")}
        done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(uv, "venv", "--python", sys.executable, "venv")
    install = (uv, "pip", "install", "--python", scripts / "python")
    # Not editable, so that the templates come from a wheel.
    run(*install, ROOT / "kernel", ROOT / "plugins/formats", ROOT / "plugins/devkit", "pytest", "hatchling")
    for kind in KINDS:
        run(scripts / "kernel", "new", f"my-{kind}", "--kind", kind)
    projects = [folder / f"seamline-my-{kind}" for kind in KINDS]
    for project in [*projects, *EXAMPLES]:
        run(uv, "build", "--no-build-isolation", "--python", scripts / "python", "--out-dir", folder / "dist", project)
    # As their READMEs say, which also brings the packages of ours that they need.
    path = os.pathsep.join([str(Path(uv).parent), os.environ["PATH"]])
    run("env", f"PATH={path}", scripts / "kernel", "plugins", "install", *folder.glob("dist/*.whl"))
    return SimpleNamespace(run=run, folder=folder, scripts=scripts, projects=[*projects, *EXAMPLES])


def test_twine_accepts_every_wheel_and_source_archive(fresh):
    report = fresh.run(TOOLS / "twine", "--no-color", "check", "--strict", *fresh.folder.glob("dist/seamline*"))
    assert report.count("PASSED") == 2 * len(fresh.projects)


def test_the_types_are_strict(fresh):
    sources = [package for project in fresh.projects for package in project.glob("src/seamline_*")]
    settings = fresh.projects[0] / "pyproject.toml"
    report = fresh.run(
        TOOLS / "mypy", "--config-file", settings, "--python-executable", fresh.scripts / "python", *sources
    )
    assert "no issues found in 12 source files" in report


@pytest.mark.parametrize("name", [*(f"seamline-my-{kind}" for kind in KINDS), *(path.name for path in EXAMPLES)])
def test_a_project_passes_its_own_tests(fresh, name):
    (project,) = [project for project in fresh.projects if project.name == name]
    report = fresh.run(fresh.scripts / "pytest", "-v", "-p", "no:cacheprovider", cwd=project)
    assert "skipped" not in report
    assert ("TestContract::test_a_session_has_one_writer" in report) == name.endswith("journal")
    assert ("TestContract::test_an_endless_line_is_refused" in report) == name.endswith("provider")


def test_describe_shows_each_plugin_on_its_seam(fresh):
    expected = {f"my-{kind}": seam for kind, seam in KINDS.items()} | {"http-terms": "define_term"}
    flags = [flag for name in expected for flag in ("-p", name)] + ["-p", "frontend"]
    description = json.loads(fresh.run(fresh.scripts / "kernel", "describe", "--json", *flags))
    seams = {seam["name"]: seam["plugins"] for seam in description["seams"]}
    active = {plugin["name"] for plugin in description["plugins"] if plugin["status"] == "active"}
    assert active >= {*expected, "glossary"}
    for name, seam in expected.items():
        assert name in seams[seam]


@pytest.mark.parametrize("name", [*(f"my-{kind}" for kind in KINDS), "glossary", "http-terms"])
def test_a_plugin_passes_kernel_check(fresh, name):
    assert "passed" in fresh.run(fresh.scripts / "kernel", "check", name)


def test_the_kinds_make_one_agent_whose_session_outlives_its_process(fresh):
    call = call_delta("count_words", '{"text": "one two three"}', index=0, id="call_0")
    with ChatServer(stream(call), stream(delta(content="Three.")), stream(delta(content="Yes."))) as server:
        flags = ["-m", "my-provider:fake", "--set", f"my-provider.base_url={server.base_url}", "--session", "one"]
        flags += [flag for kind in KINDS for flag in ("-p", f"my-{kind}")]
        assert fresh.run(fresh.scripts / "kernel", "run", *flags, "Count.") == "Three.\n"
        assert fresh.run(fresh.scripts / "kernel", "run", *flags, "Sure?") == "Yes.\n"
    system, *said = [message["content"] for message in server.bodies[-1]["messages"]]
    assert "short sentences" in system
    assert [text for text in said if not text.startswith("Today is")] == ["Count.", "", "3", "Three.", "Sure?"]
