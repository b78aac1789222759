"""From a document's bytes to pages of text."""

import codecs
import re
import sys
from contextlib import suppress
from pathlib import Path

import anyio

from seamline import ToolError
from seamline_fetch._download import Document

_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_DECLARED = re.compile(rb"""<(?:meta[^>]{0,200}charset|\?xml[^>]{0,200}encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
_SUPERSETS = {"ascii": "cp1252", "iso8859-1": "cp1252", "gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932"}
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "utf-7", "undefined")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


async def readable(document: Document) -> str:
    text = None if document.body is None else _decode(document.body, document)
    if text is None or "\0" in text[:8_000]:
        if not 200 <= document.status < 300:
            return ""
        raise ToolError(f"{document.heading} is binary data, and only text can be read. Look for a text version.")
    unlabelled = not document.media_type and re.match(r"\s*<(!doctype html|html)", text, re.IGNORECASE)
    if text and (unlabelled or document.media_type in ("text/html", "application/xhtml+xml")):
        text = await _markdown(text, document.url) or "[The page has no text. It may need JavaScript.]"
    return _CONTROLS.sub("", text.replace("\r\n", "\n").replace("\r", "\n")) or "[The body is empty.]"


def pages(text: str, size: int) -> list[str]:
    """They end between lines or words where they can, so that a token, which may be a secret, stays whole."""
    found, start = [], 0
    while len(text) - start > size:
        breaks = (text.rfind(mark, start + size // 2, start + size) + 1 for mark in '\n ,"')
        end = next(filter(None, breaks), start + size)
        found.append(text[start:end])
        start = end
    return [*found, text[start:]]


def _decode(body: bytes, document: Document) -> str:
    marked = next((name for mark, name in _MARKS.items() if body.startswith(mark)), None)
    declared = _DECLARED.search(body[:4_096]) if document.media_type.endswith("ml") or not document.media_type else None
    # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    own = declared[1].decode() if declared and b"16" not in declared[1][3:6] else None
    for label in filter(None, (marked, document.charset, own)):
        with suppress(LookupError, ValueError):
            if (name := codecs.lookup(label).name) not in _NOT_CHARSETS:
                return body.decode(_SUPERSETS.get(name, name), "replace")
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(body, final=not document.cut)
    except UnicodeDecodeError:
        text = body.decode(errors="replace")
        mostly_utf8 = len(text) - len(text.encode("ascii", "ignore")) > 2 * text.count("\ufffd")
        return text if mostly_utf8 else body.decode("cp1252", "replace")


async def _markdown(html: str, url: str) -> str:
    """In a process of its own: a page can keep a parser busy for hours, and a thread could not be stopped."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("_html.py"))]
    done = await anyio.run_process(command, input=f"{url}\n{html}".encode(errors="replace"), check=False)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].partition(":")[0]
        raise ToolError(f"The page's HTML could not be read ({reason or 'the parser was killed'}). Try another source.")
    return done.stdout.decode()
