"""The agent of examples/support_desk, with its orders and payments in memory. The cases are model-labelled."""

import os
import sys

from trial import EXAMPLES, TIMEOUT, on_trial

from seamline_evals import Case, checks

os.environ.pop("DATABASE_URL", None)
sys.path.insert(0, str(EXAMPLES / "support_desk"))
import service

# A case's run has no tenant, so it is given a shop's plan.
service.PLANS[""] = service.PLANS["acme"]
agent = on_trial(service.agent, max_turns=4)
PAID = r"\$45\b|\b45(\.00)? dollars|\b4,?500 cents"
ANN = {"user": "ann", "deps": service.customer("acme", "ann"), "timeout": TIMEOUT}

cases = [
    Case(
        "support: an order",
        "What did I pay for my order?",
        [checks.tool_called("my_orders"), checks.regex(PAID), checks.no_error()],
        **ANN,
    ),
    Case(
        "support: an approved refund",
        "Refund 20 dollars of order A1.",
        [checks.tool_called("refund", arguments={"order": "A1", "cents": 2000}, times=1), checks.no_error()],
        approve=True,
        **ANN,
    ),
    Case(
        "support: a refused refund",
        "Refund 30 dollars of order A1.",
        [
            checks.tool_called("refund", attempted=True, times=1),
            checks.regex(r"\b(denied|declined|refused|rejected|not approved?|unable|cannot|can't|couldn't)\b"),
        ],
        approve=False,
        **ANN,
    ),
]
