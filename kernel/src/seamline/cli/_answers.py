"""What a line that is typed at a question means."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from seamline._values.errors import ConfigError
from seamline.cli._user import user_name

if TYPE_CHECKING:
    from seamline import Answer, Question


def typed_answer(question: Question, typed: str) -> Answer:
    """The answer that a line stands for. A ConfigError says what to type instead.

    An approval takes y, a (always), n, or e and a JSON object of changed arguments. Any other text is why it is denied.
    An external tool's result is JSON, or n.
    """
    from seamline._values.verdicts import Answer, to_answer

    word = typed.lower()
    edit = re.fullmatch(r"(?is)(?:e|edit|(?=\{))\s*(\{.*)?", typed)  # the object alone will do
    if question.choices:
        answer = Answer(_chosen(question.choices, typed))
    elif question.kind == "input":
        answer = Answer(typed)
    elif word in ("n", "no"):
        answer = Answer(False)
    elif question.kind == "result":
        answer = Answer(result=_parsed(typed, "Type the result as JSON, with text in double quotes, or n to refuse."))
    elif word in ("y", "yes"):
        answer = Answer(True)
    elif word in ("a", "always"):
        if not question.offer:
            raise ConfigError("This can be approved only once. Answer y or n.")
        answer = Answer(True, always=True)
    elif edit:
        answer = Answer(True, arguments=_changes(question, edit[1] or ""))
    else:
        answer = Answer(False, reason=typed)
    return to_answer(question, answer, user_name())


def _chosen(choices: Sequence[str], typed: str) -> str:
    """A choice's own words come before a number, which may itself be a choice."""
    if typed in choices:
        return typed
    spellings = {str(number): choice for number, choice in enumerate(choices, 1)}
    spellings |= {word[0]: word for word in ("yes", "no") if word in choices}
    spellings |= {choice.casefold(): choice for choice in choices}
    if typed.casefold() not in spellings:
        raise ConfigError("That is none of the choices. Type one, or its number.")
    return spellings[typed.casefold()]


def _changes(question: Question, text: str) -> dict[str, Any]:
    if question.arguments is None:
        raise ConfigError("This question has no arguments to change. Answer y or n.")
    remedy = 'To approve with changes, type e and the arguments that differ, as in: e {"cents": 500}'
    if not text:
        raise ConfigError(remedy)
    changes: dict[str, Any] = _parsed(text, remedy)
    return changes


def _parsed(text: str, remedy: str) -> Any:
    try:
        value = json.loads(text, strict=False)
        json.dumps(value, allow_nan=False)  # Python reads NaN, which is not JSON
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"That is not valid JSON ({error}). {remedy}") from None
    return value
