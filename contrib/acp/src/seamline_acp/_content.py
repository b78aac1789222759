"""Between the protocol's content blocks and the parts of a message."""

import base64
import re
from collections.abc import Sequence
from urllib.parse import quote, unquote

from acp import schema

from seamline import Citation, ConfigError, File, Image, Message, Text
from seamline.cli import attachment, printable
from seamline_frontend import as_markdown

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)


def message_of(blocks: Sequence[Block]) -> Message:
    return Message.user([_part(block) for block in blocks])


def _part(block: Block) -> Text | Image | File:
    match block:
        case schema.TextContentBlock():
            return Text(block.text)
        case schema.ImageContentBlock():
            return Image.from_bytes(_decoded(block.data))
        case schema.AudioContentBlock():
            return File.from_bytes(_decoded(block.data), block.mime_type)
        case schema.ResourceContentBlock():
            return Text(f"[{block.name}]({block.uri})")
        case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as resource):
            return Text(f"\n\n{resource.uri}:\n{_fence(resource.text)}\n")
        case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as blob):
            data = _decoded(blob.blob)
            if (blob.mime_type or "").startswith("image/") and "svg" not in (blob.mime_type or ""):
                return Image.from_bytes(data)
            name = unquote(blob.uri.rpartition("/")[2])[:200]
            if (blob.mime_type or "").startswith("audio/"):
                return File.from_bytes(data, blob.mime_type or "", name)
            part = attachment(data, name)
            if part.media_type == "text/plain":
                return Text(f"\n\n{blob.uri}:\n{_fence(base64.b64decode(part.data).decode())}\n")
            return part
    raise ConfigError("A prompt cannot hold that. Send text, images, audio or files.")


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise ConfigError("An attachment's data is not valid base64. Attach it again.") from None


def block_of(part: Text | Image | File) -> Block:
    if isinstance(part, File):
        uri = f"attachment:{quote(part.name or 'file')}"
        resource = schema.BlobResourceContents(uri=uri, mime_type=part.media_type, blob=part.data)
        return schema.EmbeddedResourceContentBlock(resource=resource)
    if isinstance(part, Image):
        return schema.ImageContentBlock(data=part.data, mime_type=part.media_type)
    return schema.TextContentBlock(text=part.text)


def source_links(citations: Sequence[Citation]) -> str:
    """A list in Markdown. Only an address on the web becomes a link."""
    lines = []
    for citation in citations:
        label = as_markdown(" ".join((citation.title or citation.url or "an attached file").split()))
        if citation.url.lower().startswith(("https://", "http://")):
            label = f"[{label}]({quote(citation.url, safe=':/?#@!$&*+,;=%~')})"
        lines.append(printable(label))
    return "\n".join(f"{number}. {line}" for number, line in enumerate(dict.fromkeys(lines), 1))


def literal(text: str) -> str:
    """Editors show text as Markdown. In this form it hides nothing, and loads no image."""
    return _fence(printable(text))


def _fence(text: str) -> str:
    fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence}\n{text}\n{fence}"
