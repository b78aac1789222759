"""Drawing Markdown for the page."""

from fastapi import APIRouter

from seamline_web import _bodies as bodies
from seamline_web import _shapes as shapes
from seamline_web._refusals import Refusal

router = APIRouter(tags=["page"])
MAX_CHARACTERS = 1_000_000  # in one request


@router.post("/markdown")
def render_markdown(body: bodies.Texts) -> shapes.Rendered:  # not async, so that it runs in a thread
    """Each text as blocks of HTML that is safe to put in a page. HTML in a text stays text."""
    if sum(map(len, body.texts)) > MAX_CHARACTERS:
        raise Refusal(413, f"The texts have more than {MAX_CHARACTERS:,} characters in all. Send fewer at a time.")
    from seamline_web._markdown import render  # its libraries are slow to import

    rendered = [[shapes.HtmlBlock(line=block.line, html=block.html) for block in render(text)] for text in body.texts]
    return shapes.Rendered(texts=rendered)
