"""The official conformance suite, against the client and against `kernel mcp serve`.

Each test runs this file again as a script, in a network namespace that has only loopback. There it drives the suite.
"""

import json
import os
import re
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import urllib.request
import webbrowser
from contextlib import suppress
from pathlib import Path

import pytest

from seamline import Agent, Call, RunFailed
from seamline.testing import ScriptedModel

pytestmark = pytest.mark.slow

REVISIONS = pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])

# The README gives the score. Change it with these.
CLIENT_SCENARIOS = {"2025-11-25": 25, "2026-07-28": 39}
UNSUPPORTED_EXTENSIONS = {
    "auth/dpop",
    "auth/dpop-nonce",
    "auth/enterprise-managed-authorization",
    "auth/wif-jwt-bearer",
}
CLIENT_FAILS = {"2025-11-25": UNSUPPORTED_EXTENSIONS, "2026-07-28": UNSUPPORTED_EXTENSIONS}
SERVER_PASSES_IN_BOTH = {
    "dns-rebinding-protection",
    "server-sse-multiple-streams",
    "tools-list",
    *(f"tools-call-{name}" for name in ("error", "image", "simple-text", "with-progress")),
}
SERVER_PASSES = {
    "2025-11-25": {"ping", "server-initialize", "server-session-lifecycle", "tools-call-elicitation"},
    "2026-07-28": {
        "http-header-validation",
        "input-required-result-missing-input-response",
        "input-required-result-result-type",
        "input-required-result-tampered-state",
        "input-required-result-unsupported-methods",
        "input-required-result-validate-input",
    },
}


