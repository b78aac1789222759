"""A support desk whose refunds need approval: four tickets, in a temporary SEAMLINE_HOME.

On a terminal you approve. Elsewhere this program does, and is recorded as having done so.
The model is scripted, unless SEAMLINE_MODEL names a real one.

Prints: Refunded 2000 cents of order A1. The receipt is R1.
Prints: a refund of over 10000 cents is for the finance team
Prints: Paid 4500 cents, of which 2000 are refunded.
Prints: The audit log is intact
"""

import os
import sys
import tempfile
from pathlib import Path

from seamline import Agent, Question, home
from seamline.cli import printable
from seamline_audit import verify

FILE = Path(__file__).with_name("agent.toml")
TICKETS = [
    ("ticket-1", "Refund 20 dollars of order A1: it arrived dented."),
    ("ticket-1", "Refund 20 dollars of order A1: it arrived dented."),  # delivered twice, and refunded once
    ("ticket-2", "Refund 399 dollars of order B2: it is too loud."),
    ("ticket-3", "Where is order A1, and how much of it is refunded?"),
]


def approves(question: Question) -> bool:
    print(printable(f"Waiting for approval: {question.tool} {question.arguments}"))
    return not sys.stdin.isatty() or input("Approve? [y/N] ").strip().lower() == "y"


def handle(ticket: str, text: str) -> None:
    print(f"\n{ticket}: {text}")
    result = Agent.from_file(FILE).run_sync(text, run_id=ticket)
    while result.status == "paused":
        answers = {question.id: approves(question) for question in result.questions}
        # A new agent, as in another process on another day: all that it needs is in the journal.
        by = "the terminal" if sys.stdin.isatty() else "main.py"
        result = Agent.from_file(FILE).resume_sync(ticket, answers, by=by)
    print(printable(str(result)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SEAMLINE_HOME"] = scratch
        for ticket, text in TICKETS:
            handle(ticket, text)
        print("\nThe audit log is intact, up to", verify(home() / "audit.jsonl").head)
