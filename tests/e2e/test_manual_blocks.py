"""Every Python block of the manual runs: a page's blocks in order, as one script, with no key."""

import ast
import re
import sys
import types
from contextlib import ExitStack
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from seamline import Agent
from support.chat_server import ChatServer, says
from support.loopback import json_reply

ROOT = Path(__file__).parents[2]
PATTERNS = (
    "CONTRIBUTING.md",
    "docs/*.md",
    "*/README.md",
    "plugins/*/README.md",
    "contrib/*/README.md",
    "examples/*/README.md",
)
PAGES = sorted(path for pattern in PATTERNS for path in ROOT.glob(pattern))
TUTORIAL = ROOT / "docs/tutorial.md"  # its blocks are files of a project, which test_plugin_docs.py writes and tests
MAX_EXEMPT = 3


def blocks(page):
    """The language, line, code and exemption of each fenced block."""
    tokens = MarkdownIt().parse(page.read_text())
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type == "fence":
            exempt = bool(before and re.fullmatch(r"<!-- not run: \S.* -->\n?", before.content))
            yield token.info.strip(), token.map[0] + 1, token.content, exempt


BLOCKS = {page: list(blocks(page)) for page in PAGES}
SCRIPTS = {
    page: script
    for page, found in BLOCKS.items()
    if page != TUTORIAL and (script := [(line, code) for kind, line, code, no in found if kind == "python" and not no])
}


class HostedStandIn(ChatServer):
    def respond(self, request):
        if request.path != "/v1/embeddings":
            return super().respond(request)
        data = [{"index": index, "embedding": [0.6, 0.8]} for index, _ in enumerate(request.json["input"])]
        return json_reply({"data": data, "usage": {"prompt_tokens": 4, "total_tokens": 4}})


def start_servers(source, stack, folder):
    """Those that a script names, and the variables by which it finds them."""
    if '"openai:' in source:
        yield "OPENAI_BASE_URL", stack.enter_context(HostedStandIn(*[says("Done.")] * 10)).base_url
    if "DATABASE_URL" in source:
        from support import postgres

        yield "DATABASE_URL", stack.enter_context(postgres.server()).url()
    if "TEMPORAL_ADDRESS" in source:
        from support import temporal

        yield "TEMPORAL_ADDRESS", stack.enter_context(temporal.server(folder)).address


@pytest.mark.parametrize("page", SCRIPTS, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_blocks_run_and_print_what_they_promise(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "manual_page", module := types.ModuleType("manual_page"))
    with ExitStack() as stack:
        for name, value in start_servers("".join(code for _, code in SCRIPTS[page]), stack, tmp_path):
            monkeypatch.setenv(name, value)
        for line, code in SCRIPTS[page]:
            exec(compile("\n" * line + code, page, "exec"), vars(module))  # so a traceback shows the page's line
            printed = capsys.readouterr().out.splitlines()
            promised = re.findall(r"# prints: (.*)", code)
            assert [text for text in printed if text in promised] == promised, printed
        for name in [name for name in vars(module) if name.startswith("test_")]:
            getattr(module, name)()


def test_few_blocks_escape():
    everything = [(f"{page}:{block[1]}", *block) for page, found in BLOCKS.items() for block in found]
    assert len([place for place, *_, exempt in everything if exempt]) <= MAX_EXEMPT
    for place, language, _, code, _ in everything:
        assert language in ("python", "pyi") or not language.lower().startswith("py"), place
        if language == "pyi":
            assert all(ast.unparse(node).endswith("...") for node in ast.parse(code).body), place
        if not language:
            assert not re.search(r"^(from \S+ )?import \w", code, re.M), f"{place} is Python, and should say so"


def test_the_quick_starts_agent_file_gives_its_agent(tmp_path):
    page = ROOT / "docs/index.md"
    nodes = ast.parse("".join(code for _, code in SCRIPTS[page])).body
    definitions = [node for node in nodes if isinstance(node, ast.ImportFrom | ast.FunctionDef | ast.ClassDef)]
    (tmp_path / "quick_shop.py").write_text("\n".join(map(ast.unparse, definitions)))
    (text,) = (code for language, _, code, _ in BLOCKS[page] if language == "toml")
    (tmp_path / "shop.toml").write_text(text.replace("shop:", "quick_shop:"))  # other tests have a module `shop`
    described = Agent.from_file(tmp_path / "shop.toml").describe(unused=False)
    seams = {seam["name"]: seam["plugins"] for seam in described["seams"]}
    assert seams["journal"] == ["sqlite"] and "RefundLimit" in seams["before_tool_call"]
    assert [tool["name"] for tool in described["tools"]] == ["refund"]
