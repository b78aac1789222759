import os
import shutil
from types import SimpleNamespace

import pytest

from seamline import Agent, Image, ModelInfo, ToolResult, home, tool
from seamline.entries import PrefixChanged
from seamline.testing import ScriptedModel, call
from seamline_skills import Skill, Skills
from support.documents import pdf_bytes
from support.kit import approve, entries, plugin, results, texts


@pytest.fixture
def use(tmp_path):
    """Run the calls in one turn, and give the instructions and the results."""

    def use(*calls, plugins=(), tenant="", **options):
        model = ScriptedModel([list(calls), "Bye"] if calls else ["Bye"])
        agent = Agent(model, plugins=[Skills(**{"paths": ["skills"], **options}), *plugins], folder=tmp_path)
        result = agent.run_sync("Go", tenant=tenant)
        return model.requests[0].instructions, results(result)

    return use


def load(name="crates"):
    return call("load_skill", name=name)


def read(path, **more):
    return call("read_skill_file", name="crates", path=path, **more)


def offered(prompt):
    return dict(line[2:].split(": ", 1) for line in prompt.splitlines()[1:])


def test_the_entry_point_offers_installed_skills(make):
    make("crates", under=home() / "skills")
    assert "- crates: About crates." in Agent(plugins=["skills"]).describe()["instructions"][0]["text"]


def test_descriptions_come_first_then_the_body_then_files(make, use):
    make("crates", files={"references/sizes.md": "Twelve.", "dot.png": b"\x89PNG\r\n\x1a\n\0", "x.bin": b"\0\1"})
    prompt, (body, text, image, binary, typo) = use(
        load(), read(".\\references\\sizes.md"), read("dot.png"), read("x.bin"), load("Crate")
    )
    assert offered(prompt) == {"crates": "About crates."} and "The body." not in prompt
    assert "The body." in body.text and "references/sizes.md" in body.text and "Twelve." not in body.text
    assert text.text == "Twelve." and isinstance(image.content[0], Image) and binary.is_error
    assert typo.is_error and "Did you mean 'crates'?" in typo.text


def test_a_long_file_comes_in_pages(make, use):
    make("crates", files={"long.txt": "é" * 30_000 + "end"})
    _, (first, second, past) = use(read("long.txt"), read("long.txt", offset=30_000), read("long.txt", offset=10**6))
    assert first.text.endswith("Go on with offset=30000.]") and second.text == "end" and past.is_error


def test_no_path_leads_out_of_a_skill(make, use, tmp_path):
    folder = make("crates", files={".env": "SECRET", "in.md": "Inside."})
    make("crates-two", files={"a.md": "SECRET"})
    (secret := tmp_path / "out.txt").write_text("SECRET")
    for name, target in {"leak": secret, "up": tmp_path, "env": ".env", "alias": "in.md", "loop": "loop"}.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    paths = ["../../out.txt", "..\\crates-two\\a.md", str(secret), "leak", "up/out.txt", ".env", "env", "pipe", "loop"]
    paths += ["", ".", "a\0b", "x" * 5000, "in.md/x"]
    _, (body, alias, *refused) = use(load(), read("alias"), *map(read, paths))
    assert "read_skill_file: alias, in.md\n" in body.text and alias.text == "Inside."
    for result in refused:
        assert result.is_error and "the skill 'crates'" in result.text.lower() and "SECRET" not in result.text


@pytest.mark.parametrize(
    ("written", "description"),
    [
        ("Use when: counting crates", "Use when: counting crates"),
        ("Use when: counting\n  crates: big ones", "Use when: counting crates: big ones"),
        ("\n  Use when: counting", "Use when: counting"),
        ("Use when:\n  - counting\n  - packing", "Use when: - counting - packing"),
        ("Before --- after", "Before --- after"),
        (">\n  Folded\n\n  ---\n  text: here", "Folded --- text: here"),
        ('"Quoted: \\u00e9" # a comment', "Quoted: é"),
        ("Plain # see #3", "Plain"),
        ("C# and track #12", "C# and track #12"),
        ('"Crates" and more', '"Crates" and more'),
        ("'It's a crate'", "'It's a crate'"),
        ("[beta] Counts", "[beta] Counts"),
        ("`crate` *counts*", "`crate` *counts*"),
        ("*Counts* crates", "*Counts* crates"),
        ("\tno", "no"),
        ("1.10", "1.10"),
        ("数える 📦", "数える 📦"),
    ],
)
def test_descriptions_load_in_full(make, use, written, description):
    make("crates", f"---\nname: crates\ndescription: {written}\nallowed-tools: [a, b]\nextra:\n- 1\n---\nA\n---\nB")
    prompt, (body,) = use(load())
    assert offered(prompt) == {"crates": description} and "\nA\n---\nB\n" in body.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("newline", ["\r\n", "\r", "\r\r\n"])
