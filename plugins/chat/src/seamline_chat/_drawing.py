"""How the content that plugins give looks in a terminal. All its text passes through `plain`."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from seamline_chat._markdown import rendered
from seamline_chat._wording import DIFF_STYLES, plain, short, table
from seamline_frontend import Block, Check, Checklist, Diff, Markdown, Panel, Row, Rows, Table, how_to_act

PINNED_LINES = 6
_MARKS = {"in_progress": ("[>]", "bold"), "completed": ("[x]", "dim"), "cancelled": ("[-]", "dim strike")}


def drawn(block: Block) -> RenderableType:
    match block:
        case Markdown():
            return rendered(block.text)
        case Diff():
            return Group(*(plain(line, DIFF_STYLES.get(line[:1], "")) for line in block.text.rstrip("\n").split("\n")))
        case Checklist():
            return Group(*map(_check, block.items))
        case Table():
            rows = [[str(cell) for cell in row] for row in [block.header, *block.rows] if row]
            grid = table(rows)
            if block.header:
                grid.rows[0].style = "bold"
            return grid
        case Rows():
            return _rows(block)
    return plain(block)


def _check(item: Check) -> Text:
    mark, style = _MARKS.get(item.status, ("[ ]", ""))
    return plain(f"  {mark} {item.text}", style)


def _rows(block: Rows) -> RenderableType:
    grid = Grid.grid(padding=(0, 2))
    grid.add_column(style="cyan", justify="right")
    grid.add_column(overflow="fold")
    for number, row in enumerate(block.rows, 1):
        facts = [*row.facts, f"/session {row.session_id}"] if row.session_id else list(row.facts)
        if row.title:
            lines = [Text.assemble(plain(row.title, "bold"), "  ", plain(row.status, "dim")), plain(row.text)]
        else:
            lines = [plain(row.text)]
            facts.insert(0, row.status)
        lines.append(plain(" · ".join(filter(None, facts)), "dim"))
        grid.add_row(str(number), Group(*filter(None, lines)))
    parts = [grid if block.rows else plain(block.empty), plain(how_to_act(block), "dim")]
    return Group(*filter(None, parts))


def pinned_lines(panel: Panel, content: Sequence[Block], *, expanded: bool) -> list[Text]:
    """A panel by the input box: a line that sums it up and, during a run, a few of its own."""
    checks = [item for block in content if isinstance(block, Checklist) for item in block.items]
    wanted = [item.status for item in checks if item.status != "cancelled"]
    heading = f"{panel.title} {wanted.count('completed')} of {len(wanted)}" if checks else panel.title
    lines = [line for block in content for line in _brief(block)]
    if expanded:
        return [plain(heading, "dim"), *lines[:PINNED_LINES]]
    gist = lines[0].plain if lines else ""
    return [plain(" · ".join(filter(None, [heading, short(gist)])), "dim")]


def _brief(block: Block) -> Iterator[Text]:
    """What matters most comes first: the steps that are left, and the latest rows."""
    match block:
        case Checklist():
            yield from (_check(item) for item in block.items if item.status in ("pending", "in_progress"))
        case Rows():
            yield from (plain(f"  {_row_line(row)}") for row in reversed(block.rows))
        case Table():
            yield from (plain("  " + "  ".join(map(str, row))) for row in block.rows)
        case _:
            text = block if isinstance(block, str) else block.text
            yield from (plain(f"  {line}") for line in text.split("\n", PINNED_LINES) if line.strip())


def _row_line(row: Row) -> str:
    return short(" · ".join(filter(None, [row.title, row.status, row.text])))
