"""A deterministic loopback server for five wire formats. It prints its port, and ends when its input closes.

The prompt is the plan: "steps=N" calls the tool `step` N times, "deltas=N" answers in N pieces, and " wait=MS" after
either delays each reply. Progress is the number of results in a request, so a client that drops history never
finishes. `GET /NAME` gives the number of requests that were made under /NAME/, and of prompts in the last one.
"""

import json
import re
import socketserver
import struct
import subprocess
import sys
import threading
import time
import zlib
from collections import defaultdict
from contextlib import contextmanager

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
COMPLETION = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "wire"}
USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
requests = defaultdict(list)  # under each name, the number of prompts in each request


def document(value):
    body = json.dumps(value).encode()
    return b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)


def stream(*frames):
    return b"".join((HEAD, *frames, b"0\r\n\r\n"))


def frame(data, name=""):
    text = (f"event: {name}\ndata: {data}\n\n" if name else f"data: {data}\n\n").encode()
    return b"%x\r\n%b\r\n" % (len(text), text)


def event(kind, **fields):
    return frame(json.dumps({"type": kind, **fields}), kind)


def chat(done, arguments, words, streamed):
    """Each format calls the tool with `arguments`, if there are any, and else says so many `words`."""
    identity = {**COMPLETION, "id": f"chatcmpl-{done}"}

    def chunk(delta=None, finish=None, **more):
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
        return frame(json.dumps({**identity, "object": "chat.completion.chunk", "choices": choices, **more}))

    call = {"id": f"call_{done}", "type": "function", "function": {"name": "step", "arguments": arguments}}
    finish = "tool_calls" if arguments else "stop"
    if not streamed:
        message = {"content": None, "tool_calls": [call]} if arguments else {"content": "word " * words}
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
        return document({**identity, "choices": [choice], "usage": USAGE})
    middle = chunk({"tool_calls": [{"index": 0, **call}]}) if arguments else chunk({"content": "word "}) * words
    return stream(chunk({"role": "assistant"}), middle, chunk({}, finish), chunk(usage=USAGE), frame("[DONE]"))


def responses(done, arguments, words, streamed):
    def say(kind, **fields):
        return event(f"response.{kind}", sequence_number=1, **fields)

    place = {"item_id": "item_1", "output_index": 0}
    if arguments:
        item = {"type": "function_call", "id": "item_1", "call_id": f"call_{done}", "name": "step", "arguments": ""}
        whole = {**item, "arguments": arguments}
        middle = say("function_call_arguments.delta", **place, delta=arguments)
    else:
        item = {"type": "message", "id": "item_1", "role": "assistant", "content": []}
        whole = {**item, "content": [{"type": "output_text", "text": "word " * words, "annotations": []}]}
        middle = say("output_text.delta", **place, content_index=0, delta="word ", logprobs=[]) * words
    response = {"status": "completed", "output": [whole], "usage": {"input_tokens": 10, "output_tokens": 5}}
    opening = say("created", response={}) + say("output_item.added", output_index=0, item=item)
    ending = say("output_item.done", output_index=0, item=whole) + say("completed", response=response)
    return stream(opening, middle, ending)


def messages(done, arguments, words, streamed):
    if arguments:
        block = {"type": "tool_use", "id": f"toolu_{done}", "name": "step", "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": arguments}, "tool_use"
    else:
        block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": "word "}, "end_turn"
    return stream(
        event("message_start", message={"role": "assistant", "content": [], "usage": {"input_tokens": 10}}),
        event("content_block_start", index=0, content_block=block),
        event("content_block_delta", index=0, delta=delta) * words,
        event("content_block_stop", index=0),
        event("message_delta", delta={"stop_reason": stop}, usage={"output_tokens": 5}),
        event("message_stop"),
    )


