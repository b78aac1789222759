"""Showing a run while it goes on, asking its questions, and obeying signals."""

from __future__ import annotations

import json
import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any

import anyio

from seamline import Agent, Answer, Question, RunResult, SessionBusy, Stream, events
from seamline.cli._options import AgentOptions, Start, user_name
from seamline.cli._output import output_kept, question_text, report, say, write
from seamline.cli._trust import on_terminal


def follow(
    options: AgentOptions, agent: Agent[Any], start: Start, tenant: str, on_busy: Callable[[], int] | None
) -> int:
    screen = _Screen(live=sys.stdout.isatty() and not options.as_json)

    async def watch() -> RunResult[Any]:
        stream = start(_ask if on_terminal() else None)
        async with anyio.create_task_group() as tasks:
            if sys.platform != "win32":
                await tasks.start(_obey_signals, stream, agent.shutdown_grace)
            async with stream:
                async for event in stream:
                    screen.show(event)
            tasks.cancel_scope.cancel()
        return await stream.wait()

    with output_kept():
        result = anyio.run(watch)
    if on_busy and isinstance(result.exception, SessionBusy) and not screen.started:
        return on_busy()
    if options.debug and result.exception:
        say("".join(traceback.format_exception(result.exception)))
    flags = options.flags(tenant) if agent.wiring.hooks("journal") else None
    status = report(result, as_json=options.as_json, flags=flags, streamed=screen.last_reply)
    if flags is not None and result.status in ("paused", "stopped") and (secrets := options._unrecorded(agent)):
        say(f"Secrets are not stored, so give --set again for: {', '.join(secrets)}")
    return status


async def _obey_signals(stream: Stream[Any], grace: float, *, task_status: anyio.abc.TaskStatus[None]) -> None:
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        task_status.started()
        interrupted = False
        async for number in signals:
            if number == signal.SIGTERM:
                stream.shut_down(grace)
            elif interrupted:
                os._exit(130)  # the second Ctrl-C does not wait for plugins to close
            else:
                interrupted = True
                stream.cancel()


class _Screen:
    """Text streams only to a terminal. A pipe gets the final answer alone, so a discarded fragment never reaches it."""

    def __init__(self, live: bool) -> None:
        self.live, self.in_line, self.last_reply, self.started = live, False, "", False
        self.speaker = ""  # the run whose text is the answer

    def show(self, event: events.Event) -> None:
        if isinstance(event, events.TextDelta):
            if self.live and event.run_id == self.speaker:
                write(event.text, end="")
                self.in_line = True
            return
        if self.in_line and not isinstance(event, events.ReasoningDelta | events.UsageCounted):
            write("")
            self.in_line = False
        who = "".join(f"{name} > " for name in event.path)
        match event:
            case events.Started():
                self.started, self.speaker = True, event.run_id if event.foreground or not event.path else self.speaker
            case events.Reply() if self.live and event.run_id == self.speaker:
                self.last_reply = event.message.text
            case events.Discard() if self.live and event.run_id == self.speaker:
                say("[what was streamed of that reply is discarded]")
            case events.ToolStarted():
                say(_line(f"> {who}{event.name} {json.dumps(event.arguments, ensure_ascii=False)}"))
            case events.ToolProgress():
                say(_line(f"  {who}{event.text}"))
            case events.ToolFinished(result=result) if result.is_error:
                say(_line(f"! {who}{result.name}: {result.text}"))
            case events.MessageRefused():
                say(_line(f"! {who}{event.reason}"))
            case events.Notice(data={"text": str(text)}):
                say(_line(f"[{who}{event.plugin}] {text}"))


def _line(text: str) -> str:
    text = " ".join(text[:1000].splitlines())
    return text if len(text) <= 200 else text[:197] + "..."


async def _ask(question: Question) -> Answer | None:
    """End of input leaves the question open, so the run pauses."""
    await anyio.sleep(0.02)  # lets earlier events reach the screen
    say(question_text(question))
    always = f", a to always allow {question.offer}" if question.offer else ""
    say(f"Approve? [y/N{always}, or the reason to deny] " if question.kind == "approval" else "Answer: ", end="")
    if sys.platform == "win32":
        line = await anyio.to_thread.run_sync(sys.stdin.readline, abandon_on_cancel=True)
    else:
        await anyio.wait_readable(sys.stdin)
        line = os.read(sys.stdin.fileno(), 65536).decode(sys.stdin.encoding, "replace")
    if not line:
        say("")
        return None
    text = line.strip()
    if question.kind == "input":
        return Answer(text, by=user_name())
    if question.offer and text.lower() in ("a", "always"):
        return Answer(True, by=user_name(), always=True)
    approved = text.lower() in ("y", "yes")
    return Answer(approved, "" if approved or text.lower() in ("n", "no") else text, user_name())
