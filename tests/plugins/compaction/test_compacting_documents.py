import re

from seamline import Agent, Citation, File, HostedUse, ModelInfo, Text
from seamline.testing import ScriptedModel, call
from seamline_compaction import Compaction
from support.documents import pdf

SMALL = ModelInfo(context_window=100_000, max_input_tokens=4_000)


def notes(name, words):
    return File.from_bytes(f"{'filler ' * words} The code of {name} is {name.upper()}7.".encode(), "text/plain", name)


async def test_files_count_toward_the_input_limit_and_each_can_be_recalled():
    def reply(request):
        last = request.messages[-1]
        if last.text == "What is the code of b?":
            [name] = re.findall(r'"b"\. Read them with .*?"(message-\d+)"', "".join(m.text for m in request.messages))
            return call("recall_tool_result", call_id=name, search="The code")
        return last.text if last.result else "Noted."

    agent = Agent(ScriptedModel(reply, info=SMALL), plugins=["attachments", "compaction"])
    for name in "abcd":
        await agent.run([notes(name, 500)], session_id="s")
    assert "B7" in (await agent.run("What is the code of b?", session_id="s")).output


async def test_a_pdf_that_the_model_reads_itself_counts_by_its_pages():
    model = ScriptedModel(lambda request: "Noted.", info=SMALL.replace(file_types=("application/pdf",)))
    agent = Agent(model, plugins=["compaction"])
    await agent.run([pdf("One.", "Two.", "Three.")], session_id="s")
    await agent.run("Thanks.", session_id="s")
    assert 'Files set aside to save room: "report.pdf"' in model.requests[-1].messages[0].text


async def test_the_summariser_reads_files_searches_and_sources():
    search = HostedUse("web_search", "roof prices", "3 results", opaque={"pages": "x" * 400})
    answer = Text("About 900 euros. " * 20, citations=(Citation("https://roofs.example/prices", "Prices"),))
    model = ScriptedModel(lambda request: [search, answer] if request.purpose == "turn" else "Roofs.", info=SMALL)
    agent = Agent(model, plugins=[Compaction(keep_turns=1)])
    for name in "abcdefghijklmnop":
        await agent.run(["See.", notes(name, 5)], session_id="s")
    record = next(request for request in model.requests if request.purpose != "turn").messages[0].text
    assert all(fact in record for fact in ("B7", "roof prices", "https://roofs.example/prices"))


async def test_a_large_search_is_set_aside_and_can_be_recalled():
    search = HostedUse("web_search", "roof prices", "3 results", opaque={"pages": "x" * 20_000})
    script = ["Hello.", [search, "Found."], call("recall_tool_result", call_id="message-3"), "Done."]
    model = ScriptedModel(script, info=SMALL)
    agent = Agent(model, plugins=["compaction"])
    for prompt in ("Hi.", "Search.", "What did you search for?"):
        await agent.run(prompt, session_id="s")
    assert "Searches and code runs set aside" in model.requests[-1].messages[3].text
    assert "roof prices" in model.requests[-1].messages[-1].text
