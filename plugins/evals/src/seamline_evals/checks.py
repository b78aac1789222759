"""The checks that a case can list. Any function from a `Sample` to a bool, a score or a `Verdict` is a check too."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from pydantic_core import to_jsonable_python

from seamline import ConfigError, Provider
from seamline_evals._check import Check, CheckLike, Undecided, Verdict, as_check
from seamline_evals._matching import answer_json, misfit_finder, same
from seamline_evals._sample import Sample
from seamline_formats.yaml_files import Unquoted

__all__ = [
    "agent_order", "agent_ran", "all_of", "answered_by", "any_of", "contains", "equals", "judge", "max_tokens",
    "max_turns", "max_usd", "no_error", "node_order", "node_ran", "not_", "regex", "score", "shape", "tool_called",
    "tool_not_called", "tool_order", "weighted",
]  # fmt: skip
_REGEX_SECONDS = 2


def _instant(name: str, decide: Callable[[Sample], tuple[bool, str]]) -> Check:
    async def check(sample: Sample) -> Verdict:
        return Verdict(*decide(sample))

    return Check(name, check)


def _need_text(check: str, text: object) -> None:
    if not isinstance(text, str) or not text:
        raise ConfigError(f"{check} takes text that is not empty, not {text!r:.80}.")


def _need_amount(check: str, amount: object) -> None:
    if isinstance(amount, bool) or not isinstance(amount, int | float) or not 0 <= amount < math.inf:
        raise ConfigError(f"{check} takes a number of at least 0, not {amount!r:.80}.")


def _shown(sample: Sample) -> str:
    return f"the answer is {sample.text[:200]!r}{'...' if sample.text[200:] else ''}"


def contains(text: str, *, ignore_case: bool = False) -> Check:
    _need_text("contains", text)
    fold = str.casefold if ignore_case else str
    return _instant(f"contains {text!r}", lambda sample: (fold(text) in fold(sample.text), _shown(sample)))


def regex(pattern: str, *, ignore_case: bool = False) -> Check:
    """The pattern matches somewhere in the answer."""
    import regex as engine  # type: ignore[import-untyped]  # unlike re, it can give up

    _need_text("regex", pattern)
    try:
        compiled = engine.compile(pattern, engine.IGNORECASE if ignore_case else 0)
    except (engine.error, RecursionError) as error:
        raise ConfigError(f"{pattern!r:.80} is not a regular expression: {error}.") from None

    def decide(sample: Sample) -> tuple[bool, str]:
        try:
            return compiled.search(sample.text, timeout=_REGEX_SECONDS) is not None, _shown(sample)
        except TimeoutError:
            raise Undecided(f"The pattern took more than {_REGEX_SECONDS} s. Simplify it.") from None

    return _instant(f"regex {pattern!r}", decide)


def equals(value: Any, *, ignore_case: bool = False) -> Check:
    """Text is compared without the white space around it, and any other value with the answer as JSON."""
    fold = str.casefold if ignore_case else str

    def decide(sample: Sample) -> tuple[bool, str]:
        if isinstance(value, str) and (isinstance(sample.output, str) or not isinstance(value, Unquoted)):
            return fold(value.strip()) == fold(sample.text.strip()), _shown(sample)
        try:
            actual = answer_json(sample)
        except ValueError:
            return False, _shown(sample)
        return same(value, actual) or same(to_jsonable_python(value), actual), _shown(sample)

    return _instant(f"equals {value!r:.80}", decide)


def shape(schema: Any) -> Check:
    """The answer, as JSON, fits a JSON schema or a type."""
    misfit = misfit_finder(schema)

    def decide(sample: Sample) -> tuple[bool, str]:
        try:
            value = answer_json(sample)
        except ValueError:
            return False, f"not JSON: {_shown(sample)}"
        return (problem := misfit(value)) is None, problem or "the answer fits"

    return _instant("shape", decide)


def _calls(
    check: str, name: str, arguments: Mapping[str, Any] | None, attempted: bool, least: int, most: float
) -> Check:
    _need_text(check, name)

    def decide(sample: Sample) -> tuple[bool, str]:
        count = sum(
            all(key in call.arguments and same(value, call.arguments[key]) for key, value in (arguments or {}).items())
            for call in sample.calls
            if call.name == name and (call.ran or attempted)
        )
        made = [f"{c.name}({dict(c.arguments)!r:.100}){'' if c.ran else ' (never ran)'}" for c in sample.calls[:10]]
        return (
            least <= count <= most,
            f"{count} of the calls matched: {', '.join(made)}" if made else "no tool was called",
        )

    return _instant(f"{check} {name!r}" + (f" with {dict(arguments)!r:.80}" if arguments else ""), decide)


def tool_called(
    name: str, *, arguments: Mapping[str, Any] | None = None, times: int | None = None, attempted: bool = False
) -> Check:
    """The tool ran, in any child too, with these among its arguments. With `attempted`, a denied call counts."""
    _need_amount("times", 0 if times is None else times)
    least, most = (1, math.inf) if times is None else (times, times)
    return _calls("tool_called", name, arguments, attempted, least, most)


def tool_not_called(name: str, *, arguments: Mapping[str, Any] | None = None, attempted: bool = False) -> Check:
    return _calls("tool_not_called", name, arguments, attempted, 0, 0)


def _what_ran(names: Sequence[str]) -> str:
    return f"these ran: {', '.join(names[:30])}{', ...' if names[30:] else ''}" if names else "none ran"


def _in_order(check: str, wanted: Sequence[str], exactly: bool, ran: Callable[[Sample], Sequence[str]]) -> Check:
    if isinstance(wanted, str) or not (wanted or exactly):
        raise ConfigError(f"{check} takes a list of names, not {wanted!r:.80}.")
    for name in wanted:
        _need_text(check, name)

    def decide(sample: Sample) -> tuple[bool, str]:
        names = ran(sample)
        remaining = iter(names)  # each name is looked for after the one before it
        passed = list(names) == list(wanted) if exactly else all(name in remaining for name in wanted)
        return passed, _what_ran(names)

    return _instant(f"{check} {', '.join(wanted):.200}", decide)


def _ran(check: str, name: str, times: int | None, ran: Callable[[Sample], Sequence[str]]) -> Check:
    _need_text(check, name)
    _need_amount("times", 0 if times is None else times)

    def decide(sample: Sample) -> tuple[bool, str]:
        count = ran(sample).count(name)
        return count > 0 if times is None else count == times, _what_ran(ran(sample))

    return _instant(f"{check} {name!r}", decide)


def tool_order(names: Sequence[str], *, exactly: bool = False) -> Check:
    """These tools started in this order. Others may come between them, unless `exactly`."""
    return _in_order("tool_order", names, exactly, lambda sample: [call.name for call in sample.calls if call.ran])


def agent_ran(name: str, *, times: int | None = None) -> Check:
    """An agent of this name had a run: the first agent, or any child, such as one that it handed over to."""
    return _ran("agent_ran", name, times, lambda sample: sample.agents)


def agent_order(names: Sequence[str], *, exactly: bool = False) -> Check:
    return _in_order("agent_order", names, exactly, lambda sample: sample.agents)


def answered_by(name: str) -> Check:
    """This agent spoke last to the user. One that was handed the conversation does, and a sub-agent does not."""
    _need_text("answered_by", name)
    return _instant(f"answered_by {name!r}", lambda sample: (sample.answered_by == name, f"{sample.answered_by} did"))


def node_ran(name: str, *, times: int | None = None) -> Check:
    """A workflow finished a visit to this node, which is "outer/inner" inside a subgraph."""
    return _ran("node_ran", name, times, lambda sample: sample.nodes)


def node_order(names: Sequence[str], *, exactly: bool = False) -> Check:
    return _in_order("node_order", names, exactly, lambda sample: sample.nodes)


def max_turns(limit: int) -> Check:
    _need_amount("max_turns", limit)
    return _instant(f"max_turns {limit}", lambda sample: (sample.turns <= limit, f"it took {sample.turns} turns"))


def max_tokens(limit: int) -> Check:
    _need_amount("max_tokens", limit)

    def decide(sample: Sample) -> tuple[bool, str]:
        if sample.usage.requests and not sample.usage.total_tokens:
            raise Undecided("The model's server reported no tokens. Have it report usage, or remove this check.")
        return sample.usage.total_tokens <= limit, f"it took {sample.usage.total_tokens} tokens"

    return _instant(f"max_tokens {limit}", decide)


def max_usd(limit: float) -> Check:
    """An unknown price is an error."""
    _need_amount("max_usd", limit)

    def decide(sample: Sample) -> tuple[bool, str]:
        if (cost := sample.usage.cost_usd) is None and (sample.usage.requests or sample.usage.total_tokens):
            raise Undecided(
                "The cost is unknown. Enable the plugin budget, and give it `prices` for a model that it lacks."
            )
        return round(cost or 0, 12) <= limit, f"it cost ${cost or 0:.6f}"

    return _instant(f"max_usd {limit:g}", decide)


def no_error() -> Check:
    """No tool call, in any child either, failed or was denied. A run that fails never reaches the checks."""

    def decide(sample: Sample) -> tuple[bool, str]:
        found = "; ".join(f"{error.name}: {error.text:.200}" for error in sample.tool_errors[:3])
        return not sample.tool_errors, found or "no call failed"

    return _instant("no_error", decide)


def score(function: CheckLike, *, at_least: float | None = None, name: str | None = None) -> Check:
    """The number that a function gives is reported as a score. It passes, unless it is below `at_least`."""
    check = as_check(function, scores=Real)
    if isinstance(at_least, bool) or not isinstance(at_least, int | float | None):
        raise ConfigError(f"at_least takes a number, not {at_least!r:.80}.")

    async def decide(sample: Sample) -> Verdict:
        verdict = await check.decide(sample)
        value = float(verdict.passed) if verdict.score is None else verdict.score
        if at_least is None or value >= at_least:
            return Verdict(True, verdict.reason, value)
        return Verdict(False, f"{value:g} is below {at_least:g}: {verdict.reason}", value)

    return Check(name or check.name, decide)


def judge(criterion: str, *, model: str | Provider | None = None, at_least: float | None = None) -> Check:
    """A model finds that the answer meets the criterion. The default is the agent's, whatever the case's model is.

    With `at_least`, it gives a score from 0 to 1, which must reach that.
    """
    _need_text("judge", criterion)

    async def decide(sample: Sample) -> Verdict:
        if sample._consult is None:
            raise Undecided("A judge works only on the samples of evaluate().")
        verdict: Verdict = await sample._consult(criterion, model, sample, at_least is not None)
        return verdict

    check = Check(f"judge {criterion!r:.80}", decide)
    if at_least is None:
        return check
    _need_amount("at_least", at_least)
    if at_least > 1:
        raise ConfigError(f"A judge scores from 0 to 1, so at_least cannot be {at_least:g}.")
    return score(check, at_least=at_least)


def _members(check: str, given: Iterable[CheckLike]) -> list[Check]:
    if not (members := [as_check(member) for member in given]):
        raise ConfigError(f"{check} needs at least one check.")
    return members


def _until(name: str, decisive: bool, given: Iterable[CheckLike]) -> Check:
    members = _members(name, given)

    async def decide(sample: Sample) -> Verdict:
        reasons = []
        for member in members:
            verdict = await member.decide(sample)
            reasons.append(f"{member.name}: {verdict.reason}")
            if verdict.passed == decisive:
                return Verdict(decisive, reasons[-1])
        return Verdict(not decisive, "; ".join(reasons))

    return Check(name, decide)


def all_of(*checks: CheckLike) -> Check:
    """Stops at the first that fails."""
    return _until("all_of", False, checks)


def any_of(*checks: CheckLike) -> Check:
    """Stops at the first that passes."""
    return _until("any_of", True, checks)


def not_(check: CheckLike) -> Check:
    member = as_check(check)

    async def decide(sample: Sample) -> Verdict:
        verdict = await member.decide(sample)
        return Verdict(not verdict.passed, verdict.reason)

    return Check(f"not {member.name}", decide)


def weighted(*checks: tuple[float, CheckLike], threshold: float) -> Check:
    """Takes pairs of weight and check. Those that pass must have at least `threshold` of the whole weight."""
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in checks):
        raise ConfigError("weighted takes pairs, as in weighted((2, first), (1, second), threshold=0.6).")
    members, weights = _members("weighted", [check for _, check in checks]), [weight for weight, _ in checks]
    for amount in (*weights, threshold):
        _need_amount("weighted", amount)
    if threshold > 1 or not sum(weights):
        raise ConfigError("weighted needs a threshold from 0 to 1, and a weight above 0.")

    async def decide(sample: Sample) -> Verdict:
        passed = [(await member.decide(sample)).passed for member in members]
        score = sum(weight for weight, good in zip(weights, passed, strict=True) if good) / sum(weights)
        failed = ", ".join(member.name for member, good in zip(members, passed, strict=True) if not good)
        return Verdict(round(score, 9) >= threshold, f"the score is {score:.2f}; failed: {failed or 'none'}", score)

    return Check(f"weighted {threshold:g}", decide)
