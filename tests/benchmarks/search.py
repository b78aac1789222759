"""Times `search_files` against `grep -r` on 20,000 files. Run by hand: `python tests/benchmarks/search.py`.

The files are 60-line slices of Python's standard library, 20 to a folder, under a .gitignore of 100 rules. Both
sides read from a warm cache and take turns. A figure is the median wall time; ours is that of a whole scripted run.
"""

import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from itertools import cycle
from pathlib import Path

from seamline import Agent
from seamline.testing import ScriptedModel, call, say
from seamline_workspace import Workspace

FILES, ROUNDS, TARGET = 20_000, 9, 3.0
PATTERNS = ["needle_marker", r"def [a-z]+_marker\(", "(needle|thread)_marker"]


def build(root):
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    lines = cycle([line for source in sources for line in source.read_bytes().splitlines(keepends=True)])
    for number in range(FILES):
        folder = root / f"package{number // 1000}" / f"module{number // 20}"
        folder.mkdir(parents=True, exist_ok=True)
        needle = b"def needle_marker():\n" * (number % 1000 == 999)
        (folder / f"file{number}.py").write_bytes(b"".join(next(lines) for _ in range(60)) + needle)
    (root / ".gitignore").write_text("".join(f"*.ext{n}\nbuild{n}/\n/top{n}\ndocs/**/out{n}\n" for n in range(25)))


def ours(root, pattern):
    model = ScriptedModel([call("search_files", pattern=pattern), say("Done.")])
    Agent(model, plugins=[Workspace(root=root)]).run_sync("Search.")
    return model.requests[1].messages[-1].text


def grep(root, pattern):
    return subprocess.run(["grep", "-rnE", pattern, "."], cwd=root, capture_output=True, text=True, check=True).stdout


def main():
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        build(root := Path(folder))
        for pattern in PATTERNS:
            expected = sorted(line.removeprefix("./") for line in grep(root, pattern).splitlines())
            assert sorted(ours(root, pattern).splitlines()) == expected
            times = {ours: [], grep: []}
            for _ in range(ROUNDS):
                for search, taken in times.items():
                    began = time.perf_counter()
                    search(root, pattern)
                    taken.append(time.perf_counter() - began)
            mine, theirs = map(statistics.median, times.values())
            print(
                f"{pattern:26} search_files {mine * 1000:4.0f} ms  grep {theirs * 1000:4.0f} ms  {mine / theirs:.2f}x"
            )
            worst = max(worst, mine / theirs)
    return worst > TARGET


if __name__ == "__main__":
    sys.exit(main())
