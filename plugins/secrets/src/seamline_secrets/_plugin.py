"""The plugin: names the placeholders, refuses those that stray, fills the rest, and masks every result."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from operator import is_
from typing import ClassVar, Protocol

from pydantic import SecretStr, field_validator

from seamline import CallNext, Deny, Message, Plugin, Request, Run, Text, ToolCall, ToolResult, hookimpl, hookspec
from seamline_secrets._masking import Masker
from seamline_secrets._secret import Secret, holds, objection, terms

_NAME = r"[A-Za-z0-9]+(?:[_-][A-Za-z0-9]+)*"
_INTRODUCTION = (
    "You cannot see secrets. Write a secret's placeholder, exactly and unencoded, in a tool's arguments, and the tool "
    "gets the value. A placeholder in a result stands where the value was."
)


class SecretsSeams(Protocol):
    @hookspec("collect")
    def pass_through_tools(self) -> Sequence[str] | None:
        """Name the tools that may receive a secret's placeholder as plain text, as the option `pass_through` does.

        Use it for a tool that only passes its arguments on to other calls, which are checked themselves. Such a tool
        never receives the secret's value. Runs before each call. If it raises, the call is denied.
        """


class Secrets(Plugin):
    """Let the model use secrets by placeholder, without seeing them."""

    seams: ClassVar[type | None] = SecretsSeams

    vault: dict[str, Secret] = {}
    """The secrets, by name. The placeholder of NAME is `__secret_NAME__`."""
    pass_through: tuple[str, ...] = ()
    """Tools that may take a placeholder as plain text, unfilled, such as a sub-agent or a todo list."""

    @field_validator("vault")
    @classmethod
    def _names(cls, vault: dict[str, Secret]) -> dict[str, Secret]:
        if not all(len(name) <= 64 and re.fullmatch(_NAME, name) for name in vault):
            raise ValueError("a secret's name is up to 64 letters and digits, with single _ or - between them")
        return vault

    @property
    def _by_placeholder(self) -> dict[str, Secret]:
        return {f"__secret_{name}__": self.vault[name] for name in sorted(self.vault)}

    @property
    def _masker(self) -> Masker:
        return _masker_for(tuple((placeholder, secret.value) for placeholder, secret in self._by_placeholder.items()))

    @hookimpl(inherit=True, when=lambda self: self.vault)
    def instructions(self, run: Run) -> str:
        lines = [
            f"- {placeholder}{f' ({secret.description})' if secret.description else ''}: {terms(secret)}"
            for placeholder, secret in self._by_placeholder.items()
            if secret.tools and (secret.children or not _in_child(run))
        ]
        if not lines:
            return "In tool results, __secret_NAME__ stands for a value that you may neither see nor use."
        return "\n".join([_INTRODUCTION, *lines])

    @hookimpl(when=lambda self: self.vault)
    async def transform_input(self, message: Message) -> Message:
        """A value that the user pastes becomes its placeholder too."""
        return message.replace(parts=(await self._masker.result(ToolResult.of(list(message.parts)))).content)

    @hookimpl(when=lambda self: self.vault)
    def mask_text(self, text: str) -> str:
        return self._masker.text(text)

    @hookimpl(inherit="innermost", trylast=True, when=lambda self: self.vault)
    def transform_context(self, request: Request) -> Request | None:
        """What other plugins add to one request is never stored, so `mask_text` has not seen it."""
        masker = self._masker
        messages = request.messages.map(masker, lambda message, _: _masked(message, masker))
        instructions = masker.text(request.instructions)
        if instructions == request.instructions and all(map(is_, messages, request.messages)):
            return None
        return request.replace(instructions=instructions, messages=list(messages))

    @hookimpl(when=lambda self: self.vault)
    async def before_tool_call(self, run: Run, call: ToolCall) -> Deny | None:
        secrets, problems = self._by_placeholder, []
        passing = set(self.pass_through).union(*await run.seams.pass_through_tools())
        for placeholder, secret in secrets.items():
            carried = call.name in passing and call.name not in secret.tools
            reason = objection(secret, placeholder, call, _in_child(run))
            if reason and not carried and holds(call.arguments, placeholder):
                problems.append(f"This call to {call.name} cannot use {placeholder}: {reason}.")
        if problems:
            return Deny(" ".join([*problems, "Keep to that, or leave the placeholder out."]))
        # A misspelt placeholder would be sent as if it were the key. In a child it may be another generation's.
        usable = [placeholder for placeholder, secret in secrets.items() if call.name in secret.tools]
        if usable and run.parent is None:
            peers = [plugin for plugin in run.agent.plugins.values() if isinstance(plugin, Secrets)]
            for name in re.findall(r"__secret_([\w-]{1,64}?)__", json.dumps(call.arguments)):
                if not any(name in peer.vault for peer in peers):
                    return Deny(f"There is no secret '{name}'. {call.name} may use {', '.join(usable)}.")
        return None

    @hookimpl(optional=True, when=lambda self: self.vault)
    def secret_values(self) -> dict[str, str]:
        """For the workspace, which masks its results before it cuts them, and would else use a mark of its own."""
        return {secret.value.get_secret_value().strip(): name for name, secret in self._by_placeholder.items()}

    @hookimpl(inherit=True, trylast=True, when=lambda self: self.vault)  # last, so that other wrappers see it masked
    async def wrap_tool_call(self, run: Run, call: ToolCall, call_next: CallNext) -> ToolResult:
        secrets = self._by_placeholder
        masker = self._masker
        # A parameter of type SecretStr hides its placeholder from hooks, so a value is offered even if none shows.
        fill = {
            placeholder: secret.value.get_secret_value()
            for placeholder, secret in secrets.items()
            if not objection(secret, placeholder, call, _in_child(run))
            and (not secret.arguments or holds(call.arguments, placeholder))
        }
        return await masker.result(await call_next(fill=fill, mask=masker.text))


def _masked(message: Message, masker: Masker) -> Message:
    """The same object if there is nothing to mask. The model's own messages may be signed, and stay as they are."""
    if message.role != "user":
        return message
    parts = tuple(
        part.replace(text=masker.text(part.text)) if isinstance(part, Text) else part for part in message.parts
    )
    return message if parts == message.parts else message.replace(parts=parts)


def _in_child(run: Run) -> bool:
    return run.owner is not run


@lru_cache(maxsize=32)
def _masker_for(values: tuple[tuple[str, SecretStr], ...]) -> Masker:
    return Masker({placeholder: value.get_secret_value() for placeholder, value in values})
