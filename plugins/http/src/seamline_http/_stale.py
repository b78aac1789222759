"""Going on when a server no longer takes what it once gave: signed reasoning, its ids, or hosted tools' blocks."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable

from seamline import HostedUse, Message, ModelError, Request, Response
from seamline_http._adapting import MAX_REMEMBERED
from seamline_http._json import dump_json
from seamline_http._service import Service


class StaleReplies:
    """For each session and model, how many of the first messages must go as another model's would.

    `is_stale` says whether an error is about such data, as after a change of account or when a container expires.
    """

    def __init__(self, service: Service, is_stale: Callable[[ModelError], bool]) -> None:
        self._service, self._is_stale = service, is_stale
        self._known: OrderedDict[tuple[str, str], tuple[int, int]] = OrderedDict()  # a count, and the last one's seal

    def count(self, request: Request) -> int:
        count, seal = self._known.get((request.session_id, request.model), (0, 0))
        # After a compaction or a rewind, other messages stand in those places.
        is_unchanged = 0 < count <= len(request.messages) and _seal(request.messages[count - 1]) == seal
        return count if is_unchanged else 0

    async def recover(self, request: Request, send: Callable[[int], Awaitable[Response]]) -> Response:
        """Call `send(count)`, and after a refusal once more with all replies so far as stale. That is remembered."""
        known = self.count(request)
        try:
            return await send(known)
        except ModelError as error:
            suspects = {
                index: message
                for index, message in enumerate(request.messages)
                if index >= known and message.model == request.model
            }
            if not suspects or not self._may_blame(error, list(suspects.values())):
                raise
            count = max(suspects) + 1
            if error.status is None:  # the reply had begun, so `retry` must discard it before the next attempt
                self._keep(request, count)
                raise ModelError(str(error), error.kind, retryable=True) from None
        response = await send(count)
        self._keep(request, count)
        return response

    def _may_blame(self, error: ModelError, replies: list[Message]) -> bool:
        """What hosted tools' blocks refer to expires, and each service says so in other words, so any will do."""
        if self._is_stale(error):
            return True
        has_blocks = any(isinstance(part, HostedUse) and part.opaque for reply in replies for part in reply.parts)
        return has_blocks and error.kind == "rejected" and error.status in (400, 404)

    def _keep(self, request: Request, count: int) -> None:
        self._known[request.session_id, request.model] = count, _seal(request.messages[count - 1])
        if len(self._known) > MAX_REMEMBERED:
            self._known.popitem(last=False)
        self._service.notify(request.model, "refused its earlier reasoning or results, so only their text is sent.")


def _seal(message: Message) -> int:
    return hash(dump_json([message.text, *[getattr(part, "opaque", None) for part in message.parts]]))
