"""The results of an evaluation, which are also its file."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError, computed_field

from seamline import ConfigError, read_text
from seamline_evals._changes import Comparison
from seamline_evals._results import CaseResult, Frozen, Spending, mean_scores

FORMAT, MAX_BYTES = 2, 500_000_000


class Report(Frozen):
    format: Literal[2] = 2
    started: str
    seconds: float
    cases: tuple[CaseResult, ...]
    unfinished: int = Field(default=0, exclude_if=lambda count: not count)
    """How many samples an interrupted evaluation lacks. Such a report never counts as passed."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return not self.unfinished and all(case.passed for case in self.cases)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def usage(self) -> Spending:
        """Of the agent and the judges together."""
        samples = [sample for case in self.cases for sample in case.samples]
        return Spending.of([part for sample in samples for part in (sample.usage, sample.judge_usage)])

    @computed_field  # type: ignore[prop-decorator]
    @property
    def scores(self) -> dict[str, float]:
        """The mean of each check's scores, over all the samples."""
        return mean_scores(sample for case in self.cases for sample in case.samples)

    @property
    def tags(self) -> list[str]:
        return sorted({tag for case in self.cases for tag in case.tags})

    def tagged(self, tag: str) -> Report:
        """The report of the cases that have this tag."""
        return self.model_copy(update={"cases": tuple(case for case in self.cases if tag in case.tags)})

    def save(self, path: str | os.PathLike[str]) -> None:
        _replace(Path(path), self.model_dump_json(indent=2) + "\n")

    def save_junit(self, path: str | os.PathLike[str], comparison: Comparison | None = None) -> None:
        """With a comparison, only a regression or a new case fails, and a failure that the baseline has is skipped."""
        from seamline_evals._junit import junit

        _replace(Path(path), junit(self.cases, self.started, self.seconds, comparison))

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
            if version == 1:  # format 2 only adds tags, scores and the answers of earlier turns
                data["format"] = FORMAT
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
