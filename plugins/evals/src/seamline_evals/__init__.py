"""Evaluate agents on cases, and replay recorded runs through today's agent."""

from seamline_evals import checks
from seamline_evals._answers import Scripted
from seamline_evals._case import Case, Turn
from seamline_evals._case_files import load_cases
from seamline_evals._changes import Comparison
from seamline_evals._check import Verdict
from seamline_evals._comparison import compare
from seamline_evals._evaluate import evaluate
from seamline_evals._replay._recorded import RecordedRun
from seamline_evals._replay._replaying import assert_replays, replay
from seamline_evals._replay._report import Difference, ReplayReport
from seamline_evals._report import Report
from seamline_evals._sample import Sample

__all__ = [
    "Case",
    "Comparison",
    "Difference",
    "RecordedRun",
    "ReplayReport",
    "Report",
    "Sample",
    "Scripted",
    "Turn",
    "Verdict",
    "assert_replays",
    "checks",
    "compare",
    "evaluate",
    "load_cases",
    "replay",
]
