"""The quick run's list of slow tests is current, and the run needs no server."""

from pathlib import Path

import pytest

from support import programs, slow

TESTS = Path(__file__).parents[1]


def test_each_line_of_the_slow_list_names_tests_that_exist():
    for entry in slow.LISTED:
        path, _, name = entry.partition("::")
        assert (TESTS / path).exists(), f"Correct or remove {entry} in tests/slow.txt."
        assert not name or f"def {name}(" in (TESTS / path).read_text(), f"Correct or remove {entry} in tests/slow.txt."


def test_the_slow_list_leaves_every_package_some_tests():
    for folder in [TESTS / "kernel", *TESTS.glob("plugins/[a-z]*/"), *TESTS.glob("contrib/[a-z]*/")]:
        assert not all(slow.is_listed(file) for file in folder.glob("test_*.py")), folder


@pytest.mark.parametrize(("quick", "outcome"), [(True, pytest.skip.Exception), (False, pytest.fail.Exception)])
@pytest.mark.parametrize("program", ["postgres", "bwrap"])
def test_under_ci_a_missing_program_fails_only_the_full_run(program, quick, outcome, monkeypatch, tmp_path):
    monkeypatch.setenv("CI", "true")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(programs, "TOOLS", tmp_path)
    monkeypatch.setattr(programs, "quick", quick)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as raised:
        programs.find(program)
    assert raised.type is outcome
