"""Between the protocol's content blocks and the parts of a message."""

import base64
import re
from collections.abc import Sequence

from acp import schema

from seamline import ConfigError, Image, Message, Text
from seamline.cli import printable

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)


def message_of(blocks: Sequence[Block]) -> Message:
    return Message.user([_part(block) for block in blocks])


def _part(block: Block) -> Text | Image:
    match block:
        case schema.TextContentBlock():
            return Text(block.text)
        case schema.ImageContentBlock():
            return Image.from_bytes(_decoded(block.data))
        case schema.ResourceContentBlock():
            return Text(f"[{block.name}]({block.uri})")
        case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as resource):
            return Text(f"\n\n{resource.uri}:\n{_fence(resource.text)}\n")
        case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as blob):
            data = _decoded(blob.blob)
            if (blob.mime_type or "").startswith("image/") and "svg" not in (blob.mime_type or ""):
                return Image.from_bytes(data)
            try:
                return Text(f"\n\n{blob.uri}:\n{_fence(data.decode())}\n")
            except UnicodeDecodeError:
                raise ConfigError(f"{blob.uri:.200} is neither an image nor UTF-8 text. Leave it out.") from None
    raise ConfigError("A prompt cannot hold audio. Send text, images or files.")


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise ConfigError("An attachment's data is not valid base64. Attach it again.") from None


def block_of(part: Text | Image) -> schema.TextContentBlock | schema.ImageContentBlock:
    if isinstance(part, Image):
        return schema.ImageContentBlock(data=part.data, mime_type=part.media_type)
    return schema.TextContentBlock(text=part.text)


def literal(text: str) -> str:
    """Editors show text as Markdown. In this form it hides nothing, and loads no image."""
    return _fence(printable(text))


def _fence(text: str) -> str:
    fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence}\n{text}\n{fence}"
