"""What `kernel new` writes, and what it refuses."""

import errno
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from seamline.cli import main
from support.commands import install

ROOT = Path(__file__).parents[3]


@pytest.fixture
def new(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as raised:
            main(["new", *map(str, arguments)])
        return raised.value.code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("kind", ["tool", "guard", "context", "command", "pack", "provider", "journal"])
@pytest.mark.parametrize("name", ["a", "none", "w" * 40])
def test_a_project_passes_ruff_whatever_its_name(new, name, kind):
    status, output = new(name, "--kind", kind, "--json")
    assert status == 0
    folder, files = Path(json.loads(output)["path"]), json.loads(output)["files"]
    assert not [file for file in files if "@@" in (folder / file).read_text()]
    for command in (["check"], ["format", "--diff"]):
        ruff = [Path(sys.executable).with_name("ruff"), *command]
        done = subprocess.run(ruff, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("name", "suggestion"),
    [
        ("My Plugin", "my-plugin"),
        ("WordCount", "word-count"),
        ("word_count", "word-count"),
        ("../up", "up"),
        ("2fa", "my-2fa"),
        ("café", "cafe"),
        ("日本", "my-plugin"),
        ("", "my-plugin"),
        ("a--b", "a-b"),
        ("a\n", "a"),
        ("seamline-words", "words"),
        ("x" * 300, "x" * 40),
        ("sqlite", "sqlite-2"),
        ("SQLITE", "sqlite-2"),
        ("kernel", "kernel-2"),
        ("devkit", "devkit-2"),
        ("agent", "agent-2"),
    ],
)
def test_an_unusable_name_is_refused_with_one_that_works(new, tmp_path, name, suggestion):
    status, output = new(name)
    assert status == 2
    assert output.endswith(f"Try: kernel new {suggestion}\n")
    assert not list(tmp_path.iterdir())
    assert new(suggestion)[0] == 0


def test_the_name_of_a_broken_plugin_a_prefix_or_a_module_is_taken(new, tmp_path, monkeypatch):
    install(tmp_path / "site", "acme", "raise SystemExit", plugins={"rival": "Rival"}, models={"fast": "Rival"})
    (tmp_path / "site/seamline_loose.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert "taken by a plugin of acme" in new("rival")[1]
    assert "taken by a model prefix of acme" in new("fast")[1]
    assert "taken by the module seamline_loose" in new("loose")[1]


def test_nothing_is_overwritten(new, tmp_path):
    new("words")
    (tmp_path / "seamline-words/README.md").write_text("Mine.")
    (tmp_path / "seamline-words-2").symlink_to("nowhere")
    status, output = new("words")
    assert (status, (tmp_path / "seamline-words/README.md").read_text()) == (2, "Mine.")
    assert "kernel new words-3" in output


def test_a_full_disk_leaves_no_half_project(new, tmp_path, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", full)
    status, output = new("words")
    assert (status, list(tmp_path.iterdir())) == (1, [])
    assert "No space left" in output


@pytest.mark.parametrize("flags", [[], ["--kernel", ROOT]])
def test_the_readme_installs_the_kernel_from_its_path(new, tmp_path, flags):
    new("words", *flags)
    lines = (tmp_path / "seamline-words/README.md").read_text().splitlines()
    source = shlex.split(next(line for line in lines if line.startswith("pip install")))[2]
    assert (tmp_path / "seamline-words" / source).samefile(ROOT / "kernel")


def test_the_workflow_installs_from_git_and_publishes_releases_without_a_token(new, tmp_path):
    new("words", "--kernel", "git+https://example.invalid/seamline@v1")
    url = "git+https://example.invalid/seamline@v1#subdirectory=kernel"
    assert f"pip install '{url}'\nkernel plugins install .\n" in (tmp_path / "seamline-words/README.md").read_text()
    text = (tmp_path / "seamline-words/.github/workflows/publish.yml").read_text()
    workflow = yaml.safe_load(text)
    publish = workflow["jobs"]["publish"]
    assert workflow["env"] == {"KERNEL": url}
    assert (publish["needs"], publish["permissions"]) == ("build", {"id-token": "write"})
    assert "'release'" in publish["if"] and "secrets." not in text


@pytest.mark.parametrize("source", ["missing", "git+https://me:sesame@example.invalid/seamline", "git+a\nb"])
def test_a_bad_kernel_source_is_refused(new, tmp_path, source):
    status, output = new("words", "--kernel", source)
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert "sesame" not in output