def test_marks_and_line_ends_do_not_matter(make, use, encoding, newline):
    text = "\ufeff\n--- \nName: crates\ndescription: Use when: café\n---\t\nOne\nTwo\n"
    make("crates", text.replace("\n", newline).encode(encoding))
    prompt, (body,) = use(load())
    assert offered(prompt) == {"crates": "Use when: café"} and ">\nOne\nTwo\n<" in body.text


BROKEN = {
    "empty": ("", "no frontmatter"),
    "endless": ("---\nname: a\ndescription: b\n", "never ends"),
    "silent": ("---\nname: a\n---\n", "description"),
    "unclosed": ("---\nname: a\ndescription: [oops\n---\n", "Line 3"),
    "prose": ("---\njust words\n---\n", "Line 2"),
    "listed": ("---\ndescription: [a, b]\n---\n", "must be text"),
    "latin": (b"---\ndescription: caf\xe9\n---\n", "line 2, is not UTF-8"),
    "deep": ("---\ndescription: a\nx: " + "[" * 9000 + "\n---\n", "Line 3"),
    "wide": ("---\ndescription: " + "a" * 40_000 + "\n---\n", "32,000"),
    "long": ("---\ndescription: a\n---\n" + "a" * 200_001, "200,000"),
}


def test_each_unusable_skill_gets_a_warning_that_names_its_file(make, use, caplog, tmp_path):
    make("crates")
    expected = {make(name, text) / "SKILL.md": cause for name, (text, cause) in BROKEN.items()}
    outside = make("outside", under="elsewhere") / "SKILL.md"
    for name, replace, cause in [
        ("folder", os.mkdir, "regular file"),
        ("pipe", os.mkfifo, "regular file"),
        ("dangling", lambda file: file.symlink_to("gone"), "regular file"),
        ("linked", lambda file: file.symlink_to(outside), "leads out"),
    ]:
        (file := make(name) / "SKILL.md").unlink()
        replace(file)
        expected[file] = cause
    expected[tmp_path / "missing"] = "cannot be listed"
    prompt, _ = use(paths=["skills", "missing"])
    assert list(offered(prompt)) == ["crates"]
    warnings = dict(message.split(": ", 1) for message in caplog.messages)
    assert warnings.keys() == set(map(str, expected))
    for file, cause in expected.items():
        assert cause in warnings[str(file)]


def test_a_bad_or_missing_name_only_warns(make, use, caplog):
    make("a", "---\nname: My Skill\ndescription: A\n---\nFirst")
    make("b", "---\ndescription: B\n---\n")
    prompt, (body,) = use(load("My Skill"))
    assert offered(prompt) == {"My Skill": "A", "b": "B"} and "First" in body.text
    assert "is not valid" in caplog.text and "has no name" in caplog.text


def test_earlier_folders_win_and_links_and_groups_are_followed(make, use, tmp_path, caplog):
    make("crates", body="Mine")
    make("crates", under="more", body="Theirs")
    make("nested", under="more/group")
    (tmp_path / "skills/linked").symlink_to(make("linked", under="elsewhere"))
    (tmp_path / "skills/loop").symlink_to(tmp_path / "skills")
    prompt, (body,) = use(load(), paths=["skills", "more", "skills/crates"])
    assert list(offered(prompt)) == ["crates", "linked", "nested"] and "Mine" in body.text
    assert len(caplog.messages) == 1 and "more/crates/SKILL.md" in caplog.text


def test_shared_folders_are_read_only_when_asked_for(make, use, tmp_path, monkeypatch):
    make("crates", under="project/.agents/skills", body="Project")
    make("crates", under="user/.agents/skills", body="Home")
    make("mine", under="user/.agents/skills")
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    assert use(paths=[])[0] == ""
    prompt, (body,) = use(load(), paths=[], shared_folders=True)
    assert list(offered(prompt)) == ["crates", "mine"] and "Project" in body.text


def test_a_filtered_skill_is_neither_shown_nor_loadable(make, use):
    for name in ("crates", "crane", "cross", "other"):
        make(name)
    make("crew", "---\nname: crew\ndescription: A\ndisable-model-invocation: true\n---\n")
    options = {"include": ["cr*"], "exclude": ["*tes"], "where": lambda run, skill: skill.name != "cross"}
    prompt, refused = use(*map(load, ["crates", "cross", "other", "crew"]), read("SKILL.md"), **options)
    assert list(offered(prompt)) == ["crane"] and all(result.is_error for result in refused)


