"""The habits of Responses, and of the servers that bend it."""

import pytest

from seamline import Agent, Reasoning, RunFailed
from seamline_openai import OpenAI
from seamline_retry import Retry
from support import chat_server as chat
from support.chat_server import DONE, raw
from support.loopback import json_reply
from support.responses_server import USAGE, ResponsesServer, call, ending, event, events, message, reasoning, stream


def echo(text: str = "nothing") -> str:
    """Say it back."""
    return text


def on(server, **options):
    return Agent(
        "openai:fake",
        tools=[echo],
        plugins=[OpenAI(base_url=server.base_url, api="responses"), Retry(attempts=1, breaker_failures=0)],
        **options,
    )


def outputs(body):
    return [item["output"] for item in body["input"] if "output" in item]


def results_of(reply):
    with ResponsesServer(reply, stream(message("Done."))) as server:
        on(server).run_sync("Go.")
    return outputs(server.bodies[1])


@pytest.mark.parametrize("closing", ["each", "last", "listing", "never"])
@pytest.mark.parametrize(
    ("ids", "indexes"), [("ab", [None, None]), ("ab", [0, 0]), ([None] * 2, [0, 1]), ("aa", [0, 1]), ("aa", [0, 0])]
)
def test_two_calls_are_told_apart_however_they_are_labelled(ids, indexes, closing):
    made, last, wholes = [], [], []
    for text, label, index in zip("xy", ids, indexes, strict=True):
        item = {"type": "function_call", "id": label, "name": "echo"}
        made.append(event("output_item.added", output_index=index, item=item))
        for piece in ('{"text":', f'"{text}"}}'):
            made.append(event("function_call_arguments.delta", item_id=label, output_index=index, delta=piece))
        wholes.append([{**item, "arguments": f'{{"text":"{text}"}}'}])
        done = event("output_item.done", output_index=index, item=wholes[-1][0])
        {"each": made, "last": last}.get(closing, []).append(done)
    assert results_of(raw(*made, *last, ending(*wholes if closing != "never" else ()))) == ["x", "y"]


def test_interleaved_calls_are_told_apart():
    first, second = call("echo", '{"text":"x"}'), call("echo", '{"text":"y"}')
    made = [event("output_item.added", item=item) for item, *_ in (first, second)]
    made += [
        event(kind, item_id=item["id"], delta=said[at]) for at in (0, 1) for item, kind, said, _ in (first, second)
    ]
    assert results_of(raw(*made, ending())) == ["x", "y"]


def test_a_call_runs_once_though_it_is_repeated_or_relabelled():
    item = call("echo", '{"text":"x"}')
    assert results_of(raw(*events(item), events(item)[-1], ending(item))) == ["x"]
    assert results_of(raw(*events(item), ending(call("echo", '{"text":"x"}')))) == ["x"]
    assert results_of(raw(*events(item, call("echo", '{"text":"x"}')), ending())) == ["x", "x"]


@pytest.mark.parametrize("arguments", [{"arguments": ""}, {"arguments": None}, {"arguments": {}}, {}])
def test_a_call_without_arguments_runs(arguments):
    done = event("output_item.done", item={"type": "function_call", "name": "echo", **arguments})
    assert results_of(raw(done, ending())) == ["nothing"]


@pytest.mark.parametrize(
    "reply",
    [
        raw(ending(message("Hi."))),
        raw(event("output_text.delta", delta="Hi."), ending(), DONE),
        raw(event("output_text.delta", item_id="other", delta="Hi."), ending(message("Hi."))),
        raw(event("output_text.delta", delta="H"), ending(message("Hi."))),
        raw(*events(message("Hi.")), event("something_new"), ending(), end="cut"),
        json_reply({"status": "completed", "output": [message("Hi.")[-1]], "usage": USAGE}),
    ],
)
async def test_a_whole_reply_is_accepted_in_a_bent_format(reply):
    with ResponsesServer(reply) as server:
        result = await on(server).run("Go.")
    assert (result.output, result.usage.input_tokens) == ("Hi.", 10)


