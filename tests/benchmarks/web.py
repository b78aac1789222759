"""The CPU of 200 simultaneous streams under `kernel serve`, over that of the same runs without it. Needs Linux.

Run it from the repository: python tests/benchmarks/web.py [ROUNDS]. The agent has openai and sqlite.
A run is a tool call and a reply of 200 words, from a fake model that answers only once all 200 runs are waiting for it.
The model and the clients are in this process, which is not measured. The target is a ratio of at most 2.
"""

import asyncio
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

STREAMS, WORDS = 200, 200
PACES = {"50 words a second": 0.02, "the whole reply at once": 0}
AGENT = 'model = "openai:fake"\ntools = ["steps:step"]\n[plugins.sqlite]\n'
TOOLS = 'async def step() -> str:\n    """Take a step."""\n    return "done"\n'
TEXT = " word" * WORDS


def chunk(finish=None, **delta):
    return b"data: %b\n\n" % json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}).encode()


class Model:
    pace, together = 0, None

    async def answer(self, reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n")
        if json.loads(body)["messages"][-1]["role"] == "user":
            call = {"index": 0, "id": "c", "type": "function", "function": {"name": "step", "arguments": "{}"}}
            writer.write(chunk(tool_calls=[call]) + chunk("tool_calls"))
        else:
            await self.together.wait()
            word = chunk(content=" word")
            for _ in range(WORDS if self.pace else 0):
                writer.write(word)
                await asyncio.sleep(self.pace)
            writer.write((b"" if self.pace else word * WORDS) + chunk("stop"))
        writer.write(b"data: [DONE]\n\n")
        writer.close()


async def without_server():
    """The other measured process. Each line of input is a number of runs to make at once."""
    from seamline import Agent, events

    async def one():
        text = "".join([event.text async for event in agent.stream("Go.") if isinstance(event, events.TextDelta)])
        assert text == TEXT

    async with Agent.from_file("agent.toml") as agent:
        while line := await asyncio.to_thread(sys.stdin.readline):
            await asyncio.gather(*(one() for _ in range(int(line))))
            print("done", flush=True)


async def client(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    body = b'{"message": "Go."}'
    writer.write(b"POST /api/chat/stream HTTP/1.0\r\nhost: localhost\r\nauthorization: Bearer benchmark\r\n")
    writer.write(b"content-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
    seen = [json.loads(line[6:]) for line in (await reader.read()).splitlines() if line.startswith(b"data: ")]
    writer.close()
    assert seen[-1]["result"]["output"] == "".join(e["text"] for e in seen if e["type"] == "text") == TEXT, seen[-1]


def cpu(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


async def main(folder, repeats):
    model, pipe = Model(), asyncio.subprocess.PIPE
    fake = await asyncio.start_server(model.answer, "127.0.0.1", 0, backlog=1024)
    (folder / "agent.toml").write_text(AGENT)
    (folder / "steps.py").write_text(TOOLS)
    os.environ.update(OPENAI_BASE_URL=f"http://127.0.0.1:{fake.sockets[0].getsockname()[1]}/v1", OPENAI_API_KEY="fake")

    async def start(home, *arguments):
        environment = {**os.environ, "SEAMLINE_HOME": str(folder / home), "SEAMLINE_WEB_TOKEN": "benchmark"}
        return await asyncio.create_subprocess_exec(
            sys.executable, *arguments, cwd=folder, env=environment, stdin=pipe, stdout=pipe
        )

    async def directly(count):
        bare.stdin.write(b"%d\n" % count)
        assert await bare.stdout.readline() == b"done\n"

    async def served(count):
        await asyncio.gather(*(client(port) for _ in range(count)))

    async def measure(process, run, count):
        model.together, before = asyncio.Barrier(count), cpu(process)
        await asyncio.wait_for(run(count), 300)
        return cpu(process) - before

    bare = await start("bare", str(Path(__file__).resolve()), "without-server")
    server = await start("served", "-c", "from seamline.cli import main; main()", "serve", "agent.toml", "--port", "0")
    try:
        port = int((await server.stdout.readline()).rpartition(b":")[2].strip(b"/\n"))
        systems = ((bare, directly), (server, served))
        for system in systems:
            await measure(*system, 2)  # imports
        for name, model.pace in PACES.items():
            began = time.monotonic()
            rounds = [[await measure(*system, STREAMS) for system in systems] for _ in range(repeats)]
            ratio = statistics.median(after / before for before, after in rounds)
            pairs = ", ".join(f"{after:.2f}/{before:.2f}" for before, after in rounds)
            print(f"{name}: {ratio:.2f} times the CPU, no error (seconds: {pairs}; {time.monotonic() - began:.0f} s)")
    finally:
        for process in (bare, server):
            process.terminate()
            await process.wait()


if __name__ == "__main__":
    if sys.argv[1:] == ["without-server"]:
        asyncio.run(without_server())
    else:
        with tempfile.TemporaryDirectory() as temporary:
            asyncio.run(main(Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 3))
