"""A command's output in bounded memory: its beginning and its end, as a terminal would have left them."""

import codecs
import re

from seamline_workspace._withholding import Withholder

_HEAD, _TAIL = 10_000, 20_000
# More is kept than is shown, so that a key which lies across a cut is still recognised.
_MARGIN = 4096
_ESCAPES = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
_MOVES = re.compile(rb"(\r|\x1b\[[01]?G|\x08++|\x1b\[\d{0,3}[AF])")  # to the line's start, to the left, and up
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Output:
    def __init__(self) -> None:
        self.total = 0
        self._kept, self._dropped = bytearray(), 0
        self._at_line_start = False
        """Whether the cursor has gone back, so that further text replaces the last line."""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, data: bytes) -> None:
        self.total += len(data)
        pieces = [data]
        if b"\r" in data or b"\x1b" in data or b"\b" in data:
            pieces = _MOVES.split(data.replace(b"\r\n", b"\n"))
        self._write(pieces[0])
        for move, text in zip(pieces[1::2], pieces[2::2], strict=True):
            self._move(move)
            self._write(text)
        excess = len(self._kept) - _HEAD - _TAIL - 2 * _MARGIN
        if excess > 0:
            del self._kept[_HEAD + _MARGIN : _HEAD + _MARGIN + excess]
            self._dropped += excess

    def take(self, final: bool, withhold: Withholder) -> str:
        """What came since the last time, as text without terminal codes or keys."""
        kept, dropped = bytes(self._kept), self._dropped
        self._kept, self._dropped = bytearray(), 0
        if len(kept) <= _HEAD + _TAIL and not dropped:
            return withhold(self._text(kept, final))
        tail_start = max(_HEAD, len(kept) - _TAIL)
        head, middle = self._text(kept[:_HEAD], False), self._text(kept[_HEAD:tail_start], False)
        whole = head + middle + self._text(kept[tail_start:], final)
        note = f"[{dropped + tail_start - _HEAD:,} bytes are left out here.]"
        return "\n".join([withhold(whole, 0, len(head)), note, withhold(whole, len(head) + len(middle))])

    def _write(self, data: bytes) -> None:
        if self._at_line_start:
            visible = _ESCAPES.sub(b"", data)
            if visible and not visible.startswith(b"\n"):
                del self._kept[self._line_start() :]
            self._at_line_start = not visible
        self._kept += data

    def _move(self, move: bytes) -> None:
        if move.startswith(b"\b"):
            for _ in range(min(len(move), len(self._kept) - self._line_start())):
                while self._kept and self._kept.pop() & 0xC0 == 0x80:  # a character's later bytes go with its first
                    pass
            return
        if move.endswith((b"A", b"F")):  # a display of several lines is about to be drawn again
            for _ in range(int(move[2:-1] or 1)):
                del self._kept[max(self._line_start() - 1, self._floor()) :]
        self._at_line_start = True

    def _line_start(self) -> int:
        return max(self._kept.rfind(b"\n") + 1, self._floor())

    def _floor(self) -> int:
        """Nothing is erased across the part that was dropped."""
        return _HEAD + _MARGIN if self._dropped else 0

    def _text(self, data: bytes, final: bool) -> str:
        return _CONTROLS.sub("\ufffd", self._decoder.decode(_ESCAPES.sub(b"", data), final))
