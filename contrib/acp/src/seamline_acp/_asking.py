"""Putting a question to the editor. Whatever is not a clear answer leaves the question open."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from uuid import uuid4

import anyio
from acp import Client, schema

from seamline import Answer, ConfigError, Question
from seamline.cli import printable, question_text, typed_answer, user_name
from seamline_acp._cards import text_content

MAX_TRIES = 5


class Dismissed(Exception):
    """The editor took the question away unanswered."""


class Asker:
    def __init__(self, client: Client, session_id: str, *, has_forms: bool) -> None:
        self._client = client
        self._session_id = session_id
        self._has_forms = has_forms

    async def permission(self, question: Question, call: schema.ToolCallUpdate) -> Answer | None:
        options = [schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once")]
        answers = {"allow": Answer(True, by=user_name()), "deny": Answer(False, by=user_name())}
        if question.offer:
            name = printable(f"Always allow {question.offer}")
            options.append(schema.PermissionOption(option_id="always", name=name, kind="allow_always"))
            answers["always"] = Answer(True, by=user_name(), always=True)
        if self._has_forms and question.arguments:
            options.append(schema.PermissionOption(option_id="edit", name="Change the arguments", kind="allow_once"))
        options.append(schema.PermissionOption(option_id="deny", name="Deny", kind="reject_once"))
        chosen = await self._chosen(call, options)
        if chosen == "edit" and self._has_forms:
            arguments = json.dumps(question.arguments, ensure_ascii=False)
            return await self._json(question, f"Allow {question.tool} with these arguments:", arguments)
        return answers.get(chosen)

    async def result(self, question: Question) -> Answer | None:
        """Without forms, the user's next message is the result."""
        if not self._has_forms:
            return None
        return await self._json(question, f"{question_text(question)}\n\nGive the result, as JSON.", "")

    async def _json(self, question: Question, text: str, default: str) -> Answer | None:
        """The form comes again if its text cannot be read. In the end the question stays open."""
        complaint = ""
        for _ in range(MAX_TRIES):
            given = await self._form(complaint + text, (), default)
            if given is None or not isinstance(given.value, str):
                return given
            default = given.value.strip()
            try:
                if question.kind == "approval" and not default.startswith("{"):
                    raise ConfigError("The arguments are a JSON object.")
                return typed_answer(question, default)
            except ConfigError as error:
                complaint = f"{error}\n\n"
        return None

    async def input(self, question: Question) -> Answer | None:
        who = f"{' > '.join(question.path)}: " if question.path else ""
        return await self.text(f"{who}{question.reason}\n\n{question.detail}".strip(), question.choices)

    async def text(self, text: str, choices: Sequence[str], default: str = "") -> Answer | None:
        """An editor without forms can be asked only for a choice."""
        if self._has_forms:
            return await self._form(text, choices, default)
        return await self._buttons(text, choices) if choices else None

    async def _form(self, text: str, choices: Sequence[str], default: str) -> Answer | None:
        field = schema.ElicitationStringPropertySchema(
            title="Answer", enum=list(choices) or None, default=default or None
        )
        fields = schema.ElicitationSchema(properties={"answer": field}, required=["answer"])
        reply = await self._client.create_elicitation(
            message=printable(text),
            mode=schema.ElicitationFormSessionMode(session_id=self._session_id, requested_schema=fields),
        )
        if isinstance(reply, schema.DeclineElicitationResponse):
            return _declined()
        given = (reply.content or {}).get("answer") if isinstance(reply, schema.AcceptElicitationResponse) else None
        if isinstance(given, str) and (not choices or given in choices):
            return Answer(given, by=user_name())
        return None

    async def _buttons(self, text: str, choices: Sequence[str]) -> Answer | None:
        """The protocol has buttons only for a tool call, so the question gets a card."""
        answers = {str(number): Answer(choice, by=user_name()) for number, choice in enumerate(choices)}
        options = [
            schema.PermissionOption(option_id=str(number), name=printable(choice), kind="allow_once")
            for number, choice in enumerate(choices)
        ]
        answers["decline"] = _declined()
        options.append(schema.PermissionOption(option_id="decline", name="Decline", kind="reject_once"))
        card: dict[str, Any] = {"tool_call_id": uuid4().hex, "title": printable(" ".join(text.split())[:200])}
        await self._client.session_update(self._session_id, schema.ToolCallStart(**card, status="pending"))
        answer = None
        try:
            answer = answers.get(
                await self._chosen(schema.ToolCallUpdate(**card, content=[text_content(text)]), options)
            )
            return answer
        finally:
            ending = schema.ToolCallProgress(**card, status="completed" if answer else "failed")
            with anyio.CancelScope(shield=True), suppress(ConnectionError):
                await self._client.session_update(self._session_id, ending)

    async def _chosen(self, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]) -> str:
        reply = await self._client.request_permission(session_id=self._session_id, tool_call=call, options=options)
        if not isinstance(reply.outcome, schema.AllowedOutcome):
            raise Dismissed
        return reply.outcome.option_id


def _declined() -> Answer:
    return Answer(False, "The user declined to answer.", user_name())
