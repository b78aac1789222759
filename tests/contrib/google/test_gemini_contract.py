import json

from seamline import Agent
from seamline_google import Google
from seamline_retry import Retry
from support import gemini_server as wire
from support.contract import LoopbackContract

from seamline.testing.provider import Sent  # isort: skip

FINISHES = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}
CHOICES = {"AUTO": "auto", "NONE": "none", "ANY": "required"}


class TestGemini(LoopbackContract):
    server = wire.GeminiServer
    cut_arguments = False
    named_arguments = files = hosted_tools = True
    overflow_message = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."

    def agent(self, base_url, key, *plugins):
        google = Google(base_url=base_url, api_key=key)
        return Agent("google:gemini-3.8-flash", plugins=[*plugins, google, Retry(attempts=1, breaker_failures=0)])

    def encode(self, reply):
        calls = [wire.call(name, json.loads(arguments or "{}")) for name, arguments in reply.calls]
        usage = {
            "promptTokenCount": reply.usage.input_tokens,
            "candidatesTokenCount": reply.usage.output_tokens,
            "cachedContentTokenCount": reply.usage.cache_read_tokens,
        }
        endings = {
            None: wire.ending(FINISHES[reply.finish], usage),
            "cut": b"",
            "overloaded": wire.event(error={"code": 503, "message": "Overloaded", "status": "UNAVAILABLE"}),
        }
        parts = [*map(wire.thought, reply.reasoning), *reply.text, *calls]
        return b"".join([*map(wire.chunk, parts), endings[reply.fault]])

    def encode_error(self, status, message):
        return wire.error(status, message).chunks[0]

    def decode(self, body):
        calling = body.get("toolConfig", {}).get("functionCallingConfig", {"mode": "AUTO"})
        sent = Sent(
            instructions="".join(part["text"] for part in body.get("systemInstruction", {}).get("parts", ())),
            tools=[item["name"] for tool in body.get("tools", ()) for item in tool["functionDeclarations"]],
            tool_choice=calling.get("allowedFunctionNames", [CHOICES[calling["mode"]]])[0],
            max_tokens=body["generationConfig"].get("maxOutputTokens"),
            output_schema=body["generationConfig"].get("responseJsonSchema"),
        )
        for part in (part for content in body["contents"] for part in content["parts"]):
            result = part.get("functionResponse", {})
            sent.images += [item["inlineData"]["data"] for item in result.get("parts", [part]) if "inlineData" in item]
            sent.results += result.get("response", {}).values()
            if "text" in part:
                (sent.reasoning if part.get("thought") else sent.texts).append(part["text"])
            elif "functionCall" in part:
                sent.calls.append((part["functionCall"]["name"], part["functionCall"]["args"]))
        return sent
