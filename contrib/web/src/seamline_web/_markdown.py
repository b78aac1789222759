"""Markdown as HTML that is safe to put in a page, with MathML for formulas and classes for the colours of code."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from html import escape, unescape
from typing import Any
from xml.etree.ElementTree import tostring

import nh3
from latex2mathml.converter import convert_to_element
from linkify_it import LinkifyIt  # type: ignore[import-untyped]
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, fence
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.tasklists import tasklists_plugin
from mdit_py_plugins.texmath import texmath_plugin
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

# In characters. Past its limit, a text stays plain, code has no colours, and a formula stays as it was written.
MAX_TEXT, MAX_CODE, MAX_FORMULA = 200_000, 30_000, 5_000
MAX_NESTING = 40
MAX_FORMULA_MARKS = 2_000  # in one text
MAX_BRACKETS = 10_000  # the parser looks far ahead from each "["
MAX_LINKED = 1_000_000  # characters in all of a text's links. A reference repeats its address at each use.

BlockRule = Callable[[StateBlock, int, int, bool], bool]
InlineRule = Callable[[StateInline, bool], bool]
_ENDS_A_PARAGRAPH = ["paragraph", "reference", "blockquote", "list"]
_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_UP_TO_WIDE_PUNCTUATION = re.compile(r"[^\u2018-\u201f\u2026\u3000-\u3004\u3008-\u3020\uff01-\uff0f\uff1a-\uff20]*")
_NO_FORMULA = re.compile(r"\$(?!\$)[^$]{0,5000}?(`|\$[A-Z{(])")
_FORMULAS_END = re.compile(r"(\$\$|\\\]) *$", re.MULTILINE)
_LINE_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)

_TAGS = "a blockquote br code del em h2 h3 h4 h5 h6 hr input li ol p pre span strong table tbody td th thead tr ul"
_MATH_TAGS = (
    "math menclose mfrac mi mn mo mover mpadded mphantom mroot mrow mspace msqrt mstyle msub msubsup msup mtable mtd "
    "mtext mtr munder munderover"
)
# None of these sets a colour or an offset, with which a formula could hide itself or cover the page.
_MATH_ATTRIBUTES = (
    "accent columnalign display displaystyle fence form largeop linethickness mathvariant movablelimits stretchy"
)
_ATTRIBUTES = {
    "a": {"href", "title"},
    "input": {"checked", "disabled", "type"},
    "ol": {"start"},
    "pre": {"data-language"},
    **{tag: {"class"} for tag in ("li", "span", "td", "th")},
}
_HTML = nh3.Cleaner(
    tags={*_TAGS.split(), *_MATH_TAGS.split()},
    attributes=_ATTRIBUTES | {tag: {*_MATH_ATTRIBUTES.split(), "width"} for tag in _MATH_TAGS.split()},
    url_schemes={"http", "https", "mailto"},
    set_tag_attribute_values={"a": {"target": "_blank"}},
)


@dataclass(frozen=True)
class Block:
    """A paragraph, a list or the like. `line` is where it starts in the text, from 0."""

    line: int
    html: str


def render(text: str) -> list[Block]:
    """HTML in the text stays text, and an image becomes a link, so nothing is ever fetched."""
    marks = sum(map(text.count, ("$", "\\(", "\\[")))
    parser = _parser(with_formulas=marks <= MAX_FORMULA_MARKS)
    tokens = parser.parse(text) if len(text) <= MAX_TEXT and text.count("[") <= MAX_BRACKETS else None
    if tokens is None or _is_too_much(tokens):
        return [Block(0, f'<p class="plain">{escape(text)}</p>')]
    blocks = []
    first = 0
    for last, token in enumerate(tokens):
        if token.level == 0 and token.nesting <= 0:
            html = parser.renderer.render(tokens[first : last + 1], parser.options, {})
            lines = tokens[first].map or [0]
            blocks.append(Block(lines[0], _HTML.clean(html).strip()))
            first = last + 1
    return blocks


def _is_too_much(tokens: Sequence[Token]) -> bool:
    is_too_deep = any(token.level >= MAX_NESTING - 1 for token in tokens)  # the parser drops what is deeper
    parts = (part for token in tokens for part in token.children or ())
    return is_too_deep or sum(len(str(value)) for part in parts for value in part.attrs.values()) > MAX_LINKED


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_LINK.match(url))


class _Linkify(LinkifyIt):  # type: ignore[misc]
    def match_at_start(self, text: str) -> Any:
        """Chinese and Japanese put no space after an address, so their punctuation ends it."""
        return super().match_at_start(_UP_TO_WIDE_PUNCTUATION.findall(text[:4_000])[0])


@cache
def _parser(with_formulas: bool) -> MarkdownIt:
    parser = _Parser("js-default", {"html": False, "linkify": True, "breaks": True, "maxNesting": MAX_NESTING})
    parser.linkify = _Linkify(options={"fuzzy_link": False, "fuzzy_email": False})  # setup.py is no address
    parser.use(tasklists_plugin)
    parser.block.ruler.at("fence", _fence_with_inner_fences, {"alt": _ENDS_A_PARAGRAPH})
    parser.core.ruler.push("adjust", _adjust)
    for name in ("fence", "code_block"):
        parser.add_render_rule(name, _code)
    parser.add_render_rule("image", _image)
    if with_formulas:
        _add_formulas(parser)
    return parser


def _add_formulas(parser: MarkdownIt) -> None:
    parser.use(texmath_plugin, delimiters="brackets")
    parser.use(dollarmath_plugin, allow_labels=False, allow_space=False, allow_digits=False, double_inline=True)
    # The two plugins give their rules the same names, so `Ruler.at` would reach only one of each.
    for inline in parser.inline.ruler.__rules__:
        if inline.name == "math_inline":
            inline.fn = _unless_shell_variables(inline.fn)
    for block in parser.block.ruler.__rules__:
        if block.name == "math_block":
            block.fn, block.alt = _as_formula_block(block.fn), _ENDS_A_PARAGRAPH
    parser.block.ruler.disable("math_block_eqno")
    for name in ("math_inline", "math_inline_double", "math_block"):
        parser.add_render_rule(name, _formula)


def _unless_shell_variables(rule: InlineRule) -> InlineRule:
    """There is no formula in "$HOME/$USER", or between a dollar sign and the next one in `code`."""
    return lambda state, only_test: not _NO_FORMULA.match(state.src, state.pos) and rule(state, only_test)


def _as_formula_block(rule: BlockRule) -> BlockRule:
    """Lets a formula follow a line of text, or else its lines that start with "-" would become a list."""

    def block(state: StateBlock, start: int, end: int, only_test: bool) -> bool:
        position = state.bMarks[start] + state.tShift[start]
        if not state.src.startswith(("$$", "\\["), position):
            return False
        # Or else the plugin would look through all the rest for each formula that is never closed.
        if not _FORMULAS_END.search(state.src, position + 2, position + MAX_FORMULA):
            return False
        line, count = state.line, len(state.tokens)
        if not rule(state, start, end, False):
            return False
        last_line = _line(state, state.line - 1).rstrip()
        is_whole = last_line.endswith(("$$", "\\]"))  # the plugin would drop any text after the formula
        if only_test or not is_whole:
            state.line = line
            del state.tokens[count:]
        else:
            state.tokens[-1].map = [start, state.line]
        return is_whole

    return block


def _fence_with_inner_fences(state: StateBlock, start: int, end: int, only_test: bool) -> bool:
    """An indented fence inside a fence is part of the code, though by the standard its last line ends the outer."""
    is_fence = fence(state, start, end, True)
    if only_test or not is_fence:
        return is_fence
    opening = _line(state, start)
    marker = opening[: len(opening) - len(opening.lstrip(opening[0]))]
    inner_ends = []
    is_inside = False
    for number in range(start + 1, end):
        line = _line(state, number)
        if not line.startswith(marker):
            continue
        is_bare = not line.strip().strip(marker[0])
        if state.sCount[number] <= state.sCount[start] or (is_bare and not is_inside):
            break
        if is_bare:
            inner_ends.append(number)
        is_inside = not is_bare
    for number in inner_ends:
        state.sCount[number] += 4  # a line that is indented this far ends no fence
    fence(state, start, end, False)
    for number in inner_ends:
        state.sCount[number] -= 4
    return True


def _line(state: StateBlock, number: int) -> str:
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]]


def _adjust(state: StateCore) -> None:
    """The page has its own h1 and allows no style attribute. A cell has no other way to break a line than <br>."""
    for position, token in enumerate(state.tokens):
        if token.type in ("heading_open", "heading_close"):
            token.tag = f"h{min(int(token.tag[1]) + 1, 6)}"
        elif token.type in ("td_open", "th_open"):
            if "style" in token.attrs:
                token.attrs = {"class": str(token.attrs["style"]).removeprefix("text-align:")}
            for part in state.tokens[position + 1].children or ():
                if part.type == "text":
                    part.type = "html_inline"
                    part.content = "<br>".join(map(escape, _LINE_BREAK.split(part.content)))
        for part in token.children or ():
            if part.type == "link_open":
                part.attrs["title"] = part.attrs["href"]  # so that a label cannot hide where it leads
            elif part.type in ("s_open", "s_close"):
                part.tag = "del"


def _image(renderer: Any, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    address = escape(str(tokens[index].attrs["src"]))
    return f'<a href="{address}" title="{address}">Image: {escape(tokens[index].content) or address}</a>'


def _formula(renderer: Any, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    token = tokens[index]
    as_written = f"<code>{escape(token.content.strip())}</code>"
    unescaped = re.sub(r"\\.", "", token.content)
    # The converter would draw a part of a formula whose braces do not match, with no sign of the rest.
    if len(token.content) > MAX_FORMULA or unescaped.count("{") != unescaped.count("}"):
        return as_written
    # The converter knows no "aligned", but takes the same rows as "align*".
    source = token.content.replace("{aligned}", "{align*}")
    source = re.sub(r"(?<!\\)%", r"\\%", source)  # or else the rest of "50% + x" would be dropped as a comment
    try:
        math = convert_to_element(source, display="inline" if token.type == "math_inline" else "block")
    except Exception:  # it has a class of its own for each mistake, and no base for them
        return as_written
    # Its own way to write the tree escapes nothing, since it keeps its characters as entities such as &#x2211;.
    for element in math.iter():
        element.text = element.text and unescape(element.text)
    return tostring(math, encoding="unicode", method="html")


def _code(renderer: Any, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    code = tokens[index].content.removesuffix("\n")
    language = tokens[index].info.strip().partition(" ")[0][:40]
    lexer = _lexer(language) if len(code) <= MAX_CODE else None
    html = escape(code)
    if lexer:
        html = highlight(code + "\n", lexer, _formatter()).removesuffix("\n")
    return f'<pre data-language="{escape(language)}"><code>{html}</code></pre>'


@lru_cache(maxsize=200)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return None


@cache
def _formatter() -> HtmlFormatter[str]:
    return HtmlFormatter(nowrap=True)