def outcomes(side, revision, folder):
    """For each scenario of the revision, its failures and warnings. One in which no check succeeds has failed too."""
    from support import programs

    suite = programs.find("conformance")
    sandbox = [programs.find("bwrap"), "--unshare-net", "--unshare-pid", "--die-with-parent", "--dev-bind", "/", "/"]
    done = subprocess.run(
        [*sandbox, sys.executable, __file__, side, suite, side, "--requirements", revision, "-o", folder / "results"],
        cwd=folder,
        env={"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder)},
        capture_output=True,
        text=True,
        timeout=280,
    )
    print(done.stdout[-6000:], done.stderr[-3000:])
    found = {}
    for file in (folder / "results").rglob("checks.json"):
        name = re.sub(r"-\d{4}-\d\d-\d\dT.*", "", str(file.parent.relative_to(folder / "results")))
        checks = json.loads(file.read_text())
        problems = [f"{c['id']}: {c.get('errorMessage')}" for c in checks if c["status"] in ("FAILURE", "WARNING")]
        succeeded = any(check["status"] == "SUCCESS" for check in checks)
        found[name.removeprefix("server-") if side == "server" else name] = problems or ([] if succeeded else ["none"])
    return found


@REVISIONS
def test_the_client_passes_all_but_the_known_scenarios(revision, tmp_path):
    found = outcomes("client", revision, tmp_path)
    failed = {name: problems for name, problems in found.items() if problems}
    assert set(failed) == CLIENT_FAILS[revision], failed
    assert len(found) == CLIENT_SCENARIOS[revision]


@REVISIONS
def test_the_server_passes_the_scenarios_that_apply(revision, tmp_path):
    found = outcomes("server", revision, tmp_path)
    assert {name for name, problems in found.items() if not problems} == SERVER_PASSES_IN_BOTH | SERVER_PASSES[revision]


# The client's side: an agent with the plugin, whose scripted model calls each tool, and whose person says yes.


def server_options(url, scenario, context):
    oauth = {"client_metadata_url": "https://conformance-test.local/client-metadata.json"}
    if "client_secret" in context or "private_key_pem" in context:
        names = {"private_key_pem": "private_key", "signing_algorithm": "algorithm"}
        wanted = ("client_id", "client_secret", "issuer", *names)
        oauth = {names.get(key, key): value for key, value in context.items() if key in wanted}
        if "issuer" not in oauth:  # a user would know it, but the suite does not say
            metadata = url.removesuffix("/mcp") + "/.well-known/oauth-protected-resource/mcp"
            with urllib.request.urlopen(metadata) as response:
                oauth["issuer"] = json.load(response)["authorization_servers"][0]
    if "client-credentials" in scenario:
        oauth["grant"] = "client_credentials"
    return {"url": url, "oauth": scenario.startswith("auth/") and oauth, "prompts": True, "timeout": 10}


def calls(tools, context):
    if "toolCalls" in context:
        return [Call(f"s__{call['name']}", call["arguments"]) for call in context["toolCalls"]]
    schemas = {tool.name: tool.schema for tool in tools}
    if "s__json_schema_echo" in schemas:
        return [Call("s__json_schema_echo", {"schema": schemas["s__json_schema_2020_12_tool"]})]
    samples = {"number": 2, "integer": 2, "boolean": True, "object": {}, "array": []}
    return [
        Call(name, {k: samples.get(schema["properties"][k].get("type"), "x") for k in schema.get("required", ())})
        for name, schema in schemas.items()
    ]


def person(question):
    return question.kind == "approval" or ("yes" if "value of" in question.detail else "{}")


def browser(address):
    threading.Thread(target=lambda: urllib.request.urlopen(address).close(), daemon=True).start()
    return True


class Scenario(socketserver.StreamRequestHandler):
    """One process plays every scenario in turn, which saves importing the SDK for each."""

    def handle(self):
        from seamline_mcp import Mcp

        url, scenario, context = (self.rfile.readline().decode().strip() for _ in range(3))
        context = json.loads(context or "{}")
        os.environ["SEAMLINE_HOME"] = tempfile.mkdtemp()

        def reply(request):
            return calls(request.tools, context) or "No tools."

        try:
            plugin = Mcp(servers={"s": server_options(url, scenario, context) | {"required": True}})
            result = Agent(ScriptedModel([reply, "Done."]), plugins=[plugin]).run_sync("Go.", approver=person)
            report = "\n".join([result.status, *(m.result.text for m in result.messages if m.result)])
        except RunFailed as error:  # several scenarios expect a refusal
            report = str(error)
        self.wfile.write(report.encode())


def drive_client(suite):
    webbrowser.open = browser
    socketserver.TCPServer.request_queue_size = 128
    server = socketserver.TCPServer(("127.0.0.1", 0), Scenario)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    Path("client.sh").write_text(
        f"exec 3<>/dev/tcp/127.0.0.1/{server.server_address[1]}\n"
        'printf "%s\\n" "$1" "$MCP_CONFORMANCE_SCENARIO" "$MCP_CONFORMANCE_CONTEXT" >&3\n'
        "cat <&3\n"
    )
    subprocess.run([*suite, "--command", "bash client.sh", "--timeout", "240000"])


# The server's side: the tools that the suite asks for, as far as a Seamline tool can be one.

TOOLS = '''
import anyio
from seamline import Image, Run, ToolError, tool

def test_simple_text():
    """Gives text."""
    return "This is a simple text response for testing."

def test_image_content():
    """Gives an image."""
    return Image.from_bytes(b"\\x89PNG\\r\\n\\x1a\\n")

def test_error_handling():
    """Fails."""
    raise ToolError("This tool intentionally returns an error for testing")

async def test_tool_with_progress(run: Run):
    """Reports progress."""
    for fraction in (0, 0.5, 1):
        run.progress("Working", fraction)
        await anyio.sleep(0.05)
    return "Done."

async def test_elicitation(run: Run, message: str):
    """Asks."""
    return f"User response: {(await run.ask('a', message)).value}"

async def test_input_required_result_elicitation(run: Run):
    """Asks."""
    return f"Hello, {(await run.ask('a', 'What is your name?')).value}!"

async def test_input_required_result_multi_round(run: Run):
    """Asks twice."""
    return [(await run.ask(text, text)).value for text in ("Name?", "Colour?")]

@tool(needs_approval=True)
def test_input_required_result_request_state():
    """Needs approval."""
    return "state-ok"

@tool(needs_approval=True)
def test_input_required_result_tampered_state():
    """Needs approval."""
    return "Done."
'''
TOKEN = "a-token-for-this-test"


class WithToken(socketserver.BaseRequestHandler):
    """The suite cannot send a bearer token, so this relay adds the header to each request."""

    def handle(self):
        def pump(source, target, change):
            with suppress(OSError):
                while data := source.recv(1 << 20):
                    target.sendall(change(data))
                target.shutdown(socket.SHUT_WR)

        line_end = b" HTTP/1.1\r\n"
        signed = line_end + f"Authorization: Bearer {TOKEN}\r\n".encode()
        with socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream:
            threading.Thread(target=pump, args=(upstream, self.request, bytes), daemon=True).start()
            pump(self.request, upstream, lambda data: data.replace(line_end, signed))


def drive_server(suite):
    Path("fixture.py").write_text(TOOLS)
    Path("fixture.toml").write_text(
        f"tools = {[f'fixture:{name}' for name in re.findall(r'def (test_[a-z_]+)', TOOLS)]}"
    )
    serving = subprocess.Popen(
        [
            Path(sys.executable).with_name("kernel"),
            "mcp",
            "serve",
            "-f",
            "fixture.toml",
            "--tools",
            "--http=0",
            "--json",
        ],
        env={**os.environ, "SEAMLINE_MCP_TOKEN": TOKEN},
        stdout=subprocess.PIPE,
    )
    try:
        relay = socketserver.ThreadingTCPServer(("127.0.0.1", 0), WithToken)
        relay.daemon_threads = True
        relay.upstream = int(re.search(r":(\d+)/", json.loads(serving.stdout.readline())["url"])[1])
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        subprocess.run([*suite, "--url", f"http://127.0.0.1:{relay.server_address[1]}/mcp"])
    finally:
        serving.kill()


if __name__ == "__main__":
    {"client": drive_client, "server": drive_server}[sys.argv[1]](sys.argv[2:])
