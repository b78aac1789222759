"""From a run's events to the transcript, and to what is shown beneath it while the run goes on."""

import json
from collections.abc import Sequence
from typing import Any

from seamline import Call, HostedUse, Message, RunResult, ToolResult, Usage, events
from seamline.cli import source_lines
from seamline_chat._drawing import drawn
from seamline_chat._markdown import rendered
from seamline_chat._screen import Screen
from seamline_chat._wording import attached_lines, call_line, hosted_line, plain, short, usage_line, who
from seamline_frontend import Block, Diff, Extensions, Panel, Status
from seamline_sessions import Line

RECALLED_MESSAGES = 12
RESULT_LINES = 3
DIFF_LINES = 200


class View:
    screen: Screen
    extensions: Extensions

    def __init__(self, reasoning: bool) -> None:
        self.reasoning, self.usage = reasoning, Usage()
        self.statuses: list[Status] = []
        self.pinned: list[tuple[Panel, list[Block]]] = []
        self.begin()

    def begin(self) -> None:
        self.activity, self.started = "Working", False
        self.was_objected_to = False  # whether a guardrail denied a message, or asked about one
        self.shows_results = True  # not for a command's run, since the command decides what to show
        self.last_detail = ""  # of the question that was last put on this screen
        self.calls: dict[str, str] = {}  # by id, those that are running
        self._speaker = self._last_reply = self._last_call = ""
        self._arguments: dict[tuple[str, str], dict[str, Any]] = {}  # by who calls and id, until the result

    def note(self, text: str, style: str = "dim") -> None:
        self.screen.show(plain(text, style))

    def draw(self, content: Sequence[Block]) -> None:
        for block in content:
            self.screen.show(drawn(block))

    def show(self, event: events.Event) -> None:
        speaks, path = event.run_id == self._speaker, who(event.path)
        match event:
            case events.Started() if event.foreground or not event.path:
                self.screen.settle()
                self.started, self._speaker = True, event.run_id
            case events.TextDelta() if speaks and self.screen.attended:
                self.activity = "Writing"
                self.screen.stream(event.text)
            case events.ReasoningDelta() if speaks:
                self.activity = "Thinking"
                if self.reasoning:
                    self.screen.stream(event.text, reasoning=True)
            case events.ArgumentsDelta() if speaks:
                self.activity = f"Preparing {event.name}"
            case events.Discard() if speaks:
                self.screen.settle(keep=False)
            case events.Reply() if speaks:
                self.activity, self._last_reply = "Working", event.message.text
                self.screen.settle()
                if not self.screen.attended and event.message.calls and self._last_reply:
                    self.note(self._last_reply)
                self._sources("", event.message)
            case events.Reply():
                self._sources(path, event.message)
            case events.UsageCounted():
                self.usage += event.usage
            case events.ToolStarted():
                self.calls[event.call_id] = path + event.name
                self._call(event.path, Call(event.name, event.arguments, event.call_id), event.defaults)
            case events.ToolProgress():
                share = "" if event.fraction is None else f" ({event.fraction:.0%})"
                self.activity = short(f"{path}{event.text}{share}")
            case events.ToolFinished():
                self.activity = "Working"
                self.calls.pop(event.result.call_id, None)
                self._result(path, event.result)
            case events.QuestionAnswered(answer=answer):
                verdict = "Answered" if isinstance(answer.value, str) else "Approved" if answer else "Denied"
                if answer.has_result:
                    verdict = "Answered"
                elif answer.always:
                    verdict += " always"
                elif answer.arguments:
                    verdict += f" with {json.dumps(answer.arguments, ensure_ascii=False)}"
                self.note(f"  {verdict} by {short(answer.by)}.")
            case events.QuestionAsked() if event.question.about == "input":
                self.was_objected_to = True
            case events.Finished() if event.result.stop_kind == "guardrail":
                self.was_objected_to = True
            case events.MessageRefused():
                self.was_objected_to = True
                self.note(f"Your message was refused: {event.reason}", "red")
            case events.Notice():
                self._notice(path, event)

    def _sources(self, path: str, reply: Message) -> None:
        """The tools that the provider ran for a reply, and what the reply cites."""
        for part in reply.parts:
            if isinstance(part, HostedUse):
                self.screen.show(hosted_line(path, part))
        for line in source_lines(reply.citations):
            self.screen.link(line)

    def _news_in(self, diff: Diff) -> list[Block]:
        """Nothing if the user has just approved this diff, and else its start."""
        was_shown = "\n@@" in diff.text and diff.text.partition("\n@@")[2] in self.last_detail
        self.last_detail = ""
        if was_shown:
            return []
        lines = diff.text.rstrip("\n").split("\n")
        if len(lines) <= DIFF_LINES:
            return [diff]
        return [Diff("\n".join(lines[:DIFF_LINES])), f"… {len(lines) - DIFF_LINES:,} more lines"]

    def _notice(self, path: str, notice: events.Notice) -> None:
        content = self.extensions.render_notice(notice)
        if content and len(content) == 1 and isinstance(content[0], Diff):
            content = self._news_in(content[0])
        if content is not None:
            self._draw_for(path, content)
        elif isinstance(notice.data, dict) and isinstance(notice.data.get("text"), str):
            self.note(f"[{path}{notice.plugin}] {short(notice.data['text'], 300)}")

    def _draw_for(self, path: str, content: Sequence[Block]) -> None:
        """What a renderer gave. It does not know which child the event came from."""
        if path and content:
            self.note(path)
        self.draw(content)

    def _call(self, path: Sequence[str], call: Call, defaults: Sequence[str] = ()) -> None:
        self._arguments[who(path), call.id] = call.arguments
        content = self.extensions.render_call(call)
        self._last_call = "" if content == [] else call.id
        if content is None:
            given = {name: value for name, value in call.arguments.items() if name not in defaults}
            self.screen.show(call_line(path, call.name, given))
        else:
            self._draw_for(who(path), content)

    def _result(self, path: str, result: ToolResult) -> None:
        call = Call(result.name, self._arguments.pop((path, result.call_id), {}), result.call_id)
        content = self.extensions.render_result(call, result)
        if content is not None:
            self._draw_for(path, content)
            return
        if not self.shows_results and not result.is_error:
            return
        lines = result.text.strip().splitlines() + attached_lines(result.content) or ["(nothing)"]
        shown = [short(line) for line in lines[:RESULT_LINES]]
        shown += [f"… {len(lines) - RESULT_LINES:,} more lines"] if lines[RESULT_LINES:] else []
        label = "" if result.call_id == self._last_call else f"{short(path + result.name)}: "
        self._last_call = ""
        self.note(
            f"  {'✗' if result.is_error else '└'} {label}" + "\n    ".join(shown), "red" if result.is_error else "dim"
        )

    def end(self, result: RunResult[Any], answer: Any, panels: Sequence[Block] = ()) -> None:
        """`answer` is the output as JSON, which is shown unless it was the last reply. A pipe has had no reply yet.

        `panels` is the content of the pinned panels that the run has changed.
        """
        self.screen.settle()
        if not self.screen.attended:
            self._last_reply = ""
            answer = answer if answer is None or isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
        if answer is not None and not isinstance(answer, str):
            answer = "" if _is_json_of(self._last_reply, answer) else f"```json\n{json.dumps(answer, indent=2)}\n```"
        if answer and answer != self._last_reply:
            self.screen.stream(answer)
            self.screen.settle()
        self.draw(panels)
        if result.status == "failed":
            self.note(f"Error: {result.error}" + ("\n/resume tries again." if self.started else ""), "red")
        elif result.status == "stopped":
            self.note(
                f"Stopped: {result.stop_reason}\n/resume continues, and a new message starts a new run.", "yellow"
            )
        elif result.status == "cancelled":
            self.note("Cancelled. The session is kept.", "yellow")
        if self.started:
            self.note(f"{usage_line(result.usage)} · run {result.run_id}")

    def recall(self, transcript: Sequence[Line]) -> None:
        """Show the end of a session that is being reopened."""
        lines = [line for line in transcript if not line.aside]
        if len(lines) > RECALLED_MESSAGES:
            self.note(f"… {len(lines) - RECALLED_MESSAGES:,} earlier messages")
        for line in lines[-RECALLED_MESSAGES:]:
            message = line.message
            if message.result:
                self._result("", message.result)
            elif message.role == "assistant":
                if line.path:  # the conversation had been handed over
                    self.note(who(line.path))
                if message.text:
                    self.screen.show(rendered(self.extensions.render_reply(message.text)))
                self._sources("", message)
                for call in message.calls:
                    self._call((), call)
            elif message.author == "user":
                self.note(f"\n› {short(message.text, 1000)}", "bold")
                for attached in attached_lines(message.parts):
                    self.note(f"  {attached}")


def _is_json_of(text: str, value: Any) -> bool:
    try:
        return bool(json.loads(text) == value)
    except (ValueError, RecursionError):
        return False
