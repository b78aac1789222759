"""Gates' verdicts, and the questions that they and plugins ask."""

from __future__ import annotations

import time
from collections.abc import Sequence
from itertools import product
from typing import Any

import anyio

from seamline import entries as e
from seamline._engine.execution import Execution
from seamline._engine.tasks import call_anything
from seamline._journals.stored_runs import EXPIRED, post_answer
from seamline._plugins.dispatch import Hook, Values, gate
from seamline._values.errors import Paused
from seamline._values.messages import Call
from seamline._values.records import digest, scrub
from seamline._values.verdicts import Answer, Ask, Deny, Question, to_answer
from seamline.events import QuestionAnswered, QuestionAsked


async def judge(
    ex: Execution,
    hooks: Sequence[Hook],
    values: Values,
    subject: str,
    content: Any,
    nested: Call | None = None,
) -> str | None:
    """Why the subject is refused, or None if it may go on. Pauses if that takes an answer that nobody gives.

    An approval holds for this `content`, the gates that asked and the details they showed. A refusal always holds.
    """
    given = await _judge(ex, hooks, values, subject, content, nested)
    return await ex.tree.recording.refusal(ex.id, subject, given) if ex.tree.recording else given


async def _judge(
    ex: Execution, hooks: Sequence[Hook], values: Values, subject: str, content: Any, nested: Call | None
) -> str | None:
    run = ex.state.run
    objections = await gate(hooks, values)
    if hooks or nested or ex.tree.recording:
        passed = tuple([hook.plugin for hook in hooks if not any(hook is other for other, _ in objections)])
        listed = [e.Objection(h.plugin, "deny" if isinstance(v, Deny) else "ask", str(v.reason)) for h, v in objections]
        ex.note(e.Judged(subject, passed, tuple(listed), nested))
    if denials := [f"Denied by {hook.plugin}: {v.reason}" for hook, v in objections if isinstance(v, Deny)]:
        return "\n".join(denials)
    if not objections and not run.questions:
        return None
    binding, approved = digest(content), set[tuple[str, str]]()
    for question in [question for question in run.questions.values() if question.subject == subject]:
        if (answer := await _recorded(ex, question)) is not None and not answer:
            return refusal(answer)
        if answer and question.binding == binding:
            shown = f"\n{question.detail}\n"
            details = [v.detail for _, v in objections if isinstance(v, Ask) and f"\n{v.detail}\n" in shown]
            approved.update(product(question.asked_by, ["", *details]))
    asks = [(hook, v) for hook, v in objections if isinstance(v, Ask) and (_asker(ex, hook), v.detail) not in approved]
    if not asks:
        return None
    call, expiries = values.get("call"), [v.expires_in for _, v in asks if v.expires_in is not None]
    shown = "" if call else values["text"] if "text" in values else values["message"].text
    question = Question(
        "",
        "approval",
        "; ".join(dict.fromkeys(str(v.reason) for _, v in asks if v.reason)) or "approval is needed",
        call and call.name,
        call and call.arguments,
        "\n".join(dict.fromkeys(v.detail for _, v in asks if v.detail)) or shown,
        tuple(_asker(ex, hook) for hook, _ in asks),
        time.time() + min(expiries) if expiries else None,
        subject=subject,
        binding=binding,
        offer=scrub("; ".join(offers)) if all(offers := dict.fromkeys(v.offer for _, v in asks)) else "",
    )
    answer = await ask(ex, question, min(hook.depth for hook, _ in asks))
    return None if answer else refusal(answer)


def _asker(ex: Execution, hook: Hook) -> str:
    return hook.plugin + "^" * (len(ex.path) - hook.depth)  # one ^ for each generation above the run


def refusal(answer: Answer) -> str:
    return f"Denied by {answer.by}" + (f": {answer.reason}" if answer.reason else ".")


async def ask(ex: Execution, question: Question, depth: int) -> Answer:
    """The recorded answer, a hook's or the approver's; else a pause. Plugins below `depth` have no say."""
    tree, key = ex.tree, digest(ex.id, question.subject, question.binding, question.asked_by, question.detail)[:12]
    if key not in ex.state.run.questions:
        texts = {"reason": scrub(question.reason), "detail": scrub(question.detail)}
        ex.note(e.Asked(question.replace(id=key, run_id=ex.id, path=ex.path, **texts)))
    question = ex.state.run.questions[key]
    if (answer := await _recorded(ex, question)) is not None:
        return answer
    await ex.commit()
    ex.emit(QuestionAsked(question))
    for hook in () if tree.replaying else ex.hooks("answer"):
        if hook.depth <= depth and (given := await hook.call({"question": question})) is not None:
            answer = to_answer(question, given, hook.plugin)
            break
    else:
        answer = await _prompt(ex, question) if tree.approver else None
    if answer is not None:
        tree.answers[key] = await post_answer(tree.journal, tree.tenant, tree.session_id, question, answer)
    if (answer := await _recorded(ex, question)) is None:
        raise Paused
    return answer


async def _recorded(ex: Execution, question: Question) -> Answer | None:
    tree, answers = ex.tree, ex.state.run.answers
    if question.id not in answers:
        if question.id not in tree.answers and question.expires_at is not None and time.time() >= question.expires_at:
            tree.answers[question.id] = await post_answer(tree.journal, tree.tenant, tree.session_id, question, EXPIRED)
        if (answer := tree.answers.get(question.id)) is not None:
            ex.note(e.Answered(question.id, answer))
            ex.emit(QuestionAnswered(question, answer))
    return answers.get(question.id)


async def _prompt(ex: Execution, question: Question) -> Answer | None:
    """Ask the approver, one question at a time, until it expires or somebody answers through the journal."""
    tree, approver = ex.tree, ex.tree.approver
    assert approver
    with anyio.move_on_after(question.expires_at and max(0, question.expires_at - time.time() + 0.01)) as scope:
        tree.prompts[question.id] = ex, scope
        async with tree.one_prompt:
            if question.id in tree.answers or any(member.stop_reason for member in ex.lineage):
                return None
            given = await call_anything(approver, question)
            return None if given is None else to_answer(question, given, "approver" if tree.by == "caller" else tree.by)
    return None
