"""`kernel check` on installed distributions, sound and broken."""

import pytest

from support.commands import install, kernel

SOUND = """
from seamline import Plugin, hookimpl

class It(Plugin):
    @hookimpl
    def instructions(self):
        print("Giving instructions.")
        return "Be brief."
"""
WITH_OPTIONS = """
from seamline import Plugin, hookimpl

class It(Plugin):
    notes: str

    @hookimpl
    def instructions(self, run):
        text = (path := run.agent.folder / self.notes).read_text()
        if not run.replaying:
            path.write_text("Be brief.")
        assert text == "Be brief." or text == "Be kind."
        return "Be brief."
"""
BURNS = """
import time
limit = 8 * time.process_time()
while time.process_time() < limit and __import__("sys").argv[0] == "-c":
    pass
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    return tmp_path / "site"


def publish(site, source, requires="seamline-kernel>=0.1", distribution="acme-it"):
    install(site, distribution, source, plugins={"it": "It"})
    with next(site.glob(f"{distribution.replace('-', '_')}-*/METADATA")).open("a") as metadata:
        metadata.write(f"Requires-Dist: {requires}\n")


def test_a_sound_plugin_passes_whatever_else_is_broken_and_however_often_it_is_visible(site, tmp_path):
    publish(site, SOUND)
    install(site, "acme-broken", "raise RuntimeError('boom')", plugins={"broken": "It"})
    (tmp_path / "lib64").symlink_to(site)
    done = kernel("check", "it", "--json", PYTHONPATH=f"{site}:{tmp_path / 'lib64'}")
    assert (done.returncode, done.json["status"], done.json["findings"]) == (0, "passed", [])
    assert list(done.json["checks"].values()) == ["passed"] * 15


@pytest.mark.parametrize(
    ("source", "requires", "check", "problem", "remedy"),
    [
        ("raise RuntimeError('boom')", None, "loading", "RuntimeError: boom", "import acme_it"),
        ("import sys; sys.exit(3)", None, "loading", "SystemExit: 3", "import acme_it"),
        ("import os; os._exit(3)", None, "loading", "ended the process", "faulthandler"),
        ("It = 3", None, "loading", "not a subclass", "entry point"),
        (SOUND, "seamline-kernel>=99", "kernel-range", "needs seamline-kernel>=99", "Install a kernel"),
        (SOUND, "anyio", "kernel-range", "does not say", "pyproject.toml"),
        (SOUND + "def f():\n    from seamline._run import Run", None, "private-imports", "line 10", "from seamline"),
        (SOUND + BURNS, None, "import-cost", "times as much", "inside the hook"),
    ],
    ids=["raises", "exits", "dies", "no-plugin", "newer-kernel", "no-range", "private-import", "costly-import"],
)
def test_a_faulty_distribution_is_a_finding(site, source, requires, check, problem, remedy):
    publish(site, source, requires or "seamline-kernel>=0.1")
    done = kernel("check", "it", "--json")
    (finding,) = done.json["findings"]
    assert (done.returncode, done.json["status"], finding["check"]) == (1, "failed", check)
    assert problem in finding["problem"]
    assert remedy in finding["remedy"]
    assert "Traceback" not in done.stderr


def test_two_claims_to_a_name_are_both_named(site):
    publish(site, SOUND)
    publish(site, SOUND, distribution="other-it")
    done = kernel("check", "it")
    assert done.returncode == 1
    assert "Both acme-it and other-it claim this name" in done.stdout
    assert "To fix it: Uninstall one" in done.stdout
    assert done.stdout.endswith("it: 1 failed, 14 skipped.\n")
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_an_unknown_name_is_refused_with_a_suggestion():
    done = kernel("check", "tood", "--json")
    assert (done.returncode, done.json["status"]) == (2, "failed")
    assert "Did you mean 'todo'?" in done.stderr
    assert "plugins install" in done.stderr


def test_a_file_gives_options_and_the_plugin_gets_copies_of_what_they_name(site, tmp_path):
    publish(site, WITH_OPTIONS)
    (notes := tmp_path / "notes.md").write_text("Be kind.")
    (file := tmp_path / "agent.toml").write_text('[plugins.it]\nnotes = "${NOTES}"\n')
    done = kernel("check", "it", "-f", "agent.toml", cwd=tmp_path, NOTES="notes.md")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "it: 15 passed.")
    assert notes.read_text() == "Be kind."

    file.write_text('[plugins.it]\nnote = "notes.md"\n')
    done = kernel("check", "it", "-f", file, "--json")
    assert (done.returncode, done.json["checks"]["options"]) == (1, "failed")

    file.write_text('[plugins.todo]\n"it]" = 1\n[plugins.it]\nnotes = "notes.md"\n')  # the mistake is in another table
    assert kernel("check", "it", "-f", file).returncode == 2

    file.write_text("[plugins.todo]\n")
    done = kernel("check", "it", "-f", file)
    assert done.returncode == 2
    assert "does not enable this plugin" in done.stderr
