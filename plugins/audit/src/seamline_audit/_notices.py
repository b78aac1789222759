"""Telling people that a run has ended or needs them."""

from __future__ import annotations

import html
import json
import shutil
import sys
import time
from collections.abc import Sequence
from functools import partial
from typing import Any
from uuid import uuid4

from seamline import Run
from seamline.cli import printable
from seamline_audit._courier import Undelivered, courier
from seamline_audit._hooks import CommandHook, label, words
from seamline_audit._masking import Masker
from seamline_audit._webhook import Webhook, host, post

_APPLESCRIPT = ("on run argv", "display notification (item 2 of argv) with title (item 1 of argv)", "end run")


def announce(
    run: Run,
    event: str,
    fields: dict[str, Any],
    masker: Masker,
    *,
    webhook: Webhook | None,
    desktop: bool,
    hooks: Sequence[CommandHook],
) -> None:
    """Queue a notice for each destination. `run` is the one that enabled the plugin, and `fields` are masked."""
    who = {"run_id": run.id, "session_id": run.session_id, "tenant": run.tenant, "agent": run.agent.name}
    head = {"log_head": run.resource.log.head} if run.resource else {}
    notice = {"v": 1, "id": uuid4().hex, "at": round(time.time(), 3), "event": event, **who, **head, **fields}
    body = json.dumps(notice).encode()
    if webhook:
        courier.send(webhook, f"the webhook at {host(webhook)}", partial(post, webhook, notice["id"], body))
    if desktop:
        courier.send("desktop", "the desktop", partial(_show, notice, masker))
    for hook in hooks:
        deliver = partial(courier.run, words(hook), body + b"\n", hook.timeout, run.agent.folder, masker.text)
        courier.send(hook, label(hook), deliver)


def desktop_program() -> str | None:
    return shutil.which("notify-send") or (shutil.which("osascript") if sys.platform == "darwin" else None)


def _show(notice: dict[str, Any], masker: Masker) -> None:
    if not (program := desktop_program()):
        raise Undelivered("notify-send is not on PATH. Install libnotify, or turn audit.desktop off")
    asking = notice["event"] == "question"
    title = printable(f"Seamline: {notice['agent']} {'needs you' if asking else notice['event']}")
    why = notice["question"]["reason"] if asking else notice["error"] or notice["stop_reason"]
    text = printable(f"Run {notice['run_id']}" + (f": {why[:200]}" if why else ""))
    if program.endswith("osascript"):
        arguments = [*(word for line in _APPLESCRIPT for word in ("-e", line)), title, text]
    else:  # the body may be read as markup, after its backslashes have been read as escapes
        arguments = ["--app-name=Seamline", "--", title, html.escape(text, quote=False).replace("\\", "\\\\")]
    courier.run([program, *arguments], b"", 10, None, masker.text)
