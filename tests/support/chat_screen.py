"""`kernel chat` on a pseudo-terminal whose screen is rendered, with an agent whose model obeys its prompt."""

import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import termios
import time

import pyte

from support.commands import KERNEL

PUPPET = '''
import base64
import json
from pathlib import Path

import anyio

from seamline import Citation, File, HostedUse, Message, ModelError, Plugin, Response, Text, hookimpl, tool
from seamline.testing import ScriptedModel, call, say

HERE = Path(__file__).parent


async def released(name):
    while not (HERE / name).exists():
        await anyio.sleep(0.01)


@tool(effects=())
async def hold(until: str) -> str:
    """Wait for a file."""
    await released(until)
    return "released"


@tool(needs_approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    with (HERE / "refunds").open("a") as file:
        print(order, file=file)
    return f"refunded {order}"


@tool(effects=())
def shout() -> str:
    """Misbehave."""
    print("printed \\x1b[2J")
    return "[red]result[/red] \\x1b]0;title\\x07"


@tool(external=True)
def locate() -> dict[str, int]:
    """Ask the browser."""


class Model(ScriptedModel):
    async def complete(self, request, deltas):
        with (HERE / "requests").open("a") as file:
            seen = [[m.text, *(p.type for p in m.parts)] for m in request.messages]
            print(json.dumps({"model": request.model, "purpose": request.purpose, "messages": seen}), file=file)
        if request.messages[-1].text == "trickle":
            deltas.text("First **half**")
            await released("rest")
            deltas.text(" and the rest.")
            return Response(Message("assistant", (Text("First **half** and the rest."),)))
        return await super().complete(request, deltas)


async def reply(request):
    last = request.messages[-1]
    if request.purpose != "turn":
        return "A SUMMARY"
    if last.result:
        return f"Result: {last.text}"
    verb, _, rest = last.text.partition(" ")
    if verb == "after":
        name, _, rest = rest.partition(" ")
        await released(name)
        verb = "call"
    if verb == "call":
        name, _, arguments = rest.partition(" ")
        return call(name, **json.loads(arguments or "{}"))
    if verb == "read":
        return (HERE / rest).read_text()
    if verb == "cite":
        text = Text("Steep it.", citations=(Citation("https://tea.example/a_(b)", "Tea \\x1b[2J"),))
        return Response(Message("assistant", (HostedUse("web_search", "tea"), text)))
    if isinstance(last.parts[-1], File):
        return f"File: {base64.b64decode(last.parts[-1].data).decode()}"
    if verb == "fail":
        return ModelError("The server is down.", "rejected")
    return say(f"Heard: {last.text}", reasoning="pondering")


class Puppet(Plugin):
    @hookimpl
    def models(self):
        return {"puppet": Model(reply), "other": Model(reply)}

    @hookimpl(optional=True)
    def chat_commands(self):
        async def greet(chat, text):
            """Greet somebody."""
            await chat.send(f"hello {text}")

        return {"greet NAME": greet, "boom": lambda chat, text: 1 / 0}
'''
AGENT = """
model = "puppet:one"
shutdown_grace = 0.1
tools = ["puppet:hold", "puppet:refund", "puppet:shout", "puppet:locate"]
[plugins."puppet:Puppet"]
"""


def write_agent(folder, more="[plugins.sqlite]"):
    (folder / "puppet.py").write_text(PUPPET)
    (folder / "bot.toml").write_text(AGENT + more)
    return folder / "bot.toml"


class _Screen(pyte.Screen):
    """Keeps the lines that scroll away, at a fraction of the cost of pyte's HistoryScreen."""

    def __init__(self, columns, rows):
        super().__init__(columns, rows)
        self.above = []

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.above.append(self.buffer[0])
        super().index()


class ChatScreen:
    def __init__(self, file, *arguments, rows=50, columns=100):
        self.fd, other = pty.openpty()
        fcntl.ioctl(other, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
        environment = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "NO_COLOR")}
        self.process = subprocess.Popen(
            [KERNEL, "chat", "-f", file, *arguments],
            cwd=file.parent,
            env=environment | {"TERM": "xterm"},
            start_new_session=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), other),
        )
        os.close(other)
        self.screen, self.raw = _Screen(columns, rows), b""
        self._stream, self._text, self._gone = pyte.ByteStream(self.screen), (0, ""), []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        if self.fd is not None:
            os.close(self.fd)

    def hang_up(self):
        """Close the window, and give the exit status."""
        os.close(self.fd)
        self.fd = None
        self.process.send_signal(signal.SIGHUP)
        return self.process.wait(30)

    @property
    def rows(self):
        """What has scrolled away, and then the screen."""

        def row(line):
            return "".join([line[x].data for x in range(max(line, default=-1) + 1)]).rstrip()

        self._gone += map(row, self.screen.above)
        self.screen.above.clear()
        return self._gone + [row(self.screen.buffer[y]) for y in range(self.screen.lines)]

    @property
    def text(self):
        if self._text[0] != len(self.raw):
            self._text = len(self.raw), "\n".join(self.rows).rstrip()
        return self._text[1]

    def cell(self, text):
        """The first character of the text on the screen, with its style."""
        y, row = next((y, row) for y, row in enumerate(self.screen.display) if text in row)
        return self.screen.buffer[y][row.index(text)]

    def _read(self):
        try:
            data = os.read(self.fd, 65536) if select.select([self.fd], [], [], 0.2)[0] else b""
        except OSError:
            return False
        self.raw += data
        self._stream.feed(data)
        return True

    def until(self, condition):
        deadline = time.monotonic() + 20
        while not condition():
            assert self._read() and time.monotonic() < deadline, self.text

    def expect(self, text, times=1):
        self.until(lambda: self.text.count(text) >= times)

    def idle(self):
        self.until(lambda: self.text.endswith("/help") and "Ctrl-C cancels" not in self.text)

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def enter(self, line, expected):
        """Send a line, and wait for one more of the expected text."""
        before = self.text.count(expected)
        self.type(line + "\r")
        self.expect(expected, before + 1)

    def run(self, line):
        self.enter(line, " · run ")
        self.idle()

    def finish(self):
        deadline = time.monotonic() + 20
        while self._read():
            assert time.monotonic() < deadline, self.text
        return self.process.wait(30)
