"""Putting a call, a message or a reply to its gates."""

from __future__ import annotations

import time
from collections.abc import Sequence

from seamline import entries as e
from seamline._engine.corrections import approved_arguments
from seamline._engine.execution import Execution
from seamline._engine.questions import ask, recorded_answer, salt_for
from seamline._seams.dispatch import GateFailed, Hook, Values, gate
from seamline._values.json_values import freeze, scrub
from seamline._values.messages import Call
from seamline._values.records import Record, digest
from seamline._values.secrets import Mask
from seamline._values.verdicts import About, Answer, Ask, Deny, Question


class Subject(Record):
    """What is judged. `values` are the gates' arguments. An approval holds only for this `content`."""

    id: str
    about: About
    values: Values
    content: object = None
    text: str = ""  # what a guardrail's question shows, unless it gives a detail of its own
    nested_call: Call | None = None
    batch: str = ""  # the argument of a call whose items each stand for a call


class Refusal(Record):
    """Why a subject may not go on. It is not `final` if it comes only from gates that failed."""

    text: str
    by: str = "kernel"
    final: bool = True


async def judge(ex: Execution, hooks: Sequence[Hook], subject: Subject) -> Refusal | None:
    """Why the subject is refused, or None if it may go on. Pauses if that takes an answer that nobody gives."""
    objections = await record_verdicts(ex, hooks, subject)
    denials = [(hook, verdict) for hook, verdict in objections if isinstance(verdict, Deny)]
    refusal = None
    if denials:
        text = "\n".join(f"Denied by {hook.plugin}: {verdict.reason}" for hook, verdict in denials)
        final = not all(isinstance(verdict, GateFailed) for _, verdict in denials)
        refusal = Refusal(text, denials[0][0].plugin, final)
    elif objections or ex.state.run.questions:
        asks = [(hook, verdict) for hook, verdict in objections if isinstance(verdict, Ask)]
        answer = await _get_approval(ex, subject, asks)
        if not answer:
            ending = f": {answer.reason}" if answer.reason else "."
            refusal = Refusal(f"Denied by {answer.by}{ending}", answer.by)
    given = refusal.text if refusal else None
    settled = await ex.shared.source.refusal(ex.id, subject.id, given)
    if settled == given:
        return refusal
    return Refusal(settled) if settled else None


async def record_verdicts(ex: Execution, hooks: Sequence[Hook], subject: Subject) -> list[tuple[Hook, Deny | Ask]]:
    """Call every gate, record what each said, and give the objections."""
    objections = await _objections(hooks, subject)
    if ex.mask:
        objections = [(hook, _masked(verdict, ex.mask)) for hook, verdict in objections]
    for hook, verdict in objections:
        if isinstance(verdict, GateFailed) and verdict.error:
            ex.shared.source.gate_failed(ex.id, subject.id, hook.plugin, verdict.error)
    verdicts = dict(objections)
    passed = [hook.plugin for hook in hooks if hook not in verdicts]
    listed = [
        e.Objection(hook.plugin, "deny" if isinstance(verdict, Deny) else "ask", str(verdict.reason))
        for hook, verdict in objections
    ]
    judged = e.Judged(subject.id, tuple(passed), tuple(listed), subject.nested_call, subject.about)
    if subject.nested_call:
        judged = judged.replace(effects=subject.values["call"].tool.effects)
    if ex.shared.source.is_worth_storing(judged):
        ex.writer.note(judged)
    return objections


def _masked(verdict: Deny | Ask, mask: Mask) -> Deny | Ask:
    if isinstance(verdict, Ask):
        verdict = verdict.replace(detail=mask(verdict.detail))
    return verdict.replace(reason=mask(str(verdict.reason)))


async def _objections(hooks: Sequence[Hook], subject: Subject) -> list[tuple[Hook, Deny | Ask]]:
    """In a batch each item is judged with its arguments in place, so that a rule on an argument holds for all."""
    call = subject.values.get("call")
    items = call.arguments.get(subject.batch) if call and subject.batch else None
    if not call or not items:
        return await gate(hooks, subject.values)
    # The tool's own plugin knows the batch, and judges it whole.
    found = await gate([hook for hook in hooks if hook.plugin == call.tool.plugin], subject.values)
    others = [hook for hook in hooks if hook.plugin != call.tool.plugin]
    for item in items:
        single = call.replace(arguments=freeze({**call.arguments, **item}))
        found += [objection for objection in await gate(others, {"call": single}) if objection not in found]
    return found


async def _get_approval(ex: Execution, subject: Subject, asks: list[tuple[Hook, Ask]]) -> Answer:
    """An earlier refusal always holds. An approval holds for its content, the gates that asked, and their details."""
    for question in list(ex.state.run.questions.values()):
        if question.subject != subject.id or question.kind != "approval":
            continue
        answer = await recorded_answer(ex, question)
        if answer is not None and not answer:
            return answer
        if answer and _is_for(ex, subject, question, answer):
            asks = [(hook, verdict) for hook, verdict in asks if not _covers(ex, question, hook, verdict)]
    if not asks:
        return Answer(True)
    return await ask(ex, _question(ex, subject, asks), depth=min(hook.depth for hook, _ in asks))


def _is_for(ex: Execution, subject: Subject, question: Question, approval: Answer) -> bool:
    if approval.arguments:
        return bool(subject.values["call"].arguments == approved_arguments(question, approval))
    return question.binding == _binding(ex, subject)


def _binding(ex: Execution, subject: Subject) -> str:
    return digest(subject.content, *salt_for(ex, subject.id, subject.about))


def _covers(ex: Execution, question: Question, hook: Hook, verdict: Ask) -> bool:
    was_shown = not verdict.detail or f"\n{verdict.detail}\n" in f"\n{question.detail}\n"
    return was_shown and _asker(ex, hook) in question.asked_by


def _asker(ex: Execution, hook: Hook) -> str:
    return hook.plugin + "^" * (ex.depth - hook.depth)  # one ^ for each generation above the run


def _question(ex: Execution, subject: Subject, asks: list[tuple[Hook, Ask]]) -> Question:
    """One question for all the gates that ask."""
    verdicts = [verdict for _, verdict in asks]
    reasons = dict.fromkeys(str(verdict.reason) for verdict in verdicts if verdict.reason)
    details = dict.fromkeys(verdict.detail for verdict in verdicts if verdict.detail)
    offers = dict.fromkeys(verdict.offer for verdict in verdicts)
    expiries = [time.time() + verdict.expires_in for verdict in verdicts if verdict.expires_in is not None]
    call = subject.values.get("call")
    return Question(
        id="",
        kind="approval",
        reason="; ".join(reasons) or "approval is needed",
        tool=call and call.name,
        arguments=call and call.arguments,
        detail="\n".join(details) or subject.text,
        asked_by=tuple(dict.fromkeys(_asker(ex, hook) for hook, _ in asks)),
        expires_at=min(expiries, default=None),
        subject=subject.id,
        binding=_binding(ex, subject),
        offer=scrub("; ".join(offers)) if all(offers) else "",
        about=subject.about,
        call_id=call and call.id,
        defaults=call.defaults if call else (),
    )
