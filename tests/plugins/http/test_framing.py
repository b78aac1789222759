import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seamline_http import BadReply, EventReader, LineReader, dump_json, load_json

STREAM = (
    "\ufeffdata: é\u2028\u2029\u0085\x0b\x0c\r\n\r\n: a comment\n\nevent: two\rdata:a\rdata\rdata:  b\r\r"
    "id: 7\nretry: 1\ndata: {}\n\nevent: no data\n\ndata: \ufeff\n\ndata: unfinished\n"
).encode()
EVENTS = [("", "é\u2028\u2029\u0085\x0b\x0c".encode()), ("two", b"a\n\n b"), ("", b"{}"), ("", "\ufeff".encode())]


def read(reader, *chunks):
    return [item for chunk in chunks for item in reader.feed(chunk)]


def test_events_are_the_same_wherever_the_stream_is_cut():
    for at in range(len(STREAM) + 1):
        assert read(EventReader(), STREAM[:at], b"", STREAM[at:]) == EVENTS
    assert read(EventReader(), *(bytes([byte]) for byte in STREAM)) == EVENTS


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.sampled_from([b"\r", b"\n", b"a", b"\x85"])).map(b"".join)))
def test_lines_match_those_of_the_joined_bytes(chunks):
    reader = LineReader()
    lines = read(reader, *chunks)
    assert lines + ([reader.rest()] if reader.rest() else []) == b"".join(chunks).splitlines()


@pytest.mark.parametrize("line", [b'error: {"error": "no"}\n', b'{"error": "no"}\n'])
def test_an_error_outside_the_format_is_not_lost(line):
    assert read(EventReader(), line) == [("error", b'{"error": "no"}')]


@pytest.mark.parametrize("chunk", [b"x" * 65_536, b"data: " + b"x" * 65_536 + b"\n"], ids=["line", "event"])
def test_an_endless_line_or_event_is_refused(chunk):
    with pytest.raises(BadReply, match="16 MB"):
        read(EventReader(), *[chunk] * 250)


def test_json_with_flawed_text_still_parses():
    assert load_json(b'["a\\udc9fb", "c\x00d", "e\xffg"]') == ["a\udc9fb", "c\x00d", "e\ufffdg"]


@pytest.mark.parametrize("data", [b"{", b"", b"[" * 100_000])
def test_what_is_not_json_is_a_bad_reply(data):
    with pytest.raises(BadReply):
        load_json(data)


def test_lone_surrogates_are_never_sent():
    assert json.loads(dump_json({"k\udc9f": "a\udc9f\x00b"}).decode()) == {"k\ufffd": "a\ufffd\x00b"}
