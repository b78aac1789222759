"""Keeps private text from leaving in a URL unasked.

A page can tell the model to put what it has read into its next request. So once the model has seen private text, it may
follow only addresses that somebody else wrote: the user, or a page. Anything else that it sends needs approval.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Protocol

from seamline import Ask, Message, Run, ToolCall, ToolResult, hookspec
from seamline_fetch._redirects import is_redirect

_PRIVATE = "private"


class FetchSeams(Protocol):
    @hookspec("collect")
    def shows_private_text(self, run: Run) -> bool | None:
        """Return whether this plugin has put private text, such as notes, into the prompt.

        Mark the hook `optional=True`. It runs before each fetch or search. Results of tools with the `read` effect
        already count as private. If the hook raises, the call is denied.
        """


async def judge(run: Run, call: ToolCall) -> Ask | None:
    effects = set(call.tool.effects or ())
    if "read" in effects:
        # Noted for the owner, since a child may read and then report to it.
        run.owner.session_state[_PRIVATE] = True
    # A tool that also writes or runs programs is no look-up, and has gates of its own.
    if effects != {"network"} or call.tool.replay != "idempotent" or not await _has_seen_private_text(run):
        return None
    if is_redirect(run, call):
        return None
    texts = [value for value in call.arguments.values() if value and not isinstance(value, int | float)]
    if all(isinstance(text, str) and _was_given(run, text.strip()) for text in texts):
        return None
    return Ask(f"The model has seen private text, such as your files, and could send it out with {call.name}.")


async def _has_seen_private_text(run: Run) -> bool:
    if run.owner.session_state.get(_PRIVATE) or any(await run.seams.shows_private_text()):
        return True
    # The gate saw no call of an ancestor, nor any from before this plugin was enabled.
    if any(_results(run, run.view, "read")):
        return True
    return any(any(_results(ancestor, ancestor.messages, "read")) for ancestor in _lineage(run.parent))


def _was_given(run: Run, text: str) -> bool:
    """Whether this is a whole address from a message of the user's, or from a page or a search."""
    if not re.fullmatch(r"https?://\S+", text):
        return False
    *_, top = _lineage(run)  # a child's prompt was written by a model
    sources = [message.text for message in top.messages if message.role == "user" and message.author == "user"]
    sources += [result.text for member in _lineage(run) for result in _results(member, member.messages, "network")]
    address = re.escape(text.partition("://")[2].removesuffix("/"))
    whole = re.compile(rf"(?:://|(?<![\w./@-])){address}/?(?![\w/%=&?-]|\.\w)")
    return any(whole.search(source) for source in sources)


def _results(run: Run, messages: Sequence[Message], effect: str) -> Iterator[ToolResult]:
    """Those of tools that have the effect. A tool that can read counts for "read" alone, whatever else it does."""
    names = set()
    for spec in run.tools:
        effects = spec.effects or ()
        if effect in effects and (effect == "read" or "read" not in effects):
            names.add(spec.name)
    for message in reversed(messages):
        for part in message.parts:
            if isinstance(part, ToolResult) and part.name in names and not part.is_error:
                yield part


def _lineage(run: Run | None) -> Iterator[Run]:
    while run:
        yield run
        run = run.parent
