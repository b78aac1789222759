"""A deterministic Chat Completions server on loopback. It prints its port, and ends when its input closes.

The prompt is the plan: "steps=N" calls the tool `step` N times and "deltas=N" answers in N pieces. Progress is the
number of results in a request, so a client that drops history never finishes.
"""

import json
import re
import socketserver
import sys
import threading

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def frame(data):
    event = b"data: %b\n\n" % data
    return b"%x\r\n%b\r\n" % (len(event), event)


def chunk(delta=None, finish=None, **more):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    fields = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "wire"}
    return frame(json.dumps({**fields, "choices": choices, **more}).encode())


def answer(body):
    kind, count = re.search(rb"(steps|deltas)=(\d+)", body).groups()
    done, finish = body.count(b'"tool_call_id"'), "stop"
    if kind == b"steps" and done < int(count):
        function = {"name": "step", "arguments": json.dumps({"n": done})}
        call = {"index": 0, "id": f"call_{done}", "type": "function", "function": function}
        middle, finish = chunk({"tool_calls": [call]}), "tool_calls"
    else:
        middle = chunk({"content": "word "}) * (int(count) if kind == b"deltas" else 1)
    ending = chunk({}, finish) + chunk(usage={"prompt_tokens": 10, "completion_tokens": 5}) + frame(b"[DONE]")
    return HEAD + chunk({"role": "assistant"}) + middle + ending + b"0\r\n\r\n"


class Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        length = 0
        for line in self.rfile:
            if line.lower().startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
            elif line == b"\r\n":
                self.wfile.write(answer(self.rfile.read(length)))


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_address[1], flush=True)
    sys.stdin.read()
