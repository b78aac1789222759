"""A scripted stand-in for a model. It knows "Where is order A1?" and "Refund 20 dollars of order A1"."""

import json
import re
from decimal import Decimal

from seamline import Call, Plugin, Provider, Request, hookimpl
from seamline.testing import ScriptedModel, call


def reply(request: Request) -> str | Call:
    asked = next(message.text for message in reversed(request.messages) if message.role == "user")
    order = re.search(r"\b[A-Z]\d+\b", asked.upper())
    amount = re.search(r"refund \$?(\d{1,9}(?:\.\d\d?)?) ", asked.lower())
    last = request.messages[-1]
    if not order:
        return "[scripted model] Try 'Where is order A1?' or 'Refund 20 dollars of order A1: it arrived dented.'"
    if not last.result:
        return call("look_up_order", order=order[0])
    if last.is_error or request.messages[-2].calls[0].name == "refund":
        return f"[scripted model] {last.text}"
    if amount:
        reason = asked.partition(":")[2].strip() or "none given"
        return call("refund", order=order[0], cents=int(Decimal(amount[1]) * 100), reason=reason)
    found = "Order {number}: {item}, {status}. Paid {paid_cents} cents, of which {refunded_cents} are refunded."
    return "[scripted model] " + found.format(**json.loads(last.text))


class Scripted(Plugin):
    """Serve the model `scripted`."""

    @hookimpl
    def models(self) -> dict[str, Provider]:
        return {"scripted": ScriptedModel(reply)}
