"""Choosing a model by the size, tier or needs of a request."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from seamline import Run
from seamline_routing._needs import Capability, Needs

ModelName = Annotated[str, Field(min_length=1)]


class Rule(BaseModel):
    """Use `model` when all the given conditions hold. Tokens are an estimate for the whole request."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    model: ModelName
    min_tokens: NonNegativeInt | None = None
    max_tokens: NonNegativeInt | None = None
    tier: str | None = None
    needs: tuple[Capability, ...] = ()


def _why_it_applies(rule: Rule, needs: Needs, tier: str | None) -> str | None:
    conditions = [(name in needs.capabilities, f"the request needs {name}") for name in rule.needs]
    if rule.min_tokens is not None:
        conditions.append((needs.tokens >= rule.min_tokens, f"the request has at least {rule.min_tokens:,} tokens"))
    if rule.max_tokens is not None:
        conditions.append((needs.tokens <= rule.max_tokens, f"the request has at most {rule.max_tokens:,} tokens"))
    if rule.tier is not None:
        conditions.append((tier == rule.tier, f"the tier is {rule.tier}"))
    if all(holds for holds, _ in conditions):
        return " and ".join(words for _, words in conditions) or "it has no conditions"
    return None


async def apply(run: Run, rules: Sequence[Rule], needs: Needs, tier: str | None, default: str) -> tuple[str, str]:
    """The model of the first rule that applies and is not known to be unable, and the reason."""
    passed_over = ""
    for number, rule in enumerate(rules, 1):
        if why := _why_it_applies(rule, needs, tier):
            if not (obstacle := await needs.unmet_by(run, rule.model)):
                return rule.model, f"rule {number}: {why}{passed_over}"
            passed_over += f" (not {rule.model}: {obstacle})"
    return default, f"the agent's model, as no rule applies{passed_over}"
