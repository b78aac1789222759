"""A program that turns HTML into Markdown. Its standard input is the page's URL on one line, then the page."""

import re
import sys
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

_UNSEEN = {"script", "style", "template", "svg", "iframe", "object", "canvas", "nav", "title", "select"}
_HIDING = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
# Indents, spans and a long base URL each multiply a page's size.
_MAX_INDENTS, _MAX_LINK_GROWTH = 20, 300


def markdown(html: str, url: str) -> str:
    soup = BeautifulSoup(html, "html.parser")
    title = " ".join(soup.title.get_text().split()) if soup.title else ""
    if base := soup.find("base", href=True):
        url = _link(url, str(base["href"])) or url
    _prune(soup, url)
    converter = MarkdownConverter(
        heading_style="ATX", bullets="-", escape_underscores=False, escape_asterisks=False, table_infer_header=True
    )
    try:
        text = converter.convert_soup(soup).strip()
    except RecursionError:
        text = soup.get_text("\n", strip=True)
    return f"Title: {title}\n\n{text}" if title and text else text


def _prune(soup: BeautifulSoup, url: str) -> None:
    waiting: list[tuple[Tag, int]] = [(soup, 0)]
    while waiting:
        tag, indents = waiting.pop()
        if tag.name in _UNSEEN or tag.has_attr("hidden") or _HIDING.search(str(tag.get("style", ""))):
            tag.clear()
            tag.name = "span"
            continue
        for name in {"href", "src"} & tag.attrs.keys():
            tag[name] = _link(url, str(tag[name]))
        if not re.fullmatch("[0-9]{1,2}", str(tag.get("colspan", "1"))):
            del tag["colspan"]
        if tag.name in ("blockquote", "li", "dd") and (indents := indents + 1) > _MAX_INDENTS:
            tag.name = "div"
        waiting += [(child, indents) for child in tag.children if isinstance(child, Tag)]


def _link(base: str, target: str) -> str:
    try:
        link = "" if target.startswith("#") else urljoin(base, target.strip())
    except ValueError:
        return ""
    if not link.lower().startswith(("http:", "https:", "mailto:")):
        return ""
    return link if len(link) - len(target) <= _MAX_LINK_GROWTH else target


if __name__ == "__main__":
    address, _, page = sys.stdin.buffer.read().decode().partition("\n")
    sys.stdout.buffer.write(markdown(page, address).encode(errors="replace"))
