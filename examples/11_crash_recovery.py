"""A process dies in the middle of a refund. Another resumes, and the refund is not made twice.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: sqlite
Prints: The first process ended with status 9.
Prints: Refunds made: 1
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from seamline import Agent, Run, tool
from seamline.testing import ScriptedModel, call
from seamline_sqlite import Sqlite


@tool(replay="idempotent")  # after a crash it runs again, with the same key
def refund(run: Run, order: str) -> str:
    """Refund an order."""
    (run.deps / f"{run.idempotency_key}.refund").write_text(order)  # a payment service would be given this key
    if sys.argv[1:]:
        os._exit(9)
    return f"{order} is refunded."


def work(folder: Path) -> None:
    scripted = ScriptedModel(lambda request: "Done." if request.messages[-1].result else call("refund", order="A1"))
    agent = Agent(
        os.environ.get("SEAMLINE_MODEL") or scripted, tools=[refund], plugins=[Sqlite(path=folder / "journal.db")]
    )
    print(agent.run_sync("Refund order A1.", run_id="ticket-1", deps=folder))  # the same id resumes the run


if sys.argv[1:]:
    work(Path(sys.argv[1]))
else:
    with tempfile.TemporaryDirectory() as folder:
        print(f"The first process ended with status {subprocess.call([sys.executable, __file__, folder])}.")
        work(Path(folder))
        print("Refunds made:", len(list(Path(folder).glob("*.refund"))))
