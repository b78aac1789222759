"""Explanations of a stored run with its descendants, as plain JSON values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from seamline import ConfigError, Usage
from seamline.journal import Journal, Letter
from seamline_audit._explain.account import Account, copied
from seamline_audit._explain.calls import Data
from seamline_audit._explain.requests import itemise
from seamline_sessions import Ambiguous, NotFound, Sessions

MAX_LISTED = 10


async def explain_run(journal: Journal, run: str, *, tenant: str = "") -> dict[str, Any]:
    """How a run ended, with the `turns`, `calls`, `events` and `children` of it and all its descendants.

    The id may be shortened. Sorting the items of the first three by `order` gives the timeline.
    """
    return (await _Family.read(journal, run, tenant)).explanation


async def explain_call(journal: Journal, run: str, call: str, *, tenant: str = "") -> dict[str, Any]:
    """One call of a run or its descendants, by its id, the start of that, or its tool's name if it was called once.

    `calls` and `children` are what it started, at any depth.
    """
    whole = await explain_run(journal, run, tenant=tenant)
    found = _choose(whole, call)
    runs, keys = set[str](), {(found["run_id"], found["id"])}
    calls = []
    for item in sorted([*whole["calls"], *whole["events"]], key=lambda item: item["order"]):
        if item["run_id"] in runs or (item["run_id"], item.get("call_id")) in keys:
            if item["kind"] == "child":
                runs.add(item["child"])
            elif item["kind"] == "call":
                keys.add((item["run_id"], item["id"]))
                calls.append(item)
    return {**found, "calls": calls, "children": [child for child in whole["children"] if child["run_id"] in runs]}


async def explain_turn(journal: Journal, run: str, turn: int, *, tenant: str = "") -> dict[str, Any]:
    """One of the run's own turns, counted from 1, with the `parts` of its request."""
    family = await _Family.read(journal, run, tenant)
    top = family.accounts[0]
    if not 1 <= turn <= len(top.turns):
        has = f"Its turns are 1 to {len(top.turns):,}." if top.turns else "It has none of its own."
        others = [f"{a.run_id} ({' > '.join(a.path)})" for a in family.accounts[1:] if a.turns]
        hint = f" For a child's, name the child: {_some(others)}." if others else ""
        raise NotFound(f"Run {top.run_id} has no turn {turn}. {has}{hint}")
    return {**top.turns[turn - 1], **itemise(top.sent[turn - 1], top.turns[turn - 1])}


def _some(names: list[str]) -> str:
    return ", ".join(names[:MAX_LISTED]) + (f" and {len(names) - MAX_LISTED:,} more" if names[MAX_LISTED:] else "")


def _choose(whole: Data, name: str) -> Data:
    if not name:
        raise ConfigError("A call's id cannot be empty. Leave it out to see every call.")
    calls: list[Data] = whole["calls"]
    found = (
        [call for call in calls if call["id"] == name]
        or [call for call in calls if call["tool"] == name]
        or [call for call in calls if call["id"].startswith(name)]
    )
    started = {(call["run_id"], call["id"]) for call in found}  # a nested call's id begins with its caller's
    found = [call for call in found if call["tool"] == name or (call["run_id"], call["call_id"]) not in started]
    if len(found) == 1:
        return found[0]
    listed = _some([f"{call['id']} ({' > '.join([*call['path'], call['tool']])})" for call in found or calls])
    if found:
        message = f"'{name:.80}' could mean several calls: {listed}. Give an id, and a child's run id for its calls."
        raise Ambiguous(message, [call["id"] for call in found])
    remedy = f"Its calls are: {listed}." if calls else "It made none."
    raise NotFound(f"Run {whole['run_id']} has no call '{name:.80}'. {remedy}")


def _total(usages: Iterable[Data]) -> Data:
    return dict(vars(sum((Usage(**usage) for usage in usages), Usage())))


class _Family:
    def __init__(self, journal: Journal, tenant: str, letters: Mapping[str, Letter]) -> None:
        self.journal, self.tenant, self.letters = journal, tenant, letters
        self.accounts: list[Account] = []
        self.items: list[Data] = []
        self.explanation: Data = {}

    @classmethod
    async def read(cls, journal: Journal, run: str, tenant: str) -> _Family:
        sessions = Sessions(journal, tenant)
        info = ancestor = await sessions.run(run)
        path: list[str] = []
        while ancestor.parent_run_id:
            path.insert(0, ancestor.agent)
            ancestor = await sessions.run(ancestor.parent_run_id)
        letters = {letter.key: letter for letter in await journal.inbox(tenant, ancestor.session_id)}
        family = cls(journal, tenant, letters)
        top, *children = await family._visit(info.run_id, info.session_id, path[:-1] if path else None)
        if top["status"] == "not_started":
            raise NotFound(f"Run {info.run_id} was deleted.")
        for order, item in enumerate(family.items):
            item["order"] = order
        for turn in (turns := [item for item in family.items if item["kind"] == "turn"]):
            turn["usage"] = _total(attempt["usage"] for attempt in turn["attempts"])
            turn["seconds"] = round(sum(attempt["seconds"] for attempt in turn["attempts"]), 3)
        family.explanation = {
            **top,
            "turns": turns,
            "calls": [item for item in family.items if item["kind"] == "call"],
            "events": [item for item in family.items if item["kind"] not in ("turn", "call")],
            "children": children,
        }
        return family

    async def _visit(self, run_id: str, session_id: str, above: list[str] | None) -> list[Data]:
        """The summaries of a run and its descendants. A child's items follow the event that started it."""
        account = Account(run_id, await self.journal.read(self.tenant, session_id), above, self.letters)
        position, below = len(self.accounts), list[Data]()
        self.accounts.append(account)
        for item in account.items:
            self.items.append(item)
            if item["kind"] == "child":
                found = await self._visit(item["child"], item["child"], account.path)
                found[0].update(parent_run_id=run_id, started_by=item["plugin"], call_id=item["call_id"])
                item["agent"] = found[0]["agent"]
                below += found
        members = self.accounts[position:]
        usage = sum((member.state.run.usage for member in members), Usage())
        _settle(account)
        return [_summary(account, session_id, usage, members), *below]


