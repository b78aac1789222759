"""From a document's bytes to pages of text."""

import base64
import re
import sys
from pathlib import Path

import anyio

from seamline import File, ToolError
from seamline_attachments import read
from seamline_fetch._download import Document

_DECLARED = re.compile(rb"""<(?:meta[^>]{0,200}charset|\?xml[^>]{0,200}encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


async def readable(document: Document) -> str:
    if document.body and document.body.startswith(b"%PDF-") and 200 <= document.status < 300:
        return _CONTROLS.sub("", await _pdf_text(document.body, document))
    text = None if document.body is None else _decode(document.body, document)
    if text is None or "\0" in text[:8_000]:
        if not 200 <= document.status < 300:
            return ""
        raise ToolError(
            f"{document.heading} is binary data, and only text and PDFs can be read. Look for a text version."
        )
    unlabelled = not document.media_type and re.match(r"\s*<(!doctype html|html)", text, re.IGNORECASE)
    if text and (unlabelled or document.media_type in ("text/html", "application/xhtml+xml")):
        text = await _markdown(text, document.url) or "[The page has no text. It may need JavaScript.]"
    return _CONTROLS.sub("", text.replace("\r\n", "\n").replace("\r", "\n")) or "[The body is empty.]"


async def _pdf_text(body: bytes, document: Document) -> str:
    if document.cut:  # its index is at its end
        raise ToolError(f"{document.heading} is a PDF of over {len(body):,} bytes, the limit. Look for another source.")
    reading = await read(File(base64.b64encode(body).decode(), "application/pdf"))
    if not reading.text:
        raise ToolError(f"{document.heading} cannot be read, since {reading.problem}. Look for another source.")
    missing = f" It is incomplete: {reading.problem}." if reading.problem else ""
    return f"[This is a PDF's text, without its pictures.{missing}]\n{reading.text}"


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
    """In the encoding that the header declares, else the page itself, else UTF-8."""
    import webencodings

    label = document.charset
    if not label and (document.media_type.endswith("ml") or not document.media_type):
        declared = _DECLARED.search(body[:4_096])
        # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
        if declared and not declared[1].lower().startswith(b"utf-16"):
            label = declared[1].decode()
    return webencodings.decode(body, webencodings.lookup(label or "") or "utf-8", "replace")[0]


async def _markdown(html: str, url: str) -> str:
    """In a process of its own: a page can keep a parser busy for hours, and a thread could not be stopped."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("_html.py"))]
    done = await anyio.run_process(command, input=f"{url}\n{html}".encode(errors="replace"), check=False)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].partition(":")[0]
        raise ToolError(f"The page's HTML could not be read ({reason or 'the parser was killed'}). Try another source.")
    return done.stdout.decode()
