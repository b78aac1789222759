"""However a reply is cut into pieces, the same lines are printed, and the work stays linear."""

import pytest

from seamline_chat import _printer

ANSWERS = {
    "paragraphs": lambda n: "".join(f"Paragraph w{i} here.\n\n" for i in range(n)),
    "code": lambda n: "```\n" + "".join(f"line w{i} here\n\n" for i in range(n)) + "```\nEnd.",
    "list": lambda n: "".join(f"- item w{i} here\n" for i in range(n)),
    "one line": lambda n: "".join(f"word w{i} here " for i in range(n)),
}


def printed(text, size):
    printer = _printer.Printer(lambda: None)
    for start in range(0, len(text), size):
        printer.stream(text[start : start + size])
    printer.settle()
    return printer.take()


@pytest.mark.parametrize("kind", ANSWERS)
def test_pieces_do_not_matter_and_nothing_is_lost(kind):
    text = ANSWERS[kind](250)
    whole = printed(text, len(text))
    assert printed(text, 3) == whole
    assert [word for word in whole.split() if word[1:].isdigit()] == [f"w{i}" for i in range(250)]


@pytest.mark.parametrize("kind", ANSWERS)
def test_a_frame_renders_a_bounded_part_of_the_reply(kind, monkeypatch):
    sizes, printer, text = [], _printer.Printer(lambda: None), ANSWERS[kind](1000)
    monkeypatch.setattr(_printer, "rendered", lambda block: sizes.append(len(block)) or "")
    for start in range(0, len(text), 1500):
        printer.stream(text[start : start + 1500])
        printer.preview()
    assert len(text) > 14_000 and max(sizes) < 5_000


def test_a_discarded_reply_leaves_nothing_or_says_so():
    printer = _printer.Printer(lambda: None)
    printer.stream("Unfinished")
    printer.settle(keep=False)
    assert not printer.take() and not printer.preview()
    printer.stream("Printed.\n\nMore\nUnfinished")
    printer.settle(keep=False)
    assert "discarded" in (text := printer.take()) and "Unfinished" not in text
