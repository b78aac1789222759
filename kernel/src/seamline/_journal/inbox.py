"""What a root run and its descendants have found in their session's inbox."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Mapping

from seamline import entries as e
from seamline._journal.state import FINAL, SessionState
from seamline._journal.store import Journal, Letter
from seamline._values.messages import Message, Text
from seamline._values.verdicts import Answer, Question

EXPIRED = Answer(False, "The question expired before it was answered.", "expiry")


class Inbox:
    """The letters that have been read so far, sorted by what they are for."""

    def __init__(self) -> None:
        self.position = 0
        self.unread: list[Letter] = []  # steering and follow-ups that no run has queued yet
        self.answers: dict[str, Answer] = {}  # by question id
        self.texts: dict[str, Message] = {}  # the messages that the store's inbox holds, by key
        self.cancelled: set[str] = set()  # run ids
        self.closed = False  # whether it is too late for the run to read another message

    def receive(self, letters: Iterable[Letter], state: SessionState) -> None:
        for letter in letters:
            self.position += 1
            if letter.answer is not None:
                self.take_answer(letter)
            elif letter.kind == "cancel":
                self.cancelled.add(letter.run_id)
            elif letter.message:
                self.texts[letter.key] = letter.message
                addressee = state.runs.get(letter.run_id)
                is_void = addressee.status == "cancelled" if addressee else letter.run_id in state.cancelled_before
                if letter.kind != "held" and letter.key not in state.delivered and not is_void:
                    self.unread.append(letter)

    def take_answer(self, letter: Letter) -> None:
        assert letter.whole_answer is not None
        self.answers[letter.key] = letter.whole_answer
        if letter.message:
            self.texts[letter.key] = letter.message


def detail_key(question: Question) -> str:
    """The key of the letter that holds the text which a guardrail's question is about."""
    return f"{question.id} detail"


def salt_key(run_id: str, subject: str) -> str:
    """The key of the letter that holds the salt of the questions about a text."""
    return f"{run_id} {subject} salt"


def with_detail(question: Question, texts: Mapping[str, Message]) -> Question:
    held = texts.get(detail_key(question))
    return question.replace(detail=held.text) if held else question


def letters_in_use(state: SessionState) -> set[str]:
    """The keys of the letters whose text a session may still need."""
    run = state.run
    if run.status == "cancelled":
        return set()
    keys = {queued.letter for queued in state.queue.values() if isinstance(queued, e.MessageHeld)}
    if run.status not in FINAL:
        keys.update(map(detail_key, run.open.values()))
        if run.held_reply:
            keys.add(run.held_reply.letter)
        was_refused = run.ended and run.ended.stop_kind == "guardrail"
        for question in run.questions.values():
            if not was_refused:
                keys.add(salt_key(question.run_id, question.subject))
            if question.kind == "result" and not state.has_result(question.subject):
                keys.add(question.id)
            if question.kind == "input" and question.id not in run.answers:
                keys.add(question.id)
    return keys


def has_expired(question: Question) -> bool:
    return question.expires_at is not None and time.time() >= question.expires_at


def result_text(answer: Answer) -> Message | None:
    """An external tool's result travels as its letter's text, so that it is erased once the wrappers have had it."""
    return Message("user", (Text(json.dumps(answer.result)),)) if answer.has_result else None


async def post_answer(journal: Journal, tenant: str, session_id: str, question: Question, answer: Answer) -> Letter:
    """Give the letter that stands. The inbox decides between rival answers, and between an answer and expiry."""
    if has_expired(question):
        answer = EXPIRED
    text = result_text(answer)
    if isinstance(answer.value, str) and not question.choices:  # it may hold a secret, which only the run can mask
        text, answer = Message("user", (Text(answer.value),)), answer.replace(value="")
    letter = Letter("answer", question.run_id, text, answer.replace(result=None), key=question.id)
    return await journal.post(tenant, session_id, letter)
