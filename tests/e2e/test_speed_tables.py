"""The speed figures that users read are the measured ones."""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
CHECK = """
import json, report
figures = json.loads(report.FIGURES.read_text())
assert set(figures["scenarios"]) == set(report.SCENARIOS)
for path, text in report.documents(figures).items():
    assert path.read_text() == text, f"{path} differs from figures.json. Do not edit its figures by hand."
"""


def test_the_readme_the_page_and_the_plot_show_what_was_measured():
    """In its own process, since the benchmarks' modules have names that tests also use."""
    subprocess.run([sys.executable, "-c", CHECK], cwd=BENCHMARKS, check=True)
