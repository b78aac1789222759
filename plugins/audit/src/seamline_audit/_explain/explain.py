"""Explanations of a stored run with its descendants, as plain JSON values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from seamline import ConfigError, Usage
from seamline import entries as e
from seamline.journal import Journal
from seamline_audit._costs import usage_of
from seamline_audit._explain.account import Account
from seamline_audit._explain.calls import Data, copied, is_over
from seamline_audit._explain.requests import itemise
from seamline_audit._explain.wording import wrapper
from seamline_sessions import Ambiguous, NotFound, Sessions, StoredRun

MAX_LISTED = 10


async def explain_run(journal: Journal, run: str, *, tenant: str = "") -> dict[str, Any]:
    """How a run ended, with the `turns`, `calls`, `events` and `children` of it and all its descendants.

    Sorting the items of the first three by `order` gives the timeline.
    """
    return _explanation(_accounts(await Sessions(journal, tenant).read(run)))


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
    accounts = _accounts(await Sessions(journal, tenant).read(run))
    top, *below = accounts.values()
    _explanation(accounts)  # which completes the turns
    if not 1 <= turn <= len(top.turns):
        has = f"Its turns are 1 to {len(top.turns):,}." if top.turns else "It has none of its own."
        others = [f"{a.run.run_id} ({' > '.join(a.path)})" for a in below if a.turns]
        hint = f" For a child's, name the child: {_some(others)}." if others else ""
        raise NotFound(f"Run {run} has no turn {turn}. {has}{hint}")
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


def _accounts(run: StoredRun) -> dict[str, Account]:
    """By run id, each run before its descendants."""
    return {member.run_id: Account(member) for member in run.family()}


def _explanation(accounts: dict[str, Account]) -> Data:
    top, *below = accounts.values()
    items = list(_in_order(top, accounts))
    for order, item in enumerate(items):
        item["order"] = order
    turns = [item for item in items if item["kind"] == "turn"]
    for turn in turns:
        turn["usage"] = _total(attempt["usage"] for attempt in turn["attempts"])
        turn["seconds"] = round(sum(attempt["seconds"] for attempt in turn["attempts"]), 3)
    children = {account.run.run_id: _summary(account) for account in below}
    for item in items:
        if item["kind"] == "child":
            child = children[item["child"]]
            child.update(parent_run_id=item["run_id"], started_by=item["plugin"], call_id=item["call_id"])
            item["agent"] = child["agent"]
    return {
        **_summary(top),
        "turns": turns,
        "calls": [item for item in items if item["kind"] == "call"],
        "events": [item for item in items if item["kind"] not in ("turn", "call")],
        "children": list(children.values()),
    }


def _in_order(account: Account, accounts: dict[str, Account]) -> Iterator[Data]:
    """A child's items follow the event that started it."""
    for item in account.items:
        yield item
        if item["kind"] == "child":
            yield from _in_order(accounts[item["child"]], accounts)


def _summary(account: Account) -> Data:
    stored = account.run
    run, configured = stored.state.run, stored.state.configured
    started = stored.started if stored.entries else None
    policy = configured.policy if configured else {}
    waiting = [
        {"id": question.id, "reason": question.reason, "path": list(member.path)}
        for member in stored.family()
        if not is_over(member) and not is_over(stored)
        for question in member.state.run.open.values()
        if member.questions[question.id].answer is None
    ]
    is_withheld = any(item.get("how") == "input" and item["text"] is None for item in account.items)
    forks = (entry.session_id for entry in reversed(stored.before) if isinstance(entry, e.Forked))
    return {
        "kind": "run",
        "run_id": stored.run_id,
        "session_id": stored.session_id,
        "parent_run_id": started and started.parent_run_id,
        "forked_from": next(forks, None),
        "agent": started.agent if started else "?",
        "user": started.user if started else "",
        "path": account.path,
        "model": (started and started.model) or policy.get("model"),
        "plugins": list(policy.get("plugins", ())),
        "input": run.input.text if run.input and not is_withheld else "",
        "act": started.title if started and started.is_act else None,
        "output": copied(run.ended.output) if run.ended else None,
        "status": run.status if started else "not_started",
        "why": _why(account, waiting),
        "stopped_by": (run.ended and run.ended.stopped_by) or None,
        "stop_kind": run.ended and run.ended.stop_kind,
        "waiting_for": waiting,
        "started_at": started and started.at,
        "last_at": max((member.entries[-1].at for member in stored.family() if member.entries), default=None),
        "usage": dict(vars(usage_of(stored))),
    }


def _why(account: Account, waiting: list[Data]) -> str:
    if not account.run.entries:
        return "Its parent started it, but it recorded nothing."
    ended, follower = account.run.state.run.ended, account.run.followed_by
    asked = _some([f"{question['id']} ({question['reason']})" for question in waiting])
    after = f" Run {follower} has followed it, so it cannot be resumed." if follower else ""
    if ended is None:
        if after:
            return f"No end is recorded: its process died.{after}"
        unanswered = f" It has asked: {asked}." if waiting else ""
        return f"No end is recorded: it is still running, or its process died.{unanswered}"
    match ended.status:
        case "completed" if account.run.started.is_act:
            return "Its function, which ran in place of the loop, returned."
        case "completed":
            return _completion(account)
        case "paused" if not after and "function" in account.run.started.needs:
            return f"It waits for {asked or 'its function'}. It can resume only where it was started, or be cancelled."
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
    state = account.run.state
    last = state.messages[-1] if state.messages else None
    reply = account.turns[-1] if account.turns else None
    if reply and (final := [m.result.name for m in state.results.values() if m.result and m.result.final]):
        return f"The tool {final[0]} gave the final output in turn {reply['turn']}."
    if last and reply and reply["reply_by"] and last.author == reply["reply_by"]["plugin"]:
        return f"The answer in turn {reply['turn']} was {wrapper(reply['reply_by'])}."
    if last and last.role == "assistant" and not (reply and last.author == reply["model"]):
        return f"The plugin {last.author} gave the output."
    return f"The model answered in turn {reply['turn']}." if reply else "A plugin gave the output."
