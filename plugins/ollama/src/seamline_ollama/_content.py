"""A reply's text. Where a model's template has no place for reasoning, it arrives here, in a leading <think> block."""

from collections.abc import Callable

_OPEN, _CLOSE = "<think>", "</think>"
_LONGEST_BLANK = 1000


class Content:
    """`add` takes the next piece. It is rebound as the block opens and closes, so the answer is never searched."""

    def __init__(self, reasoning: Callable[[str], None], answer: Callable[[str], None]) -> None:
        self._reasoning, self._answer = reasoning, answer
        self._undecided = ""
        self.had_block = False
        self.add: Callable[[str], None] = self._opening

    def flush(self) -> None:
        text, self._undecided = self._undecided, ""
        if text:
            (self._reasoning if self.had_block else self._answer)(text)

    def _opening(self, piece: str) -> None:
        self._undecided += piece
        text = self._undecided.lstrip()
        if text.startswith(_OPEN):
            self._undecided, self.had_block, self.add = "", True, self._thinking
            self.add(text[len(_OPEN) :])
        elif not _OPEN.startswith(text) or len(self._undecided) > _LONGEST_BLANK:
            self.add = self._answer
            self.flush()

    def _thinking(self, piece: str) -> None:
        thought, closed, answer = (self._undecided + piece).partition(_CLOSE)
        held = 0 if closed else next((n for n in range(len(_CLOSE) - 1, 0, -1) if thought.endswith(_CLOSE[:n])), 0)
        self._undecided = _CLOSE[:held]
        if thought := thought[: len(thought) - held]:
            self._reasoning(thought)
        if closed:
            self.add = self._gap
            self.add(answer)

    def _gap(self, piece: str) -> None:
        if piece := piece.lstrip():
            self.add = self._answer
            self.add(piece)
