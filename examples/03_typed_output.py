"""A typed answer. One that does not fit is sent back to be fixed.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Prints: Invoice 17: 4250 cents
"""

import os

from pydantic import BaseModel

from seamline import Agent, NoOutput, RunFailed
from seamline.testing import ScriptedModel


class Invoice(BaseModel):
    number: int
    cents: int


scripted = ScriptedModel(['{"number": 17, "cents": "$42.50"}', '{"number": 17, "cents": 4250}'])
agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, output_type=Invoice)

try:
    invoice = agent.run_sync("Read this: 'Invoice no. 17. Total due: $42.50.'").output
    print(f"Invoice {invoice.number}: {invoice.cents} cents")
except (RunFailed, NoOutput) as error:  # the second answer did not fit either, or was cut short
    print(error)
