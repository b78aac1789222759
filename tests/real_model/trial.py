"""What the cases share: the model, its settings, a scratch folder and a transcript."""

import os
import sys
import tempfile
import time
from pathlib import Path

from seamline import Plugin, hookimpl
from seamline_local import Local

MODEL = os.environ.setdefault("SEAMLINE_MODEL", "local:HuggingFaceTB/SmolLM3-3B")
SETTINGS = {"reasoning": "none", "temperature": 0, "max_tokens": 200}
TIMEOUT = 1800  # seconds for a run: one busy core is slow
THREADS = int(os.environ.get("TRIAL_THREADS", 1))
EXAMPLES = Path(__file__).parents[2] / "examples"

_scratch = tempfile.TemporaryDirectory()  # removed when the process ends
SCRATCH = Path(_scratch.name)
os.environ["SEAMLINE_HOME"] = str(SCRATCH / "home")


class Transcript(Plugin):
    """Write to standard error what is new in each request, and the reply."""

    @hookimpl(inherit=True)
    async def wrap_model_call(self, run, request, call_next):
        replies = [index for index, message in enumerate(request.messages) if message.role == "assistant"]
        if not replies:
            show(f"instructions of {run.agent.name}", request.instructions)
            show("tools", ", ".join(tool.name for tool in request.tools))
        for message in request.messages[replies[-1] + 1 if replies else 0 :]:
            show(message.role, message.text)
        started = time.process_time()
        # A side call, such as a summary, has settings of its own, and would be sampled.
        response = await call_next(request.replace(settings=request.settings.model_copy(update={"temperature": 0})))
        calls = [f"{call.name}({dict(call.arguments)})" for call in response.message.calls]
        show(run.agent.name, "\n".join([response.text, *calls]).strip())
        used = response.usage
        tokens = f"{used.input_tokens} tokens in ({used.cache_read_tokens} cached), {used.output_tokens} out"
        show("cost", f"{tokens}, {time.process_time() - started:.0f} s of CPU\n")
        return response


def show(label, text):
    print(f"[{label}] {text}", file=sys.stderr, flush=True)


def on_trial(agent, **changes):
    """The agent with the suite's model and settings, and a transcript."""
    return agent.clone(model=MODEL, settings=SETTINGS, **changes).with_plugins(Local(threads=THREADS), Transcript())
