"""Reading a file of cases, in Python, YAML, CSV or JSON Lines."""

from __future__ import annotations

import os
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

from seamline import Agent, ConfigError
from seamline_evals._case import Case
from seamline_evals._sample import explain


def load_cases(path: str | os.PathLike[str]) -> list[Case]:
    """The cases of a YAML, CSV, JSON Lines or Python file. The file is trusted: any kind can run code."""
    return read(Path(path))[0]


def read(path: Path) -> tuple[list[Case], Agent[Any] | Path | None]:
    if path.suffix.lower() == ".py":
        return _read_python(path)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise ConfigError(f"{path} is a workbook. Save its sheet as CSV, in UTF-8.")
    from seamline_evals._written_cases import read_cases

    return read_cases(path)


def _read_python(path: Path) -> tuple[list[Case], Agent[Any] | None]:
    if not path.is_file():
        raise ConfigError(f"There is no file {path}.")
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        names = runpy.run_path(str(path), run_name="seamline_cases")
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = lines[-1] if lines else getattr(error, "lineno", None) or 1
        raise ConfigError(f"{path}, line {line}: {explain(error)}") from error
    cases, agent = names.get("cases"), names.get("agent")
    if not (isinstance(cases, list | tuple) and cases and all(isinstance(case, Case) for case in cases)):
        raise ConfigError(f"{path} must define `cases`, a list of seamline_evals.Case.")
    if not isinstance(agent, Agent | None):
        raise ConfigError(f"{path}: `agent` is {agent!r:.80}. Make it an Agent, or rename it.")
    return list(cases), agent
