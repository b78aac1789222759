"""Search, then read a page. A server on this machine stands in for the web.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: search, fetch
Prints: # Green tea
Prints: Steep for **two** minutes.
"""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from seamline import Agent, Plugin, hookimpl
from seamline.testing import ScriptedModel, call
from seamline_fetch import Fetch
from seamline_search import Backend, SearchResult


class Page(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n")
        self.wfile.write(b"<h1>Green tea</h1><p>Steep for <b>two</b> minutes.</p>")


server = HTTPServer(("127.0.0.1", 0), Page)
threading.Thread(target=server.serve_forever, daemon=True).start()
URL = f"http://127.0.0.1:{server.server_port}/green"


class OnePage(Backend):
    async def search(self, run, query, limit):
        return [SearchResult("Green tea", URL, "How to brew it.")]


class OwnSearch(Plugin):  # without this, `search` asks DuckDuckGo
    @hookimpl
    def search_backend(self) -> Backend:
        return OnePage()


scripted = ScriptedModel(
    [call("web_search", query="green tea"), call("http_fetch", url=URL), lambda request: request.messages[-1].text]
)
fetch = Fetch(allow_networks=["127.0.0.1"])  # by default it reads only public addresses
agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, plugins=["search", OwnSearch(), fetch])
print(agent.run_sync("Search for how long to steep green tea, and read the page."))
