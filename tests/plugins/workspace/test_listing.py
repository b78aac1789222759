import os
import random
import subprocess
import sys

import pytest


def test_folders_are_listed_recursively_and_sorted(write, use):
    write({"b": "", "a/z": "", ".hidden": "", ".git/HEAD": ""})
    assert use("list_files").text == ".hidden\na/\na/z\nb"
    assert use("list_files", path="a").text == use("list_files", path="a/z").text == "a/z"


def test_an_empty_folder_differs_from_a_missing_one(use):
    assert use("list_files").text == "No files."
    assert "does not exist" in use("list_files", path="gone").text


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("*.py", "a.py src/b.py src/deep/c.py"),
        ("src/**/*.py", "src/b.py src/deep/c.py"),
        ("*/*.py", "src/b.py"),
        ("*.{md,ts}", "[id]/e.ts d.md"),
        ("{src,[[]id]}/**/*.{ts,py}", "[id]/e.ts src/b.py src/deep/c.py"),
        ("{a.py,src/{b,deep/c}.py}", "a.py src/b.py src/deep/c.py"),
        ("[id]/*.ts", "[id]/e.ts"),
    ],
)
def test_a_glob_chooses_files(write, use, glob, expected):
    write(dict.fromkeys(["a.py", "src/b.py", "src/deep/c.py", "d.md", "[id]/e.ts"], "x"))
    assert use("list_files", path=glob).text.split() == expected.split()
    assert use("search_files", pattern="x", path=glob).text.split() == [f"{name}:1:x" for name in expected.split()]


def test_a_cut_listing_keeps_the_top_level(write, use):
    write({"z": "", **{f"a/{number}": "" for number in range(600)}})
    *names, note = use("list_files").text.splitlines()
    assert (len(names), names[-1]) == (500, "z")
    assert note.startswith("[Stopped at 500 entries")


def test_depth_is_bounded(write, use):
    write({"d/" * 110 + "deep": "x"})
    assert "over 100 folders deep" in use("search_files", pattern="x").text
    assert use("search_files", pattern="x", path="d/" * 50).text.endswith("deep:1:x")


ODD = ["two\nlines", "esc\x1b[2J", "back\\x0a", "-rf", " space ", "明天", "*", "~", "turn\u202e", "c:\\d"]


@pytest.mark.parametrize("name", ODD + [os.fsdecode(b"gr\xfcn")] * (sys.platform == "linux"), ids=ascii)
def test_an_odd_name_is_one_printable_line_that_can_be_read(write, use, name):
    write({name: "found"})
    shown = use("list_files").text
    assert shown.isprintable()
    assert use("read_file", path=shown).text == "found"
    assert use("search_files", pattern="found").text == f"{shown}:1:found"


def test_an_ordinary_name_has_no_escaped_spelling(write, use):
    write({"a": "found"})
    assert use("read_file", path="\\x61").is_error


def test_ignored_files_are_left_out_unless_named(write, use):
    write({".gitignore": "build/\n*.log\n", "build/out": "hit", "src/a.log": "hit", "src/b": "hit"})
    assert use("search_files", pattern="hit").text == "src/b:1:hit"
    assert use("list_files", path="src").text == "src/b"
    assert use("list_files", path="build").text == "build/out"
    assert use("read_file", path="src/a.log").text == "hit"


RULES = [
    *[
        "*.log",
        "a",
        "/a",
        "a/",
        "b/*",
        "b/**",
        "**/b",
        "a/**/c.log",
        "*",
        "*/",
        "?",
        "[ab]",
        "[!a]",
        "[a-c].log",
        "a/b",
    ],
    *[
        "/*",
        "**",
        "a/**/",
        "**/a/*",
        "\\#n",
        "#n",
        "\\!n",
        "s\\ ",
        "b  ",
        "[",
        "[]a]",
        "[[:upper:]]",
        "é",
        "c**g",
        "a\\",
    ],
]


