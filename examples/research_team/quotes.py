"""A report is accepted only if each of its quotations is in the file that it names."""

import re

from pydantic import NonNegativeInt

from seamline import Continue, Plugin, Run, Stop, ToolError, Turn, hookimpl

CITATION = re.compile(r'["“]([^"“”]+)["”]\s*\[([^\[\]\n]+)\]')
MAX_FILE_BYTES = 5_000_000


def is_quoted(run: Run, words: str, path: str) -> bool:
    try:
        source = (
            run.agent.plugins["workspace"].files(run).read(path, MAX_FILE_BYTES)
        )  # only what `read_file` could read
    except ToolError:
        return False
    return " ".join(words.split()) in " ".join(source.decode(errors="replace").split())


class CheckQuotes(Plugin):
    """Send a report back while it misquotes the workspace's files."""

    require = ("workspace",)

    max_returns: NonNegativeInt = 2
    """How often a report is sent back, before the run stops."""

    @hookimpl
    def turn_end(self, run: Run, turn: Turn) -> Continue | Stop | None:
        if turn.message.calls:
            return None
        cited = CITATION.findall(turn.message.text)
        wrong = "; ".join(f'"{words}" [{path}]' for words, path in cited if not is_quoted(run, words, path))
        if not wrong:
            return None
        run.state["returns"] = run.state.get("returns", 0) + 1
        if run.state["returns"] > self.max_returns:
            return Stop(f"the report still misquotes: {wrong}")
        return Continue(f"These are not in their files: {wrong}. Mend or drop them, and give the whole report again.")
