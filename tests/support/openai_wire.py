"""The plugin `openai` over a mock transport, so that hosted services' addresses can be used and nothing is sent."""

import json

import httpx

from seamline import Agent
from seamline_http import Http
from seamline_openai import OpenAI
from seamline_retry import Retry
from support import chat_server as chat
from support import responses_server as responses


class Wire:
    """Gives the scripted replies, and then a plain answer in the format that was asked for."""

    def __init__(self, *replies, **options):
        self.replies, self.requests = list(replies), []
        self.plugins = [Http(transport=httpx.MockTransport(self.respond)), OpenAI(**options)]

    def respond(self, request):
        self.requests.append(request)
        text = '{"value": 7}'
        plain = responses.stream(responses.message(text)) if "responses" in request.url.path else chat.says(text)
        reply = self.replies.pop(0) if self.replies else plain
        reply = reply(json.loads(request.content)) if callable(reply) else reply
        return httpx.Response(reply.status, content=b"".join(reply.chunks))

    def agent(self, model, **options):
        return Agent(model, plugins=[*self.plugins, Retry(attempts=1, breaker_failures=0)], **options)

    def send(self, model, prompt="Go.", **options):
        self.agent(model, **options).run_sync(prompt)
        return json.loads(self.requests[-1].content)

    @property
    def bodies(self):
        return [json.loads(request.content) for request in self.requests if request.method == "POST"]
