"""The results of an evaluation, which are also its file."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, computed_field

from seamline import ConfigError, Usage
from seamline_evals._sample import total
from seamline_evals._statistics import wilson

FORMAT, MAX_BYTES = 1, 500_000_000
Text = Annotated[str, AfterValidator(lambda text: text.encode(errors="backslashreplace").decode())]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Spending(_Frozen):
    input_tokens: int = 0
    output_tokens: int = 0
    requests: int = 0
    cost_usd: float | None = 0

    @classmethod
    def of(cls, parts: list[Any]) -> Spending:
        whole = total([Usage(p.input_tokens, p.output_tokens, requests=p.requests, cost_usd=p.cost_usd) for p in parts])
        return cls(**{name: getattr(whole, name) for name in cls.model_fields})


class CheckResult(_Frozen):
    name: Text
    passed: bool
    reason: Text = ""


class SampleResult(_Frozen):
    """`reason` says why it did not pass. `usage` is the agent's, and `judge_usage` its judges'."""

    outcome: Literal["passed", "failed", "error"]
    reason: Text = ""
    output: Text = ""
    run_id: str | None = None
    checks: tuple[CheckResult, ...] = ()
    tools: tuple[Text, ...] = ()
    turns: int = 0
    seconds: float = 0
    usage: Spending = Field(default_factory=Spending)
    judge_usage: Spending = Field(default_factory=Spending)


class CaseResult(_Frozen):
    name: Text
    prompt: Text
    model: Text | None
    threshold: float
    samples: tuple[SampleResult, ...] = Field(min_length=1)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passes(self) -> int:
        return sum(sample.outcome == "passed" for sample in self.samples)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.meets(self.threshold)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the pass rate."""
        return wilson(*self.count)

    @property
    def count(self) -> tuple[int, int]:
        return self.passes, len(self.samples)

    def meets(self, threshold: float) -> bool:
        return self.passes / len(self.samples) >= threshold - 1e-9


class Report(_Frozen):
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

        _replace(Path(path), junit(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Report:
        remedy = "Write one with: kernel eval CASES --save FILE"
        try:
            if os.path.getsize(path) > MAX_BYTES:
                raise ConfigError(f"{path} is larger than {MAX_BYTES:,} bytes. Is it the right file?")
            data = json.loads(Path(path).read_bytes())
            version = data.get("format") if isinstance(data, dict) else None
            if isinstance(version, int) and version > FORMAT:
                raise ConfigError(
                    f"{path} has format {version}, and this version reads {FORMAT}. Upgrade seamline-evals."
                )
            return cls.model_validate(data)
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}. {remedy}") from None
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
