"""The transcript, as text for a terminal. Nothing but our own colours reaches it as an escape code."""

import io
import shutil
import time
from collections import deque
from collections.abc import Callable

from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.text import Text

from seamline.cli import printable
from seamline_chat._markdown import Blocks, rendered
from seamline_chat._wording import plain


class Printer:
    """Keeps finished lines until they are taken, and previews the reply that is arriving."""

    def __init__(self, changed: Callable[[], None], render_reply: Callable[[str], str] = str) -> None:
        self._render_reply = render_reply
        self._changed, self._ready = changed, deque[str]()
        self._console = Console(file=io.StringIO(), force_terminal=True, color_system="standard")
        self._blocks, self._reasoning, self._printed = Blocks(), False, False
        self._preview: tuple[tuple[str, int], list[str]] = ("", 0), []
        self._next_preview = 0.0

    def lines(self, item: RenderableType) -> list[str]:
        console = self._console
        console.size = shutil.get_terminal_size()
        segments: list[Segment] = []
        for line in console.render_lines(item, pad=False):
            while line and not line[-1].text.strip():
                line.pop()
            # Markdown can spell a control character as an entity, so this is checked after rendering too.
            segments += [Segment(printable(part.text), part.style) for part in line]
            if line:
                segments[-1] = Segment(segments[-1].text.rstrip(), segments[-1].style)
            segments.append(Segment.line())
        with console.capture() as captured:
            console.print(Segments(segments), crop=False)
        return captured.get().split("\n")[:-1]

    def show(self, item: RenderableType) -> None:
        self._ready += self.lines(item)
        self._changed()

    def link(self, line: str) -> None:
        self.foreign(line)

    def foreign(self, line: str) -> None:
        """What a tool or a log printed, from any thread."""
        self._ready.append(printable(line))
        self._changed()

    def stream(self, piece: str, *, reasoning: bool = False) -> None:
        if reasoning != self._reasoning:
            self.settle()
        self._reasoning = reasoning
        self._commit(self._blocks.feed(piece))

    def settle(self, *, keep: bool = True) -> None:
        rest = self._blocks.close()
        self._commit(rest if keep else [])
        if self._printed and keep:
            self._ready.append("")
        elif self._printed:
            self.show(Text("The reply above was discarded.", "yellow"))
        self._printed, self._next_preview = False, 0

    def _block(self, text: str) -> list[str]:
        if self._reasoning:
            return self.lines(plain(text.strip("\n"), "dim italic"))
        lines = self.lines(rendered(self._render_reply(text)))
        if text.startswith(("```", "~~~")):  # where empty lines are the code's own
            return lines
        return "\n".join(lines).strip("\n").split("\n")

    def _commit(self, blocks: list[tuple[str, bool]]) -> None:
        for text, continues in blocks:
            gap, self._printed = [""] if self._printed and not continues else [], True
            self._ready += gap + self._block(text)
            self._next_preview = 0
        self._changed()

    def preview(self) -> list[str]:
        key = self._blocks.preview(), shutil.get_terminal_size().columns
        if key != self._preview[0] and (began := time.monotonic()) >= self._next_preview:
            self._preview = key, [""] * self._printed + self._block(key[0]) if key[0].strip() else []
            # Highlighting is slow, so previews get a fifth of the time at most.
            self._next_preview = began + min(5 * (time.monotonic() - began), 0.5)
        return self._preview[1]

    def take(self) -> str:
        return "".join([f"{self._ready.popleft()}\n" for _ in range(len(self._ready))])


class Intercept(io.TextIOBase):
    """Stands in for standard output and error, where a stray line would tear the prompt."""

    encoding = "utf-8"

    def __init__(self, printer: Printer, descriptor: int) -> None:
        self._printer, self._descriptor, self._rest = printer, descriptor, ""

    def write(self, text: str) -> int:
        *lines, self._rest = (self._rest + text).split("\n")
        for line in lines:
            self._printer.foreign(line)
        return len(text)

    def fileno(self) -> int:
        return self._descriptor
