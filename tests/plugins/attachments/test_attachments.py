import subprocess
import sys

import pytest

from seamline import Agent, Deny, File, Image, Message, ModelError, ModelInfo, Reasoning, RunFailed, Text, tool
from seamline.cli import attachment
from seamline.entries import PrefixChanged, Recorded
from seamline.testing import ScriptedModel, call, say
from seamline_attachments import Attachments, masked_file, read, text_of
from seamline_openai import OpenAI
from support.chat_server import says
from support.documents import pdf, pdf_bytes
from support.kit import plugin
from support.loopback import Server, json_reply

UNKNOWN = ModelInfo()
READS_PDFS = ModelInfo(file_types=("application/pdf",))
CLAIM = pdf("The roof leaks.", "It costs 900 euros.", field="Jo Example")


def image(number, size=0):
    return Image.from_bytes(b"\x89PNG" + str(number).encode() + bytes(size))


def attached(request):
    contents = [message.result.content if message.result else message.parts for message in request.messages]
    return [part for content in contents for part in content if isinstance(part, Image | File)]


class Desk:
    """A session with a server that refuses the requests for which `objection` gives an error."""

    def __init__(self, objection=lambda request: None, info=UNKNOWN, plugins=("attachments",)):
        self.model = ScriptedModel(lambda request: objection(request) or "Fine.", info=info)
        self.agent = Agent(self.model, plugins=plugins)

    async def send(self, *prompt):
        self.model.requests.clear()
        assert (await self.agent.run(list(prompt), session_id="s")).output == "Fine."
        return self.model.requests[-1]

    async def entries(self, kind):
        return [entry for entry in await (await self.agent.journal()).read("", "s") if isinstance(entry, kind)]

    async def notices(self):
        return [entry.data["text"] for entry in await self.entries(Recorded) if entry.name == "attachment"]

    async def goes_on_with_the_same_prefix(self):
        last = self.model.requests[-1]
        told, changes = await self.notices(), await self.entries(PrefixChanged)
        following = await self.send("And then?")
        assert len(self.model.requests) == 1
        assert following.messages[: len(last.messages)] == list(last.messages)
        assert (await self.notices(), await self.entries(PrefixChanged)) == (told, changes)


def refusing(*bad):
    return lambda request: any(part in bad for part in attached(request)) and ModelError("Bad data.", status=400)


async def test_a_model_that_reads_no_pdfs_gets_the_text_and_is_told_so():
    desk = Desk()
    request = await desk.send("Is this covered?", CLAIM)
    text = request.messages[0].text
    assert not attached(request)
    assert '"report.pdf"' in text and "only the text is given" in text
    assert "[Page 1]\nThe roof leaks.\n\n[Page 2]\nIt costs 900 euros.\n[Form field answer: Jo Example]" in text
    assert len(await desk.notices()) == 1
    await desk.goes_on_with_the_same_prefix()


async def test_a_model_that_reads_pdfs_gets_the_file_and_if_its_server_refuses_the_text():
    desk = Desk(info=READS_PDFS)
    assert attached(await desk.send("Read it.", CLAIM)) == [CLAIM]
    assert not await desk.notices()

    desk = Desk(refusing(CLAIM), READS_PDFS)
    assert "The roof leaks." in (await desk.send("Read it.", CLAIM)).messages[0].text
    await desk.goes_on_with_the_same_prefix()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("media_type", ["text/csv", "video/mp2t", "application/octet-stream"])
async def test_text_reaches_any_model_whatever_its_label(encoding, media_type):
    desk = Desk()
    request = await desk.send(File.from_bytes("name\nMüller".encode(encoding), media_type, "a\n.ts"))
    assert "follows.]\nname\nMüller\n[End of file" in request.messages[0].text
    assert '"a\\n.ts"' in request.messages[0].text
    assert not await desk.notices()


async def test_a_log_with_padding_is_text_and_only_clean_utf8_goes_as_a_file():
    desk = Desk(info=ModelInfo(file_types=("text/plain",)))
    clean = File.from_bytes(b"Started.", "text/plain")
    request = await desk.send(File.from_bytes(b"The roof leaks.\0", "text/plain"), clean)
    assert "The roof leaks.\n" in request.messages[0].text and attached(request) == [clean]


async def test_text_in_another_encoding_is_given_with_a_warning_and_never_as_a_file():
    desk = Desk(info=ModelInfo(file_types=("text/plain",)))
    request = await desk.send(File.from_bytes("Müller".encode("latin-1"), "text/plain"))
    assert "M\ufffdller" in request.messages[0].text
    assert "not UTF-8" in (await desk.notices())[0]


