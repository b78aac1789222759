"""The half of the provider contract's adapter that is the same for every provider built on `seamline_http`."""

from contextlib import contextmanager

import httpx

from seamline.testing.provider import ProviderContract, Rig
from seamline_http import Http
from support.loopback import Reply


class LoopbackContract(ProviderContract):
    """A subclass adds `server`, `agent`, `encode`, `encode_error` and `decode`.

    `server(*replies, key=)` makes the strict fake, which has `base_url` and `bodies`.
    `agent(base_url, key, *plugins)` makes an agent that calls it.
    """

    content_type = "text/event-stream"

    @contextmanager
    def serve(self, responses, key):
        headers = {"content-type": self.content_type}
        replies = [Reply(raw.chunks, raw.status, {**headers, **raw.headers}, raw.end) for raw in responses]
        with self.server(*replies, key=key) as server:
            yield Rig(self.agent(server.base_url, key), server.bodies)

    def replay(self, bodies):
        async def chunks():
            for chunk in next(bodies):
                yield chunk

        def respond(request):
            return self.describe(request) or httpx.Response(200, content=chunks())

        return self.agent("http://127.0.0.1:9", "key", Http(transport=httpx.MockTransport(respond)))

    def describe(self, request):
        """In `replay`, the httpx.Response to a request that is not for a reply, as for a model's details."""
        return
