"""The manual builds strictly, is complete, and needs no other site."""

import html
import importlib
import posixpath
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from seamline.cli import installed

ROOT = Path(__file__).parents[2]
PACKAGES = [path.parent for group in ("plugins", "contrib") for path in sorted(ROOT.glob(f"{group}/*/pyproject.toml"))]
SOURCES = {
    **{f"{path.stem}.html": path for path in ROOT.glob("docs/*.md")},
    **{f"packages/{folder.name}.html": folder / "README.md" for folder in PACKAGES},
    "contributing.html": ROOT / "CONTRIBUTING.md",
}
BUILD_OFFLINE = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print("The build used the network:", arguments, file=sys.stderr, flush=True)
        os._exit(1)

sys.addaudithook(refuse)
from mkdocs.__main__ import cli
cli()
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-c", BUILD_OFFLINE, "build", "--strict", "--site-dir", folder]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def pages(site):
    return {path.relative_to(site).as_posix(): path.read_text() for path in site.rglob("*.html") if path.stem != "404"}


def article(page):
    return re.search(r"<article.*</article>", page, re.S)[0]


def headings(page):
    found = re.findall(r'<h\d id="[^"]*">(.*?)<a class="headerlink"', page)
    return {html.unescape(re.sub(r"<[^>]*>", "", heading)) for heading in found}


@pytest.mark.slow
def test_every_link_arrives_and_nothing_loads_from_another_site(site, pages):
    anchors = {name: set(re.findall(r' id="([^"]*)"', page)) for name, page in pages.items()}
    files = {path.relative_to(site).as_posix() for path in site.rglob("*")}
    for name, page in pages.items():
        for tag, address in set(re.findall(r'<(\w+) [^>]*?\b(?:href|src)="([^"]*)"', page)):
            if (url := urlsplit(address)).scheme or url.netloc:
                assert tag == "a", f"{name} loads {address}"
                continue
            target = (
                posixpath.normpath(posixpath.join(posixpath.dirname(name), unquote(url.path))) if url.path else name
            )
            target = "index.html" if target == "." else target
            assert target in files and (not url.fragment or url.fragment in anchors[target]), f"{name}: {address}"


def test_a_page_has_the_shape_that_it_has_on_github(pages):
    """The two dialects of Markdown differ, as over a list that follows a line of text."""
    github = MarkdownIt().enable("table")
    for name, source in SOURCES.items():
        shapes = [
            {tag: len(re.findall(f"<{tag}[ >]", page)) for tag in ("h2", "h3", "ul", "ol", "li", "td", "pre")}
            for page in (article(pages[name]), github.render(source.read_text()))
        ]
        assert shapes[0] == shapes[1], source


def test_every_package_command_and_export_is_there(pages):
    commands = headings(pages["commands.html"])
    assert {"kernel run", "kernel describe", "kernel runs list"} <= commands and "--session" in pages["commands.html"]
    assert {f"kernel {name.replace('.', ' ')}" for name in installed("commands")} <= commands
    for index in ("packages.html", "limits.html"):
        assert all(f'href="packages/{folder.name}.html' in article(pages[index]) for folder in PACKAGES)
    kernel = ["seamline", *(f"seamline.{name}" for name in ("cli", "journal", "testing", "testing.journal"))]
    for name in [*kernel, *(f"seamline_{folder.name}" for folder in PACKAGES)]:
        if exports := getattr(importlib.import_module(name), "__all__", None):
            assert set(exports) <= headings(pages[f"api/{name}.html"]), name
    assert "Run.step" in headings(pages["api/seamline.html"]) and "Run a function once" in pages["api/seamline.html"]
    assert "session_id" in re.search(r'id="run".*?</pre>', pages["api/seamline.html"], re.S)[0]
    assert "Finished" in headings(pages["api/seamline.events.html"])


def test_each_guarantee_names_tests_that_exist():
    guarantees = (ROOT / "docs/guarantees.md").read_text().split("\n## ")[1:]
    assert [text.partition(".")[0] for text in guarantees] == [str(number) for number in range(1, 11)]
    for text in guarantees:
        tests = re.findall(r"\[`(test_\w+)`\]\(\.\./(.*?)\)", text)
        assert tests, text
        for name, path in tests:
            assert re.search(rf"^(async )?def {name}\(", (ROOT / path).read_text(), re.M), f"{path} has no {name}"
