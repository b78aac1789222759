"""Keys stay out of results. All of these are made up, and built from pieces so that no scanner takes them for real."""

import base64
import json
import random
import textwrap

import pytest
from pydantic import SecretStr

from seamline import Plugin, Question
from seamline.testing import call
from seamline_secrets import Secret, Secrets

RANDOM = "q7Zk2Lm9Xw4Tb8Rn1Vc6Hj3Yd5Fs0GpAeUiO"
BODY = base64.encodebytes(random.Random(1).randbytes(600)).decode().splitlines()


def pem(kind="PRIVATE KEY"):
    return "\n".join([f"-----BEGIN {kind}-----", *BODY, f"-----END {kind}-----", ""])


def views(work, path, pattern=".", **options):
    """All the ways in which the tools show a file."""
    found = work(
        call("read_file", path=path),
        call("search_files", pattern=pattern),
        call("shell", command=f"cat {path}"),
        call("shell", command=f"cat {path}", background=True),
        call("shell_poll", id=1, wait=20),
        mode="trusted",
        **options,
    )
    return [result.text for result in found if not result.text.startswith("Started")]


@pytest.mark.parametrize(
    "line",
    [
        *[
            f"a: {prefix}{RANDOM}"
            for prefix in ("sk-proj-", "sk-ant-api03-", "ghp_", "hf_", "AIza", "xoxb-", "sk_live_")
        ],
        f"url = 'postgres://app:{RANDOM}@db/app'",
        f'{{"refresh_token": "{RANDOM}"}}',
        f"export AWS_SECRET_ACCESS_KEY={RANDOM}",
        f"apiKey: '{RANDOM}',",
        f"Authorization: Bearer {RANDOM}",
    ],
)
def test_a_key_is_withheld_by_its_shape_or_its_name(write, work, line):
    write({"config.yaml": f"before\n{line}\nafter\n"})
    for text in views(work, "config.yaml"):
        assert RANDOM[4:16] not in text
        assert all(word in text for word in ("before", "[secret withheld]", "after"))


@pytest.mark.parametrize("text", [pem("OPENSSH PRIVATE KEY"), json.dumps({"private_key": pem()})], ids=["pem", "json"])
def test_a_private_key_is_withheld(write, work, text):
    write({"deploy_key": text})
    for shown in views(work, "deploy_key"):
        assert not any(line[:20] in shown for line in BODY)


def test_a_piece_of_a_private_key_is_withheld(write, work):
    write({"deploy_key": pem() + "after\n"})
    commands = ["head -n 4 deploy_key", "tail -n 5 deploy_key", "grep -n . deploy_key"]
    *pieces, after = work(
        call("read_file", path="deploy_key", start_line=3, end_line=5),
        call("search_files", pattern=BODY[4][:6]),
        call("edit_file", path="deploy_key", old="-----BEGIN PRIVATE KEY-----\nwrong", new="x"),
        *[call("shell", command=command) for command in commands],
        call("read_file", path="deploy_key", start_line=len(BODY) + 3),
        mode="trusted",
    )
    assert not any(line[:20] in piece.text for line in BODY for piece in pieces)
    assert after.text == "after\n"


@pytest.mark.parametrize("at", [9_980, 49_980])
def test_a_key_across_a_cut_is_withheld(write, work, at):
    write({"a": " " * at + f"ghp_{RANDOM}" + " " * 19_980})
    calls = [call("read_file", path="a"), call("read_file", path="a", end_line=-2), call("shell", command="cat a")]
    for result in work(*calls, mode="trusted"):
        assert RANDOM[:8] not in result.text and RANDOM[-8:] not in result.text


def test_our_own_keys_are_withheld_whatever_they_look_like(write, work, monkeypatch):
    class Service(Plugin):
        api_key: SecretStr

    monkeypatch.setenv("ACME_API_KEY", "correct horse battery")
    write({"settings.py": "A = 'correct horse battery'\nB = 'Staple.2024'\nC = 'from-the-vault'\n"})
    plugins = [Service(api_key="Staple.2024"), Secrets(vault={"c": Secret(value="from-the-vault")})]
    for text in views(work, "settings.py", plugins=plugins):
        assert text.count("[secret withheld]") == 2 and "__secret_c__" in text


