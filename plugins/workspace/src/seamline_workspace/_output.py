"""A command's output in bounded memory: its beginning and its end."""

import codecs
import re

_HEAD, _TAIL = 10_000, 20_000
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Output:
    def __init__(self) -> None:
        self.total = 0
        self._kept, self._dropped = bytearray(), 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, data: bytes) -> None:
        self.total += len(data)
        self._kept += data
        if (excess := len(self._kept) - _HEAD - _TAIL) > 0:
            del self._kept[_HEAD : _HEAD + excess]
            self._dropped += excess

    def take(self, final: bool) -> str:
        """What came since the last time, as text without terminal codes."""
        kept, dropped, self._kept, self._dropped = self._kept, self._dropped, bytearray(), 0
        if dropped:
            kept[_HEAD:_HEAD] = f"\n[{dropped:,} bytes are left out here.]\n".encode()
        text = _ESCAPES.sub("", self._decoder.decode(bytes(kept), final))
        return _CONTROLS.sub("\ufffd", text.replace("\r\n", "\n").replace("\r", "\n"))
