import itertools
import os
import random
import re
import time

import pytest


def test_each_matching_line_is_given_once_with_its_place(write, use):
    write({"b": "cat cat\ndog\ncat", "a/c": "no\nconcatenate\n"})
    assert use("search_files", pattern="cat").text == "a/c:2:concatenate\nb:1:cat cat\nb:3:cat"
    assert use("search_files", pattern="(?i)DOG", path="b").text == "b:2:dog"
    assert use("search_files", pattern="DOG").text == "No matches."
    assert use("search_files", pattern="cat dog").text.endswith("so search again for a single word.")


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("pattern", ["^ab+$", "^$", r"c\s+c$", r"\bcab\b", "^[^a]{9}"])
def test_matches_agree_with_a_line_by_line_search(write, use, pattern, ending):
    chance = random.Random(1)
    lines = [
        "".join(chance.choices("abc é", k=chance.randrange(12))) if n % 150 == 0 else "a filler" for n in range(60_000)
    ]
    write({"f": "".join(line + ending for line in lines)})
    expected = [f"f:{n}:{line}" for n, line in enumerate(lines, 1) if re.search(pattern, line, re.ASCII)]
    assert use("search_files", pattern=pattern).text == ("\n".join(expected) or "No matches.")


def test_text_that_is_not_a_regular_expression_is_searched_as_it_is(write, use):
    write({"a": "print(x)\n"})
    assert use("search_files", pattern="print(").text.startswith("a:1:print(x)\n[Searched as plain text")


@pytest.mark.parametrize("pattern", ["(a+)+$", "(a|aa)*c", "(.*a){30}c"])
def test_a_pathological_pattern_is_answered(write, use, pattern):
    write({"a": "a" * 50_000 + "b\n"})
    assert use("search_files", pattern=pattern).text == "No matches."


@pytest.mark.parametrize("pattern", ["", "a" * 2001, "a\nb", ".{1000}" * 5, r"\pL{1000}"], ids=lambda text: text[:9])
def test_an_unusable_pattern_is_refused(use, pattern):
    result = use("search_files", pattern=pattern)
    assert result.is_error
    assert "The pattern" in result.text


@pytest.mark.parametrize("before", [1000, 131_069, 130_000, 500_000])
def test_a_long_line_is_shown_around_its_match(write, use, before):
    write({"a": "x" * before + "needle" + "y" * 500_000 + "\nneedle\n"})
    first, second = use("search_files", pattern="needle").text.splitlines()
    assert re.fullmatch("a:1:…x+needley+…", first)
    assert len(first) < 320
    assert second == "a:2:needle"


def test_binary_files_and_pipes_are_passed_over(root, write, use):
    write({"binary": b"\0\0\1hit", "text": b"hit \xfc"})
    os.mkfifo(root / "pipe")
    assert use("search_files", pattern="hit").text == "text:1:hit \ufffd"
    assert "binary file" in use("search_files", pattern="hit", path="binary").text
    assert "not a regular file" in use("search_files", pattern="hit", path="pipe").text


@pytest.mark.parametrize(("count", "last"), [(200, "a:200:x"), (201, "[Stopped at 200 matches")])
def test_a_cut_is_noted_only_when_something_is_left_out(write, use, count, last):
    write({"a": "x\n" * count})
    assert use("search_files", pattern="x").text.splitlines()[-1].startswith(last)


def test_a_slow_search_gives_what_it_has(write, use, monkeypatch):
    write({f"{number:02}": "hit" for number in range(50)})
    clock, ticks = time.monotonic, itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: clock() + next(ticks))
    text = use("search_files", pattern="hit").text
    assert text.startswith("00:1:hit")
    assert "Stopped after 10 seconds" in text
