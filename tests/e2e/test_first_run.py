"""The first run of the README, with pip and the real model. It is long, so it has a file, and a worker, of its own."""

import re

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
FIRST_RUN = "Read README.md and tell me in one sentence what this project is."


def test_the_first_run_of_the_readme(fresh, clone):
    assert f'pip install . && kernel run "{FIRST_RUN}"' in (clone / "README.md").read_text()
    fresh.run("pip", "install", "--no-compile", ".", cwd=clone)
    fresh.check_installed(clone)
    done = fresh.run("kernel", "run", FIRST_RUN, cwd=clone)
    assert re.search(r'^> read_file .*"path": "README.md"', done.stderr, re.M) and "! read_file" not in done.stderr
    assert "only a demonstration" in done.stderr
    assert any(word in done.stdout.lower() for word in ("kernel", "agent")), done.stdout
