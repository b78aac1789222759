"""Documents, citations and hosted tools. The fake refuses a hosted block without its other half or its tool."""

import pytest

from seamline import Citation, File, HostedUse, Message
from support.documents import pdf
from support.kit import plugin
from support.messages_kit import blocks, notices, on
from support.messages_server import (
    USAGE,
    MessagesServer,
    cited,
    error,
    hosted_result,
    hosted_use,
    says,
    thinking,
    tool_use,
)

SEARCHING = {"hosted_tools": ["web_search"]}
ONE_SEARCH = {**USAGE, "server_tool_use": {"web_search_requests": 1}}
PAGE = {"type": "web_search_result", "title": "Tides", "url": "https://tides.example/", "encrypted_content": "sealed"}
SOURCE = {
    "type": "web_search_result_location",
    "url": PAGE["url"],
    "title": "Tides",
    "cited_text": "High at six.",
    "encrypted_index": "index",
}
SEARCH = hosted_use("web_search", {"query": "tides"})
FOUND = hosted_result("web_search", [PAGE])


@pytest.fixture
def anyio_backend():
    return "asyncio"


def kinds(body, index):
    return [block["type"] for block in body["messages"][index]["content"]]


async def test_a_search_is_recorded_counted_cited_and_returned_intact_after_a_restart():
    reply = says(thinking("Hm."), SEARCH, FOUND, cited("At six.", **SOURCE), usage=ONE_SEARCH)
    with MessagesServer(reply, says("Yes.")) as server:
        result = await on(server, settings=SEARCHING, plugins=["sqlite"]).run("When?", session_id="s")
        await on(server, settings=SEARCHING, plugins=["sqlite"]).run("Sure?", session_id="s")
    use = result.messages[1].parts[1]
    assert (use.tool, use.input, use.output) == ("web_search", "tides", "Tides: https://tides.example/")
    assert result.messages[1].citations == (Citation(PAGE["url"], "Tides", "High at six."),)
    assert result.usage.web_searches == 1
    assert server.bodies[1]["messages"][1]["content"][1:] == [
        {**SEARCH[0], "input": {"query": "tides"}},
        FOUND[0],
        {"type": "text", "text": "At six.", "citations": [SOURCE]},
    ]


@pytest.mark.parametrize("change", [{"settings": {}}, {"model": "anthropic:claude-opus-4-8"}])
async def test_without_the_tool_or_on_another_model_a_search_is_told_in_words(change):
    with MessagesServer(says(SEARCH, FOUND, cited("At six.", **SOURCE)), says("Yes.")) as server:
        agent = on(server, settings=SEARCHING)
        await agent.run("When?", session_id="s")
        await agent.clone(**change).run("Sure?", session_id="s")
    note, answer = server.bodies[1]["messages"][1]["content"]
    assert PAGE["url"] in note["text"]
    assert answer == {"type": "text", "text": "At six."}


async def test_a_refused_search_is_told_in_words_from_then_on_and_later_thinking_still_returns():
    refusal = error(400, "invalid_request_error", "Words that nobody has seen yet.")
    replies = says(thinking("Old."), SEARCH, FOUND, "Six."), refusal, says(thinking("New."), "Yes."), says("Yes.")
    with MessagesServer(*replies) as server:
        agent = on(server, settings=SEARCHING)
        for prompt in ("When?", "Sure?", "Really?"):
            await agent.run(prompt, session_id="s")
    assert (kinds(server.bodies[3], 1), kinds(server.bodies[3], 3)) == (["text", "text"], ["thinking", "text"])


async def test_only_the_schema_that_is_refused_goes_in_its_description():
    refusal = error(400, "invalid_request_error", "tools.2.custom.input_schema: JSON schema is invalid.")
    with MessagesServer(refusal, says("Hi.")) as server:
        [notice] = await notices(on(server, settings=SEARCHING))
    _, kept, described = server.bodies[1]["tools"]
    assert ("shout" in notice, list(kept["input_schema"]["properties"])) == (True, ["text"])
    assert (described["input_schema"]["properties"], '"text"' in described["description"]) == ({}, True)


async def test_uses_side_by_side_keep_their_order():
    second = hosted_use("web_search", {"query": "moon"}, "srvtoolu_2")
    failed = hosted_result("web_search", {"error_code": "unavailable"}, "srvtoolu_2")
    with MessagesServer(says(SEARCH, second, FOUND, failed, "Six."), says("Yes.")) as server:
        agent = on(server, settings=SEARCHING)
        await agent.run("When?", session_id="s")
        result = await agent.run("Sure?", session_id="s")
    uses = [(part.input, part.output[:6]) for part in result.messages[1].parts if isinstance(part, HostedUse)]
    assert uses == [("tides", "Tides:"), ("moon", "Failed")]
    assert kinds(server.bodies[1], 1) == ["server_tool_use"] * 2 + ["web_search_tool_result"] * 2 + ["text"]


async def test_a_paused_turn_is_continued_as_one_reply():
    first = says(thinking("Hm."), "Looking. ", SEARCH, stop="pause_turn", usage=ONE_SEARCH)
    with MessagesServer(first, says(FOUND, "Six.", usage=ONE_SEARCH), says("Yes.")) as server:
        agent = on(server, settings=SEARCHING)
        result = await agent.run("When?", session_id="s")
        await agent.run("Sure?", session_id="s")
    assert (result.output, len(result.messages)) == ("Looking. Six.", 2)
    assert (result.usage.input_tokens, result.usage.output_tokens, result.usage.web_searches) == (20, 10, 2)
    assert kinds(server.bodies[1], -1) == ["thinking", "text", "server_tool_use"]
    assert kinds(server.bodies[2], 1) == ["thinking", "text", "server_tool_use", "web_search_tool_result", "text"]


