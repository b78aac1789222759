"""What providers do alike when they encode a conversation, such as the text that stands in for a part."""

from collections.abc import Sequence

from seamline import Call, File, HostedUse, Message, ModelError, Text

MAX_HOSTED_CHARS = 4000


def file_as_text(file: File) -> str:
    """A UTF-8 file's content under its name, or a note that the file is left out. `attachments` reads other files."""
    label = f"{file.name or 'attachment'} ({file.media_type})"
    text = "" if file.media_type == "application/pdf" else file.plain_text  # some PDFs are all ASCII
    if not text:
        return f"[A file is left out, since this model cannot read it: {label}.]"
    return f"[File: {label}]\n{text}\n[End of file]"


def hosted_use_as_text(use: HostedUse) -> str:
    """A hosted tool's use, for a model that cannot be given its blocks: another model, or one without that tool."""
    lines = [f"[Used {use.tool}: {use.input[:MAX_HOSTED_CHARS]}".rstrip(": ")]
    if use.output:
        lines.append(f"Result: {use.output[:MAX_HOSTED_CHARS]}")
    return "\n".join(lines) + "]"


def is_silent(message: Message) -> bool:
    """Whether it is a reply with no words and no use of a tool, which most services refuse as empty."""
    return message.role == "assistant" and not any(
        isinstance(part, Call | HostedUse) or (isinstance(part, Text) and part.text.strip()) for part in message.parts
    )


def cache_breakpoints(messages: Sequence[Message]) -> list[int]:
    """The last message, and the last of the request before: a service looks back only some 20 blocks for a match."""
    last = len(messages) - 1
    if last < 0 or messages[last].role == "assistant":
        raise ModelError("The conversation must end with a user's message or a tool's result.", "unsupported")
    for index in range(last - 1, 0, -1):
        if messages[index].role == "assistant":
            return [last] if messages[index - 1].role == "assistant" else [index - 1, last]
    return [last]
