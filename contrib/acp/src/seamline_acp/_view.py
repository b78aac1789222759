"""What the editor shows of one session: its history, and then the events of its runs."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from acp import Client, schema

from seamline import Call, Image, Question, Reasoning, RunResult, Text, ToolResult, ToolSpec, events
from seamline.cli import printable, result_json
from seamline.entries import Prepared
from seamline.journal import fold
from seamline_acp._cards import Card, text_content
from seamline_acp._content import block_of, literal
from seamline_sessions import Sessions
from seamline_todo import Plan


class View:
    def __init__(self, client: Client, sessions: Sessions, session_id: str, *, shows_usage: bool) -> None:
        self._client = client
        self._sessions = sessions
        self._session_id = session_id
        self._shows_usage = shows_usage
        self._open: dict[str, Card] = {}
        self._tools: dict[str, dict[str, ToolSpec]] = {}  # by run
        self._speaker = ""  # the run whose text is the answer
        self._said, self._replied = "", False  # the text of the speaker's latest reply, and whether that is whole

    async def send(self, update: Any) -> None:
        with suppress(ConnectionError):
            await self._client.session_update(self._session_id, update)

    async def note(self, text: str, quoted: str = "") -> None:
        """Say something that is not the model's."""
        await self._say(f"\n\n{text}\n\n" + (f"{literal(quoted)}\n\n" if quoted else ""))

    async def replay(self) -> None:
        entries = await self._sessions.journal.read("", self._session_id)
        # A tool that was offered to any of the session's runs may be in its history.
        tools = {spec.name: spec for entry in entries if isinstance(entry, Prepared) for spec in entry.tools or ()}
        for message in fold(entries).messages:
            if message.role == "user" and message.author != "user":
                continue  # a plugin's word to the model
            for part in message.parts:
                match part:
                    case Text() | Image():
                        chunk = schema.UserMessageChunk if message.role == "user" else schema.AgentMessageChunk
                        await self.send(chunk(content=block_of(part)))
                    case Reasoning() if part.text:
                        await self.send(schema.AgentThoughtChunk(content=block_of(Text(part.text))))
                    case Call():
                        await self._start(Card(part.id, part.name, part.arguments, tools.get(part.name)))
                    case ToolResult() if card := self._open.pop(part.call_id, None):
                        await self.send(card.finish(part))
        if items := Plan.of(entries).items:
            await self._plan(item.model_dump() for item in items)

    async def show(self, event: events.Event) -> None:
        speaking = event.run_id == self._speaker
        match event:
            case events.Started() if event.foreground or not event.path:
                self._speaker, self._said = event.run_id, ""
            case events.TextDelta() if speaking:
                self._said, self._replied = ("" if self._replied else self._said) + event.text, False
                await self._say(event.text)
            case events.ReasoningDelta() if speaking:
                await self.send(schema.AgentThoughtChunk(content=block_of(Text(event.text))))
            case events.Discard() if speaking and self._said and not self._replied:
                self._said = ""
                await self.note("*That reply broke off, and is not part of the conversation.*")
            case events.Reply():
                self._replied = self._replied or speaking
                for call in event.message.calls:
                    (await self._card(event, call.id, call.name, call.arguments)).look()
            case events.ToolStarted():
                card = await self._card(event, event.call_id, event.name, event.arguments)
                await self.send(schema.ToolCallProgress(tool_call_id=card.id, status="in_progress"))
            case events.ToolProgress() if (key := _key(event, event.call_id)) in self._open:
                await self.send(schema.ToolCallProgress(tool_call_id=key, content=[text_content(event.text)]))
            case events.ToolFinished(result=result):
                card = await self._card(event, result.call_id, result.name, {})
                await self.send(self._open.pop(card.id).finish(result))
            case events.QuestionAnswered() if self._open.pop(event.question.id, None):
                status: schema.ToolCallStatus = "completed" if event.answer else "failed"
                await self.send(schema.ToolCallProgress(tool_call_id=event.question.id, status=status))
            case events.UsageCounted() if self._shows_usage:
                await self.send(_token_usage(event))
            case events.MessageRefused():
                await self.note("A message was refused:", event.reason)
            case events.Notice(plugin="todo", name="list") if speaking or not event.path:
                await self._plan(event.data["items"])
            case events.Notice(name="waiting", data={"text": str(text)}):
                await self.note(printable(text))
            case events.Finished():
                await self._finish(event.result)

    async def asking(self, question: Question) -> schema.ToolCallUpdate:
        """The protocol asks only about tool calls, so a question about anything else gets a card of its own."""
        if question.tool:
            card = await self._card(question, question.call_id or question.id, question.tool, question.arguments or {})
        else:
            card = await self._start(Card(question.id, "approve", {"question": question.reason}, None, question.path))
        return card.asking(question)

    async def abandon_calls(self) -> None:
        while self._open:
            await self.send(schema.ToolCallProgress(tool_call_id=self._open.popitem()[0], status="failed"))

    async def _finish(self, result: RunResult[Any]) -> None:
        self._tools.clear()
        if result.status in ("completed", "cancelled"):
            await self.abandon_calls()
        if result.status == "completed" and (output := result_json(result)["output"]) not in (None, self._said):
            with suppress(ValueError, RecursionError):
                if json.loads(self._said) == output:
                    return
            text = output if isinstance(output, str) else literal(json.dumps(output, ensure_ascii=False, indent=2))
            await self._say(f"\n\n{text}" if self._said else text)

    async def _say(self, text: str) -> None:
        await self.send(schema.AgentMessageChunk(content=block_of(Text(text))))

    async def _card(self, by: events.Event | Question, call_id: str, name: str, arguments: Mapping[str, Any]) -> Card:
        if card := self._open.get(key := _key(by, call_id)):
            return card
        if by.run_id not in self._tools:
            run = await self._sessions.read(by.run_id)
            self._tools[by.run_id] = {spec.name: spec for spec in run.state.tools}
        return await self._start(Card(key, name, arguments, self._tools[by.run_id].get(name), by.path))

    async def _start(self, card: Card) -> Card:
        if card.id not in self._open:
            await self.send(card.start())
        return self._open.setdefault(card.id, card)

    async def _plan(self, items: Iterable[Mapping[str, Any]]) -> None:
        entries = [
            schema.PlanEntry(content=item["content"], priority="medium", status=item["status"])
            for item in items
            if item["status"] != "cancelled"  # the protocol has no such status
        ]
        await self.send(schema.AgentPlanUpdate(entries=entries))


def _token_usage(event: events.UsageCounted) -> schema.SessionUpdateTokenUsage:
    used = event.usage
    usage = schema.Usage(
        total_tokens=used.total_tokens,
        input_tokens=used.input_tokens,
        output_tokens=used.output_tokens,
        thought_tokens=used.reasoning_tokens,
        cached_read_tokens=used.cache_read_tokens,
        cached_write_tokens=used.cache_write_tokens,
    )
    return schema.SessionUpdateTokenUsage(usage=usage, model=event.model)


def _key(by: events.Event | Question, call_id: str) -> str:
    """A call's id is unique only in its own session, and a child has another."""
    return f"{by.run_id}/{call_id}" if by.path else call_id