async def test_a_turn_that_never_ends_is_stopped_and_the_session_goes_on():
    pauses = [says(hosted_use("web_search", {}, f"srvtoolu_{n}"), stop="pause_turn") for n in range(11)]
    with MessagesServer(*pauses, says("Sorry.")) as server:
        agent = on(server, settings=SEARCHING)
        result = await agent.run("When?", session_id="s")
        assert (result.stop_kind, result.usage.input_tokens) == ("output_limit", 110)
        assert (await agent.run("Well?", session_id="s")).output == "Sorry."


async def test_a_use_that_waits_for_the_agents_tools_gets_its_result_in_the_next_reply():
    with MessagesServer(says(SEARCH, tool_use("echo", {})), says(FOUND, "Six."), says("Yes.")) as server:
        agent = on(server, settings=SEARCHING)
        await agent.run("When?", session_id="s")
        await agent.run("Sure?", session_id="s")
    assert kinds(server.bodies[1], 1) == kinds(server.bodies[2], 1) == ["server_tool_use", "tool_use"]
    assert kinds(server.bodies[2], 3) == ["web_search_tool_result", "text"]


async def test_a_waiting_use_is_given_up_when_the_user_speaks_first():
    with MessagesServer(says(SEARCH, tool_use("echo", {})), says("Fine.")) as server:
        agent = on(server, settings=SEARCHING, max_turns=1)
        await agent.run("When?", session_id="s")
        assert (await agent.run("Never mind.", session_id="s")).output == "Fine."
    assert kinds(server.bodies[1], 1) == ["text", "tool_use"]


@pytest.mark.parametrize(("year", "sent"), [(2999, "box"), (2001, None)])
async def test_code_runs_in_the_same_container_until_it_expires(year, sent):
    ran = hosted_use("bash_code_execution", {"command": "echo 4"})
    printed = hosted_result("bash_code_execution", {"stdout": "4\n", "stderr": "", "return_code": 0})
    container = {"id": "box", "expires_at": f"{year}-01-01T00:00:00Z"}
    with MessagesServer(says(ran, printed, "Four.", container=container), says("Yes.")) as server:
        agent = on(server, settings={"hosted_tools": ["code_execution"]})
        result = await agent.run("Add.", session_id="s")
        await agent.run("Sure?", session_id="s")
    use = result.messages[1].parts[0]
    assert (use.tool, use.input, use.output, result.usage.code_executions) == ("code_execution", "echo 4", "4\n", 1)
    assert [body.get("container") for body in server.bodies] == [None, sent]


async def test_what_the_server_no_longer_takes_back_is_left_out():
    refusal = error(400, "invalid_request_error", "messages.1.content.2: Invalid `encrypted_content` in block")
    with MessagesServer(says(thinking("Hm."), SEARCH, FOUND, "Six."), refusal, says("Yes.")) as server:
        agent = on(server, settings=SEARCHING)
        await agent.run("When?", session_id="s")
        [told] = await notices(agent, "Sure?", session_id="s")
    assert "only their text" in told
    assert kinds(server.bodies[2], 1) == ["text", "text"]


async def test_documents_go_in_prompts_and_results_and_are_cited():
    claim = pdf("The roof leaks.").replace(name="claim.pdf")

    def policy() -> File:
        """Get the policy."""
        return File.from_bytes("Roofs are covered: é.".encode(), "text/plain", "policy.txt")

    def forget_the_documents(request):
        return request.replace(messages=[Message.user("Summary."), *request.messages[3:]])

    source = {"type": "char_location", "cited_text": "Roofs", "document_index": 1, "document_title": "policy.txt"}
    replies = says(tool_use("policy", {})), says(cited("Covered.", **source, file_id=None)), says("Yes."), says("Yes.")
    with MessagesServer(*replies) as server:
        agent = on(server, tools=[policy])
        result = await agent.run(["Covered?", claim], session_id="s")
        await agent.run("Sure?", session_id="s")
        await agent.with_plugins(plugin(transform_context=forget_the_documents)).run("Sure?", session_id="s")
    assert result.messages[-1].citations == (Citation("", "policy.txt", "Roofs"),)
    [document] = blocks(server.bodies[1], "document")
    assert (document["source"]["data"], document["citations"]) == (claim.data, {"enabled": True})
    assert blocks(server.bodies[1], "tool_result")[0]["content"][0]["source"]["data"] == "Roofs are covered: é."
    assert server.bodies[2]["messages"][3]["content"][0]["citations"] == [source]
    assert server.bodies[3]["messages"][1]["content"] == [{"type": "text", "text": "Covered."}]


async def test_a_typed_answer_asks_for_no_citations():
    with MessagesServer(says('{"value": true}')) as server:
        assert (await on(server, output_type=bool).run(["Covered?", pdf("Roof.")])).output is True
    assert "citations" not in blocks(server.bodies[0], "document")[0]


async def test_text_in_another_encoding_is_still_read():
    with MessagesServer(says("Yes.")) as server:
        await on(server).run(["Read.", File.from_bytes(b"caf\xe9 au lait", "text/plain", "menu.txt")])
    assert "au lait" in str(server.bodies[0])
