"""The plugin: it gives each attachment its form, and tries smaller forms when the model refuses the request."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

from pydantic import Field

from seamline import CallNext, Deny, File, ModelError, ModelInfo, Plugin, Request, Response, Run, hookimpl
from seamline_attachments._forms import REPEAT, Form, form_of
from seamline_attachments._places import Place, find, with_parts
from seamline_attachments._reading import text_to_check
from seamline_attachments._recovery import PROBE, Recovery, Rulings

MAX_ATTEMPTS = 60


class Attachments(Plugin):
    """Get files and images to any model in a form that it takes, and set aside those that it refuses."""

    before = ("retry", "budget")
    after = ("routing",)

    max_chars: int = Field(default=2_000_000, ge=1_000)
    """The most text of one file that a model gets."""

    @hookimpl(inherit=True)
    async def file_text(self, file: File) -> str | Deny:
        return await text_to_check(file)

    @hookimpl(inherit=True)
    async def wrap_model_call(self, run: Run, request: Request, call_next: CallNext) -> Response:
        places = find(request)
        if not places or run.replaying or _is_probe(request) or _has_its_own(run):
            return cast(Response, await call_next())
        try:
            info = await run.model_info(request.model)
        except ModelError:  # the call itself will meet the same trouble, with retries
            info = ModelInfo()
        return await self._call(run, request, call_next, places, info)

    async def _call(
        self, run: Run, request: Request, call_next: CallNext, places: Sequence[Place], info: ModelInfo
    ) -> Response:
        """Rulings are kept only once a request has succeeded with them, which shows that they were the remedy."""
        state_key = f"rulings {request.model}"
        known: Rulings = run.session_state.get(state_key, {})
        learnt: Rulings = {}
        refusals: list[ModelError] = []
        recovery = Recovery(run, request)
        while True:
            rulings = known | learnt
            forms = {}
            for place in places:
                ruling = rulings.get(place.key, {})
                forms[place] = REPEAT if place.is_repeat else await form_of(place.part, info, ruling, self.max_chars)
            try:
                response: Response = await call_next(with_parts(request, {p: form.part for p, form in forms.items()}))
                break
            except ModelError as error:
                refusals.append(error)
                more = await recovery.step(error, forms) if len(refusals) < MAX_ATTEMPTS else {}
                if not more:
                    raise
                learnt |= more
        if learnt:
            run.session_state[state_key] = run.session_state.get(state_key, {}) | learnt
        if request.purpose == "turn":
            _tell_user(run, forms, learnt, refusals)
        return response


def _is_probe(request: Request) -> bool:
    return request.purpose != "turn" and request.messages[-1].text == PROBE


def _has_its_own(run: Run) -> bool:
    """Whether this is an ancestor's hook, in a child that has one too. The child's runs inside the child's routing."""
    return run.owner is not run and bool(run.agent.wiring.with_role("attachments"))


def _tell_user(run: Run, forms: Mapping[Place, Form], learnt: Rulings, refusals: Sequence[ModelError]) -> None:
    """Once for each attachment: when the model first meets it, or when its form changes."""
    for place, form in forms.items():
        if place.key in learnt and form.notice:
            text = f"{form.notice} The error was: {refusals[0]}"
        elif place.is_new and form.notice:
            text = form.notice
        else:
            continue
        run.record("attachment", {"text": text})
        run.emit("attachment", {"text": text})
