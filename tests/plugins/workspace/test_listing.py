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
def test_ignore_rules_agree_with_git(root, write, use, seed):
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
    listed = use("list_files").text.removeprefix("No files.").splitlines()
    assert {name for name in listed if not name.endswith("/")} == set(expected)


def test_a_pathological_glob_is_answered(write, use):
    glob = "*a" * 40 + "b"
    write({".gitignore": glob, "a" * 200: ""})
    assert "a" * 200 in use("list_files").text
    assert use("list_files", path=glob).text == "No files."


def test_an_unusable_ignore_file_is_named(root, write, use):
    write({"big/.gitignore": "x\n" * 600_000})
    os.mkfifo(root / ".gitignore")
    assert use("list_files").text.endswith("unreadable or too large: .gitignore, big/.gitignore.]")
