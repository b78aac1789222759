"""The ways in which servers bend or break a Messages stream."""

import json

import pytest

from seamline import Reasoning, Usage
from seamline.events import Discard, TextDelta
from seamline_retry import Retry
from support.kit import drain, results
from support.loopback import json_reply
from support.messages_kit import blocks, failure, on
from support.messages_server import MessagesServer, content, ending, error, event, opening, raw, says, text, tool_use


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize(
    ("indexes", "ids"), [((None, None), "ab"), ((0, 0), "ab"), ((0, 1), (None, None)), ((0, 1), "aa")]
)
async def test_two_calls_stay_apart_however_they_are_labelled(indexes, ids):
    events = []
    for index, call_id, name in zip(indexes, ids, ("echo", "shout"), strict=True):
        start, deltas = tool_use(name, {"text": name}, call_id)
        label = {} if index is None else {"index": index}
        events.append(event("content_block_start", content_block=start, **label))
        events += [event("content_block_delta", delta=delta, **label) for delta in deltas]
    with MessagesServer(raw(opening(), *events, ending("tool_use")), says("Done.")) as server:
        result = await on(server).run("Go.")
    assert [item.text for item in results(result)] == ["echo", "SHOUT"]


async def test_the_deltas_of_two_calls_may_alternate():
    events = content(tool_use("echo", {"text": "a"}), tool_use("shout", {"text": "b"}))
    mixed = [item for pair in zip(events[:4], events[4:], strict=True) for item in pair]
    with MessagesServer(raw(opening(), *mixed, ending("tool_use")), says("Done.")) as server:
        assert [item.text for item in results(await on(server).run("Go."))] == ["a", "B"]


@pytest.mark.parametrize(
    ("start", "pieces", "arguments"),
    [
        ({}, [], {}),
        ({"input": None}, [None], {}),
        ({"input": ""}, [""], {}),
        ({"input": {}}, ["null"], {}),
        ({"input": {"text": "a"}}, [], {"text": "a"}),
        ({"input": {}}, [{"text": "a"}], {"text": "a"}),
        ({"input": {}}, ["{}", '{"text":', '"a"}'], {"text": "a"}),
    ],
)
async def test_arguments_may_be_absent_or_whole(start, pieces, arguments):
    deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    with MessagesServer(says(({"type": "tool_use", "name": "echo", **start}, deltas)), says("Done.")) as server:
        result = await on(server).run("Go.")
    assert results(result)[0].text == arguments.get("text", "nothing")
    assert blocks(server.bodies[1], "tool_use")[0]["input"] == arguments


async def test_a_leading_think_passage_is_reasoning_wherever_it_is_cut():
    whole = "\n<think>hmm <b></think>\n\nSeven, not <think>."
    cuts = [["<th", "ink>hmm <b></thi", "nk>Seven, not ", "<think>."], list(whole)]
    cuts += [[whole[:at], whole[at:]] for at in range(len(whole))]
    with MessagesServer(*(says(text(*pieces)) for pieces in cuts)) as server:
        async with on(server, "local") as agent:
            for _ in cuts:
                result = await agent.run("Go.")
                assert (result.messages[1].parts[0], result.output) == (Reasoning("hmm <b>"), "Seven, not <think>.")


@pytest.mark.parametrize(("model", "answer"), [("local", "<thi"), ("claude-opus-5", "<think>As asked.</think> Done.")])
async def test_what_only_looks_like_a_think_passage_stays_text(model, answer):
    with MessagesServer(says(answer)) as server:
        assert (await on(server, model).run("Go.")).output == answer


async def test_a_character_escaped_in_two_deltas_is_streamed_whole():
    with MessagesServer(says(text("a\ud83d", "\ude00b\udc9f", "c\ud83d"))) as server:
        events = await drain(on(server).stream("Go."))
    assert [item.text for item in events if isinstance(item, TextDelta)][:2] == ["a", "😀b\ufffd"]
    assert events[-1].result.output == "a😀b\ufffdc\ufffd"


async def test_unknown_events_and_blocks_are_skipped_and_an_opening_may_be_missing():
    foreign = {"type": "server_tool_use", "name": "echo"}, [{"type": "input_json_delta", "partial_json": "{}"}]
    bare = b'data: {"type":"content_block_delta","index":7,"delta":{"type":"text_delta","text":"Hi."}}\n\n'
    with MessagesServer(raw(event("news"), *content(foreign), bare, b"data: [DONE]\n\n", ending())) as server:
        result = await on(server).run("Go.")
    assert (result.output, len(result.messages)) == ("Hi.", 2)


