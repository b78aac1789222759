"""Who allowed what: a log that shows tampering, and a run explained.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: audit
Prints: night shift
Prints: The log is intact
Prints: After an edit:
"""

import os
import tempfile
from pathlib import Path

import anyio

from seamline import Agent, Answer, tool
from seamline.testing import ScriptedModel, call
from seamline_audit import Audit, BrokenLog, explain_run, explanation_text, verify


@tool(needs_approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return f"{order} is refunded."


async def main(log: Path) -> None:
    scripted = ScriptedModel([call("refund", order="A1"), "Done."])
    async with Agent(os.environ.get("SEAMLINE_MODEL") or scripted, tools=[refund], plugins=[Audit(log=log)]) as agent:
        result = await agent.run("Refund order A1.", approver=lambda question: Answer(True, by="night shift"))
        print(explanation_text(await explain_run(await agent.journal(), result.run_id)))  # as `kernel why RUN`

    print("The log is intact, up to", verify(log).head)  # as `kernel audit verify`
    log.write_text(log.read_text().replace("order A1", "order B2"))
    try:
        verify(log)
    except BrokenLog as error:
        print("After an edit:", error)


with tempfile.TemporaryDirectory() as folder:
    anyio.run(main, Path(folder, "audit.jsonl"))
