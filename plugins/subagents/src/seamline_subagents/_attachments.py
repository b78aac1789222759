"""Passing the user's images and files on to a child."""

from seamline import File, Image, Message, Text


def with_attachments(task: str, source: Message) -> Message:
    """The task, with the images and files of the message that it comes from."""
    attachments = [part for part in source.parts if isinstance(part, Image | File)]
    return Message("user", (Text(task), *attachments))
