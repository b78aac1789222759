"""`kernel check` for a plugin's own tests."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from seamline import ConfigError, Plugin
from seamline_devkit._check.examine import examine
from seamline_devkit._check.report import CHECKS, Finding, Report

__all__ = ["Finding", "Report", "check_plugin"]


def check_plugin(
    plugin: str | Plugin | type[Plugin],
    *,
    options: Mapping[str, Any] | None = None,
    file: str | os.PathLike[str] | None = None,
    deps: Any = None,
    ignore: Iterable[str] = (),
) -> Report:
    """Test a plugin against the contract, and raise AssertionError with the findings if there are any.

    It works in sync and async tests. While it runs, the process has a scratch folder and SEAMLINE_HOME.

    Args:
        plugin: An installed plugin's name, an import path, a class, or an instance, whose options are used.
        options: The options, for a name or a class.
        file: An agent file that gives the options instead.
        deps: What the hooks get as `run.deps`.
        ignore: Checks whose findings are accepted, such as "prefix". They stay in the report.
    """
    __tracebackhide__ = True
    ignored = {ignore} if isinstance(ignore, str) else set(ignore)
    for name in ignored - CHECKS.keys():
        raise ConfigError(f"There is no check '{name}'. Choose from: {', '.join(CHECKS)}.")
    report = examine(plugin, options=options, file=None if file is None else Path(file), deps=deps)
    if any(finding.check not in ignored for finding in report.findings):
        raise AssertionError(f"The plugin breaks the contract.\n{report}")
    return report