@pytest.mark.parametrize(
    ("part", "reason"),
    [
        (pdf("Secret.", password="open"), "needs a password"),
        (pdf(""), "such as a scan"),
        (File.from_bytes(pdf_bytes("Cut.")[:200], "application/pdf"), "damaged"),
        (File.from_bytes(b"RIFF\0\0\xff", "audio/wav"), "audio/wav"),
        (File.from_bytes(b"PK\3\4\0\xff", "application/x-unknown"), "application/x-unknown"),
        (File("not base64!", "application/pdf"), "base64"),
        (image(1), "cannot see images"),
    ],
)
async def test_what_the_model_cannot_read_is_set_aside_with_one_note(part, reason):
    desk = Desk(info=ModelInfo(images=False))
    request = await desk.send("Look.", part)
    assert not attached(request) and reason in request.messages[0].text
    assert [reason in text for text in await desk.notices()] == [True]
    await desk.goes_on_with_the_same_prefix()


async def test_a_pdf_that_only_forbids_printing_is_read():
    assert "Statement" in (await read(pdf("Statement", password=""))).text


async def test_refused_images_are_found_among_good_ones_and_remembered():
    images = [image(number) for number in range(8)]
    desk = Desk(refusing(images[2], images[6]))
    await desk.send(images[0])
    request = await desk.send("Compare.", *images[1:])
    assert attached(request) == [images[number] for number in (0, 1, 3, 4, 5, 7)]
    assert ["Bad data." in text for text in await desk.notices()] == [True, True]
    await desk.goes_on_with_the_same_prefix()


async def test_a_refused_image_in_a_result_does_not_end_the_run():
    @tool
    def screenshot() -> list:
        """Take one."""
        return ["The screen:", image(1)]

    def reply(request):
        if len(request.messages) == 1:
            return call("screenshot")
        return refusing(image(1))(request) or request.messages[-1].text

    result = await Agent(ScriptedModel(reply), tools=[screenshot], plugins=["attachments"]).run("Look.")
    assert "The screen:" in result.output and "set aside" in result.output


def at_most(count):
    return lambda request: len(attached(request)) > count and ModelError("Too many images.", status=400)


async def test_of_too_many_images_the_oldest_go_and_leave_room_for_more():
    desk = Desk(at_most(20))
    for number in range(28):
        request = await desk.send(image(number))
        assert attached(request)[-1] == image(number)
    assert attached(request) == [image(number) for number in range(10, 28)]
    assert len(await desk.entries(PrefixChanged)) == 1


async def test_of_too_many_images_in_one_message_as_many_as_fit_stay():
    desk = Desk(at_most(20))
    assert len(attached(await desk.send(*map(image, range(23))))) == 20
    await desk.goes_on_with_the_same_prefix()


async def test_after_a_413_the_large_one_goes_and_the_small_ones_stay():
    def objection(request):
        return sum(len(part.data) for part in attached(request)) > 1000 and ModelError("Too large.", status=413)

    desk = Desk(objection)
    await desk.send(image(1))
    assert attached(await desk.send(image(2, size=5000), image(3))) == [image(1), image(3)]
    await desk.goes_on_with_the_same_prefix()


@pytest.mark.parametrize("plugins", [["attachments"], ["attachments", "compaction"]])
@pytest.mark.parametrize("window", [None, 4000])
async def test_a_file_that_is_longer_than_the_window_is_cut_and_the_model_is_told(plugins, window):
    def objection(request):
        return sum(len(message.text) for message in request.messages) > 16_000 and ModelError("Too long.", "overflow")

    desk = Desk(objection, ModelInfo(context_window=window), plugins)
    request = await desk.send("Read it.", File.from_bytes(b"word " * 20_000, "text/plain"))
    assert "of its 100,000 characters fit" in request.messages[0].text
    await desk.send("And then?")
    assert len(desk.model.requests) == 1


async def test_another_cause_is_reported_as_it_is_and_costs_no_attachment():
    errors = [ModelError("No such setting.", status=400)]
    desk = Desk(lambda request: request.purpose == "turn" and errors and errors[0])
    with pytest.raises(RunFailed, match="No such setting"):
        await desk.send(image(1), image(2))
    errors.clear()
    assert attached(await desk.send("Again.")) == [image(1), image(2)]
    assert not await desk.notices()


async def test_an_image_that_breaks_the_server_is_suspected_at_the_second_failure():
    desk = Desk(lambda request: image(2) in attached(request) and ModelError("Oops.", "transport", status=500))
    with pytest.raises(RunFailed, match="Oops"):
        await desk.send(image(1), image(2))
    assert len(desk.model.requests) == 1
    assert attached(await desk.send("Again.")) == [image(1)]
    await desk.goes_on_with_the_same_prefix()


