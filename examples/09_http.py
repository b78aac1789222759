"""Plugins share one HTTP client, so its proxy, certificates and timeouts are set in one place.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: http
Prints: {"order":"A1","status":"shipped"}
"""

import os

import httpx

from seamline import Agent, Run
from seamline.testing import ScriptedModel, call
from seamline_http import Client, Http


async def order_status(run: Run, order: str) -> str:
    """Ask the shop where an order is."""
    response = await Client.of(run.agent).get("https://shop.example/orders", params={"number": order})
    return response.raise_for_status().text


def shop(request: httpx.Request) -> httpx.Response:
    return httpx.Response(200, json={"order": request.url.params["number"], "status": "shipped"})


class PretendShop(httpx.AsyncHTTPTransport):
    """Answers for shop.example. A real model's requests go on to the network."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        return shop(request) if request.url.host == "shop.example" else await super().handle_async_request(request)


scripted = ScriptedModel([call("order_status", order="A1"), lambda request: request.messages[-1].text])
http = Http(connect_timeout=5, transport=PretendShop())
agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, tools=[order_status], plugins=[http])
print(agent.run_sync("Where is order A1?"))
