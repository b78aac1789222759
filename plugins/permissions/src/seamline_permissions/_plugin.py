"""The plugin: its options, and the order in which they decide."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, cast

from seamline import Ask, CallNext, Deny, Plugin, Question, Run, ToolCall, ToolResult, hookimpl
from seamline_permissions import _grants as grants
from seamline_permissions._conditions import matches
from seamline_permissions._rules import Effect, Effects, Name, Rule, Rules, applies, listed, verify, verify_effects

Mode = Literal["default", "accept_edits", "plan", "bypass"]

_FREE = {"default": {"read"}, "accept_edits": {"read", "write"}, "plan": {"read"}}
_DOES = {
    "write": "writes",
    "execute": "runs programs",
    "network": "uses the network",
    "unknown": "has undeclared effects",
}


class Permissions(Plugin):
    """Allow, ask about or deny each tool call, by its tool's effects and by rules."""

    mode: Mode = "default"
    allow: Rules = ()
    ask: Rules = ()
    deny: Rules = ()
    only: Sequence[Name] | None = None
    effects: dict[Name, Sequence[Effect] | Effects] = {}
    remember: Literal["tool", "call", "never"] = "tool"
    unattended: Literal["pause", "deny", "allow", "allow_all"] = "pause"

    def _rules(self, kind: str) -> Sequence[Rule]:
        return cast("Sequence[Rule]", getattr(self, kind))

    def _verify(self, run: Run) -> None:
        for kind in ("deny", "ask", "allow"):
            for rule in self._rules(kind):
                verify(kind, rule, run.owner.tools, run.owner.agent.folder)
        for name, given in self.effects.items():
            verify_effects(name, given, run.owner.tools)

    @hookimpl(when=lambda self: self.deny or self.ask or self.allow or self.effects)
    def transform_context(self, run: Run) -> None:
        """The first moment at which the tools are known, and before the first request."""
        if not run.turns:
            self._verify(run)

    @hookimpl
    async def before_tool_call(self, run: Run, call: ToolCall) -> Deny | Ask | None:
        self._verify(run)  # again, since a run may have no model, or be resumed with other rules
        grants.collect(run)
        effects, folder = self._effects(call), run.owner.agent.folder
        beyond = sorted(effects - _FREE.get(self.mode, effects))
        does = f"{call.name} {' and '.join(_DOES[effect] for effect in beyond)}"
        if denials := await self._objections("deny", call, folder):
            return Deny(denials[0][1])
        if self.only is not None and not any(matches(call.name, name) for name in self.only):
            return Deny(f"{call.name} is not among the allowed tools: {', '.join(self.only) or 'there are none'}")
        if beyond and self.mode == "plan":
            return Deny(f"{does}, and plan mode only reads. Describe what you would do instead")
        if asks := await self._objections("ask", call, folder):
            reason = "; ".join(dict.fromkeys(reason for _, reason in asks))
        elif beyond and not await self._allowed(call, folder, commands=bool(effects & {"execute", "unknown"})):
            reason = does
        else:
            return None
        scope = "call" if self.remember == "tool" and "execute" in effects else self.remember
        return grants.ask(run, call, reason, [rule for rule, _ in asks], scope)

    def _effects(self, call: ToolCall) -> set[str]:
        """`effects` speaks for a tool by its exact name. A wildcard only fills in for tools that declare nothing."""
        if (declared := self.effects.get(call.name, call.tool.effects)) is not None:
            return set(listed(declared))
        given = [listed(effects) for name, effects in self.effects.items() if matches(call.name, name)]
        return {effect for effects in given for effect in effects} if given else {"unknown"}

    async def _objections(self, kind: str, call: ToolCall, folder: Path) -> list[tuple[Rule, str]]:
        found = []
        for rule in self._rules(kind):
            if (outcome := await applies(rule, call, folder, allowing=False, commands=False)) is not False:
                reason = rule.reason or f"a rule {'forbids' if kind == 'deny' else 'asks about'} " + (
                    f"this call of {call.name}" if rule.arguments or rule.when else call.name
                )
                unclear = f" (it cannot judge {', '.join(rule.arguments)}: a value is missing or of another type)"
                found.append((rule, reason if outcome else reason + unclear))
        return found

    async def _allowed(self, call: ToolCall, folder: Path, commands: bool) -> bool:
        for rule in self._rules("allow"):
            if await applies(rule, call, folder, allowing=True, commands=commands):
                return True
        return False

    @hookimpl(inherit=True, when=lambda self: self.remember != "never")
    async def wrap_tool_call(self, run: Run, call_next: CallNext) -> ToolResult:
        grants.collect(run)
        result: ToolResult = await call_next()
        return result

    @hookimpl(optional=True)
    def chat_modes(self) -> Any:
        from seamline_permissions._chat import modes  # only a front end needs it

        return modes(self.mode)

    @hookimpl(optional=True, when=lambda self: self.remember != "never")
    def chat_panels(self) -> list[Any]:
        from seamline_permissions._chat import grants_panel

        return [grants_panel(self)]

    @hookimpl(inherit=True, trylast=True, when=lambda self: self.unattended != "pause")
    def answer(self, run: Run, question: Question) -> bool | Deny | None:
        if run.attended:
            return None
        if self.unattended == "deny":
            return Deny(f"nobody is there to answer ({question.reason})")
        if self.unattended == "allow":
            return grants.is_ours(run, question) or None
        # Not the kernel's "run it again?", which could repeat an effect, nor a question about text.
        return question.about == "call" or None