async def test_an_outage_costs_no_attachment():
    errors = [ModelError("Down.", "transport", status=503)]
    desk = Desk(lambda request: errors and errors[0])
    for prompt in (image(1), "Again.", "Again."):
        with pytest.raises(RunFailed, match="Down"):
            await desk.send(prompt)
    errors.clear()
    assert attached(await desk.send("Again.")) == [image(1)]


async def test_later_reasoning_is_kept_after_an_image_was_set_aside():
    desk = Desk(lambda request: refusing(image(1))(request) or say("Fine.", reasoning="Hm."))
    await desk.send("Hello.")
    await desk.send(image(1))
    for _ in range(2):
        await desk.goes_on_with_the_same_prefix()
    assert isinstance(desk.model.requests[0].messages[-2].parts[0], Reasoning)


async def test_a_hosted_provider_brings_it_along_and_its_session_survives_a_400():
    refusal = json_reply({"error": {"message": "Could not process image"}}, 400)
    with Server(refusal, says("One."), says("Two.")) as server:
        agent = Agent("openai:m", plugins=[OpenAI(base_url=server.url, api_key="key")])
        assert (await agent.run([image(1)], session_id="s")).output == "One."
        assert (await agent.run("And then?", session_id="s")).output == "Two."
    assert [b"image_url" in request.body for request in server.requests] == [True, False, False]


async def test_a_child_without_the_plugin_has_its_parents():
    model = ScriptedModel(["Read."])

    async def delegate(run):
        child = await run.spawn("reader", Agent(model), ["Read it.", CLAIM])
        return (await child.wait()).output

    await Agent(ScriptedModel([]), plugins=[Attachments()]).act(delegate)
    assert "The roof leaks." in model.requests[0].messages[0].text


async def test_a_pdf_that_takes_too_long_is_given_up(monkeypatch):
    monkeypatch.setattr("seamline_attachments._reading.MAX_PDF_SECONDS", 0.001)
    reading = await read(pdf("Slow."))
    assert reading.hides_text and "takes over" in reading.problem


async def test_a_pdf_with_too_much_text_says_where_reading_stopped(monkeypatch):
    monkeypatch.setattr("seamline_attachments._reading.MAX_PDF_CHARS", 30)
    reading = await read(pdf("a" * 40, "b", "c"))
    assert reading.hides_text and "page 1 of 3" in reading.problem


async def test_guards_can_read_and_mask_files():
    assert "900 euros" in await text_of(Message.user(["See.", CLAIM]))
    assert await masked_file(CLAIM, str) is CLAIM
    masked = await masked_file(CLAIM, lambda text: text.replace("900", "?"))
    assert "costs ? euros" in (await read(masked)).text
    assert isinstance(await masked_file(File.from_bytes(b"PK\0\xff", "application/zip"), str), Text)


def test_importing_it_loads_no_reader():
    code = "import sys, seamline_attachments; assert not {'pypdf', 'webencodings'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_a_pdf_with_bytes_before_its_header_can_be_attached():
    file = attachment(b"\xef\xbb\xbf\n" + pdf_bytes("The roof leaks."), "claim.PDF")
    assert "The roof leaks." in (await read(file)).text


def keyword_guard():
    return plugin("Words", input_guardrail=lambda message: Deny("money") if "900 euros" in message.text else None)


@pytest.mark.parametrize(
    "file",
    [
        CLAIM,
        File.from_bytes("It costs 900 euros.".encode("utf-16"), "text/plain"),
        File.from_bytes("Müller wants 900 euros.".encode("latin-1"), "text/plain"),
        File.from_bytes(b"Nothing.", "text/plain", "900 euros.txt"),
    ],
    ids=["pdf", "utf-16", "latin-1", "name"],
)
async def test_any_input_guardrail_reads_what_the_model_would(file):
    result = await Agent(ScriptedModel([]), plugins=["attachments", keyword_guard()]).run(["See.", file])
    assert result.stop_reason == "Denied by Words: money"


@pytest.mark.parametrize(
    ("plugins", "file", "denier"),
    [
        (["attachments"], File.from_bytes(b"PK\x03\x04\0\xff", "application/msword"), "attachments"),
        ([], CLAIM, "kernel"),
        (["attachments"], pdf("The roof leaks."), None),
        ([], File.from_bytes(b"ID3\0\xff", "audio/mpeg"), None),
        ([], File("", "text/plain", "empty.txt"), None),
    ],
    ids=["word", "no reader", "harmless", "sound", "empty"],
)
async def test_a_file_that_the_guardrails_cannot_read_is_denied(plugins, file, denier):
    agent = Agent(ScriptedModel(["Fine."] * 2), plugins=plugins)
    assert (await agent.with_plugins(keyword_guard()).run(["See.", file])).stopped_by == denier
    assert (await agent.run(["See.", file])).status == "completed"
