"""A scripted model with a context window, which it enforces by a count of its own."""

import json
from itertools import pairwise

from seamline import Image, Message, ModelError, ModelInfo, Provider, Response, Text, Usage


class Windowed(Provider):
    """`reply(request)` gives a turn's text or calls, and `summary(request)` a side call's. Either may raise."""

    def __init__(self, reply, window=4000, *, summary=None, declared=True, stated=False, characters=3.5):
        self.reply, self.summary = reply, summary or (lambda request: f"Summary {len(self.side_calls)}.")
        self.window, self.declared, self.stated, self.characters = window, declared, stated, characters
        self.turns, self.side_calls, self.overflows, self.asked, self.peak = [], [], 0, 0, 0

    async def info(self, name):
        self.asked += 1
        return ModelInfo(context_window=self.window if self.declared is True else self.declared or None)

    def tokens(self, request):
        def length(message, _):
            images = sum(isinstance(part, Image) for part in message.result.content) if message.result else 0
            calls = sum(len(c.name + json.dumps(c.arguments)) for c in message.calls)
            return 12 + len(message.text) + calls + 4000 * images

        tools = sum(len(tool.name + tool.description + json.dumps(tool.schema)) for tool in request.tools)
        return int((len(request.instructions) + tools + sum(request.messages.map("length", length))) / self.characters)

    async def complete(self, request, deltas):
        tokens = self.tokens(request)
        if tokens + (request.settings.max_tokens or 0) > self.window:
            self.overflows += 1
            said = f"This model's maximum context length is {self.window} tokens." if self.stated else "Too long."
            raise ModelError(said, "overflow")
        self.peak = max(self.peak, tokens)
        (self.turns if request.purpose == "turn" else self.side_calls).append(request)
        reply = (self.reply if request.purpose == "turn" else self.summary)(request)
        if isinstance(reply, Response):
            return reply
        parts = [Text(part) if isinstance(part, str) else part for part in (reply if type(reply) is list else [reply])]
        return Response(Message("assistant", tuple(parts)), Usage(tokens, 5))

    def extending(self):
        """The share of turns' requests that begin with the whole of the one before."""
        pairs = list(pairwise(self.turns))
        return sum(
            (old.instructions, old.tools, list(old.messages))
            == (new.instructions, new.tools, new.messages[: len(old.messages)])
            for old, new in pairs
        ) / len(pairs)
