"""Checks that memory stays flat while a command prints a gigabyte: `python tests/benchmarks/shell_output.py`.

Each size is one scripted run of `yes | head -c SIZE` in a fresh process. The figure is that process's peak resident
memory, as a ratio to that of the run that prints a megabyte.
"""

import re
import resource
import subprocess
import sys
import tempfile
import time

from seamline import Agent
from seamline.testing import ScriptedModel, call, say
from seamline_workspace import Workspace

SIZES, TARGET = [10**6, 10**8, 10**9], 1.1


def measure(size):
    model = ScriptedModel([call("shell", command=f"yes | head -c {size}"), say("Done.")])
    with tempfile.TemporaryDirectory() as root:
        began = time.perf_counter()
        Agent(model, plugins=[Workspace(root=root, mode="trusted")]).run_sync("Print.")
        seconds = time.perf_counter() - began
    text = model.requests[1].messages[-1].text
    assert text.endswith("[Exit status 0.]")
    assert 0 < size - int(re.search(r"\[([\d,]+) bytes", text)[1].replace(",", "")) <= len(text)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024), seconds)


def main():
    peaks = []
    for size in SIZES:
        peak, seconds = map(float, subprocess.check_output([sys.executable, __file__, str(size)]).split())
        peaks.append(peak)
        print(f"{size // 10**6:5} MB printed in {seconds:4.1f} s  peak {peak / 10**6:5.1f} MB  {peak / peaks[0]:.2f}x")
    return max(peaks) > TARGET * peaks[0]


if __name__ == "__main__":
    sys.exit(measure(int(sys.argv[1])) if sys.argv[1:] else main())
