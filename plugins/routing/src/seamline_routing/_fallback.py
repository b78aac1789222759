"""Trying other models when one fails."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from time import time
from typing import cast

from seamline import CallNext, ModelError, Request, Response, Run
from seamline_routing._needs import Needs


def announce(run: Run, request: Request, reason: str, *, aloud: bool, **more: object) -> None:
    """Put the reason for a request's model in the journal."""
    facts = {"model": request.model, "reason": reason, "turn": run.turns + 1, "purpose": request.purpose, **more}
    run.record("route", facts)
    if aloud:
        run.emit("route", {**facts, "text": f"{request.model}: {reason}"})


async def call_chain(
    run: Run, request: Request, call_next: CallNext, fallbacks: Sequence[str], kinds: Collection[str], cooldown: float
) -> Response:
    """A model that failed within the cooldown is tried last, so that each turn need not wait for it to fail again."""
    failed_at = run.state.get("failed_at", {})
    resting = {model for model, moment in failed_at.items() if time() - moment < cooldown}
    chain = sorted(dict.fromkeys([request.model, *fallbacks]), key=resting.__contains__)
    problems: dict[str, str] = {}
    last: ModelError | None = None
    for model in chain:
        is_last_resort = model in problems
        if model != request.model:
            needs = Needs.least_of(request) if is_last_resort else Needs.of(request)
            obstacle = await needs.unmet_by(run, model)
            if obstacle:
                problems[model] = f"{model} was skipped: {obstacle}."
                if not is_last_resort:  # an old image must not leave a session without any fallback
                    chain.append(model)
                continue
            problems.pop(model, None)
        attempt = request if model == request.model else request.replace(model=model)
        if problems or model != request.model:
            why = " ".join(problems.values()) or f"{request.model} failed a short while ago."
            announce(run, attempt, f"fallback: {why}", aloud=last is not None)
        try:
            response = cast(Response, await call_next(attempt))
        except ModelError as error:
            if error.kind not in kinds:
                raise
            if error.retryable or error.kind in ("authentication", "quota"):  # else only this request is at fault
                run.state.setdefault("failed_at", {})[model] = time()
            last, culprit = error, model
            problems[model] = f"{model} failed: {error}"
        else:
            run.state.get("failed_at", {}).pop(model, None)
            return response
    assert last  # the request's own model is never passed over
    for model, problem in problems.items():
        if model != culprit:
            last.add_note(problem)
    raise last
