"""The plugin: its options, and the order in which they decide."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Annotated, Any, Literal, Self, cast, get_args

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from seamline import (
    Agent,
    CallNext,
    ConfigError,
    Deny,
    Plugin,
    Request,
    Response,
    Run,
    Tool,
    ToolCall,
    hookimpl,
)
from seamline_routing import _ladder, _rules
from seamline_routing._catalog import FIND, USE, Catalog
from seamline_routing._fallback import announce, call_chain
from seamline_routing._functions import Function, invoke, load
from seamline_routing._needs import Needs
from seamline_routing._planning import ask_for_plan, call_planner, write_plan
from seamline_routing._policy import Step, follow
from seamline_routing._rules import ModelName, Rule

# An overflow is not among them: it must reach the kernel, so that compaction can act.
Failure = Literal["authentication", "quota", "rate_limit", "rejected", "transport", "protocol", "unsupported"]


class Routing(Plugin):
    """Choose the model and the tools for each step, and fall back when a model fails."""

    before = ("retry", "budget")

    fallbacks: tuple[ModelName, ...] = ()
    """Models to try, in order, when a call fails."""
    fallback_on: tuple[Failure, ...] = get_args(Failure)
    """The kinds of error that lead to the next model."""
    fallback_cooldown: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 300
    """For how many seconds a run tries a model last, once it has been down."""
    ladder: tuple[ModelName, ...] = ()
    """Ever stronger models, for a run that keeps failing."""
    escalate_after: PositiveInt = 2
    """Failed turns in a row for each rung."""
    rules: tuple[Rule, ...] = ()
    """The first that applies gives the model."""
    tier: Function | None = None
    """The cost tier that rules may name, or a function from the run to it."""
    planner: ModelName | None = None
    """The model that takes each run's first turn, to write a plan."""
    replan_every: Annotated[int, Field(ge=2)] | None = None
    """Turns from one plan to the next."""
    policy: Function | None = None
    """A function from a `Step` to a `Choice`, which has the last word on each turn."""
    policy_models: tuple[ModelName, ...] = ()
    """Further models that the policy may choose, so that their plugins are enabled."""
    max_tools: NonNegativeInt | None = None
    """With more tools than this, a session is offered the most relevant ones, and can search for the rest."""
    always_tools: tuple[str, ...] = ()
    """Tools that are always among those offered."""
    rank_tools: Function | None = None
    """A function from a query and the tools to the names of the relevant ones, best first."""
    compact_schemas: bool = False
    """Offer each tool with one sentence, and no notes on its parameters."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if isinstance(self.tier, str) and not self._tier_function:
            self._check_tier(self.tier)
        for number, rule in enumerate(self.rules, 1):
            if rule.max_tokens is not None and (rule.min_tokens or 0) > rule.max_tokens:
                raise ValueError(f"rule {number} can never apply: its min_tokens is over its max_tokens")
        if self.replan_every and not self.planner:
            raise ValueError("replan_every needs a planner")
        return self

    def _check_tier(self, tier: object) -> None:
        if tier not in (known := [rule.tier for rule in self.rules if rule.tier]):
            remedy = f"Choose from: {', '.join(dict.fromkeys(known))}." if known else "Add one that has it."
            raise ConfigError(f"Plugin routing: no rule has the tier {tier!r:.80}. {remedy}")

    @property
    def _tier_function(self) -> Function | None:
        return None if isinstance(self.tier, str) and ":" not in self.tier else self.tier

    @property
    def _models(self) -> list[str]:
        named = (*self.fallbacks, *self.ladder, *(rule.model for rule in self.rules), self.planner, *self.policy_models)
        return [model for model in dict.fromkeys(named) if model]

    @property
    def _catalog(self) -> Catalog | None:
        if self.max_tools is None and not self.compact_schemas:
            return None
        return Catalog(self.max_tools, self.always_tools, self.compact_schemas, self.rank_tools)

    @property
    def _chooses(self) -> bool:
        return bool(self.rules or self.ladder or self.planner or self.policy or self.fallbacks)

    def required(self) -> Iterable[str]:
        return list(dict.fromkeys(f"{model.partition(':')[0]}:" for model in self._models))

    @hookimpl
    async def lifespan(self, agent: Agent[Any], call_next: CallNext) -> None:
        """Find a misspelt fallback or a missing key now, and not in the outage that needs it."""
        for function in (self.policy, self.rank_tools, self._tier_function):
            if function is not None:
                load(function, agent.folder)
        providers = await agent.providers()
        for model in self._models:
            prefix, _, name = model.partition(":")
            if prefix not in providers:
                raise ConfigError(
                    f"Plugin routing: no plugin serves the prefix '{prefix}' of model '{model}'. "
                    "Write it as PREFIX:NAME, and install the plugin for that prefix."
                )
            providers[prefix].check(name)
        await call_next(None)

    @hookimpl(when=lambda self: self.planner or self._catalog)
    def tools(self) -> list[Tool[..., Any]]:
        return [*(self._catalog.tools() if self._catalog else ()), *([write_plan] if self.planner else ())]

    @hookimpl(trylast=True, when=lambda self: self._chooses or self._catalog)  # last, to judge what will be sent
    async def transform_context(self, run: Run, request: Request) -> Request:
        if catalog := self._catalog:
            request = await catalog.narrow(run, request)
        return await self._route(run, request) if self._chooses else request

    async def _route(self, run: Run, request: Request) -> Request:
        own = model = request.model
        reason, failures, rung = "the agent's model", 0, 0
        if self.ladder or self.policy:
            failures, rung = _ladder.review(run, len(self.ladder), self.escalate_after)
        if self.planner and (run.turns % self.replan_every if self.replan_every else run.turns) == 0:
            model, reason = self.planner, "the planner, to write a plan"
            request = await ask_for_plan(run, request, model)
        elif rung:
            model = self.ladder[rung - 1]
            reason = f"rung {rung} of the ladder, after {self.escalate_after} failed turn(s) in a row"
        elif self.rules:
            model, reason = await _rules.apply(run, self.rules, Needs.of(request), await self._tier(run), own)
        request, more = request.replace(model=model), dict[str, Any]()
        if self.policy:
            step = Step(run, request, run.turns + 1, reason, failures, Needs.of(request).tokens)
            if (given := await invoke(self.policy, run.agent.folder, step)) is not None:
                request, choice = follow(given, step)
                more = choice.model_dump(mode="json", include={"tool_choice", "tools"}, exclude_none=True)
                if choice.model:
                    reason = f"the policy: {choice.reason}" if choice.reason else "the policy"
                elif choice.reason:
                    reason += f"; the policy: {choice.reason}"
            run.state["allowed"] = more.get("tools")
        announce(run, request, reason, aloud=request.model != run.state.get("model", own), **more)
        run.state["model"] = request.model
        return request

    async def _tier(self, run: Run) -> str | None:
        tier: Any = self.tier
        if (function := self._tier_function) and (tier := await invoke(function, run.agent.folder, run)) is not None:
            self._check_tier(tier)
        return None if tier is None else str(tier)

    @hookimpl(when=lambda self: self.fallbacks or self.planner)
    async def wrap_model_call(self, run: Run, request: Request, call_next: CallNext) -> Response:
        if self.planner:
            call_next = partial(call_planner, call_next)
        if not self.fallbacks:
            return cast(Response, await call_next(request))
        return await call_chain(run, request, call_next, self.fallbacks, self.fallback_on, self.fallback_cooldown)

    @hookimpl(when=lambda self: self.policy)
    def before_tool_call(self, run: Run, call: ToolCall) -> Deny | None:
        """A step's list binds its own run. Gates see descendants too, whose tools are not the step's to name."""
        refusal = self._refusal(run, call) if run.owner is run else None
        return Deny(refusal) if refusal else None

    def _refusal(self, run: Run, call: ToolCall) -> str | None:
        allowed = run.state.get("allowed")
        if allowed is None or call.name in allowed:
            return None
        if call.name in (FIND, USE, write_plan.name) and run.agent.plugins.get(call.tool.plugin) is self:
            return None  # they have no effects, and what use_tool calls comes here too
        remedy = f"Use one of: {', '.join(allowed[:50])}." if allowed else "Answer without tools."
        return f"'{call.name}' is not allowed in this step. {remedy}"
