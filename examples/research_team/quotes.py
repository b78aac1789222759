"""A report is accepted only if it quotes the library, quotes it truly, and names no other source."""

import re

from pydantic import NonNegativeInt

from seamline import Continue, Plugin, Run, Stop, ToolError, Turn, hookimpl

QUOTED = r'"[^"]+"|“[^“”]+”|„[^„“]+“|«[^«»]+»'
CITATION = re.compile(rf"({QUOTED})[.,]?\s*\[([^\[\]\n]+)\]")
QUOTATION = re.compile(rf"{QUOTED}|^ *>.*\w.*", re.MULTILINE)  # in quotation marks, or a Markdown block quote
ADDRESS = re.compile(r"(?:\b[a-z]+://|\bwww\.)[^\s)>\]]+", re.IGNORECASE)
SOURCE = re.compile(r"(?!\A)\[([^\[\]\n]+)\]")  # a label that opens the report is no source
LINE_NUMBERS = re.compile(r":\d+(-\d+)?\Z")  # a model copies them from a search. They are not checked
CODE = re.compile(r"`[^`\n]+`")
NOTHING_FOUND = "The library is silent."
REMEDY = (
    "Mend or drop what is wrong, and give the whole report again. Copy each quotation exactly from a file that you "
    "have read, in double quotes, and put that file's name right after it in square brackets."
)
MIN_WORDS = 3  # fewer are found in any file, and support nothing
MAX_FILE_BYTES = 5_000_000


def text_of(run: Run, path: str) -> str | None:
    """A file with its lines joined, or None if `read_file` could not read it."""
    path = LINE_NUMBERS.sub("", path)
    try:
        data = run.agent.plugins["workspace"].files(run).read(path, MAX_FILE_BYTES)
    except ToolError:
        return None
    return " ".join(data.decode(errors="replace").split())


def faults_of(run: Run, report: str) -> list[str]:
    faults = []
    is_supported = False
    for quotation, path in CITATION.findall(report):
        words = quotation[1:-1].split()
        source = text_of(run, path)
        if source is None:
            faults.append(f"[{path}] is not a file of the library")
        elif " ".join(words) not in source:
            faults.append(f"{quotation} is not in {path}")
        elif len(words) >= MIN_WORDS:
            is_supported = True

    rest = CITATION.sub(" ", report)
    faults += [f"{address} is outside the library" for address in ADDRESS.findall(rest)]
    prose = CODE.sub(" ", rest)  # code has quotation marks and brackets of its own
    faults += [f"{quotation} has no [file] after it" for quotation in QUOTATION.findall(prose)]
    faults += [f"[{name}] is not a file of the library" for name in SOURCE.findall(prose) if text_of(run, name) is None]
    if not is_supported:
        faults.append(f"it has no true quotation of {MIN_WORDS} words or more")
    return list(dict.fromkeys(faults))


class CheckQuotes(Plugin):
    """Send a report back until it rests on true quotations from the workspace's files."""

    require = ("workspace",)

    max_returns: NonNegativeInt = 2
    """How often a report is sent back, before the run stops."""

    @hookimpl
    def turn_end(self, run: Run, turn: Turn) -> Continue | Stop | None:
        if turn.message.calls:
            return None
        report = turn.message.text.strip()
        if report == NOTHING_FOUND:  # to send this back would ask for an invention
            return Stop("it found no answer in the library")
        faults = "; ".join(faults_of(run, report))
        if not faults:
            return None
        run.state["returns"] = run.state.get("returns", 0) + 1
        if run.state["returns"] > self.max_returns:
            return Stop(f"the report still misquotes the library: {faults}")
        remedy = REMEDY
        if not QUOTATION.search(report):  # one who has found something must not be offered the easy way out
            remedy += f" If no file has an answer, say only: {NOTHING_FOUND}"
        return Continue(f"The report is not accepted: {faults}.\n{remedy}")