@pytest.mark.parametrize("seed", range(40))
def test_ignore_rules_agree_with_git(root, write, use, seed, monkeypatch):
    chance = random.Random(seed)
    for folder in ["", "a/", "b/", "a/b/", "b/a/", "a/b/a/"]:
        names = ["c.log", "d.log", "#n", "!n", "s ", "Z", "é", "[", *"ab" * (folder in ("b/a/", "a/b/a/"))]
        write({folder + name: "" for name in names})
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    for name in [".gitignore", "a/.gitignore", ".git/info/exclude"]:
        rules = [chance.choice(["", "", "!"]) + rule for rule in chance.sample(RULES, 4)]
        write({name: chance.choice(["", "\ufeff"]) + chance.choice(["\n", "\r\n"]).join(rules)})
    command = ["git", "-c", f"core.excludesFile={os.devnull}", "ls-files", "-zo", "--exclude-standard"]
    expected = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.split("\0")[:-1]
    assert files_in(use("list_files")) == set(expected)
    monkeypatch.setenv("PATH", "/nowhere")  # without git, the ignore files are read directly
    assert files_in(use("list_files")) == set(expected)


def files_in(result):
    if result.text.startswith("No files."):
        return set()
    return {name for name in result.text.splitlines() if not name.endswith("/")}


def git(folder, words):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    return subprocess.run(["git", *identity, *words.split()], cwd=folder, check=True, capture_output=True, text=True)


@pytest.mark.parametrize("installed", [True, False])
def test_the_rules_above_the_root_apply(root, write, use, monkeypatch, installed):
    write({"../.gitignore": "*.log\n/root/build/\n", "a.log": "", "build/x": "", "kept": ""})
    git(root.parent, "init -q")
    if not installed:
        monkeypatch.setenv("PATH", "/nowhere")
    assert use("list_files").text == "kept"


def test_a_root_that_is_itself_ignored_is_listed(root, write, use):
    write({"../.gitignore": "*\n", "src/a": "", ".gitignore": "b", "b": ""})
    git(root.parent, "init -q")
    assert files_in(use("list_files")) == {".gitignore", "src/a"}


def test_tracked_files_global_rules_and_nested_repositories_are_as_in_git(root, write, use, monkeypatch):
    write({".gitignore": "*.log\nbuild/\n", "../config/git/ignore": "*.swp\n", "inner/.gitignore": "own\n"})
    write(dict.fromkeys(["build/tracked", "build/out", "a.swp", "a.log", "inner/b.log", "inner/own"], ""))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(root.parent / "config"))
    git(root, "init -q")
    git(root / "inner", "init -q")
    git(root, "add -f build/tracked")
    assert files_in(use("list_files")) == {".gitignore", "build/tracked", "inner/.gitignore", "inner/b.log"}


def test_a_worktree_has_its_repositorys_rules(root, write, use):
    write({"../main/a": ""})
    for words in ("init -q", "add a", "commit -qm first", f"worktree add -q {root}"):
        git(root.parent / "main", words)
    write({"../main/.git/info/exclude": "scratch\n", "scratch": ""})
    assert use("list_files").text == "a"


def test_asking_git_runs_no_program_of_the_workspace(root, write, use, monkeypatch):
    write({"bin/git": f"#!/bin/sh\ntouch {root}/ran\n"})
    (root / "bin/git").chmod(0o755)
    for words in ("init -q", "add bin", f"config core.fsmonitor {root}/bin/git"):
        git(root, words)
    monkeypatch.setenv("PATH", f"{root}/bin:{os.environ['PATH']}")
    assert use("list_files").text == "bin/\nbin/git"
    assert not (root / "ran").exists()


@pytest.mark.parametrize("repository", [True, False])
def test_an_empty_answer_says_what_was_passed_over(root, write, use, repository):
    write({".gitignore": "node_modules/\n", "web/node_modules/dep/package.json": "hit", "blob": b"\0hit", "web/a": ""})
    if repository:
        git(root, "init -q")
    assert use("list_files", path="**/node_modules/dep/package.json").text == "web/node_modules/dep/package.json"
    assert use("list_files", path="web/node_modules/dep").text == "web/node_modules/dep/package.json"
    assert "names them: web/node_modules/.]" in use("list_files", path="**/package.json").text
    nothing = use("search_files", pattern="hit").text
    assert "web/node_modules/" in nothing and "Binary, so not searched: blob" in nothing


def test_a_pathological_glob_is_answered(write, use):
    glob = "*a" * 40 + "b"
    write({".gitignore": glob, "a" * 200: ""})
    assert "a" * 200 in use("list_files").text
    assert use("list_files", path=glob).text == "No files."


def test_an_unusable_ignore_file_is_named(root, write, use):
    write({"big/.gitignore": "x\n" * 600_000})
    os.mkfifo(root / ".gitignore")
    assert use("list_files").text.endswith("unreadable or too large: .gitignore, big/.gitignore.]")