def gemini(done, arguments, words, streamed):
    def chunk(part, **ending):
        candidate = {"content": {"parts": [part], "role": "model"}, "index": 0, **ending}
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}  # which each event repeats
        identity = {"modelVersion": "wire", "responseId": f"response-{done}"}
        return frame(json.dumps({"candidates": [candidate], "usageMetadata": usage, **identity}))

    part = {"text": "word "}
    if arguments:
        part = {"functionCall": {"name": "step", "args": json.loads(arguments)}, "thoughtSignature": "c2lnbmVk"}
    return stream(chunk(part) * words, chunk({"text": ""}, finishReason="STOP"))


def converse(done, arguments, words, streamed):
    def say(kind, **fields):
        names = {b":event-type": kind.encode(), b":content-type": b"application/json", b":message-type": b"event"}
        head = b"".join(b"%c%b\7\0%c%b" % (len(name), name, len(value), value) for name, value in names.items())
        payload = json.dumps({**fields, "p": "abcdefghijklmnopqrstuvwxyz"}).encode()  # the service pads each event
        message = struct.pack(">II", 16 + len(head) + len(payload), len(head))
        message += zlib.crc32(message).to_bytes(4) + head + payload
        return b"%x\r\n%b%b\r\n" % (len(message) + 4, message, zlib.crc32(message).to_bytes(4))

    middle = say("contentBlockDelta", contentBlockIndex=0, delta={"text": "word "}) * words
    if arguments:
        use = {"toolUse": {"toolUseId": f"tooluse_{done}", "name": "step"}}
        middle = say("contentBlockStart", contentBlockIndex=0, start=use)
        middle += say("contentBlockDelta", contentBlockIndex=0, delta={"toolUse": {"input": arguments}})
    return stream(
        say("messageStart", role="assistant"),
        middle,
        say("contentBlockStop", contentBlockIndex=0),
        say("messageStop", stopReason="tool_use" if arguments else "end_turn"),
        say("metadata", usage={"inputTokens": 10, "outputTokens": 5, "totalTokens": 15}),
    )


FORMATS = {  # by the end of the path, with what marks a result
    b"completions": (chat, b'"tool_call_id"'),
    b"responses": (responses, b'"function_call_output"'),
    b"messages": (messages, b'"tool_use_id"'),
    b"streamRawPredict": (messages, b'"tool_use_id"'),
    b"streamGenerateContent": (gemini, b'"functionResponse"'),
    b"converse-stream": (converse, b'"toolResult"'),
}


def answer(path, body):
    requests[path.split(b"/")[1]].append(body.count(b"steps=") + body.count(b"deltas="))
    reply, marker = FORMATS[re.split(rb"[/:]", path.partition(b"?")[0])[-1]]
    kind, count, wait = re.search(rb"(steps|deltas)=(\d+)(?: wait=(\d+))?", body).groups()
    if wait:
        time.sleep(int(wait) / 1e3)
    done, streamed = body.count(marker), re.search(rb'"stream": ?true', body)
    arguments = json.dumps({"n": done}) if kind == b"steps" and done < int(count) else ""
    return reply(done, arguments, int(count) if kind == b"deltas" else 1, streamed)


class Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        while start := self.rfile.readline():
            length = 0
            while (line := self.rfile.readline()).strip():
                if line.lower().startswith(b"content-length:"):
                    length = int(line.partition(b":")[2])
            if start.startswith(b"GET "):
                prompts = requests.pop(start.split()[1][1:], [])
                reply = document({"requests": len(prompts), "prompts": prompts[-1] if prompts else 0})
            elif len(body := self.rfile.read(length)) < length or not line:
                return
            else:
                reply = answer(start.split()[1], body)
            self.wfile.write(reply)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # a client that reached its cap
            super().handle_error(request, address)


@contextmanager
def serving():
    """The host and port of a server in another process."""
    with subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield f"127.0.0.1:{int(process.stdout.readline())}"


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_address[1], flush=True)
    sys.stdin.read()
