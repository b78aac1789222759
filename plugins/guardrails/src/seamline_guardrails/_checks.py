"""Checks, and the verdict of a list of them on a text."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import anyio.to_thread
from pydantic import PositiveInt, StringConstraints, model_validator

from seamline import Ask, ConfigError, Deny, File, Image, JournalError, ModelError, Run, Text, import_object
from seamline_attachments import read
from seamline_guardrails._finding import Sought, TooMuch, deadline, find
from seamline_guardrails._judge import passes
from seamline_guardrails._quotes import without_quotes

log = logging.getLogger("seamline.guardrails")
_imported = lru_cache(maxsize=256)(import_object)


class Check(Sought):
    """Objects to a text that fails any of its parts.

    `function(text)`, which may also take `run`, returns None, Deny or Ask. `judge` is a policy in words, for `model`.
    """

    max_chars: PositiveInt | None = None
    function: Callable[..., Any] | str | None = None
    judge: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] | None = None
    model: str | None = None
    action: Literal["deny", "ask"] = "deny"
    reason: str = ""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.patterns or self.personal_data or self.max_chars or self.function or self.judge):
            raise ValueError("this checks nothing. Give function, patterns, max_chars, personal_data or judge")
        if self.model and not self.judge:
            raise ValueError("model is the judge's. Give judge, the policy that it is to apply")
        return self


def load(function: Callable[..., Any] | str, folder: Path) -> Callable[..., Any]:
    found: object = _imported(function, folder) if isinstance(function, str) else function
    if not callable(found):
        raise ConfigError(f"Plugin guardrails: '{function}' is not a function. Give the import path of one.")
    return found


async def verdict(run: Run, checks: Sequence[Check], side: str, parts: Sequence[object]) -> Deny | Ask | None:
    """The first denial, else all that is asked. Judges come last, so they never see what is denied here."""
    texts = [part.text for part in parts if isinstance(part, Text)]
    media: list[Image | File] = [part for part in parts if isinstance(part, Image)]
    for file in [part for part in parts if isinstance(part, File)]:
        if not (await read(file)).text:  # else the kernel has put its text among the parts
            media.append(file)
    asks: list[Ask] = []
    for stage in (_length, _search, _function, partial(_judge, side=side)):
        for check in checks:
            found = await stage(run, check, texts, media)
            if isinstance(found, str):
                found = (Deny if check.action == "deny" else Ask)(check.reason or f"the {side} {found}")
            if isinstance(found, Deny):
                return found
            if found is not None:
                asks.append(found)
    if len(asks) < 2:
        return asks[0] if asks else None
    return Ask(
        "; ".join(dict.fromkeys(ask.reason for ask in asks)),
        "\n".join(ask.detail for ask in asks if ask.detail),
        min((ask.expires_in for ask in asks if ask.expires_in is not None), default=None),
    )


# Each stage gives what is wrong with the text, which the check's action turns into a verdict, or a verdict itself.


async def _length(run: Run, check: Check, texts: list[str], media: list[Image | File]) -> str | None:
    if check.max_chars and (length := sum(map(len, texts))) > check.max_chars:
        return f"has {length:,} characters, and the limit is {check.max_chars:,}"
    return None


async def _search(run: Run, check: Check, texts: list[str], media: list[Image | File]) -> str | Deny | None:
    def search() -> str | None:
        until = deadline()
        for text in dict.fromkeys(["\n".join(texts), "".join(texts)]):  # providers join parts either way
            for span in find(check, text, until):
                return f"holds personal data ({span.kind})" if span.kind else "matches a forbidden pattern"
        return None

    if not check.patterns and not check.personal_data:
        return None
    try:
        return await anyio.to_thread.run_sync(search, abandon_on_cancel=True)
    except TooMuch as error:
        return Deny(f"the text cannot be checked, since {error}")


async def _function(run: Run, check: Check, texts: list[str], media: list[Image | File]) -> Deny | Ask | None:
    if check.function is None:
        return None
    function = load(check.function, run.owner.agent.folder)
    name = getattr(function, "__name__", type(function).__name__)
    text = "\n".join(texts)
    try:
        extra = {"run": run} if "run" in inspect.signature(function).parameters else {}
        # In a list, since trio refuses a thread's result that is a coroutine.
        [result] = await anyio.to_thread.run_sync(lambda: [function(text, **extra)], abandon_on_cancel=True)
        result = await result if inspect.isawaitable(result) else result
    except JournalError:
        raise
    except Exception as error:  # its message may quote the text
        log.debug("The check '%s' failed.", name, exc_info=True)
        return Deny(f"the check '{name}' failed with {type(error).__name__}")
    if result is None:
        return None
    if isinstance(result, Deny | Ask):
        return result.replace(reason=await anyio.to_thread.run_sync(without_quotes, str(result.reason), text))
    return Deny(f"the check '{name}' returned a {type(result).__name__}. It must return None, Deny or Ask")


async def _judge(run: Run, check: Check, texts: list[str], media: list[Image | File], side: str) -> str | Deny | None:
    if check.judge is None:
        return None
    try:
        passed = await passes(run, check.judge, check.model, "\n".join(texts), media, side)
    except (JournalError, ConfigError):
        raise
    except Exception as error:  # a server's message may quote the text
        log.debug("The judging model failed.", exc_info=True)
        cause = error.kind if isinstance(error, ModelError) else type(error).__name__
        return Deny(f"the judging model failed ({cause}). Resume the run to try again")
    if passed is None:
        return Deny("the judging model answered neither PASS nor FAIL")
    return None if passed else "breaks the policy, by the judging model"