def test_a_leading_think_block_is_reasoning():
    with ResponsesServer(stream(message("<th", "ink>hmm</thi", "nk>Seven", " <think>"))) as server:
        result = on(server).run_sync("Go.")
    thoughts = [part.text for part in result.messages[1].parts if isinstance(part, Reasoning)]
    assert (thoughts, result.output) == (["hmm"], "Seven <think>")


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        (raw(*events(message("A")), DONE), "transport", "before it was complete"),
        (raw(event("error", code="rate_limit_exceeded", message="Slow")), "rate_limit", "Slow"),
        (raw(event("error", error={"code": "insufficient_quota", "message": "Pay"})), "quota", "Pay"),
        (raw(event("failed", response={"error": {"code": "context_length_exceeded"}})), "overflow", "Shorten"),
        (raw(event("completed", response={"status": "cancelled"})), "transport", "cancelled"),
        (json_reply({"status": "queued", "output": []}), "transport", "queued"),
        (raw(event("output_text.delta", delta=7)), "protocol", "not text"),
        (raw(event("output_item.done", item=[])), "protocol", "output item"),
        (raw(event("output_item.added", item={"type": "message"}) * 2001), "protocol", "more than 2000"),
        (chat.says("Hi."), "protocol", 'api = "chat"'),
    ],
)
def test_a_failed_reply_never_passes_for_a_finished_one(reply, kind, words):
    with ResponsesServer(reply) as server, pytest.raises(RunFailed) as caught:
        on(server).run_sync("Go.")
    assert caught.value.__cause__.kind == kind
    assert words in str(caught.value)


def test_a_failed_reply_is_still_counted():
    with ResponsesServer(raw(event("failed", response={"usage": USAGE}))) as server, pytest.raises(RunFailed) as caught:
        on(server).run_sync("Go.")
    assert caught.value.result.usage.total_tokens == 15


@pytest.mark.parametrize(
    "reply",
    [
        stream(message("The total is"), usage={"input_tokens": 1, "output_tokens": 20}),
        stream(message("The total is"), reason="reasoning_deadline_exceeded"),
        raw(event("refusal.delta", delta="No."), ending()),
    ],
)
def test_a_cut_or_refused_answer_stops_the_run_whatever_its_label(reply):
    with ResponsesServer(reply) as server:
        assert on(server, settings={"max_tokens": 20}).run_sync("Go.").status == "stopped"


def test_items_go_back_in_order_with_their_phase_and_no_reasoning_dangles():
    first = stream(reasoning(), message("Checking.", phase="commentary"), call("echo", "{}"))
    with ResponsesServer(first, stream(reasoning("Hm"), reason="max_output_tokens"), stream(message("Ok."))) as server:
        agent = on(server)
        agent.run_sync("Go.", session_id="s")
        agent.run_sync("More.", session_id="s")
    items = server.bodies[2]["input"]
    kinds = ["user", "reasoning", "assistant", "function_call", "function_call_output", "assistant", "user"]
    assert [item.get("role") or item["type"] for item in items] == kinds
    assert (items[2]["phase"], items[:5]) == ("commentary", server.bodies[1]["input"])


def test_a_conversation_moves_to_another_service_and_back_with_its_sealed_reasoning():
    ours = ResponsesServer(stream(reasoning("Ours"), call("echo", "{}")), stream(message("A")), stream(message("C")))
    theirs = chat.ChatServer(chat.stream(chat.delta(reasoning_content="Theirs"), chat.delta(content="B")))
    with ours, theirs:
        plugin = OpenAI(base_url=ours.base_url, api="responses", services={"acme": {"base_url": theirs.base_url}})
        agent = Agent("openai:fake", tools=[echo], plugins=[plugin])
        for model in ("openai:fake", "acme:fake", "openai:fake"):
            agent.clone(model=model).run_sync("Go.", session_id="s")
    assert "Ours" not in str(theirs.bodies) and "sealed" not in str(theirs.bodies)
    assert "Theirs" not in str(ours.bodies)
    assert ours.bodies[2]["input"][:4] == ours.bodies[1]["input"]
    assert ours.bodies[2]["input"][1]["encrypted_content"].startswith("sealed")
