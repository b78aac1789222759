"""Getting a question answered: from the record, by a hook, by the approver, or after a pause."""

from __future__ import annotations

import time
from uuid import uuid4

import anyio

from seamline import entries as e
from seamline._engine.execution import Execution
from seamline._journal.inbox import EXPIRED, detail_key, has_expired, post_answer, salt_key, with_detail
from seamline._seams.tasks import call_anything
from seamline._values.errors import Paused
from seamline._values.json_values import scrub
from seamline._values.messages import Message, Text
from seamline._values.records import digest
from seamline._values.secrets import mask_json
from seamline._values.verdicts import About, Answer, Question, to_answer
from seamline.events import QuestionAnswered, QuestionAsked


async def ask(ex: Execution, question: Question, depth: int) -> Answer:
    """The answer, or else raise Paused. `depth` is that of the asker: the plugins of runs below it have no say."""
    if ex.must_wait:
        raise Paused
    question = _record(ex, question)
    answer = await recorded_answer(ex, question)
    if answer is not None:
        return answer
    await ex.writer.commit()
    ex.broadcast.emit(QuestionAsked(question))
    answer = await _ask_hooks(ex, question, depth)
    if answer is None:
        answer = await _ask_approver(ex, question)
    if answer is not None:
        await _post(ex, question, answer)
    answer = await recorded_answer(ex, question)
    if answer is None:
        raise Paused
    return answer


def id_of(ex: Execution, question: Question) -> str:
    """It comes from the question's content, so asking again finds the earlier one."""
    salt = salt_for(ex, question.subject, question.about)
    return digest(ex.id, question.subject, question.binding, question.asked_by, question.detail, *salt)[:12]


def salt_for(ex: Execution, subject: str, about: About) -> tuple[str, ...]:
    """For the digests of a text that may yet be denied. It is erased with the text, which then cannot be guessed."""
    key, texts = salt_key(ex.id, subject), ex.shared.session.inbox.texts
    is_new = key not in texts and all(question.subject != subject for question in ex.state.run.questions.values())
    if is_new and about in ("input", "reply"):  # format 1 asked without one
        ex.writer.hold(key, Message.user(uuid4().hex))
    return (texts[key].text,) if key in texts else ()


def _record(ex: Execution, question: Question) -> Question:
    """The question as it is stored."""
    question_id = id_of(ex, question)
    run = ex.state.run
    if question_id not in run.questions:
        question = question.replace(
            id=question_id, run_id=ex.id, path=ex.path, reason=scrub(question.reason), detail=scrub(question.detail)
        )
        if question.about in ("input", "reply"):  # the detail is the text in question, which may yet be denied
            ex.writer.hold(detail_key(question), Message("user", (Text(question.detail),)))
            question = question.replace(detail="")
        ex.writer.note(e.Asked(question))
    stored = run.questions[question_id]
    if question_id not in run.answers and run.open.get(stored.subject) != stored:  # another took its place meanwhile
        ex.writer.note(e.Asked(stored))
    return with_detail(stored, ex.shared.session.inbox.texts)


async def recorded_answer(ex: Execution, question: Question) -> Answer | None:
    """The answer that the run has, or that it now takes from the inbox."""
    in_inbox = ex.shared.session.inbox.answers
    answers = ex.state.run.answers
    if question.id not in answers:
        if question.id not in in_inbox and has_expired(question):
            await _post(ex, question, EXPIRED)
        if question.id in in_inbox:
            answer = _masked(ex, question, in_inbox[question.id])
            ex.writer.note(e.Answered(question.id, answer))
            ex.broadcast.emit(QuestionAnswered(question, answer))
    return answers.get(question.id)


def _masked(ex: Execution, question: Question, given: Answer) -> Answer:
    if not ex.mask:
        return given
    answer = given.replace(reason=ex.mask(given.reason), arguments=mask_json(given.arguments, ex.mask))
    if isinstance(given.value, str) and not question.choices:
        answer = answer.replace(value=ex.mask(given.value))
    if answer.value != given.value:  # so a repeat of the answer cannot be compared with the record
        ex.writer.note(e.StepFinished(question.id, "masked"))
    return answer


async def _post(ex: Execution, question: Question, answer: Answer) -> None:
    """Every answer goes through the inbox, since another process may be answering at the same moment."""
    session = ex.shared.session
    session.inbox.take_answer(await post_answer(session.journal, session.tenant, session.id, question, answer))


async def _ask_hooks(ex: Execution, question: Question, depth: int) -> Answer | None:
    for hook in ex.hooks("answer"):
        if hook.depth <= depth:
            given = await hook.call({"question": question})
            if given is not None:
                return to_answer(question, given, hook.plugin)
    return None


async def _ask_approver(ex: Execution, question: Question) -> Answer | None:
    """Ask one question at a time, until it expires, the run stops, or somebody answers through the inbox."""
    request = ex.shared.request
    if request.approver is None:
        return None
    patience = question.expires_at and max(0, question.expires_at - time.time() + 0.01)
    given = None
    with anyio.move_on_after(patience) as waiting:
        for control in ex.control.lineage:
            control.prompts[question.id] = waiting
        async with ex.shared.approver_lock:
            if question.id not in ex.shared.session.inbox.answers and not ex.control.cause:
                given = await call_anything(request.approver, question)
    if given is None:
        return None
    return to_answer(question, given, "approver" if request.by == "caller" else request.by)
