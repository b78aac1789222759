"""Reads tests/slow.txt."""

from pathlib import Path

TESTS = Path(__file__).parents[1]
LISTED = [line for line in (TESTS / "slow.txt").read_text().splitlines() if line and not line.startswith("#")]


def is_listed(file, test=""):
    """Whether the list has this file, a folder above it, or this test in it."""
    for entry in LISTED:
        path, _, name = entry.partition("::")
        if name in ("", test) and file.is_relative_to(TESTS / path):
            return True
    return False
