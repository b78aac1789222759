"""What to change after a refusal. Servers seldom say which attachment they mean, so it is found by elimination."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from uuid import uuid4

from seamline import File, ModelError, Request, Run, Settings
from seamline_attachments._forms import Form, Ruling, text_tokens
from seamline_attachments._places import Place
from seamline_attachments._reading import read

PROBE = "Reply with OK."
MAX_PROBES = 40
_SHORTEST_TEXT = 1_000
_REFUSED = "the model's server refused it"
_TOO_MUCH = "the request held more attachments than the model's server takes"
_TOO_LONG = "it does not fit the model's window"

Rulings = dict[str, Ruling]


def is_refusal(error: ModelError) -> bool:
    """Whether something in the request may be the cause. A 404 or a 405 is about the address or the model's name."""
    if error.status == 413 or error.kind == "overflow":
        return True
    return error.kind in ("rejected", "unsupported") and not error.retryable and error.status not in (404, 405)


def _is_breakdown(error: ModelError) -> bool:
    """It looks like an outage. But some servers answer a bad file with a 500, or hang up on a large one."""
    return error.kind in ("transport", "protocol")


class Recovery:
    """The search for one request. Each step gives more rulings to try, or none when it has run out."""

    _error: ModelError  # the latest

    def __init__(self, run: Run, request: Request) -> None:
        self._run = run
        self._request = request
        self._probes = 0
        self._has_probed = False
        self._tried_alone: set[Place] = set()

    async def step(self, error: ModelError, forms: Mapping[Place, Form]) -> Rulings:
        self._error = error
        whole = {place: form for place, form in forms.items() if form.part is place.part}
        sent = {place: form for place, form in forms.items() if place in whole or form.chars}
        if not is_refusal(error):
            return await self._after_breakdown([place for place in whole if place.is_new], error, forms)
        if error.status == 413:
            return await _lessened(_heaviest(sent, _bytes), forms, _TOO_MUCH)
        if error.kind == "overflow":
            return await _lessened(self._too_long(sent), forms, _TOO_LONG)
        # An old one may be the cause too: in a conversation that was handed over, it may have been set aside before.
        for is_new in (True, False):
            suspects = [place for place in whole if place.is_new == is_new and place not in self._tried_alone]
            self._tried_alone.update(suspects)
            refused = suspects if len(whole) == 1 else await self._refused_alone(suspects)
            if refused:
                return await _lessened(refused, forms, _REFUSED)
        # Each is taken alone, so they are too many together.
        return await _lessened(_heaviest(whole, lambda form: 1), forms, _TOO_MUCH)

    async def _after_breakdown(self, new: Sequence[Place], error: ModelError, forms: Mapping[Place, Form]) -> Rulings:
        """Attachments are suspected only when a second request with them breaks down, so an outage costs no more."""
        if not new or self._has_probed or not _is_breakdown(error):
            return {}
        self._has_probed = True
        state = self._run.session_state
        earlier, state["broke_down_with"] = state.get("broke_down_with"), [self._request.model, new[0].key]
        if earlier != state["broke_down_with"]:
            return {}
        return await _lessened(await self._refused_alone(new), forms, _REFUSED)

    def _too_long(self, sent: Mapping[Place, Form]) -> list[Place]:
        if not self._run.agent.wiring.hooks("compact"):
            return _heaviest(sent, _tokens)
        # A compaction can remove what is old, but not from the message that is being answered. It needs help only
        # where the other attachments are most of the request.
        new = {place: form for place, form in sent.items() if place.is_new or place.is_awaiting_answer}
        text = sum(text_tokens(message.text) for message in self._request.messages)
        old = sum(form.tokens for place, form in sent.items() if place not in new)
        if sum(map(_tokens, new.values())) <= text + old:
            return []
        return _heaviest(new, _tokens)

    async def _refused_alone(self, places: Sequence[Place]) -> list[Place]:
        """Those that the server refuses with nothing else in the request, found by halving."""
        if not places or await self._takes(places):
            return []
        if len(places) == 1 or self._probes >= MAX_PROBES:
            return list(places)
        middle = len(places) // 2
        return [*await self._refused_alone(places[:middle]), *await self._refused_alone(places[middle:])]

    async def _takes(self, places: Sequence[Place]) -> bool:
        self._probes += 1
        try:
            if await self._probe(places):
                return True
        except ModelError as error:
            if is_refusal(error):
                return False
            if not _is_breakdown(error):
                raise
        if not await self._probe([]):  # which fails too, if the server is really down
            raise self._error
        return False

    async def _probe(self, places: Sequence[Place]) -> bool:
        """Whether the model itself answers. A fallback's answer says that it did not."""
        key = f"probe {uuid4().hex}"  # an earlier answer says nothing about the server now
        prompt = [*(place.part for place in places), PROBE]
        reply = await self._run.call_model(key, prompt, model=self._request.model, settings=Settings(max_tokens=16))
        return reply.message.model == self._request.model


def _bytes(form: Form) -> int:
    return form.chars or len(getattr(form.part, "data", ""))


def _tokens(form: Form) -> int:
    return form.tokens


def _heaviest(forms: Mapping[Place, Form], weigh: Callable[[Form], int]) -> list[Place]:
    """What to give up next: one that outweighs all the others, else the older half of the old, else some new ones."""
    weights = {place: weigh(form) for place, form in forms.items()}
    by_weight = sorted(weights, key=lambda place: -weights[place])
    if not by_weight or 2 * weights[by_weight[0]] > sum(weights.values()):
        return by_weight[:1]
    # Half at once leaves room for the next turns, each of which would otherwise cost the prompt cache again.
    old = [place for place in weights if not place.is_new]
    if old:
        return old[: (len(old) + 1) // 2]
    return by_weight[: max(len(by_weight) // 12, 1)]


async def _lessened(places: Sequence[Place], forms: Mapping[Place, Form], reason: str) -> Rulings:
    """The next smaller form of each: a document's text, then half of that text, and at last a note."""
    rulings: Rulings = {}
    for place in places:
        chars = forms[place].chars // 2
        if forms[place].part is place.part and isinstance(place.part, File):
            chars = len((await read(place.part)).text)
        elif chars < _SHORTEST_TEXT:
            chars = 0
        rulings[place.key] = {"chars": chars} if chars else {"aside": reason}
    return rulings
