"""Separates reasoning from the answer in streamed text."""

from collections.abc import Callable

_OPEN, _CLOSE = "<think>", "</think>"


class Pieces:
    """Collects streamed text and reports each piece, whole characters only."""

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report
        self._pieces: list[str] = []
        self._half = ""

    def add(self, piece: str) -> None:
        if self._half or not piece.isascii():
            piece, self._half = self._half + piece, ""
            if "\ud800" <= piece[-1:] <= "\udbff":  # the other half of the pair may be in the next piece
                piece, self._half = piece[:-1], piece[-1]
            piece = piece.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if piece:
            self._pieces.append(piece)
            self._report(piece)

    def finish(self) -> str:
        if self._half:
            self._half = ""
            self.add("\ufffd")
        return "".join(self._pieces)


class ThinkSplitter:
    """Sends a leading <think> block to `reasoning` and all else to `answer`, wherever the tags were cut.

    `feed` is the method for the current state, so that the body of an answer pays nothing for this.
    """

    def __init__(self, reasoning: Pieces, answer: Pieces) -> None:
        self._reasoning, self._answer = reasoning, answer
        self._held = ""
        self._thinking = False
        self.found = False
        self.feed: Callable[[str], None] = self._before

    def finish(self) -> None:
        held, self._held = self._held, ""
        self.feed = self._answer.add
        if held:
            (self._reasoning if self._thinking else self._answer).add(held)

    def _before(self, piece: str) -> None:
        self._held += piece
        start = self._held.lstrip()
        if start.startswith(_OPEN):
            self._held, self.found, self._thinking, self.feed = "", True, True, self._inside
            self._inside(start.removeprefix(_OPEN))
        elif not _OPEN.startswith(start) or len(self._held) > 1000:
            self.finish()

    def _inside(self, piece: str) -> None:
        thought, closed, rest = (self._held + piece).partition(_CLOSE)
        self._held = ""
        if not closed and (at := thought.rfind("<")) >= 0 and _CLOSE.startswith(thought[at:]):
            thought, self._held = thought[:at], thought[at:]
        if thought:
            self._reasoning.add(thought)
        if closed:
            self._thinking, self.feed = False, self._after
            self._after(rest)

    def _after(self, piece: str) -> None:
        if piece := piece.lstrip():
            self.feed = self._answer.add
            self.feed(piece)