async def test_a_server_may_ignore_streaming():
    call = {"type": "tool_use", "id": "x", "name": "shout", "input": {"text": "a"}}
    usage = {"input_tokens": 3, "output_tokens": 4}
    replies = [
        json_reply({"content": [block], "stop_reason": "end_turn", "usage": usage})
        for block in (call, {"type": "text", "text": "Done."})
    ]
    with MessagesServer(*replies) as server:
        result = await on(server).run("Go.")
    assert (result.output, results(result)[0].text, result.usage) == ("Done.", "A", Usage(6, 8, requests=2))


CALL = content(tool_use("echo", {}))
OVERLOADED = {"type": "overloaded_error", "message": "Overloaded"}


@pytest.mark.parametrize(
    ("reply", "kind", "retryable", "words"),
    [
        (raw(opening(), *CALL, event("message_stop")), "transport", True, "before it was complete"),
        (raw(opening(), *CALL, opening(), *CALL, ending()), "transport", True, "a second reply"),
        (raw(opening(), *CALL, ending("schema_enforcement_failed")), "protocol", True, "discarded"),
        (raw(opening(), *CALL, ending("error")), "transport", True, "'error'"),
        (raw(b"data: %b\n\n" % json.dumps({"error": OVERLOADED}).encode()), "transport", True, "Overloaded"),
        (raw(event("error", error={"type": "rate_limit_error", "message": "Slow"})), "rate_limit", True, "Slow"),
        (raw(event("error", error={"type": "billing_error", "message": "Unpaid"})), "quota", False, "Unpaid"),
        (error(200, "authentication_error", "No key"), "authentication", False, "No key"),
        (error(529, "overloaded_error", "Overloaded"), "transport", True, "Overloaded"),
        (error(400, "invalid_request_error", "Your credit balance is too low"), "quota", False, "too low"),
        (
            error(429, "rate_limit_error", "Cap", details={"error_code": "enforced_spend_limit_reached"}),
            "quota",
            False,
            "Cap",
        ),
        (raw(b'data: {"choices": []}\n\n'), "protocol", False, "another format"),
        (raw(b"data: [1]\n\n"), "protocol", False, "not an object"),
        (raw(b"data: {nope\n\n"), "protocol", False, "not JSON"),
        (json_reply({"ok": True}), "protocol", False, "not a message"),
        (raw(*content(text(7))), "protocol", False, "not text"),
        (raw(CALL[1], ending()), "protocol", False, "no tool call"),
        (raw(CALL[0] * 2001), "protocol", False, "2000 blocks"),
    ],
)
async def test_a_failed_reply_is_a_typed_error_and_runs_nothing(reply, kind, retryable, words):
    with MessagesServer(reply) as server:
        result = await failure(on(server, plugins=[Retry(attempts=1)]))
    assert (result.exception.kind, result.exception.retryable, len(result.messages)) == (kind, retryable, 1)
    assert words in result.error


@pytest.mark.parametrize("fault", [b"", event("error", error=OVERLOADED)])
async def test_a_retry_discards_the_fragment_and_counts_its_tokens(fault):
    with MessagesServer(raw(opening(), *content("The total is"), fault), says("Seven.")) as server:
        events = await drain(on(server, plugins=["retry"]).stream("Go."))
    heard = [getattr(item, "text", None) for item in events if isinstance(item, TextDelta | Discard)]
    assert heard == ["The total is", None, "Seven."]
    assert (events[-1].result.output, events[-1].result.usage) == ("Seven.", Usage(20, 6, requests=2))


@pytest.mark.parametrize(
    "last",
    [
        {"input_tokens": 150, "cache_read_input_tokens": 800, "cache_creation_input_tokens": 50},
        {"input_tokens": None, "cache_read_input_tokens": None},
        {"input_tokens": 0, "cache_read_input_tokens": 0},
        {"input_tokens": "many", "cache_read_input_tokens": -1},
    ],
)
async def test_usage_is_a_running_total_that_includes_the_cache(last):
    first = {"input_tokens": 150, "cache_read_input_tokens": 800, "cache_creation_input_tokens": 50}
    last = {**last, "output_tokens": 100, "output_tokens_details": {"thinking_tokens": 40}}
    with MessagesServer(raw(opening(first), *content("Hi."), ending(usage=last))) as server:
        assert (await on(server).run("Go.")).usage == Usage(1000, 100, 40, 800, 50, requests=1)


async def test_a_full_context_window_stops_the_run():
    with MessagesServer(says("The total", stop="model_context_window_exceeded")) as server:
        assert (await on(server).run("Go.")).status == "stopped"
