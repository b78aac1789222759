"""What became of one tool call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from seamline import Image, ToolResult
from seamline import entries as e

Data = dict[str, Any]


def verdicts(entry: e.Judged) -> list[Data]:
    return [
        *({"plugin": plugin, "verdict": "pass", "reason": ""} for plugin in entry.passed),
        *({"plugin": o.plugin, "verdict": o.verdict, "reason": o.reason} for o in entry.objections),
    ]


def result_text(result: ToolResult) -> str:
    return "\n".join(f"[{p.media_type}]" if isinstance(p, Image) else p.text for p in result.content)


@dataclass
class Work:
    """A call or a step, as its entries arrive. `since` is when the attempt that is under way began."""

    data: Data
    since: float | None = None
    in_doubt: bool = False  # an attempt began, and nothing says how it ended

    def start(self, at: float) -> None:
        self.data["attempts"] += self.data["outcome"] != "suspended" or not self.data["attempts"]
        self.data.update(outcome="unfinished", started_at=self.data["started_at"] or at)
        self.since, self.in_doubt = at, True

    def stop(self, at: float, outcome: str) -> None:
        if self.since is not None:
            self.data["seconds"] = round((self.data["seconds"] or 0) + max(0, at - self.since), 3)
        self.data["outcome"], self.since, self.in_doubt = outcome, None, False

    def judge(self, entry: e.Judged) -> None:
        """The gates run again on each resume. A round that says the same as the last is left out."""
        rounds, found = self.data["gates"], verdicts(entry)
        if found and (not rounds or rounds[-1]["verdicts"] != found):
            rounds.append({"at": entry.at, "verdicts": found})

    def finish(self, result: ToolResult, at: float, by_kernel: bool = False) -> None:
        text = result_text(result)
        if self.since is not None and not by_kernel:
            timed_out = text.startswith("Timed out after") and "outcome is unknown" in text
            outcome = "ok" if not result.is_error else "unknown" if timed_out else "error"
        else:
            self.since = None
            outcome = "unknown" if self.in_doubt else "denied" if self._refused() else "not_run"
        self.stop(at, outcome)
        self.data.update(result=text, finished_at=at)

    def _refused(self) -> bool:
        latest = [verdict for round_ in self.data["gates"][-1:] for verdict in round_["verdicts"]]
        answers = [question["answer"] for question in self.data["questions"] if question["answer"]]
        return any(v["verdict"] == "deny" for v in latest) or any(answer["value"] is False for answer in answers)
