"""The cheap steps: shorter stand-ins for messages, each of which says how to get the original."""

from __future__ import annotations

import json
from collections.abc import Sequence

from seamline import File, HostedUse, Image, Message, Text
from seamline_compaction import _size as size
from seamline_compaction._recall import HISTORY, name_of, pointer

NOTE = 45  # units that a stand-in takes beside its excerpt


def excerpt(text: str, units: int, name: str) -> str:
    """The start and the end, where errors and totals tend to be."""
    if size.of_text(text) <= units:
        return text
    units -= NOTE
    start = size.head(text, units * 3 // 4)
    where = pointer(name, 0 if name == HISTORY else len(start))
    return f"{start}\n[Set aside to save room. If you need it: {where}]\n{size.tail(text, units // 4)}".strip()


def _with_text(message: Message, text: str) -> Message:
    if result := message.result:
        changed = message.replace(parts=(result.replace(content=(Text(text),), output=None, opaque=None),))
    else:
        changed = message.replace(parts=(Text(text), *message.calls))
    return changed if size.of_message(changed) < size.of_message(message) else message


def set_aside(message: Message, units: int, session: Sequence[Message]) -> Message:
    """The message within about `units`. A call's arguments are never cut: a model would imitate the cut."""
    has_hosted_uses = any(isinstance(part, HostedUse) for part in message.parts)
    is_only_calls_long = message.calls and not has_hosted_uses and size.of_text(message.text) <= units
    if size.of_message(message) <= units or is_only_calls_long:
        return message
    name = name_of(message, session)
    text = excerpt(message.text, units, name)
    attached = size.attachments(message)
    if any(isinstance(part, Image) for part in attached):
        text += f"\n[Images set aside to save room. See them with {pointer(name)}]"
    names = [json.dumps(part.name[:80], ensure_ascii=False) for part in attached if isinstance(part, File)]
    if names:
        text += f"\n[Files set aside to save room: {', '.join(names[:5])}. Read them with {pointer(name)}]"
    if has_hosted_uses:
        text += f"\n[Searches and code runs set aside to save room. See them with {pointer(name)}]"
    return _with_text(message, text.strip()) if text.strip() else message


def cleared(message: Message) -> Message:
    return _with_text(message, f"[Cleared. See {pointer(message.result.call_id)}]") if message.result else message
