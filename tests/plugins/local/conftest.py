"""A stand-in for Hugging Face that serves a real model, tiny and untrained, so llama.cpp runs in milliseconds."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import huggingface_hub.constants  # noqa: F401 (it keeps the HF_ENDPOINT that it first sees, which must not be ours)
import numpy as np
import pytest
from gguf.vocab import bytes_to_unicode

COMMIT = "c" * 40
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def tiny_repository():
    """One token for each byte. The output layer favours "x", so a reply never ends by itself."""
    vocab = {text: byte for byte, text in bytes_to_unicode().items()} | {"ÿÿ": 256}
    added = [{"id": 257 + i, "content": t, "special": True} for i, t in enumerate(["<|im_start|>", "<|im_end|>"])]
    width, size = 64, 259
    tensors = {"model.embed_tokens": np.ones((size, width)), "model.norm": np.ones(width)}
    tensors["lm_head"] = np.zeros((size, width))
    tensors["lm_head"][ord("x")] = 1
    for name in "self_attn.q self_attn.k self_attn.v self_attn.o mlp.gate mlp.up mlp.down".split():  # noqa: SIM905
        tensors[f"model.layers.0.{name}_proj"] = np.zeros((width, width))
    for name in "input", "post_attention":
        tensors[f"model.layers.0.{name}_layernorm"] = np.ones(width)
    index, data = {}, b""
    for name, values in tensors.items():
        raw = values.astype("<f4").tobytes()
        offsets = [len(data), len(data) + len(raw)]
        index[f"{name}.weight"] = {"dtype": "F32", "shape": values.shape, "data_offsets": offsets}
        data += raw
    header = json.dumps(index).encode()
    documents = {
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            "hidden_size": width,
            "intermediate_size": width,
            "num_attention_heads": 2,
            "num_hidden_layers": 1,
            "max_position_embeddings": 4096,
            "rms_norm_eps": 1e-5,
            "vocab_size": size,
        },
        "tokenizer.json": {
            "pre_tokenizer": {"type": "ByteLevel"},
            "added_tokens": added,
            "model": {"type": "BPE", "vocab": vocab, "merges": ["ÿ ÿ"]},
        },
        "tokenizer_config.json": {"eos_token": "<|im_end|>", "add_bos_token": False, "chat_template": TEMPLATE},
    }
    files = {name: json.dumps(document).encode() for name, document in documents.items()}
    return files | {"model.safetensors": len(header).to_bytes(8, "little") + header + data}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, parts = self.server, unquote(urlsplit(self.path).path).strip("/").split("/")
        api = parts[0] == "api"
        repository, file = "/".join(parts[2:4] if api else parts[:2]), "/".join(parts[4:])
        files = hub.repositories.get(repository)
        if files is None or (not api and file not in files):
            self.send_error(404)
            return
        listing = {"id": repository, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        body = json.dumps(listing).encode() if api else files[file]
        sending = self.command == "GET" and not api
        if sending and file in hub.refused:
            self.send_error(400)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "HEAD":
            return
        if sending:
            hub.downloads.append(file)
        self.wfile.write(body[: len(body) // 2])
        if sending and file == "model.safetensors":
            hub.halfway.set()
            hub.flowing.wait(60)
        self.wfile.write(body[len(body) // 2 :])

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None  # clients are killed on purpose
    server.repositories, server.downloads, server.refused = {"acme/tiny": tiny_repository()}, [], set()
    server.halfway, server.flowing, server.cache = threading.Event(), threading.Event(), tmp_path / "cache"
    server.flowing.set()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("SEAMLINE_MODEL_CACHE", str(server.cache))
    monkeypatch.setenv("SEAMLINE_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.flowing.set()
    server.shutdown()
    server.server_close()
