"""What an AG-UI client posts."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from ag_ui import core as ag
from pydantic import ValidationError

from seamline import Answer, ConfigError, File, Image, Message, Question
from seamline_web._bodies import attachment
from seamline_web._protocols.ag_ui_encoder import AgUiEncoder
from seamline_web._protocols.declared import Declared
from seamline_web._protocols.request import MAX_NEW_MESSAGES, STORED, Choices, Said, answer_from, last_prompt


class AgUiRequest(ag.RunAgentInput):
    """AG-UI's input. Of its `messages`, only the user's new ones and the results of calls that wait for one count."""

    @property
    def session_id(self) -> str:
        return self.thread_id

    def choices(self) -> Choices:
        """The `model` and `settings` of `forwardedProps`."""
        try:
            return Choices.model_validate(self.forwarded_props if isinstance(self.forwarded_props, dict) else {})
        except ValidationError:
            raise ConfigError("In forwardedProps, model must be a model's name, and settings an object.") from None

    def said(self) -> list[Said]:
        """The user's messages at the end of the thread, the last one first."""
        found = []
        for message in reversed(self.messages[-MAX_NEW_MESSAGES:]):
            if message.role in ("system", "developer", "activity"):
                continue
            if message.role != "user" or message.id.startswith(STORED):
                break
            content = message.content
            found.append(Said(message.id, [content] if isinstance(content, str) else [*map(_read_part, content)]))
        return found

    def prompt(self) -> Message:
        """For a route of your own: the user's last message. Raises ConfigError if there is none at the end."""
        return last_prompt(self.said())

    def answers(self, questions: Sequence[Question]) -> dict[str, Answer]:
        """What the client says to these open questions, by their ids."""
        entries = {entry.interrupt_id: entry for entry in self.resume or ()}
        results = {message.tool_call_id: message for message in self.messages if message.role == "tool"}
        found = {}
        for question in questions:
            entry = entries.get(question.id)
            if entry and entry.status == "cancelled":
                found[question.id] = Answer(False)
            elif entry and entry.payload is not None:  # one without it only asks whether staff have answered
                found[question.id] = answer_from(question, entry.payload)
            elif question.kind == "result" and question.call_id in results:
                found[question.id] = _result_in(results[question.call_id])
        return found

    @cached_property
    def declared(self) -> Declared:
        """Its tools, context and state, for an agent with the `ag_ui` plugin."""
        tools = {
            tool.name: {"description": tool.description, "parameters": tool.parameters or {}}
            for tool in self.tools or ()
        }
        context = [{"description": each.description, "value": each.value} for each in self.context or ()]
        reports = {"context": context, "state": self.state}
        return Declared(tools, {name: value for name, value in reports.items() if value not in (None, {}, [], "")})

    def encoder(self, *, may_approve: bool = True) -> AgUiEncoder:
        """For the response."""
        replies = [message for message in self.messages if message.role == "assistant"]
        calls = [call.id for reply in replies for call in reply.tool_calls or ()]
        roles = sorted({message.role for message in self.messages} & {"system", "developer"})
        return AgUiEncoder(
            self.thread_id,
            self.run_id,
            known_calls=calls,
            ignored=lambda: [*self.declared.unused, *roles],
            may_approve=may_approve,
        )


def _read_part(part: Any) -> str | Image | File:
    if isinstance(part, ag.TextPart):
        return part.text
    name = str(part.metadata.get("filename", ""))[:255] if isinstance(part.metadata, dict) else ""
    place = f"The attachment {name or part.type!r}"
    if isinstance(part.source, ag.DataSource):
        return attachment(place, part.source.value, part.source.mime_type, name)
    if isinstance(part.source, ag.UrlSource) and part.source.value.startswith("data:"):
        media_type = part.source.value[5:200].partition(";")[0]
        return attachment(place, part.source.value, media_type, name)
    raise ConfigError(f"{place} is only a reference. Send its bytes, since nothing is fetched.")


def _result_in(message: ag.ToolMessage) -> Answer:
    if message.error:
        return Answer(False, message.error)
    content = message.content
    if not isinstance(content, str):
        if not all(isinstance(part, ag.TextPart) for part in content):
            raise ConfigError(f"The result of call {message.tool_call_id} has an attachment. Give text or JSON.")
        content = "".join(part.text for part in content if isinstance(part, ag.TextPart))
    # The protocol has only text, and clients send a plain string as it is. So 3.10 may be a string or a number.
    # It stays text, which the tool's return type turns into a number if it wants one.
    if content.lstrip().startswith(("{", "[", '"', "null")):
        with suppress(ValueError, RecursionError):
            return Answer(result=json.loads(content))
    return Answer(result=content)
