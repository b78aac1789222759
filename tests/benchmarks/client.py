"""One measured process: client.py JOB. It prints what the job cost and what it did, as JSON.

A file of systems/ has `start(job, step, on_delta)`, an async context manager. That gives `run(plan, run_id)`, which
returns the answer. If `job.stream`, it calls `on_delta` with each piece of text. If `job.store`, it keeps its runs in
that SQLite file. If `job.messages`, the id names a stored session, to which each call sends one more message.
"""

import asyncio
import json
import signal
import sys
import time
from importlib import import_module
from types import SimpleNamespace

DEFAULTS = {"api": "chat", "store": None, "stream": False, "runs": 1, "messages": 0, "warm": True, "cap": 0}
counts = {"steps": 0, "deltas": 0}


async def step(n: int) -> str:
    """Take a step."""
    counts["steps"] += 1
    return f"{3 ** (n + 520):x}"[:200]  # padding would flatter a store that compresses


def on_delta(text):
    if text:
        counts["deltas"] += 1


def peak_megabytes():
    with open("/proc/self/status") as status:  # ru_maxrss would count the process that started this one
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


async def work(job, run):
    if job.messages:
        return [await run(job.plan, "chat") for _ in range(job.messages)]
    return await asyncio.gather(*(run(job.plan, f"run-{n}") for n in range(job.runs)), return_exceptions=True)


async def main(job):
    async with import_module(f"systems.{job.system}").start(job, step, on_delta) as run:
        if job.warm:
            await run("steps=1", "warm")
            counts.update(steps=0, deltas=0)
        signal.setitimer(signal.ITIMER_PROF, job.cap)  # ends the process after so many seconds of CPU
        start = time.process_time()
        answers = await work(job, run)
        cpu = time.process_time() - start
        signal.setitimer(signal.ITIMER_PROF, 0)
    failures = [repr(answer)[:200] for answer in answers if not (isinstance(answer, str) and answer.startswith("word"))]
    print(json.dumps({"run_cpu": cpu, "megabytes": peak_megabytes(), "failures": failures, **counts}))


if __name__ == "__main__":
    asyncio.run(main(SimpleNamespace(**DEFAULTS | json.loads(sys.argv[1]))))
