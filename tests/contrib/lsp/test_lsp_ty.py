"""Against a real language server, `ty server`, which is asked for its diagnostics."""

import sys
from pathlib import Path

import pytest

from seamline import Agent
from seamline.testing import ScriptedModel, call, say
from seamline_lsp import Lsp
from seamline_workspace import Workspace
from support.programs import put_on_path

SHOP = '''\
class Order:
    cents: int = 0

    def total(self, tax: int) -> int:
        """What the customer pays."""
        return self.cents + tax
'''
APP = """\
# Prints the total.
from shop import Order

order = Order()
print(order.total(1))
old: int = "wrong"
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def root(tmp_path, monkeypatch):
    if not Path(sys.executable).with_name("ty").exists():
        put_on_path(monkeypatch, "ty")
    (root := tmp_path / "my prøject").mkdir()
    (root / "shop.py").write_text(SHOP)
    (root / "app.py").write_text(APP)
    return root


async def results(root, *calls, lsp="lsp", **options):
    model = ScriptedModel([*calls, say("Done.")])
    await Agent(model, plugins=[Workspace(root=root, mode="trusted", **options), lsp]).run("Go.")
    return [request.messages[-1].text for request in model.requests[1:]]


async def test_names_are_found_without_columns(root):
    definition, moved, references, hover, library, problems, clean, absent = await results(
        root,
        call("lsp_definition", path="app.py", symbol="total"),  # first in a comment
        call("lsp_definition", path="app.py", symbol="order.total(1)", line=4),
        call("lsp_references", path="shop.py", symbol="total", line=4),
        call("lsp_hover", path="app.py", symbol="total", line=5),
        call("lsp_hover", path="app.py", symbol="print"),
        call("lsp_diagnostics", path="app.py"),
        call("lsp_diagnostics", path="shop.py"),
        call("lsp_hover", path="app.py", symbol="tota"),
    )
    assert definition == "shop.py:4: def total(self, tax: int) -> int:"
    assert moved == definition + "\n['order.total(1)' is not on line 4. This is for line 5.]"
    assert references == f"app.py:5: print(order.total(1))\n{definition}"
    assert "tax: int" in hover and "What the customer pays." in hover
    assert "def print(" in library
    assert problems.startswith("app.py:6: error[invalid-assignment]: ")
    assert clean == "No problems in 'shop.py'."
    assert "'tota' does not occur in 'app.py'" in absent


async def test_completions_of_written_and_unwritten_text_leave_no_trace(root):
    written, unwritten, inside, problems = await results(
        root,
        call("lsp_completions", path="app.py", text="order.to", line=5),
        call("lsp_completions", path="app.py", text="order."),
        call("lsp_completions", path="shop.py", text="self.ce", line=5),
        call("lsp_diagnostics", path="app.py"),
        lsp=Lsp(max_results=3),
    )
    assert written.startswith("total: ") and "\n" not in written
    assert unwritten.startswith("cents: int\ntotal: ") and unwritten.endswith("more not shown.]")
    assert inside == "cents: int"
    assert "\n" not in problems
    assert (root / "app.py").read_text() == APP


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
async def test_wide_characters_line_endings_and_a_byte_order_mark(root, ending):
    text = f'\ufeffa = 1; b = "{"😀" * 20}\u2028"; c = a{ending}\f{ending}d = "{"😀" * 20}", c, b{ending}'
    (root / "odd.py").write_bytes(text.encode())
    first, later = await results(
        root,
        call("lsp_hover", path="odd.py", symbol="a", line=1),
        call("lsp_hover", path="odd.py", symbol="c", line=3),
    )
    assert first == later == "Literal[1]"


async def test_an_edit_reports_only_the_errors_that_it_adds(root):
    shifted, broken, reworded, created, dependant, prose = await results(
        root,
        call("edit_file", path="app.py", old="order = ", new="\n\norder = "),
        call("edit_file", path="app.py", old="total(1)", new="total(1), missing"),
        call("edit_file", path="app.py", old='"wrong"', new='"wrong"  # known'),
        call("write_file", path="new/more.py", content="x: str = 1\n"),
        call("edit_file", path="shop.py", old="def total", new="def sum"),
        call("write_file", path="notes.txt", content="x: str = 1\n"),
    )
    assert all("\n" not in quiet for quiet in (shifted, reworded, prose))
    for result, start in [
        (broken, "app.py:7: error[unresolved-reference]"),
        (created, "new/more.py:1: error[invalid-assignment]"),
        (dependant, "app.py:7: error[missing-attribute]"),
    ]:
        [error] = result.partition("\nNew errors:\n")[2].splitlines()
        assert error.startswith(start)


async def test_changes_by_the_shell_are_seen_in_open_and_unopened_files(root):
    *_, renamed, _, created, _, deleted = await results(
        root,
        call("lsp_diagnostics", path="app.py"),
        call("shell", command="echo 'class Order: ...' > shop.py"),
        call("lsp_diagnostics", path="app.py"),
        call("shell", command="echo 'from extra import x' > app.py; echo 'x = 1' > extra.py"),
        call("lsp_definition", path="app.py", symbol="x"),
        call("shell", command="rm extra.py"),
        call("lsp_diagnostics", path="app.py"),
    )
    assert "app.py:5: error[missing-attribute]" in renamed
    assert created == "extra.py:1: x = 1"
    assert "Cannot resolve imported module `extra`" in deleted


async def test_nothing_is_inferred_from_a_withheld_file(root):
    (root / ".conf").mkdir()
    for name in ("private.py", "vault/keys.py", ".conf/real.py"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text('PIN = "hunter2"\ndef check(pin="hunter2"):\n    """Is it hunter2?"""\n')
    (root / "linked.py").symlink_to(".conf/real.py")
    (root / "again.py").write_text("from vault.keys import PIN as CODE\n")
    imports = "from private import PIN, check\nfrom again import CODE\nfrom linked import PIN as LINKED\n"
    (root / "uses.py").write_text(imports + "alias = PIN\nother = check\nthird = LINKED\n")
    calls = [
        *(call("lsp_hover", path="uses.py", symbol=name) for name in ("PIN", "CODE", "alias", "other", "third")),
        call("lsp_completions", path="uses.py", text="ali"),
        call("lsp_diagnostics", path="uses.py"),
        call("edit_file", path="uses.py", old="other = check", new="other: int = alias"),
    ]
    told = await results(root, *calls, read={"deny": ["private.py", ".conf"], "ask": ["vault/**"]})
    assert "hunter2" not in str(told) and told[-2] == "No problems in 'uses.py'."
    (root / "uses.py").write_text(imports + "alias = PIN\nother = check\nthird = LINKED\n")
    assert ["hunter2" in text for text in await results(root, *calls)] == [True] * 6 + [False, True]


async def test_a_key_in_a_readable_file_is_masked(root):
    (root / "conf.py").write_text('API_KEY = "f3a9c1d7e5b2480a96cd"\nNAME = "an-ordinary-long-name"\n')
    (root / "uses.py").write_text("from conf import API_KEY, NAME\nnumber: int = API_KEY\n")
    *told, name = await results(
        root,
        call("lsp_hover", path="uses.py", symbol="API_KEY"),
        call("lsp_definition", path="uses.py", symbol="API_KEY"),
        call("lsp_diagnostics", path="uses.py"),
        call("write_file", path="new.py", content="from conf import API_KEY\nnumber: int = API_KEY\n"),
        call("lsp_hover", path="uses.py", symbol="NAME"),
    )
    assert all("withheld" in text and "f3a9c1" not in text for text in told) and "an-ordinary-long-name" in name


async def test_a_file_that_the_workspace_withholds_is_never_shown(root):
    (root / "private.py").write_text('from shop import Order\nPIN = "hunter2"\n')
    (root / "uses.py").write_text("import private\nprint(private.PIN)\n")
    (root.parent / "outside.py").write_text('PIN = "hunter2"\n')
    (root / "link.py").symlink_to(root.parent / "outside.py")
    model = ScriptedModel(
        [
            call("lsp_definition", path="uses.py", symbol="PIN"),
            call("lsp_references", path="shop.py", symbol="Order"),
            call("lsp_hover", path="uses.py", symbol="PIN"),
            call("lsp_completions", path="uses.py", text="private."),
            call("lsp_diagnostics", path="private.py"),
            call("lsp_hover", path="../outside.py", symbol="PIN"),
            call("lsp_hover", path="link.py", symbol="PIN"),
            call("lsp_diagnostics", path=".env"),
            say("Done."),
        ]
    )
    await Agent(model, plugins=[Workspace(root=root, read={"deny": ["private.py"]}), "lsp"]).run("Go.")
    texts = [request.messages[-1].text for request in model.requests[1:]]
    assert "hunter2" not in str(texts)
    assert "app.py:2" in texts[1] and "private.py" not in texts[1]
    causes = [*["does not let you read"] * 4, "deny rule", *["outside the workspace"] * 2, "may hold secrets"]
    for text, cause in zip(texts, causes, strict=True):
        assert cause in text


async def test_the_workspace_is_found_by_its_role(root):
    class Desk(Workspace):
        """The workspace under another name."""

    model = ScriptedModel([call("write_file", path="new.py", content="x: str = 1\n"), say("Done.")])
    await Agent(model, plugins=[Desk(root=root, mode="trusted"), "lsp"]).run("Go.")
    assert "New errors:" in model.requests[1].messages[-1].text