def test_ordinary_code_is_left_alone(write, use, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    code = """
    HEADER = "-----BEGIN PRIVATE KEY-----"
    token = self.read_oauth2_access_token(request)
    password = settings.DATABASE_PASSWORD
    cache_key = "9f86d081884c7d659a2feaa0c55ad015"
    FOOTER = "-----END PRIVATE KEY-----"
    urls = ["postgres://postgres:postgres@db", f"https://{user}:{password}@host", "http://localhost:8000/a@b"]
    class_name = "task-proj-management-and-planning-board"
    """
    write({"a.py": code})
    assert use("read_file", path="a.py").text == code


@pytest.mark.parametrize("name", [".dev.vars", ".dev.vars.staging", "token.json", "client_secret_1.json", "kubeconfig"])
def test_a_file_with_a_known_name_asks_and_an_approval_shows_it(write, act, work, name):
    write({name: f"ghp_{RANDOM}"})
    assert isinstance(act("read_file", "readonly", path=name), Question)
    assert work(call("read_file", path=name), approver=lambda question: True)[0].text == f"ghp_{RANDOM}"


def test_no_key_is_in_a_question_or_in_the_instructions(root, write, act, work):
    write({"a": f"x = 1; key = 'ghp_{RANDOM}'\n", "web/AGENTS.md": f"Use ghp_{RANDOM}", "web/b": "b"})
    assert "+x = 2; key = '[secret withheld]'" in act("edit_file", "ask", path="a", old="x = 1", new="x = 2").detail
    assert work(call("read_file", path="web/b"))[0].text.endswith("Use [secret withheld]")


def test_the_mark_is_not_written_in_place_of_a_key(root, work):
    assert "would lose the key" in work(call("write_file", path="copy", content="key = [secret withheld]"))[0].text
    assert not (root / "copy").exists()


@pytest.mark.parametrize("width", [64, 70])
@pytest.mark.parametrize("command", ["sed -n 2,9p deploy_*", "grep -rnv -e ----- .", "cat * | head -n 6 | tail -n 2"])
def test_the_middle_of_a_private_key_is_withheld(write, work, command, width):
    lines = textwrap.wrap("".join(BODY), width)
    write({"deploy_key": pem().replace("\n".join(BODY), "\n".join(lines))})
    shown = work(call("shell", command=command), mode="trusted")[0].text
    assert "[secret withheld]" in shown and not any(line[:20] in shown for line in lines[:-1])


def test_a_key_from_a_file_that_a_command_names_is_withheld_without_its_name_or_markers(write, work):
    write({"deploy_key": pem(), "config.yaml": f"api_key: {RANDOM}\n"})
    shown = work(call("shell", command="sed -n 2,9p deploy_key; cut -d: -f2 < config.yaml"), mode="trusted")[0].text
    assert shown.count("[secret withheld]") == 9


def test_certificates_and_checksums_are_left_alone(write, use):
    lines = textwrap.wrap("".join(BODY), 64)
    text = "\n".join(["-----BEGIN CERTIFICATE-----", *lines, "-----END CERTIFICATE-----", "0a1B" * 4, "0a1b" * 16, ""])
    write({"a.crt": text})
    assert use("read_file", path="a.crt").text == text


def test_a_private_key_in_source_code_is_withheld_to_its_last_line_and_in_pieces(write, work):
    lines = textwrap.wrap("".join(BODY), 64)
    key = pem().replace("\n".join(BODY), "\n".join(lines))
    write({"keys.py": "".join(f'    "{line}\\n"\n' for line in key.splitlines())})
    commands = ["sed -n 2,9p *.py", "cut -c 1-30 keys.py"]
    for result in work(
        call("read_file", path="keys.py"), *[call("shell", command=c) for c in commands], mode="trusted"
    ):
        assert "[secret withheld]" in result.text and not any(line[:20] in result.text for line in lines)
