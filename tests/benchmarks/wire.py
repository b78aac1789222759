"""A deterministic loopback server for both OpenAI formats. It prints its port, and ends when its input closes.

The prompt is the plan: "steps=N" calls the tool `step` N times and "deltas=N" answers in N pieces. Progress is the
number of results in a request, so a client that drops history never finishes.
"""

import json
import re
import socketserver
import sys
import threading

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def frame(data, name=b""):
    event = b"%bdata: %b\n\n" % (name and b"event: %b\n" % name, data)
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


def response_event(kind, **fields):
    event = {"type": f"response.{kind}", "sequence_number": 1, **fields}
    return frame(json.dumps(event).encode(), event["type"].encode())


def answer_responses(body):
    kind, count = re.search(rb"(steps|deltas)=(\d+)", body).groups()
    done, place = body.count(b'"function_call_output"'), {"item_id": "item_1", "output_index": 0}
    if kind == b"steps" and done < int(count):
        item = {"type": "function_call", "id": "item_1", "call_id": f"call_{done}", "name": "step", "arguments": ""}
        whole = {**item, "arguments": json.dumps({"n": done})}
        middle = response_event("function_call_arguments.delta", **place, delta=whole["arguments"])
    else:
        words = int(count) if kind == b"deltas" else 1
        item = {"type": "message", "id": "item_1", "role": "assistant", "content": []}
        whole = {**item, "content": [{"type": "output_text", "text": "word " * words, "annotations": []}]}
        middle = response_event("output_text.delta", **place, content_index=0, delta="word ", logprobs=[]) * words
    response = {"status": "completed", "output": [whole], "usage": {"input_tokens": 10, "output_tokens": 5}}
    opening = response_event("created", response={}) + response_event("output_item.added", output_index=0, item=item)
    ending = response_event("output_item.done", output_index=0, item=whole)
    return HEAD + opening + middle + ending + response_event("completed", response=response) + b"0\r\n\r\n"


class Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        length = 0
        for line in self.rfile:
            if line.startswith(b"POST "):
                respond = answer_responses if b"/responses " in line else answer
            elif line.lower().startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
            elif line == b"\r\n":
                self.wfile.write(respond(self.rfile.read(length)))


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_address[1], flush=True)
    sys.stdin.read()
