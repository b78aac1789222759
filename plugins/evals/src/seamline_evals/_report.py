"""The results of an evaluation, which are also its file."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Literal

from pydantic import ValidationError, computed_field

from seamline import ConfigError, read_text
from seamline_evals._results import CaseResult, Frozen, Spending

FORMAT, MAX_BYTES = 1, 500_000_000


class Report(Frozen):
    format: Literal[1] = 1
    started: str
    seconds: float
    cases: tuple[CaseResult, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return all(case.passed for case in self.cases)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def usage(self) -> Spending:
        """Of the agent and the judges together."""
        samples = [sample for case in self.cases for sample in case.samples]
        return Spending.of([part for sample in samples for part in (sample.usage, sample.judge_usage)])

    def save(self, path: str | os.PathLike[str]) -> None:
        _replace(Path(path), self.model_dump_json(indent=2) + "\n")

    def save_junit(self, path: str | os.PathLike[str]) -> None:
        from seamline_evals._junit import junit

        _replace(Path(path), junit(self.cases, self.started, self.seconds))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Report:
        remedy = "Write one with: kernel eval CASES --save FILE"
        try:
            data = json.loads(read_text(Path(path), max_bytes=MAX_BYTES))
            version = data.get("format") if isinstance(data, dict) else None
            if isinstance(version, int) and version > FORMAT:
                raise ConfigError(
                    f"{path} has format {version}, and this version reads {FORMAT}. Upgrade seamline-evals."
                )
            return cls.model_validate(data)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "the top"
            raise ConfigError(f"{path} is not a report: at {place}, {first['msg']}. {remedy}") from None
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{path} is not JSON: {error}. {remedy}") from None


def _replace(path: Path, text: str) -> None:
    """A baseline is never left half written."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_text(text, "utf-8")
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(text, "utf-8")
            draft.replace(path.resolve())
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
