"""What has been asked, in each run's state, and what is always allowed, in the session of the plugin's owner."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence

from seamline import Ask, Question, Run, ToolCall
from seamline_permissions._rules import Rule

_SAME_ARGUMENTS = "{} with exactly these arguments"


def ask(run: Run, call: ToolCall, reason: str, rules: Sequence[Rule], scope: str) -> Ask | None:
    """The question, unless it was granted. A grant holds for one declaration and for the rules that asked."""
    asking = [
        [rule.tool, repr(rule.arguments), getattr(rule.when, "__qualname__", None) or _path(rule)] for rule in rules
    ]
    # Stored grants were made when a declaration had no `external`.
    declaration = {name: value for name, value in vars(call.tool).items() if value or name != "external"}
    granted = [declaration, asking, reason, call.arguments if scope == "call" else None]
    key = hashlib.sha256(json.dumps(granted, sort_keys=True).encode()).hexdigest()[:32]
    if scope != "never" and key in run.owner.session_state:
        return None
    some = "such call" if rules else "call"
    offers = {"tool": f"every {some} of {call.name}", "call": _SAME_ARGUMENTS.format(call.name)}
    offer = offers.get(scope, "")
    run.state[call.id] = {"key": key, "reason": reason, "offer": offer}
    return Ask(reason, offer=offer)


def _path(rule: Rule) -> str:
    return rule.when if isinstance(rule.when, str) else type(rule.when).__qualname__


def collect(run: Run) -> None:
    """Take up the answers given so far. The gate does so too, since a turn's calls are all gated before any runs."""
    for call_id, asked in list(run.state.items()):
        for question, answer in run.answers(call_id):
            if asked["reason"] in question.reason:
                run.state.pop(call_id, None)
                if answer.always and asked["offer"] and asked["offer"] in question.offer:
                    run.owner.session_state[asked["key"]] = _label(asked["offer"], question)


def _label(offer: str, question: Question) -> str:
    """What a list of grants shows. The offer alone does not say which arguments it was for."""
    if offer != _SAME_ARGUMENTS.format(question.tool):
        return offer
    return f"{question.tool} {json.dumps(question.arguments, ensure_ascii=False):.200}"


def is_ours(run: Run, question: Question) -> bool:
    """Whether this plugin, and nobody else, is asking."""
    asked = run.state.get(question.subject)
    return asked is not None and len(question.asked_by) == 1 and question.reason == asked["reason"]
