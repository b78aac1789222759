"""From a run's events to the transcript, and to what is shown beneath it while the run goes on."""

import json
from collections.abc import Sequence
from typing import Any

from seamline import Call, Message, RunResult, ToolResult, Usage, events
from seamline_chat._drawing import drawn
from seamline_chat._markdown import rendered
from seamline_chat._screen import Screen
from seamline_chat._wording import call_line, plain, short, usage_line, who
from seamline_frontend import Block, Extensions, Panel, Status

RECALLED_MESSAGES = 12
RESULT_LINES = 3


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
            case events.Discard() if speaks:
                self.screen.settle(keep=False)
            case events.Reply() if speaks:
                self.activity, self._last_reply = "Working", event.message.text
                self.screen.settle()
                if not self.screen.attended and event.message.calls and self._last_reply:
                    self.note(self._last_reply)
            case events.UsageCounted():
                self.usage += event.usage
            case events.ToolStarted():
                self.calls[event.call_id] = path + event.name
                self._call(event.path, Call(event.name, event.arguments, event.call_id))
            case events.ToolProgress():
                share = "" if event.fraction is None else f" ({event.fraction:.0%})"
                self.activity = short(f"{path}{event.text}{share}")
            case events.ToolFinished():
                self.activity = "Working"
                self.calls.pop(event.result.call_id, None)
                self._result(path, event.result)
            case events.QuestionAnswered(answer=answer):
                verdict = "Answered" if isinstance(answer.value, str) else "Approved" if answer else "Denied"
                self.note(f"  {verdict}{' always' if answer.always else ''} by {short(answer.by)}.")
            case events.QuestionAsked() if event.question.about == "input":
                self.was_objected_to = True
            case events.Finished() if event.result.stop_kind == "guardrail":
                self.was_objected_to = True
            case events.MessageRefused():
                self.was_objected_to = True
                self.note(f"Your message was refused: {event.reason}", "red")
            case events.Notice():
                self._notice(path, event)

    def _notice(self, path: str, notice: events.Notice) -> None:
        content = self.extensions.render_notice(notice)
        if content is not None:
            self._draw_for(path, content)
        elif isinstance(notice.data, dict) and isinstance(notice.data.get("text"), str):
            self.note(f"[{path}{notice.plugin}] {short(notice.data['text'], 300)}")

    def _draw_for(self, path: str, content: Sequence[Block]) -> None:
        """What a renderer gave. It does not know which child the event came from."""
        if path and content:
            self.note(path)
        self.draw(content)

    def _call(self, path: Sequence[str], call: Call) -> None:
        self._arguments[who(path), call.id] = call.arguments
        content = self.extensions.render_call(call)
        self._last_call = "" if content == [] else call.id
        if content is None:
            self.screen.show(call_line(path, call.name, call.arguments))
        else:
            self._draw_for(who(path), content)

    def _result(self, path: str, result: ToolResult) -> None:
        call = Call(result.name, self._arguments.pop((path, result.call_id), {}), result.call_id)
        content = self.extensions.render_result(call, result)
        if content is not None:
            self._draw_for(path, content)
            return
        lines = result.text.strip().splitlines() or [
            "(an image)" if result.content and not result.text else "(nothing)"
        ]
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
            self.note(f"Stopped: {result.stop_reason}\n/resume goes on, and a new message starts afresh.", "yellow")
        elif result.status == "cancelled":
            self.note("Cancelled. The session is kept.", "yellow")
        if self.started:
            self.note(f"{usage_line(result.usage)} · run {result.run_id}")

    def recall(self, messages: Sequence[Message]) -> None:
        """Show the end of a session that is being reopened."""
        if len(messages) > RECALLED_MESSAGES:
            self.note(f"… {len(messages) - RECALLED_MESSAGES:,} earlier messages")
        for message in messages[-RECALLED_MESSAGES:]:
            if message.result:
                self._result("", message.result)
            elif message.role == "assistant":
                if message.text:
                    self.screen.show(rendered(self.extensions.render_reply(message.text)))
                for call in message.calls:
                    self._call((), call)
            elif message.author == "user":
                self.note(f"\n› {short(message.text, 1000)}", "bold")


def _is_json_of(text: str, value: Any) -> bool:
    try:
        return bool(json.loads(text) == value)
    except (ValueError, RecursionError):
        return False
