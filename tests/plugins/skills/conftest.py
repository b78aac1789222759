import pytest


@pytest.fixture
def make(tmp_path):
    """Write a skill under tmp_path, and give its folder."""

    def make(name, text=None, *, under="skills", body="The body.", files=()):
        text = f"---\nname: {name}\ndescription: About {name}.\n---\n{body}\n" if text is None else text
        folder = tmp_path / under / name
        for path, content in {"SKILL.md": text, **dict(files)}.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder

    return make
