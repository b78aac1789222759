"""What the server makes of a model's Markdown, and how little of a session it reads again."""

from html.parser import HTMLParser

import pytest
from fastapi.testclient import TestClient

from seamline import Agent
from seamline.journal import MemoryJournal
from seamline.testing import ScriptedModel
from seamline_web import Caller, WebApp


@pytest.fixture(scope="module")
def http():
    agent = Agent(ScriptedModel(lambda request: "Yes."))
    with TestClient(WebApp(agent, identify=lambda request: Caller(), schedules=False)) as client:
        yield client


def html(http, text):
    (blocks,) = http.post("/api/markdown", json={"texts": [text]}).json()["texts"]
    return "".join(block["html"] for block in blocks)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (r"$\hat{y}_{i} = \sum_{j} x_{j}$", "<msub><mo>∑</mo>"),
        (r"\( a^2 \)", "<msup><mi>a</mi><mn>2</mn></msup>"),
        ("So:\n$$\na\n- b\n$$", "<mi>a</mi><mo>−</mo><mi>b</mi>"),
        ("1. So:\n   \\[\n   a\n   - b\n   \\]", "<mi>a</mi><mo>−</mo><mi>b</mi>"),
        ("$50% + x$", "<mi>%</mi><mo>+</mo><mi>x</mi>"),
        (r"\[1\] Smith", "<p>[1] Smith</p>"),
        (r"$\frac{a$", r"\frac{a"),
        ("$5 and $6, $HOME/$USER, $PATH or `a$`", "$5 and $6, $HOME/$USER, $PATH or <code>a$</code>"),
        ("见https://example.com/docs，然后运行。", ">https://example.com/docs</a>，然后运行。"),
        ("Run setup.py", "<p>Run setup.py</p>"),
        ("```\n- a\n  ```sh\n  ls\n  ```\n- b\n```\nAfter", "  ```\n- b</code></pre><p>After</p>"),
        ("```\na\n  ```\nAfter", "a</code></pre><p>After</p>"),
        ("| a |\n|---|\n| x<br>y <b> |", "<td>x<br>y &lt;b&gt;</td>"),
        ("Use <br> here", "Use &lt;br&gt; here"),
        pytest.param("> - " * 5000 + "bottom", "bottom", id="deep"),
        pytest.param("$a$ " * 1_001, "<p>$a$ $a$", id="many formulas"),
        pytest.param("*a* " * 60_000, '<p class="plain">*a* ', id="long"),
    ],
)
def test_it_is_shown_as_meant(http, text, shown):
    assert shown in html(http, text)


@pytest.mark.parametrize(
    "text",
    [
        "<script>x</script> <img src=x onerror=x>",
        "[a](javascript:x) [b](/api/info) [c](//example.com) <javascript:x> ![d](data:text/html,x)",
        r"$\text{<a href=https://example.com>x</a>}$ $\href{javascript:x}{y}$ $\style{position:fixed}{z}$",
        r"$\text{</mtext></math><a href=https://example.com>x</a>}$",
        r"$\operatorname{<a href=https://example.com>}$ $\verb|<a href=https://example.com>|$",
        '```"><a href=https://example.com>\n<script>\n```',
        "```html\n</code></pre><a href=https://example.com>\n```",
    ],
)
def test_a_models_text_makes_no_markup_of_its_own(http, text):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.extend([tag, *dict(attributes)])
    parser.feed(html(http, text))
    assert found and not {"script", "img", "a", "href", "style", "onerror"} & set(found)


@pytest.mark.parametrize(
    "text", ["[" * 10_001, f"[a]: https://example.com/{'x' * 2_000}\n\n" + "[a] " * 600], ids=["brackets", "references"]
)
def test_a_text_that_is_too_much_work_stays_plain(http, text):
    assert html(http, text) == f'<p class="plain">{text}</p>'


def test_too_much_text_at_once_is_refused(http):
    response = http.post("/api/markdown", json={"texts": ["a" * 200_001] * 5})
    assert response.status_code == 413 and "fewer" in response.json()["error"]


def test_a_known_session_is_not_read_again_and_a_new_one_of_its_id_is(http, monkeypatch):
    def say(text):
        return http.post("/api/chat", json={"message": text, "session_id": "s"})

    def texts():
        assert http.get("/api/sessions/s?brief=true").json()["run"]["status"] == "completed"
        return [message["parts"][0]["text"] for message in http.get("/api/sessions/s/messages").json()["messages"]]

    say("one")
    starts, read = [], MemoryJournal.read

    def noting(self, tenant, session_id, start=0):
        starts.append(start)
        return read(self, tenant, session_id, start)

    monkeypatch.setattr(MemoryJournal, "read", noting)
    say("two")
    assert texts() == ["one", "Yes.", "two", "Yes."]
    assert min(starts) > 0
    http.delete("/api/sessions/s")
    say("anew")
    assert texts() == ["anew", "Yes."]