def _cost(usage: Usage, members: list[Account]) -> float | None:
    """A sum is recorded only at the top run's end, so a child's or a crashed run's is that of its requests' prices."""
    usages = [request["usage"] for member in members for request in member.requests]
    prices = [each["cost_usd"] for each in usages if each["input_tokens"] or each["output_tokens"] or each["cost_usd"]]
    if not prices or None in prices:
        return usage.cost_usd
    return max(round(float(sum(prices)), 12), usage.cost_usd or 0)


def _is_over(account: Account) -> bool:
    return account.state.run.status in ("completed", "cancelled") or account.follower is not None


def _settle(account: Account) -> None:
    """Name the state of the calls and steps that have no result."""
    live = account.state.run.ended is None and account.follower is None
    for item in account.items:
        if item["kind"] in ("call", "step") and item["outcome"] in ("pending", "suspended", "unfinished"):
            if any(question["answer"] is None for question in item.get("questions", ())) and not _is_over(account):
                item["outcome"] = "waiting"
            elif item["outcome"] == "unfinished" and not live:
                item["outcome"] = "unknown"
            elif item["outcome"] == "pending" and _is_over(account):
                item["outcome"] = "not_run"


def _summary(account: Account, session_id: str, usage: Usage, members: list[Account]) -> Data:
    run, started, configured = account.state.run, account.started, account.state.configured
    policy, ended = configured.policy if configured else {}, run.ended
    waiting = [
        {"id": question.id, "reason": question.reason, "path": member.path}
        for member in members
        if not _is_over(member) and not _is_over(account)
        for question in member.state.run.open.values()
        if member.questions[question.id]["answer"] is None
    ]
    return {
        "kind": "run",
        "run_id": account.run_id,
        "session_id": session_id,
        "parent_run_id": started and started.parent_run_id,
        "forked_from": account.forked_from,
        "agent": started.agent if started else "?",
        "path": account.path,
        "model": policy.get("model"),
        "plugins": list(policy.get("plugins", ())),
        "input": run.input.text if run.input else "",
        "output": copied(ended.output) if ended else None,
        "status": run.status if started else "not_started",
        "why": _why(account, waiting),
        "stopped_by": (ended and ended.stopped_by) or None,
        "waiting_for": waiting,
        "started_at": started and started.at,
        "last_at": max((member.last_at for member in members if member.last_at), default=None),
        "usage": {**vars(usage), "cost_usd": _cost(usage, members)},
    }


def _why(account: Account, waiting: list[Data]) -> str:
    if account.started is None:
        return "Its parent started it, but it recorded nothing."
    ended = account.state.run.ended
    asked = _some([f"{question['id']} ({question['reason']})" for question in waiting])
    after = f" Run {account.follower} has followed it, so it cannot be resumed." if account.follower else ""
    if ended is None:
        if after:
            return f"No end is recorded: its process died.{after}"
        unanswered = f" It has asked: {asked}." if waiting else ""
        return f"No end is recorded: it is still running, or its process died.{unanswered}"
    match ended.status:
        case "completed":
            return _completion(account)
        case "paused" if not after:
            return f"It waits for an answer to {asked}." if waiting else "Every question is answered. Resume it."
        case "paused":
            return f"It paused for an answer.{after}"
        case "stopped":
            by = f" by {ended.stopped_by}" if ended.stopped_by else ""
            return f"It was stopped{by}: {(ended.stop_reason or 'no reason is recorded').rstrip('.')}.{after}"
        case "failed":
            return f"It failed: {(ended.error or 'no error is recorded').rstrip('.')}.{after}"
    return "It was cancelled."


def _completion(account: Account) -> str:
    state = account.state
    last = state.messages[-1] if state.messages else None
    reply = account.turns[-1] if account.turns else None
    if reply and (final := [m.result.name for m in state.results.values() if m.result and m.result.final]):
        return f"The tool {final[0]} gave the final output in turn {reply['turn']}."
    if last and last.role == "assistant" and not (reply and last.author == reply["model"]):
        return f"The plugin {last.author} gave the output."
    return f"The model answered in turn {reply['turn']}." if reply else "A plugin gave the output."
