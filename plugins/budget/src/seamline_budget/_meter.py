"""A model call under every budget that applies to it: reserve, send, price and charge."""

from __future__ import annotations

import math
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import NoReturn

import anyio

from seamline import CallNext, ConfigError, Embeddings, ModelError, Request, Response, Run, Stopped, Usage
from seamline.events import ArgumentsDelta, ReasoningDelta, TextDelta, UsageCounted
from seamline_budget import _prices as prices
from seamline_budget._account import NO_ROOM, Account, log
from seamline_budget._ledger import Charge, Grant, Reservation, Scope
from seamline_budget._worst_case import SAFE_OUTPUT_TOKENS, WorstCase, has_audio, message_size, remember, worst_case

BYTES_PER_TOKEN = 8  # hardly any text has more, so a count below that has missed some of it
_ENCLOSING: ContextVar[Meter | None] = ContextVar("seamline_budget_enclosing", default=None)


def _today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())


class Meter:
    """`accounts` has the outermost first. Its prices win, and its ledger is used."""

    def __init__(self, run: Run, accounts: Sequence[Account], book: prices.PriceBook) -> None:
        self.run, self.accounts, self.top = run, accounts, accounts[0]
        self.book = book
        self.strict = [account for account in accounts if account.limits.on_dollars]
        self.records = not run.replaying and any(account.budget.ledger for account in accounts)
        self.id, self.day, self.usd = "", _today(), 0.0
        self.changes_total = False  # whether the ledger's sum of dollars is wrong until this call is written
        self.streamed = 0  # bytes of the attempt under way
        self.handling = sys.exception()  # if this call is made in an `except` block
        self.request: Request | None = None
        self.case: WorstCase | None = None
        self.in_advance: Charge | None = None  # what the ledger has been charged until the request ends
        self.allowed = math.inf
        self.tightest: Account | None = None
        self.reservation: Reservation | None = None
        self.grant: Grant | None = None
        self.limiters: dict[Scope, tuple[float, Account]] = {}

    async def call(self, request: Request, call_next: CallNext) -> Response:
        for account in self.accounts:
            account.check(self.run)
            if request.purpose != "turn":
                account.count_side_call(self.run, request.purpose)
        self.request = request
        await self.book.load(request.model)
        try:
            if any(account.limits.on_model_calls for account in self.accounts):
                return await self._within_time(request, call_next)
            return await self._send(request, call_next)
        finally:
            for account in self.accounts:
                account.release(self.id)
            if self.in_advance:
                refund = Usage(cost_usd=-(self.in_advance.usage.cost_usd or 0))
                self.top.charges.append(self.in_advance._replace(usage=refund))
            if self.reservation:
                self.top.releases.append(self.id)
            if self.reservation or (self.changes_total and not self.top.write_failed):  # the rest can wait
                await self.top.write()
            self.accounts[-1].replied[self.run.id] = time.monotonic()

    async def embed(self, model: str, call_next: CallNext) -> Embeddings:
        """Embeddings cost little, so they reserve nothing. They count against the limits once they are made."""
        await self.book.load(model)
        answer: Embeddings = await call_next()
        usage = answer.usage
        if usage.is_unpriced:
            usage = usage.replace(cost_usd=self._price(model, usage))
        self._charge(model, usage)
        if self.changes_total and not self.top.write_failed:
            await self.top.write()
        return answer.replace(usage=usage)

    async def _within_time(self, request: Request, call_next: CallNext) -> Response:
        first = min(self.accounts, key=lambda account: account.seconds_left(self.run))
        reserves = self.strict or any(account.limits.max_tokens is not None for account in self.accounts)
        with anyio.move_on_after(first.seconds_left(self.run)) as timer:
            response = await (self._within_limits if reserves else self._send)(request, call_next)
        if timer.cancelled_caught:
            first.seconds_left(self.run)
            first.out_of_time()
        return response

    async def _within_limits(self, request: Request, call_next: CallNext) -> Response:
        tariff = self.book.tariff(request.model) if self.strict else None
        if self.strict and tariff is None:
            raise ConfigError(prices.unknown(request.model))
        if tariff:
            prices.require_prices(tariff, request.model, request.settings.hosted_tools, has_audio(request))
        case = self.case = await worst_case(self.run, request, tariff)
        self.id = os.urandom(12).hex()
        # A side call by a wrapper inside an enclosing call must not wait for that call's reservation.
        outer = _ENCLOSING.get()
        nested = outer is not None and outer.id in self.top.holds
        await self._hold_in_runs(case, nested)
        if case.most and not self.run.replaying:
            await self._hold_in_ledger(case, nested and outer is not None and outer.reservation is not None)
        case = self.case = case.with_uses_within(self.allowed)
        request = self._with_capped_uses(case, request)
        token = _ENCLOSING.set(self)
        try:
            await self._count_in_advance(case, request.model)
            response = await self._send_within(case, request, call_next)
        finally:
            _ENCLOSING.reset(token)
            self._note_ending()
        for account in self._run_limiters():
            if account.owner.id != self.run.id:  # an ancestor's state is not stored with this run's
                await account.owner.commit()
        if response.message.model == request.model:
            remember(self.run, request, response.usage)
        return response

    def _with_capped_uses(self, case: WorstCase, request: Request) -> Request:
        if case.uncapped_tools and request.model not in self.top.uncapped_models:
            self.top.uncapped_models.add(request.model)
            text = (
                f"{request.model} takes no cap on its uses of {' and '.join(case.uncapped_tools)}. "
                f"${case.input_usd:.2f} is reserved for each request, and one that uses more may pass the limit."
            )
            self.run.record("uncapped", {"model": request.model, "text": text})
            self.run.emit("uncapped", {"model": request.model, "text": text})
        if case.hosted_uses is None or case.uncapped_tools == request.settings.hosted_tools:
            return request
        return request.replace(settings=request.settings.replace(max_hosted_uses=case.hosted_uses))

    def _run_limiters(self) -> list[Account]:
        """The accounts that limit what a run spends, and so must know of a request that it loses in a crash."""
        if self.run.replaying or not self.case:
            return []
        return [
            account
            for account in self.accounts
            if account.limits.max_tokens is not None or (account.limits.max_usd is not None and self.case.most)
        ]

    async def _count_in_advance(self, case: WorstCase, model: str) -> None:
        """Store an estimate before the request leaves. It is taken back at its end, so only a crash lets it stand."""
        tokens, usd = case.estimate
        usd = round(min(usd, self.allowed), 9)
        for position, account in enumerate(self._run_limiters()):
            account.note_request(self.id, tokens, usd, model if position == 0 else "")
            await account.owner.commit()
        if self.reservation:
            top = self.top
            self.in_advance = Charge(self.run.tenant, top.session_id, self.day, model, Usage(cost_usd=usd), 0, top.user)
            top.charges.append(self.in_advance)
            await top.write(must=True)

    def _note_ending(self) -> None:
        for account in self.accounts:
            account.forget_request(self.id)

    async def _send_within(self, case: WorstCase, request: Request, call_next: CallNext) -> Response:
        """Leave the model its own output limit while the money covers that, and else lower it."""
        send = self._send_renewing if self.reservation else self._send
        affordable = case.output_within(self.allowed)
        if affordable >= case.output_tokens:
            return await send(request, call_next)

        async def lowered_to(limit: int, why: str) -> Response:
            response = await send(request.replace(settings=request.settings.replace(max_tokens=limit)), call_next)
            # A reply that is cut well short of our limit has met the model's own.
            if response.finish == "length" and not 0 < response.usage.output_tokens < limit * 0.9:
                self._out_of_dollars(why)
            return response

        if case.limit_is_known or affordable <= SAFE_OUTPUT_TOKENS:
            return await lowered_to(affordable, NO_ROOM)
        # The money may cover more than the model can write, and some servers refuse such a limit.
        if request.model not in self.top.limit_refusers:
            try:
                return await lowered_to(affordable, NO_ROOM)
            except ModelError as error:
                if error.kind not in ("rejected", "overflow") or self.usd:
                    raise
        why = (
            f"the reply was held to {SAFE_OUTPUT_TOKENS:,} tokens, since the output limit of {request.model} is "
            "unknown. Give it as the setting max_tokens"
        )
        response = await lowered_to(SAFE_OUTPUT_TOKENS, why)
        self.top.limit_refusers.add(request.model)
        return response

    async def _hold_in_runs(self, case: WorstCase, nested: bool) -> None:
        """Wait until the request fits beside those that are under way, whatever they turn out to use."""
        while True:
            for account in self.accounts:
                account.check(self.run)
            self.allowed, self.tightest = case.most, None
            for account in self.accounts:
                if (limit := account.limits.max_usd) is not None and case.most:
                    if (left := limit - account.usd) < case.least:
                        account.out_of_dollars()
                    if left < self.allowed:
                        self.allowed, self.tightest = left, account
            if nested or (busy := next(filter(self._crowded, self.accounts), None)) is None:
                break
            busy.released = busy.released or anyio.Event()
            await busy.released.wait()
        for account in self.accounts:
            account.holds[self.id] = (case.tokens, self.allowed)

    def _crowded(self, account: Account) -> bool:
        if not account.holds:
            return False
        limits, (tokens, usd) = account.limits, map(sum, zip(*account.holds.values(), strict=True))
        if limits.max_tokens is not None and account.tokens + tokens >= limits.max_tokens:
            return True
        return bool(limits.max_usd is not None and self.allowed and account.usd + usd + self.allowed > limits.max_usd)

    async def _hold_in_ledger(self, case: WorstCase, nested: bool) -> None:
        for account in self.accounts:
            for scope, limit in account.limits.in_ledger.items():
                if scope not in self.limiters or limit < self.limiters[scope][0]:
                    self.limiters[scope] = limit, account
        if not self.limiters:
            return
        await self.top.write(must=True)
        ledger, pause = await self.top.ledger(), 0.02
        limits = {scope: limit for scope, (limit, _) in self.limiters.items()}
        place, seconds = (self.run.tenant, self.top.session_id), self.top.budget.reservation_seconds
        while True:
            self.day = _today()
            self.reservation = Reservation(
                self.id, *place, self.day, case.least, self.allowed, limits, seconds, self.top.user
            )
            grant = self.grant = await ledger.reserve(self.reservation)
            if grant.status == "granted":
                break
            self.reservation = None
            if grant.status == "refused":
                self.tightest = None
                self._out_of_dollars()
            if nested:
                return
            if pause == 0.02:
                self.run.emit("waiting", {"reason": "other requests have reserved what is left"})
            await anyio.sleep(pause)
            pause = min(pause * 1.5, 1)
        if grant.usd < self.allowed:
            self.allowed, self.tightest = grant.usd, None

    def _out_of_dollars(self, why: str = NO_ROOM) -> NoReturn:
        if self.tightest:
            self.tightest.out_of_dollars(why)
        assert self.grant
        scope = self.grant.scope
        _, account = self.limiters[scope]
        account.stop_at(f"max_{scope}_usd", f"${self.grant.spent + self.usd:.4f} is spent, and {why}")

    async def _send_renewing(self, request: Request, call_next: CallNext) -> Response:
        async def renew(reservation: Reservation) -> None:
            while True:
                await anyio.sleep(reservation.seconds / 3)
                try:
                    await (await self.top.ledger()).renew(reservation, self.allowed)
                except Exception as error:
                    log.warning("A reservation could not be renewed. %s", error)

        assert self.reservation
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(renew, self.reservation)
            try:
                return await self._send(request, call_next)
            except anyio.get_cancelled_exc_class():
                raise
            except BaseException as error:  # raised below, since wrappers do not expect an exception group
                failure = error
            finally:
                tasks.cancel_scope.cancel()
        raise failure

    async def _send(self, request: Request, call_next: CallNext) -> Response:
        response: Response = await call_next(request, on_delta=self._watch, price=self._price)
        if response.usage.is_unpriced:
            output_tokens = response.usage.output_tokens or message_size(response.message)
            self._charge_estimate(response.message.model, output_tokens)
        return response

    def _failed(self) -> bool:
        """Whether the attempt that is being priced or counted has raised."""
        return sys.exception() is not self.handling

    def _price(self, model: str, usage: Usage) -> float | None:
        tariff = self.book.tariff(model)
        if usage.total_tokens or usage.web_searches or usage.code_executions:
            return tariff(usage) if tariff and not self._hides_audio(tariff, usage) else None
        # The server reported nothing. That is free only if it also made nothing, as when it refused the request.
        if tariff is prices.free or (self._failed() and not self.streamed):
            return 0.0
        return None

    def _hides_audio(self, tariff: prices.Tariff, usage: Usage) -> bool:
        """Whether the server has counted audio as text, although the two have different prices."""
        if tariff is prices.free or usage.audio_input_tokens or not (self.request and has_audio(self.request)):
            return False
        return tariff(usage.replace(audio_input_tokens=usage.input_tokens)) not in (None, tariff(usage))

    def _watch(self, event: TextDelta | ReasoningDelta | ArgumentsDelta | UsageCounted) -> None:
        """Sees every attempt, also those that a child's own wrappers make inside this call."""
        if not isinstance(event, UsageCounted):
            self.streamed += len(event.text.encode(errors="replace"))
            return
        self._charge(event.model, event.usage)
        if self._failed():
            self._charge_unreported(event.model, event.usage)
        else:
            self._note_ending()  # now, so that it is stored together with the usage
        self.streamed = 0
        with suppress(Stopped):  # the stop holds, and the reply that was paid for is kept
            problem = self._missing_price(event.model, event.usage) if self.strict else None
            if problem:
                self.strict[0].owner.stop(problem)
            elif self.case and isinstance(sys.exception(), ModelError) and self._failed():
                self._check_next_attempt()

    def _missing_price(self, model: str, usage: Usage) -> str | None:
        if not usage.is_unpriced:
            return None
        tariff = self.book.tariff(model)
        return prices.unpriced_part(tariff, model, usage) if tariff else prices.unknown(model)

    def _check_next_attempt(self) -> None:
        """After a failure a child's own wrapper may try again, and no hook of ours would come first."""
        if self.accounts[-1].owner.id == self.run.id:
            return
        for account in self.accounts:
            account.check(self.run)
            if self.usd and (limit := account.limits.max_usd) is not None:
                others = sum(usd for key, (_, usd) in account.holds.items() if key != self.id)
                if account.usd + others + self.allowed > limit:
                    account.out_of_dollars()
        if self.usd and self.grant and self.grant.spent + self.usd + self.allowed > self.limiters[self.grant.scope][0]:
            self.tightest = None
            self._out_of_dollars()

    def _charge_unreported(self, model: str, usage: Usage) -> None:
        """What a failed attempt may have cost beyond the server's last count."""
        is_cancelled = not isinstance(sys.exception(), Exception)
        if usage.is_unpriced or (is_cancelled and not usage.total_tokens):
            self._charge_estimate(model, self.streamed)
        elif self.streamed // BYTES_PER_TOKEN > usage.output_tokens:  # most servers count output only at its end
            self._charge_estimate(model, self.streamed - usage.output_tokens, counted_usd=usage.cost_usd or 0)

    def _charge_estimate(self, model: str, output_tokens: int, counted_usd: float = 0) -> None:
        """A reply with no usage has an unknown cost. So that a limit still holds, the most it can be counts."""
        if not (self.strict and self.case and self.request):
            return
        tariff = self.book.tariff(model)
        if tariff is None:
            return
        if self.request.settings.hosted_tools or has_audio(self.request):
            usd = self.case.input_usd + output_tokens * self.case.usd_per_output_token
            usd = max(usd - counted_usd, 0)
        else:
            usd = tariff(Usage(0 if counted_usd else self.case.input_tokens, output_tokens)) or 0
        for account in self.accounts:
            account.add_estimate(0, usd)
        self._charge(model, Usage(cost_usd=usd))

    def _charge(self, model: str, usage: Usage) -> None:
        top = self.top
        if usage.cost_usd:
            self.usd += usage.cost_usd
            self.changes_total = True
        elif usage.is_unpriced and model not in top.unpriced_models:
            top.unpriced_models.add(model)
            self.changes_total = True
        if not self.records:
            return
        known = usage.replace(cost_usd=usage.cost_usd or 0.0)
        charge = Charge(self.run.tenant, top.session_id, self.day, model, known, int(usage.is_unpriced), top.user)
        if top.charges and top.charges[-1][:4] == charge[:4]:
            last = top.charges.pop()
            charge = charge._replace(usage=last.usage + known, unpriced=last.unpriced + charge.unpriced)
        top.charges.append(charge)