def test_a_custom_source_serves_each_tenant(use):
    async def source(run):
        return [Skill("crates", f"For {run.tenant}", "Stored.", {"a.md": f"File of {run.tenant}"})]

    for tenant in ("north", "south"):
        prompt, (body, file) = use(load(), read("a.md"), plugins=[plugin(skill_source=source)], paths=[], tenant=tenant)
        assert offered(prompt) == {"crates": f"For {tenant}"}
        assert "Stored." in body.text and file.text == f"File of {tenant}"


async def test_changes_arrive_once_as_messages_and_the_prefix_stays(make, tmp_path):
    make("crates")
    old = make("old")
    model = ScriptedModel([load(), "One", load("new"), "Two", "Three"])
    agent = Agent(model, plugins=[Skills(paths=[tmp_path / "skills"])])
    session = (await agent.run("Go")).session_id
    shutil.rmtree(old)
    make("new")
    make("crates", body="Edited.")
    await agent.run("Again", session_id=session)
    last = await agent.run("More", session_id=session)
    (news,) = [message.text for message in last.messages if message.role == "user" and message.author == "skills"]
    assert "- new: About new." in news and "no longer available: old" in news and "crates has changed" in news
    assert not results(last)[1].is_error
    assert all(
        (r.instructions, r.tools) == (model.requests[0].instructions, model.requests[0].tools) for r in model.requests
    )
    assert not await entries(agent, last, PrefixChanged)


async def test_editing_skills_during_a_pause_is_no_change_of_policy(make, tmp_path):
    @tool(needs_approval=True)
    def wait() -> str:
        return "ok"

    def agent(*script):
        return Agent(ScriptedModel(script), tools=[wait], plugins=["sqlite", Skills(paths=[tmp_path])])

    paused = await agent(call("wait")).run("Go")
    make("crates")
    done = await agent(load(), "Done").resume(paused.run_id, answers=approve(paused))
    assert "The body." in results(done)[1].text


async def test_loaded_and_new_skills_survive_compaction_as_the_model_saw_them(make, tmp_path):
    from seamline_compaction import Compaction

    async def redact(call_next):
        return ToolResult.of((await call_next()).text.replace("hunter2", "***"))

    def page(number: int) -> str:
        return f"page {number} " * 100

    make("crates", body="Count by dozens, with hunter2.")
    pages = [[f"Reading {n}. " * 60, call("page", number=n)] for n in range(30)]
    model = ScriptedModel(["Hi", load(), *pages, "Done"], info=ModelInfo(context_window=4000))
    plugins = [Skills(paths=[tmp_path]), plugin(wrap_tool_call=redact), Compaction(summarise=False)]
    agent = Agent(model, tools=[page], plugins=plugins)
    session = (await agent.run("Hi")).session_id
    make("late", body="Never loaded.")
    await agent.run("Go", session_id=session)
    assert "load_skill" not in [result.name for result in results(model.requests[-1])]
    view = "".join(texts(model.requests[-1]))
    assert view.count("Count by dozens, with ***.") == 1 and "- late: About late." in view
    assert "Never loaded." not in view


def test_skills_in_a_hidden_collection_are_found_and_any_passed_over_are_named(make, use, tmp_path, caplog):
    make("crates", under=tmp_path / "skills" / ".curated")
    make("old", under=tmp_path / "skills" / ".attic")
    make("deep", under=tmp_path / "skills/a/b/c/d")
    prompt, (body,) = use(load())
    assert list(offered(prompt)) == ["crates"] and "The body." in body.text
    assert ".attic: Skipped, since it is hidden" in caplog.text and "more than 4 folders down" in caplog.text


async def test_a_skill_that_is_only_for_the_user_works_once_they_send_it(make, tmp_path, caplog):
    head = "---\nname: crates\ndescription: A\ndisable-model-invocation: true\n---\nBy dozens."
    make("crates", head, files={"sizes.pdf": pdf_bytes("Twelve.")})
    model = ScriptedModel(lambda request: request.messages[-1].text if results(request) else read("sizes.pdf"))
    skills = Skills(paths=["skills"])
    agent = Agent(model, plugins=[skills, "attachments"], folder=tmp_path)
    assert "There is no skill" in (await agent.run("Go")).output and "crates" not in model.requests[0].instructions

    sent = []

    async def send(prompt):
        sent.append(await agent.run(prompt))

    chat = SimpleNamespace(agent=agent, tenant="", owner="", send=send)
    await skills.chat_commands()["skill NAME [TASK]"](chat, "crates Count.")
    assert "By dozens." in sent[0].messages[0].text and "Twelve." in sent[0].output and not caplog.text
