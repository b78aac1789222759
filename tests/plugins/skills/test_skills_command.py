import subprocess
import zipfile

import pytest

from seamline import home
from support.forked import kernel


@pytest.fixture
def skills(tmp_path):
    def skills(*arguments, status=0):
        done = kernel("skills", *arguments, "--json", cwd=tmp_path)
        assert done.returncode == status, done.stderr
        return done.json

    return skills


def test_a_new_skill_passes_the_check_and_is_listed(skills, tmp_path):
    description = 'Use when: "counting" #1 {crates} 📦'
    skills("new", "crates", "-d", description)
    assert "exists" in skills("new", "crates", status=2)["error"]
    assert "not valid" in skills("new", "../up", status=2)["error"]
    (file := tmp_path / "a.toml").write_text('model = "openai:x"\n[plugins.skills]\npaths = ["skills"]\n')
    assert kernel("skills", "check", "-f", file).returncode == 0
    listed = kernel("skills", "list", "-f", file, "--json", cwd="/").json
    assert [(s["name"], s["description"]) for s in listed["skills"]] == [("crates", description)]


def test_check_reports_what_loading_tolerates(make, tmp_path):
    make("colon", "---\nname: colon\ndescription: Use when: x\n---\n")
    make("long", f"---\nname: long\ndescription: {'x' * 1025}\nmetadata: [a]\nallowed-tools: [a]\n---\n")
    make("none", "")
    make("valid", "---\nname: valid\ndescription: x\nmetadata:\n  version: 1.0\nextra: 1\n---\n")
    done = kernel("skills", "check", tmp_path, "--json")
    assert done.returncode == 1
    found = [(row["loads"], len(row["problems"])) for row in done.json["skills"]]
    assert found == [(True, 1), (True, 3), (False, 1), (True, 0)]


def test_list_prints_control_characters_as_text(make):
    make("crates", '---\nname: crates\ndescription: "Wipe \\e[2J"\n---\n', under=home() / "skills")
    assert "Wipe \\x1b[2J" in kernel("skills", "list", "-p", "skills").stdout


def test_add_copies_only_the_skills_own_files_and_loses_nothing(make, skills, tmp_path):
    folder = make("crates", files={"scripts/go.sh": "echo", ".env": "KEY"})
    (folder / "scripts/go.sh").chmod(0o755)
    (folder / "leak").symlink_to(make("other") / "SKILL.md")
    skills("add", "skills", "--skill", "crates")
    target = home() / "skills/crates"
    assert sorted(p.name for p in target.parent.rglob("*")) == ["SKILL.md", "crates", "go.sh", "scripts"]
    assert (target / "scripts/go.sh").stat().st_mode & 0o100
    (target / "notes.md").write_text("Mine")
    assert "--force" in skills("add", "skills", status=2)["error"]
    assert not (home() / "skills/other").exists()
    (added,) = skills("add", folder / "SKILL.md", "--force")["added"]
    assert (tmp_path / added["replaced"] / "notes.md").read_text() == "Mine" and not (target / "notes.md").exists()


def test_add_takes_archives_and_refuses_paths_that_lead_out(skills, tmp_path):
    def pack(files):
        with zipfile.ZipFile(tmp_path / "a.skill", "w") as archive:
            for name, text in files.items():
                archive.writestr(name, text)
        return "a.skill"

    head = "---\nname: {}\ndescription: A\n---\n".format
    skills("add", pack({"x\\SKILL.md": head("crates"), "x\\a\\b.md": "B"}), "--to", "to")
    assert (tmp_path / "to/crates/a/b.md").read_text() == "B"
    assert "leads out" in skills("add", pack({"SKILL.md": head("a"), "../b": ""}), status=2)["error"]
    assert "not valid" in skills("add", pack({"SKILL.md": head("../a")}), status=2)["error"]
    (tmp_path / "a.skill").write_text("no archive")
    assert "Cannot unpack" in skills("add", "a.skill", status=2)["error"]
    assert "There is no" in skills("add", "missing", status=2)["error"]
    assert not home().exists()


def test_add_clones_a_repository_without_following_its_links(make, skills, tmp_path):
    make("crates", under="repo/.agents/skills")
    (tmp_path / "repo/private").symlink_to(make("private", under="elsewhere"))
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@example.com commit -qm a"):
        subprocess.run(["git", *command.split()], cwd=tmp_path / "repo", check=True)
    assert [skill["name"] for skill in skills("add", (tmp_path / "repo").as_uri())["added"]] == ["crates"]
    assert "could not clone" in skills("add", (tmp_path / "missing").as_uri(), status=2)["error"]
