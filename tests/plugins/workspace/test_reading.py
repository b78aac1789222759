import base64
import json
import os
import re
import tracemalloc

import pytest

from seamline import Image
from seamline.testing import call

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(100_000)


@pytest.mark.parametrize(
    "text", ["one\ntwo\n", "no ending", "a\r\nb\r\n", "é 明天 \u2028 \x0c x\n", "\n", "GIF89a is old"]
)
def test_text_comes_back_as_it_is(write, use, text):
    write({"a": text})
    assert use("read_file", path="a").text == text


@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf", b"\xff\xfe"])
def test_an_empty_file_is_said_to_be_empty(write, use, content):
    write({"a": content})
    assert use("read_file", path="a").text == "[The file is empty.]"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ({"start_line": 2}, "b\nc"),
        ({"end_line": 2}, "a\nb\n"),
        ({"start_line": 2, "end_line": 2}, "b\n"),
        ({"start_line": 3, "end_line": 10**30}, "c"),
        ({"start_line": 0, "end_line": -1}, "a\nb\nc"),
    ],
)
def test_a_range_includes_both_ends(write, use, lines, expected):
    write({"a": "a\nb\nc"})
    assert use("read_file", path="a", **lines).text == expected


@pytest.mark.parametrize("text", ["a\nb", "a\nb\n"])
def test_an_impossible_range_is_explained(write, use, text):
    write({"a": text})
    assert "ends at line 2" in use("read_file", path="a", start_line=3).text
    assert "before start_line" in use("read_file", path="a", start_line=2, end_line=1).text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_following_the_notes_reads_all_of_a_long_file(write, use, encoding):
    text = "".join(f"línea {number} 😀\n" for number in range(20_000))
    write({"a": text.encode(encoding)})
    seen, page = "", use("read_file", path="a").text
    while note := re.search(r"\[Cut after line \d+\. Read on with start_line=(\d+)\.\]$", page):
        seen += page[: note.start()]
        page = use("read_file", path="a", start_line=int(note[1])).text
    assert seen
    assert seen + page == text


def test_following_the_notes_reads_all_of_a_long_line(write, use):
    line = "".join(f"{number}é," for number in range(25_000))
    write({"a": f"first\n{line}\nnext\n"})
    seen, page = "", use("read_file", path="a", start_line=2).text
    while note := re.search(r"\n\[Line 2 is cut .* start_line=(\d+) and end_line=(-\d+)\.\]$", page):
        seen += page[: note.start()]
        page = use("read_file", path="a", start_line=int(note[1]), end_line=int(note[2])).text
    assert seen + page == f"{line}\nnext\n"
    assert use("read_file", path="a", start_line=3).text == "next\n"
    assert "has no part 2" in use("read_file", path="a", start_line=1, end_line=-2).text


@pytest.mark.parametrize("indent", [1, None])
def test_a_notebook_is_read_without_the_data_of_its_plots(root, write, use, work, indent):
    data = {"image/png": base64.b64encode(PNG).decode(), "image/svg+xml": ["<svg>\n"] * 9, "text/plain": ["<Figure>"]}
    cells = [{"source": ["plot()"], "outputs": [{"data": data}]}, {"source": ["done = 1"]}]
    write({"a.ipynb": (text := json.dumps({"cells": cells}, indent=indent))})
    shown = use("read_file", path="a.ipynb").text
    assert len(shown) < 1000 and shown.count("\n") == text.count("\n")
    assert json.loads(shown)["cells"][1] == cells[1]
    line = int(re.search(r"start_line=(\d+)", shown)[1])
    assert use("read_file", path="a.ipynb", start_line=line, end_line=line).content[1] == Image.from_bytes(PNG)
    _, written, _ = work(
        call("read_file", path="a.ipynb"),
        call("write_file", path="a.ipynb", content=shown),
        call("edit_file", path="a.ipynb", old="done = 1", new="done = 2"),
    )
    assert written.is_error
    assert (root / "a.ipynb").read_text() == text.replace("done = 1", "done = 2")


@pytest.mark.parametrize(
    ("name", "given", "said"),
    [
        ("Shot 1\u202fPM.txt", "Shot 1 PM.txt", "U+202F NARROW NO-BREAK SPACE"),
        ("Ann\u2019s.txt", "Ann's.txt", "U+2019"),
        ("cafe\u0301/menu", "caf\u00e9/menu", "Did you mean 'cafe\u0301/menu'?"),
        ("source/app.py", "sourc/app.py", "Did you mean 'source'?"),
        ("src/app.py", "src/ap.py", "Did you mean 'app.py'?"),
    ],
)
def test_a_name_that_is_nearly_right_shows_what_differs(write, use, act, name, given, said):
    write({name: "text"})
    assert said in use("read_file", path=given).text
    assert said in act("edit_file", "coding", path=given, old="text", new="word").text


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), *[("\ufeff", f"utf-{form}") for form in ("8", "16-le", "16-be", "32-le", "32-be")]],
)
def test_unicode_encodings_are_read_and_searched(write, use, encoding, mark):
    write({"a": f"{mark}first\ncafé au lait\n".encode(encoding)})
    assert use("read_file", path="a").text == "first\ncafé au lait\n"
    assert use("search_files", pattern="^first|café").text == "a:1:first\na:2:café au lait"


def test_wrong_bytes_are_replaced_and_noted(write, use):
    write({"a": b"gr\xfcn\nrest\n"})
    assert use("read_file", path="a").text.startswith("gr\ufffdn\nrest\n[Bytes that are not UTF-8")


def test_an_image_is_known_by_its_content(write, use):
    write({"picture.dat": PNG})
    assert use("read_file", path="picture.dat").content == (Image(base64.b64encode(PNG).decode(), "image/png"),)


@pytest.mark.parametrize(
    ("head", "expected"),
    [(PNG, "The limit is 20,000,000"), (b"\x7fELF\0", "binary file of 2,000,000,000 bytes")],
    ids=["image", "binary"],
)
def test_gigabytes_that_are_not_text_are_refused(root, write, use, head, expected):
    write({"a": head})
    os.truncate(root / "a", 2 * 10**9)
    result = use("read_file", path="a")
    assert result.is_error
    assert expected in result.text


def test_gigabytes_of_text_take_little_memory(root, write, use):
    write({"big.log": "a line\n" * 100_000})
    os.truncate(root / "big.log", 2 * 10**9)
    use("search_files", pattern="warm up the imports")
    tracemalloc.start()
    try:
        assert use("read_file", path="big.log").text.endswith("start_line=7143.]")
        assert use("read_file", path="big.log", start_line=99_999, end_line=99_999).text == "a line\n"
        assert "Over 50 MB, so searched only when given as the path: big.log" in use("search_files", pattern="a").text
        assert "Stopped at 200 matches" in use("search_files", pattern="line", path="big.log").text
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("readme.md", "Did you mean 'README.md'?"),
        ("no/such", "does not exist. Choose from: README.md"),
        ("docs", "is a folder"),
        ("", "is a folder"),
        ("README.md/x", "not a folder"),
        ("pipe", "not a regular file"),
        ("loop", "link that loops"),
        ("x" * 300, "too long"),
        ("x/" * 3000, "longer than 4096"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_read_is_explained(root, write, use, path, expected):
    write({"README.md": "hello", "docs/a": ""})
    os.mkfifo(root / "pipe")
    (root / "loop").symlink_to("loop")
    result = use("read_file", path=path)
    assert result.is_error
    assert expected in result.text


def test_a_path_with_nul_is_an_error(write, use):
    write({"a": "hello"})
    assert use("read_file", path="a\0b").is_error
