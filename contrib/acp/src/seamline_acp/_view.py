"""What the editor shows of one session: its history, and then the events of its runs."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

from acp import Client, schema

from seamline import (
    Agent,
    Call,
    File,
    HostedUse,
    Image,
    Message,
    Question,
    Reasoning,
    RunResult,
    Text,
    ToolResult,
    ToolSpec,
    events,
)
from seamline.cli import printable, result_json, say
from seamline.entries import Prepared, Recorded
from seamline_acp._cards import Card, Facts, text_content
from seamline_acp._content import block_of, literal, source_links
from seamline_acp._drawing import card_content, markdown, plan_entries
from seamline_acp._seams import host_of
from seamline_frontend import Checklist, Content, Diff, Extensions, Handle, problem
from seamline_sessions import Line, Sessions


class View:
    """Call `use` before anything else."""

    extensions: Extensions
    _host: Agent[Any]
    _chat: Handle

    def __init__(self, client: Client, sessions: Sessions, session_id: str, folder: str, *, shows_usage: bool) -> None:
        self._client = client
        self._sessions = sessions
        self._session_id = session_id
        self._folder = folder
        self._shows_usage = shows_usage
        self._open: dict[str, Card] = {}
        self._tools: dict[str, dict[str, ToolSpec]] = {}  # by run
        self._speaker = ""  # the run whose text is the answer
        self._said, self._replied = "", False  # the text of the speaker's latest reply, and whether that is whole
        self._queued: list[str] = []  # what plugins have shown, in Markdown
        self._plan: list[schema.PlanEntry] = []  # as the pinned panels last had it
        self._says_output = True

    async def use(self, chat: Handle, own_commands: Mapping[str, Any]) -> None:
        """Take the commands, panels and renderers of the chat's agent."""
        self._chat = chat
        self._host = host_of(chat.agent, self._folder)
        self.extensions = await Extensions.collect(self._host, self.queue, own_commands)

    def queue(self, content: Content) -> None:
        """Show it at the next `flush`."""
        self._queued.append(markdown(content))

    def queue_draft(self, text: str) -> None:
        self._queued.append(f"Here is a draft for you to copy, edit and send:\n\n{literal(text)}")

    async def flush(self) -> None:
        while self._queued:
            text = self._queued.pop(0)
            if text:
                await self.note(text)

    @contextmanager
    def without_output(self) -> Iterator[None]:
        self._says_output = False
        try:
            yield
        finally:
            self._says_output = True

    async def update_plan(self) -> None:
        """The plan is the checklists of the pinned panels."""
        entries = plan_entries(block for _, content in await self.extensions.pinned(self._chat) for block in content)
        if entries != self._plan:
            self._plan = entries
            await self.send(schema.AgentPlanUpdate(entries=entries))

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
        for line in await self._sessions.transcript(self._session_id) if entries else ():
            message = line.message
            if line.aside or (message.role == "user" and message.author != "user"):
                continue  # a child's work, or a plugin's word to the model
            for part in message.parts:
                match part:
                    case Text() if message.role == "assistant":
                        await self._say(self.extensions.render_reply(part.text))
                    case Text() | Image() | File():
                        chunk = schema.UserMessageChunk if message.role == "user" else schema.AgentMessageChunk
                        await self.send(chunk(content=block_of(part)))
                    case Reasoning() if part.text:
                        await self.send(schema.AgentThoughtChunk(content=block_of(Text(part.text))))
                    case Call():
                        await self._start(Card(part.id, part, tools.get(part.name)), upcoming=False)
                    case ToolResult() if part.call_id in self._open:
                        card = self._open[part.call_id]
                        card.changes = card_content(_recorded_diff(line, part), self._folder, card.facts.path)
                        await self._end(card, part)
            await self._show_sources(message)
        await self.update_plan()

    async def show(self, event: events.Event) -> None:
        speaking = event.run_id == self._speaker
        holds_text = self.extensions.changes_replies  # since the protocol cannot take text back
        if not isinstance(
            event, events.TextDelta | events.ReasoningDelta | events.ArgumentsDelta | events.PartialOutput
        ):
            await self.flush()
        match event:
            case events.Started() if event.foreground or not event.path:
                self._speaker, self._said = event.run_id, ""
            case events.TextDelta() if speaking:
                self._said, self._replied = ("" if self._replied else self._said) + event.text, False
                if not holds_text:
                    await self._say(event.text)
            case events.ReasoningDelta() if speaking:
                await self.send(schema.AgentThoughtChunk(content=block_of(Text(event.text))))
            case events.Discard() if speaking and self._said and not self._replied:
                self._said = ""
                if not holds_text:
                    await self.note("*That reply broke off, and is not part of the conversation.*")
            case events.Reply():
                if speaking and holds_text and self._said and not self._replied:
                    await self._say(self.extensions.render_reply(self._said))
                self._replied = self._replied or speaking
                await self._show_sources(event.message)
                for call in event.message.calls:
                    await self._card(event, call.id, call.name, call.arguments, upcoming=True)
            case events.ToolStarted():
                card = await self._card(event, event.call_id, event.name, event.arguments, upcoming=False)
                await self._update(card, status="in_progress", content=self._drawn_for(card) or None)
            case events.ToolProgress() if (key := _key(event, event.call_id)) in self._open:
                await self._update(self._open[key], content=[text_content(event.text)])
            case events.ToolFinished(result=result):
                await self._end(await self._card(event, result.call_id, result.name, {}, upcoming=False), result)
                await self.update_plan()
            case events.QuestionAnswered() if self._open.pop(event.question.id, None):
                status: schema.ToolCallStatus = "completed" if event.answer else "failed"
                await self.send(schema.ToolCallProgress(tool_call_id=event.question.id, status=status))
            case events.UsageCounted() if self._shows_usage:
                await self.send(_token_usage(event))
            case events.MessageRefused():
                await self.note("A message was refused:", event.reason)
            case events.Notice():
                await self._notice(event)
                await self.update_plan()
            case events.Finished():
                await self._finish(event.result)

    async def asking(self, question: Question) -> schema.ToolCallUpdate:
        """The protocol asks only about tool calls, so a question about anything else gets a card of its own."""
        if question.tool:
            call_id, arguments = question.call_id or question.id, question.arguments or {}
            card = await self._card(question, call_id, question.tool, arguments, upcoming=True)
        else:
            call = Call("approve", {"question": question.reason})
            card = await self._start(Card(question.id, call, None, question.path), upcoming=False)
        await self._reveal(card)
        card.facts = await self._facts(card, upcoming=True)  # an earlier call may have changed the file
        return card.asking(question)

    async def abandon_calls(self) -> None:
        while self._open:
            await self._update(self._open.popitem()[1], status="failed")

    async def _show_sources(self, reply: Message) -> None:
        """The tools that the provider ran for a reply, and what the reply cites."""
        for part in reply.parts:
            if isinstance(part, HostedUse):
                title = printable(" ".join(f"{part.tool} (run by the provider) {part.input[:150]}".split()))
                content: list[Any] = [text_content(text) for text in (part.input, part.output) if text]
                card = schema.ToolCallStart(tool_call_id=uuid4().hex, title=title, status="completed", content=content)
                await self.send(card)
        if reply.citations:
            await self.note(f"Sources:\n\n{source_links(reply.citations)}")

    async def _notice(self, notice: events.Notice) -> None:
        content = self.extensions.render_notice(notice)
        call_id = notice.data.get("call_id") if isinstance(notice.data, Mapping) else None
        card = self._open.get(_key(notice, call_id)) if isinstance(call_id, str) else None
        if card and content and all(isinstance(block, Diff) for block in content):
            card.changes = card_content(content, self._folder, card.facts.path)
        elif content is None:
            if notice.name == "waiting" and isinstance(notice.data, Mapping) and "text" in notice.data:
                await self.note(printable(str(notice.data["text"])))
        elif not (notice.path and any(isinstance(block, Checklist) for block in content)):  # a holder's is the plan
            self.queue(content)
            await self.flush()

    async def _finish(self, result: RunResult[Any]) -> None:
        self._tools.clear()
        await self.update_plan()
        if result.status in ("completed", "cancelled"):
            await self.abandon_calls()
        output = result_json(result)["output"]
        if self._says_output and result.status == "completed" and output not in (None, self._said):
            with suppress(ValueError, RecursionError):
                if json.loads(self._said) == output:
                    return
            text = output if isinstance(output, str) else literal(json.dumps(output, ensure_ascii=False, indent=2))
            await self._say(f"\n\n{text}" if self._said else text)

    async def _say(self, text: str) -> None:
        await self.send(schema.AgentMessageChunk(content=block_of(Text(text))))

    # Cards

    async def _card(
        self, by: events.Event | Question, call_id: str, name: str, arguments: Mapping[str, Any], *, upcoming: bool
    ) -> Card:
        key = _key(by, call_id)
        if key in self._open:
            card = self._open[key]
            if arguments and arguments != card.call.arguments:  # a plugin has rewritten them
                card.call = Call(name, dict(arguments), id=call_id)
                card.facts = await self._facts(card, upcoming)
            return card
        if by.run_id not in self._tools:
            run = await self._sessions.read(by.run_id)
            self._tools[by.run_id] = {spec.name: spec for spec in run.state.tools}
        call = Call(name, dict(arguments), id=call_id)
        return await self._start(Card(key, call, self._tools[by.run_id].get(name), by.path), upcoming=upcoming)

    async def _start(self, card: Card, *, upcoming: bool) -> Card:
        if card.id not in self._open:
            self._open[card.id] = card
            card.facts = await self._facts(card, upcoming)
            if self.extensions.render_call(card.call) != []:
                await self._reveal(card)
        return self._open[card.id]

    async def _reveal(self, card: Card) -> None:
        if not card.is_shown:
            card.is_shown = True
            await self.send(card.start())

    async def _update(self, card: Card, **fields: Any) -> None:
        if card.is_shown:
            await self.send(schema.ToolCallProgress(tool_call_id=card.id, **fields))

    async def _end(self, card: Card, result: ToolResult) -> None:
        del self._open[card.id]
        content = self.extensions.render_result(card.call, result)
        if card.is_shown or content != []:
            await self._reveal(card)
            for_result = None if content is None else card_content(content, self._folder)
            await self.send(card.finish(result, self._drawn_for(card), for_result))

    def _drawn_for(self, card: Card) -> list[Any]:
        return card_content(self.extensions.render_call(card.call) or (), self._folder)

    async def _facts(self, card: Card, upcoming: bool) -> Facts:
        values = {"agent": self._chat.agent, "call": card.call, "tool": card.spec, "upcoming": upcoming}
        for hook in self._host.wiring.hooks("editor_card") if card.spec else ():
            try:
                given = await hook.call(values, Mapping)
                if given is not None:
                    return Facts(**given)
            except Exception as error:
                say(f"'{hook.plugin}' failed in editor_card: {problem(error)}")
        return Facts()


def _recorded_diff(line: Line, result: ToolResult) -> list[Diff]:
    """The diff that a call's tool recorded while it ran, if any. `line` has the call's result."""
    run = line.run
    stored = run.calls.get(result.call_id)
    if stored and stored.position is not None:
        for entry in reversed(run.entries[stored.position - run.start : line.position - run.start]):
            match entry:
                case Recorded(data={"diff": str(diff), "call_id": result.call_id}):
                    return [Diff(diff)]
    return []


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
