"""Broken streams and busy servers, through the real command and a real socket."""

import socket

import pytest

from support.chat_server import ChatServer, delta, event, raw, says
from support.commands import kernel
from support.loopback import json_reply

FRAGMENT = delta(content="The total is")
OVERLOADED = event({"type": "error", "error": {"type": "overloaded_error", "message": "Too busy just now"}})


@pytest.fixture
def run(tmp_path):
    def run(url, *flags, options="delay = 0"):
        (file := tmp_path / "agent.toml").write_text(f'model = "openai:fake"\n[plugins.retry]\n{options}\n')
        return kernel("run", "-f", file, *flags, "Add.", OPENAI_BASE_URL=url)

    return run


def test_a_fragment_is_never_joined_to_the_retry(run):
    with ChatServer(raw(FRAGMENT, end="cut"), raw(FRAGMENT, end="close"), raw(FRAGMENT, OVERLOADED), says("7.")) as s:
        done = run(s.base_url)
    assert (done.returncode, done.stdout) == (0, "7.\n")
    assert "[retry] attempt 4 of 4" in done.stderr
    assert s.bodies == [s.bodies[0]] * 4


def test_a_stream_that_always_breaks_fails_with_no_answer(run):
    with ChatServer(*[raw(FRAGMENT, end="close")] * 9) as server:
        done = run(server.base_url)
    assert (done.returncode, done.stdout, len(server.bodies)) == (1, "", 4)
    assert "gave up after 4 attempts" in done.stderr


def test_an_error_inside_a_stream_is_reported_in_the_servers_words(run):
    with ChatServer(*[raw(FRAGMENT, OVERLOADED)] * 9) as server:
        done = run(server.base_url, "--json")
    assert (done.returncode, done.json["output"], len(server.bodies)) == (1, None, 4)
    assert "Too busy just now" in done.json["error"]


def test_retry_after_is_obeyed_and_keep_alives_are_silence(run):
    limited = json_reply({"error": {"message": "Slow down"}}, 429, {"retry-after": "0.2"})
    with ChatServer(limited, raw(FRAGMENT, *[b": ping\n\n", 0.05] * 600), says("7.")) as server:
        done = run(server.base_url, options="delay = 0\nsilence_timeout = 0.5")
    assert done.stdout == "7.\n"
    assert "attempt 2 of 4 in 0.2 s" in done.stderr and "silent for 0.5 s" in done.stderr


def test_a_server_that_is_not_running_is_given_up_with_the_defaults(run):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        done = run(f"http://127.0.0.1:{unused.getsockname()[1]}/v1", options="")
    assert done.returncode == 1
    assert "Cannot connect" in done.stderr and "gave up after 4 attempts" in done.stderr
