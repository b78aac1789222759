"""Real model servers on loopback, serving a GGUF file of Granite 4."""

import hashlib
from contextlib import contextmanager

import httpx

from support.loopback import Server
from support.programs import find, free_port, serving

MODEL = "granite"
CONTEXT = 2048
THREADS = 1  # threads that wait for each other crawl on a busy machine
# Ollama reads Go templates, not the file's own, and lets a model call tools only if its template shows how.
_TEMPLATE = """\
<|start_of_role|>system<|end_of_role|>{{ .System }}{{ if .Tools }}

You can call these tools:
<tools>{{ range .Tools }}
{{ json . }}{{ end }}
</tools>

To call one, write its name and arguments as JSON within <tool_call></tool_call> tags:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call>{{ end }}<|end_of_text|>
{{ range .Messages }}
{{- if eq .Role "user" }}<|start_of_role|>user<|end_of_role|>{{ .Content }}<|end_of_text|>
{{ else if eq .Role "tool" }}<|start_of_role|>user<|end_of_role|>
<tool_response>
{{ .Content }}
</tool_response><|end_of_text|>
{{ else if eq .Role "assistant" }}<|start_of_role|>assistant<|end_of_role|>{{ .Content }}
{{- if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{ end }}</tool_call>{{ end }}<|end_of_text|>
{{ end }}{{ end }}<|start_of_role|>assistant<|end_of_role|>"""


@contextmanager
def llama_server(gguf, folder):
    """Gives the server's URL."""
    port = free_port()
    command = [find("llama-server"), "--model", gguf, "--alias", MODEL, "--host", "127.0.0.1", "--port", port]
    command += ["--ctx-size", CONTEXT, "--threads", THREADS, "--parallel", 1, "--temp", 0, "--jinja", "--offline"]
    url = f"http://127.0.0.1:{port}"
    with serving(command, ready=f"{url}/health", log=folder / "server.log", env={"HOME": folder}):
        yield url


@contextmanager
def ollama_server(gguf, folder):
    """Gives the server's URL. Its proxy is a dead end of ours, which shows that it never tried to reach outside."""
    url = f"http://127.0.0.1:{free_port()}"
    with gguf.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    (blobs := folder / "models" / "blobs").mkdir(parents=True)
    (blobs / f"sha256-{digest}").symlink_to(gguf)
    with Server() as outside:
        env = {"HOME": folder, "OLLAMA_HOST": url, "OLLAMA_MODELS": blobs.parent, "OLLAMA_NOPRUNE": 1}
        env |= {"OLLAMA_NO_CLOUD": 1, "HTTP_PROXY": outside.url, "HTTPS_PROXY": outside.url}
        with serving([find("ollama"), "serve"], ready=f"{url}/api/version", log=folder / "server.log", env=env):
            model = {"model": MODEL, "files": {"model.gguf": f"sha256:{digest}"}, "template": _TEMPLATE}
            model |= {"parameters": {"num_thread": THREADS, "temperature": 0}, "stream": False}
            created = httpx.post(f"{url}/api/create", json=model, timeout=120, trust_env=False)
            assert created.json() == {"status": "success"}
            yield url
        assert not outside.requests
