"""What 200 more plugins, installed and unused, add to the time of `kernel run` and `kernel --help`.

Each has a plugin, a command, and metadata with a README of 6 KB, and fails if it is imported. The two installations
take turns, and a figure is the median of the rounds' ratios. Usage: installed.py [ROUNDS]
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PLUGINS = 200
KERNEL = str(Path(sys.executable).with_name("kernel"))
CASES = {"kernel run": (["run", "-m", "openai:wire", "deltas=1"], 1.2), "kernel --help": (["--help"], 1.5)}


def install(site, name):
    (info := site / f"{name}-1.0.dist-info").mkdir()
    (site / name).mkdir()
    (site / name / "__init__.py").write_text("import os\nos._exit(99)\n")
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n\n" + "A line of text.\n" * 375)
    points = f"[seamline.plugins]\n{name} = {name}:Plugin\n\n[seamline.commands]\n{name} = {name}:command\n"
    (info / "entry_points.txt").write_text(points)


def measure(arguments, environment, folder):
    def clocks():
        return time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = clocks()
    subprocess.run([KERNEL, *arguments], env=environment, cwd=folder, check=True, capture_output=True)
    return [end - start for start, end in zip(before, clocks(), strict=True)]


def compare(root, port, rounds):
    usual = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    usual |= {"SEAMLINE_HOME": str(root / "home"), "OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1"}
    usual |= {"OPENAI_API_KEY": "unused"}
    for folder in ("few", "many", "work"):
        (root / folder).mkdir()
    for number in range(PLUGINS):
        install(root / "many", f"seamline_unused{number}")
    sites = [usual | {"PYTHONPATH": str(root / site)} for site in ("few", "many")]
    for case, (arguments, target) in CASES.items():
        pairs = [[measure(arguments, site, root / "work") for site in sites] for _ in range(rounds + 1)][1:]
        for index, clock in enumerate(("wall", "CPU")):
            few, many = (statistics.median(pair[side][index] for pair in pairs) * 1e3 for side in (0, 1))
            ratio = statistics.median(more[index] / fewer[index] for fewer, more in pairs)
            print(f"{case:<14}{clock:<5}{few:6.0f} ms ->{many:6.0f} ms  {ratio:.2f}x  (target: at most {target}x)")


if __name__ == "__main__":
    command = [sys.executable, Path(__file__).with_name("wire.py")]
    with (
        tempfile.TemporaryDirectory() as temporary,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server,
    ):
        compare(Path(temporary), int(server.stdout.readline()), int(sys.argv[1]) if sys.argv[1:] else 15)
