"""The scenarios. Each takes one sample of one system, in a new process, and gives its figures."""

import http.client
import json
import resource
import signal
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from environments import PEERS, environment

# A sample gets this environment and no other, so it has no keys, no proxy and no telemetry.
QUIET = {
    **dict.fromkeys(("AGNO_TELEMETRY", "LANGSMITH_TRACING"), "false"),
    **dict.fromkeys(("OPENAI_AGENTS_DISABLE_TRACING", "OTEL_SDK_DISABLED", "DO_NOT_TRACK"), "true"),
    **dict.fromkeys(("PYDANTIC_AI_NO_VERSION_CHECK", "PYDANTIC_AI_NO_BANNER"), "1"),
}
ELAPSED_SECONDS = 300


class MiscountError(Exception):
    """A system crashed, or did other work than it was given, so its figures would mean nothing."""


@dataclass
class Sample:
    """`cap` is the CPU that the measured work may take. After it, `cpu` is that work's, or the cap if it is `over`."""

    system: str
    server: str
    folder: Path
    cap: float
    cpu: float = 0
    process_cpu: float = 0
    over: bool = False
    failed: int = 0

    def execute(self, system, program, *arguments):
        command = [environment(system) / "bin" / program, *arguments]
        variables = {"HOME": str(self.folder), **QUIET}
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        ended = subprocess.run(command, capture_output=True, cwd=self.folder, env=variables, timeout=ELAPSED_SECONDS)
        self.cpu = self.process_cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        self.over = ended.returncode == -signal.SIGPROF
        if ended.returncode and not self.over:
            raise MiscountError(ended.stderr.decode()[-1000:])
        return ended.stdout

    def work(self, steps=0, deltas=0, wait=0, runs=1, messages=0, warm=True, **options):
        """Run client.py, and check the number of requests, calls and deltas, and that a chat kept its history."""
        plan = (f"deltas={deltas}" if deltas else f"steps={steps}") + (f" wait={wait}" if wait else "")
        url = f"http://{self.server}/{self.folder.name}/v1"
        job = {"system": self.system.replace("-", "_"), "url": url, "plan": plan, "runs": runs, "warm": warm}
        job |= {"stream": bool(deltas), "messages": messages, "cap": self.cap, **options}
        output = self.execute(self.system, "python", Path(__file__).with_name("client.py"), json.dumps(job))
        if self.over:
            self.cpu = self.cap
            return {}
        result = json.loads(output.splitlines()[-1])
        counted = {**self._received(), "steps": result["steps"], "deltas": result["deltas"]}
        prompts = messages or 1
        requests = (steps + 1) * runs * prompts + 2 * warm
        expected = {"requests": requests, "prompts": prompts, "steps": steps * runs, "deltas": deltas}
        if (counted != expected or result["failures"]) and not (runs > 1 and result["failures"]):
            raise MiscountError(f"expected {expected}, counted {counted}. {result['failures'][:1]}")
        self.cpu, self.failed = result["run_cpu"], len(result["failures"])
        return result

    def _received(self):
        with closing(http.client.HTTPConnection(self.server)) as connection:
            connection.request("GET", f"/{self.folder.name}")
            return json.load(connection.getresponse())


def chat(sample, n):
    """N messages, one run each, in one session on the system's own SQLite store. Milliseconds a message."""
    sample.work(messages=n, store=str(sample.folder / "chat.db"))
    return {"cpu": sample.cpu / n * 1e3}


def steps(sample, n, api="chat"):
    """One run of N calls, each with a 200-byte result, after a warm-up. Milliseconds a step."""
    sample.work(steps=n, api=api)
    return {"cpu": sample.cpu / n * 1e3}


def sqlite(sample, n):
    """The same, with the system's own SQLite store. Also kilobytes a step, once any write-ahead log is folded in."""
    sample.work(steps=n, store=str(store := sample.folder / "runs.db"))
    if sample.over:
        return {"cpu": sample.cpu / n * 1e3}
    with closing(sqlite3.connect(store)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return {"cpu": sample.cpu / n * 1e3, "stored": store.stat().st_size / n / 1e3}


def deltas(sample, n, api="chat"):
    """One answer of N pieces, sent in a burst and read as a stream. Microseconds a delta."""
    sample.work(deltas=n, api=api)
    return {"cpu": sample.cpu / n * 1e6}


def cold(sample, n):
    """A new process imports, builds an agent and makes a one-tool run. Its milliseconds and peak megabytes."""
    result = sample.work(steps=1, warm=False)
    sample.cpu = sample.process_cpu
    return {"cpu": sample.cpu * 1e3, "memory": result["megabytes"]}


def runs(sample, n):
    """N runs at once, of five steps each, with a model that takes 100 ms. Seconds, and the runs that failed."""
    sample.work(steps=5, wait=100, runs=n)
    return {"cpu": sample.cpu} | ({} if sample.over else {"failed": sample.failed})


def help_(sample, n):
    """`kernel --help`, beside an interpreter that only imports what it needs. Milliseconds."""
    imports = ["python", "-c", "import click, importlib.metadata"]
    sample.execute("seamline", *(["kernel", "--help"] if sample.system == "seamline" else imports))
    return {"cpu": sample.cpu * 1e3}


ALL, PAIR = ("seamline", *PEERS), ("seamline", "httpx-loop")
KINDS = {  # a scenario is KIND or KIND-N
    "chat": (chat, ("seamline", "default-preset", "lovia")),
    "steps": (steps, (*PAIR, *PEERS)),
    "sqlite": (sqlite, tuple(system for system in ALL if system != "pydantic-ai")),
    "deltas": (deltas, tuple(system for system in (*PAIR, *PEERS) if system != "avo")),
    "cold": (cold, (*PAIR, *PEERS)),
    "runs": (runs, sorted(ALL, key=lambda system: system == "lovia")),  # the slowest here, so it sets no cap
    "help": (help_, ("seamline", "imports")),
    **{
        f"{api}_{measure.__name__}": (partial(measure, api=api), PAIR)
        for api in ("responses", "messages")
        for measure in (steps, deltas)
    },
}
