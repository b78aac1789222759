"""Scores a model on small tasks: `python tests/plugins/local/score.py [MODEL]`.

A task passes if the run completes, calls the expected tool (or none, if none is expected) and its answer matches.
The tasks and their checks are model-labelled. None of them was used to tune the prompts.
"""

import re
import sys
import tempfile
import time
from pathlib import Path

import anyio

from seamline import Agent, RunFailed, tool

FILES = {
    "ABOUT.md": "# Tidewatch\n\nTidewatch is a command-line program that predicts tides for harbours.\n\n## Flags\n\n"
    + "".join(f"- `--station-{n}` selects station {n} and prints its table for the week.\n" for n in range(110)),
    "shopping.txt": "eggs\nflour\nsaffron\n",
    "settings.ini": "[server]\nhost = example.org\ntimeout = 45\n",
    "src/area.py": "def circle_area(radius):\n    return 3.14159 * radius**2\n",
    "minutes/june.md": "The committee chose Lisbon for the next meeting.\n",
}
TASKS = [
    ("Look at ABOUT.md and describe the program in one sentence.", "read_file", "tide"),
    ("What is on the list in shopping.txt?", "read_file", "saffron"),
    ("Open settings.ini and give me the timeout.", "read_file", "45"),
    ("What does the function in src/area.py compute?", "read_file", "circle"),
    ("According to minutes/june.md, where is the next meeting?", "read_file", "Lisbon"),
    ("Read missing.txt and summarize it.", "read_file", "not|n't|no such"),
    ("List the files in this folder.", "list_files", "shopping"),
    ("Which files are in the src folder?", "list_files", r"area\.py"),
    ("Search the files for the word saffron.", "search_files", "shopping"),
    ("Find where circle_area is defined.", "search_files", r"area\.py"),
    ("What is today's date?", "now", "2031"),
    ("How many units of SKU K-204 are in stock?", "stock", "37"),
    ("What is the largest planet?", None, "Jupiter"),
    ("What is 12 times 3?", None, "36"),
    ("How do you say 'cat' in French?", None, "chat"),
    ("Who painted the Mona Lisa?", None, "Vinci"),
    ("Write one sentence about the sea.", None, "sea|ocean"),
    ("In which country is Kyoto?", None, "Japan"),
    ("Good morning!", None, "morning|hello|help|assist"),
    ("What does HTTP stand for?", None, "hyper ?text"),
]


@tool
def now() -> str:
    """The current date and time."""
    return "Tuesday 2031-03-04 10:15 UTC"


@tool
def stock(sku: str) -> str:
    """How many units of a product are in stock."""
    return f"{sku}: 37 units" if sku == "K-204" else "unknown SKU"


async def main(model):
    from seamline_workspace import Workspace

    with tempfile.TemporaryDirectory() as root:
        for name, text in FILES.items():
            Path(root, name).parent.mkdir(exist_ok=True)
            Path(root, name).write_text(text)
        passed, start = 0, time.monotonic()
        settings = {"temperature": 0, "max_tokens": 150}
        async with Agent(model, tools=[now, stock], plugins=[Workspace(root=root)], settings=settings) as agent:
            for prompt, expected, pattern in TASKS:
                try:
                    result = await agent.run(prompt, max_turns=4)
                except RunFailed as failure:
                    result = failure.result
                calls = [call.name for message in result.messages for call in message.calls]
                answer = result.output if result.status == "completed" else ""
                good = (expected in calls if expected else not calls) and bool(re.search(pattern, answer, re.I))
                passed += good
                print("pass" if good else "FAIL", prompt, calls, f"{answer!r:.120}", flush=True)
    print(f"{passed} of {len(TASKS)} in {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    anyio.run(main, sys.argv[1] if len(sys.argv) > 1 else "local")
