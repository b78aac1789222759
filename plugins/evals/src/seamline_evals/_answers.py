"""The answers that a case gives in a person's place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from pydantic import BaseModel

from seamline import Answer, ConfigError, Deny, Question
from seamline_formats.yaml_files import Unquoted

SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class Scripted:
    """An answer for one question: the first that it fits, that is about `tool`, and that has `question` in its text.

    `answer` is what `Agent.resume` takes, such as True, text, `Answer(True, arguments=...)` or `Answer(result=...)`.
    """

    answer: Any
    _: KW_ONLY
    tool: str | None = None
    question: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.answer, bool | str | Deny | Answer | Mapping | BaseModel):
            raise ConfigError(f"A scripted answer is True, False, text, a Deny or an Answer, not {self.answer!r:.80}.")

    def given_to(self, question: Question) -> Any:
        """The answer, or None if it is for another question."""
        if self.tool not in (None, question.tool):
            return None
        texts = f"{question.reason}\n{question.detail}"
        if self.question and self.question.casefold() not in texts.casefold():
            return None
        answer = self.answer
        if isinstance(answer, Unquoted):  # a bare yes in a file approves, or is the text that is asked for
            answer = SWITCHES.get(answer.lower(), str(answer)) if question.kind != "input" else str(answer)
        return answer if _kind_for(answer) in (None, question.kind) else None


def _kind_for(answer: Any) -> str | None:
    """The kind of question that an answer fits. A refusal fits any."""
    if isinstance(answer, Answer) and answer.has_result:
        return "result"
    value = answer.value if isinstance(answer, Answer) else answer
    if value is False or isinstance(value, Deny):
        return None
    return "approval" if value is True else "input"


def as_scripts(answers: Any) -> tuple[Scripted, ...]:
    listed = answers if isinstance(answers, list | tuple) else [answers]
    return tuple(each if isinstance(each, Scripted) else Scripted(each) for each in listed)


class Approver:
    """One sample's answers. Each is given once, a turn's before the case's, and `approve` answers what they leave."""

    def __init__(self, answers: Sequence[Scripted], approve: bool | None) -> None:
        self.of_case = list(answers)
        self.of_turn: list[Scripted] = []
        self._approve = approve

    async def answer(self, question: Question) -> Any:
        for scripts in (self.of_turn, self.of_case):
            for position, script in enumerate(scripts):
                answer = script.given_to(question)
                if answer is not None:
                    del scripts[position]
                    return answer
        return self._approve if question.kind == "approval" else None


def never_asked(scripts: Sequence[Scripted]) -> list[str]:
    """Reasons for a sample to fail, since it did not go as its case was written."""
    reasons = []
    for script in scripts:
        about = " ".join(filter(None, [script.tool, script.question and repr(script.question)]))
        reasons.append(f"No question asked for the answer {script.answer!r:.120}{about and f' about {about}'}.")
    return reasons
