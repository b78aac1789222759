"""What a real service has already: sign-in, orders, payments and a model. Here they are in memory."""

import json
import re
from typing import Any

from seamline import Plugin, Provider, Request, ToolError, hookimpl
from seamline.testing import ScriptedModel, call

# The tenant, the user, and whether they are staff. Both shops have a customer named ann.
TOKENS = {
    "acme-ann": ("acme", "ann", False),
    "acme-bob": ("acme", "bob", False),
    "acme-staff": ("acme", "manager", True),
    "globex-ann": ("globex", "ann", False),
    "globex-staff": ("globex", "manager", True),
}
ORDERS = {("acme", "ann"): {"A1": 4500}, ("acme", "bob"): {"B2": 39900}, ("globex", "ann"): {"G7": 2400}}


class Payments:
    def __init__(self) -> None:
        self.refunds: dict[str, tuple[str, str, int]] = {}  # account, order and cents, by idempotency key

    def refund(self, key: str, account: str, order: str, cents: int, *, most: int) -> None:
        if key in self.refunds:
            return
        left = most - sum(made[2] for made in self.refunds.values() if made[:2] == (account, order))
        if cents > left:
            raise ToolError(f"Nothing was refunded: only {left} cents of order {order} are left.")
        self.refunds[key] = (account, order, cents)


PAYMENTS = Payments()


def reply(request: Request) -> Any:
    last = request.messages[-1]
    if last.result:
        return f"[scripted model] {last.text}"
    if "Sum the complaint up." in request.instructions:
        return json.dumps({"summary": last.text, "urgency": "high" if "!" in last.text else "low"})
    refunds = re.findall(r"Refund (\d{1,6}) dollars of order (\w+)", last.text)
    if refunds:
        return [call("refund", order=order, cents=int(dollars) * 100) for dollars, order in refunds]
    if last.text.startswith("Stock of "):
        return call("warehouse__stock", item=last.text.removeprefix("Stock of "))
    pickup = re.search(r"Collect order (\w+)", last.text)
    if pickup:
        return call("book_pickup", order=pickup[1])
    if last.text.startswith("Remember "):
        return call("remember", fact=last.text.removeprefix("Remember "), scope="user")
    if "orders" in last.text:
        return call("my_orders")
    return "[scripted model] Try 'My orders?', 'Refund 20 dollars of order A1' or 'Collect order A1'."


class Scripted(Plugin):
    """Serve the models `scripted:NAME`."""

    @hookimpl
    def models(self) -> dict[str, Provider]:
        return {"scripted": ScriptedModel(reply, stream_arguments=True)}
