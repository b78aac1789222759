"""A file's text meets every guard that the same text would, and the readers of files read PDFs."""

import pytest

from seamline import Agent, File, Image, ModelError, ModelInfo, tool
from seamline.testing import ScriptedModel, call
from seamline_attachments import read
from seamline_codemode import CodeMode
from seamline_fetch import Fetch
from seamline_guardrails import Check, Guardrails, Redact
from seamline_secrets import Secret, Secrets
from seamline_workspace import Workspace
from support.documents import pdf, pdf_bytes
from support.kit import results
from support.loopback import Reply, Server

CARD = "Card 4111 1111 1111 1111"
WITH_CARD = [
    pdf("Hello.", CARD),
    pdf("Hello.", field=CARD),
    File.from_bytes(CARD.encode(), "text/plain"),
    File.from_bytes(CARD.encode("utf-16"), "text/plain"),
    File.from_bytes(f"Müller {CARD}".encode("latin-1"), "text/csv"),
    File.from_bytes(b"Hello.", "text/plain", CARD),
]
WORD = File.from_bytes(b"PK\3\4\0\xff", "application/msword", "a.doc")
PICTURE = Image.from_bytes(b"\x89PNG")


async def guarded(part, check, model=None):
    agent = Agent(model or ScriptedModel(["Fine."]), plugins=[Guardrails(input=[check]), "attachments"])
    return await agent.run(["Read it.", part])


async def result_of(name, plugins, tools=(), **arguments):
    agent = Agent(ScriptedModel([call(name, **arguments), "Done."]), tools=tools, plugins=plugins)
    return results(await agent.run("Go."))[0]


def giving(file):
    @tool(effects=["read"])
    def give() -> File:
        return file

    return [give]


@pytest.mark.parametrize("file", WITH_CARD)
async def test_a_card_in_a_file_is_denied_and_redacted(file):
    assert "personal data" in (await guarded(file, Check(personal_data=True))).stop_reason
    [given] = (await result_of("give", [Guardrails(redact=Redact(personal_data=True))], giving(file))).content
    text = given.name + (await read(given)).text
    assert "[redacted" in text and "4111" not in text


async def test_a_clean_file_passes_as_it_is_and_its_text_counts_once():
    clean = pdf("Hello.")
    assert (await guarded(clean, Check(personal_data=True))).output == "Fine."
    assert (await result_of("give", [Guardrails(redact=Redact(personal_data=True))], giving(clean))).content == (clean,)
    text = File.from_bytes(b"x" * 80, "text/plain")
    assert [(await guarded(text, Check(max_chars=limit))).status for limit in (50, 100)] == ["stopped", "completed"]


async def test_a_file_whose_text_cannot_be_read_does_not_pass_unchecked():
    assert "cannot be checked" in (await guarded(WORD, Check(personal_data=True))).stop_reason
    result = await result_of("give", [Guardrails(redact=Redact(personal_data=True))], giving(WORD))
    assert "withheld" in result.text and WORD not in result.content


async def test_a_judge_reads_a_pdf():
    model = ScriptedModel(lambda request: "FAIL" if CARD in request.messages[0].text else "PASS")
    assert (await guarded(WITH_CARD[0], Check(judge="No cards."), model)).status == "stopped"


@pytest.mark.parametrize("is_known_to_be_blind", [True, False])
async def test_a_judge_that_cannot_take_an_image_does_not_pass_it(is_known_to_be_blind):
    def reply(request):
        return ModelError("No images.", status=400) if PICTURE in request.messages[0].parts else "PASS"

    model = ScriptedModel(reply, info=ModelInfo(images=False if is_known_to_be_blind else None))
    assert "the judging model failed" in (await guarded(PICTURE, Check(judge="No cats."), model)).stop_reason


async def test_a_secret_in_a_pdf_is_masked_and_other_formats_pass():
    plugins = [Secrets(vault={"key": Secret(value="open-sesame-42")})]
    [given] = (await result_of("give", plugins, giving(pdf("The key is open-sesame-42.")))).content
    assert "The key is __secret_key__." in given.plain_text
    assert (await result_of("give", plugins, giving(WORD))).content == (WORD,)


async def test_a_script_gets_a_files_text_and_the_model_what_has_none():
    code = "print((await give()).upper())"
    assert "HELLO." in (await result_of("run_code", [CodeMode()], giving(pdf("Hello.")), code=code)).text
    assert WORD in (await result_of("run_code", [CodeMode()], giving(WORD), code=code)).content


async def test_read_file_gives_a_pdfs_text_without_its_secrets(tmp_path):
    key = "sk-proj-" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0hL" * 2
    (tmp_path / "a.pdf").write_bytes(pdf_bytes("First page.", f"Key: {key}"))
    (tmp_path / "scan.pdf").write_bytes(pdf_bytes(""))
    plugins = [Workspace(root=tmp_path, mode="readonly")]
    text = (await result_of("read_file", plugins, path="a.pdf")).text
    assert "[Page 1]\nFirst page." in text and "Key: " in text and key not in text
    assert "First" not in (await result_of("read_file", plugins, path="a.pdf", start_line=5)).text
    assert "such as a scan" in (await result_of("read_file", plugins, path="scan.pdf")).text


@pytest.mark.parametrize(
    ("max_bytes", "told"), [(5_000_000, "[Page 1]\nFirst page."), (100, "a PDF of over 100 bytes")]
)
async def test_http_fetch_gives_a_pdfs_text(max_bytes, told):
    reply = Reply([pdf_bytes("First page.")], headers={"content-type": "application/pdf"})
    with Server(lambda request: reply) as server:
        plugins = [Fetch(allow_networks=["127.0.0.1/32"], max_bytes=max_bytes)]
        assert told in (await result_of("http_fetch", plugins, url=server.url)).text
