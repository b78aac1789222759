"""CPU for streaming a reply to the terminal, as its length grows fourfold. Linear is 4, and quadratic 16."""

import time

from seamline_chat._printer import Printer

UNITS = {
    "paragraphs": ("", "A paragraph with **bold** words and `code` in it, of an ordinary length.\n\n"),
    "code": ("```python\n", "total = sum(price * count for price, count in basket)\n"),
    "list": ("", "- an item with *emphasis* in it\n"),
    "one line": ("", "words without any break "),
}


def seconds(kind, size):
    """Pieces of 5 characters, and a frame for each 50 pieces."""
    opening, unit = UNITS[kind]
    text, printer, began = opening + unit * (size // len(unit)), Printer(lambda: None), time.process_time()
    for start in range(0, len(text), 5):
        printer.stream(text[start : start + 5])
        if start % 250 == 0:
            printer.take()
            printer._next_preview = 0  # or frames would be skipped by the clock
            printer.preview()
    printer.settle()
    return time.process_time() - began


if __name__ == "__main__":
    for kind in UNITS:
        seconds(kind, 1_000)
        short, long = seconds(kind, 20_000), seconds(kind, 80_000)
        print(f"{kind:<11} 20 kB {short:.2f} s, 80 kB {long:.2f} s, ratio {long / short:.1f}")
