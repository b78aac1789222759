"""MkDocs hooks that make the manual out of the repository.

Every link is written for a reader of the repository's files. Here it is pointed at the page that shows its target, and
a target with no page, such as a test, gets one under source/.
"""

import logging
import posixpath
import re
from pathlib import Path

import api
import packages
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from packages import ROOT

DOCS = ROOT / "docs"
IMAGES = {".png", ".jpg", ".gif", ".svg"}
CODE_OR_LINK = re.compile(r"^ *(`{3,}).*?^ *\1|(`+)[^`]+\2|\]\((?P<path>[^):#\s]+)(?P<anchor>#[^)\s]*)?\)", re.S | re.M)
log = logging.getLogger("mkdocs.manual")


def on_config(config: MkDocsConfig) -> None:
    tabs = {title: pages for tab in config.nav for title, pages in tab.items()}
    for title, group in (("Standard", "plugins"), ("Contrib", "contrib")):
        tabs["Plugins"].append({title: [{p.name: f"packages/{p.name}.md"} for p in packages.packages(group)]})
    tabs["API"] += [{name: f"api/{name}.md"} for name in api.modules()]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    places = {DOCS / file.src_uri: file.src_uri for file in files if file.src_dir == config.docs_dir}
    pending = [DOCS / file.src_uri for file in files.documentation_pages()]
    adopted = {package.readme: f"packages/{package.name}.md" for package in packages.everything()}
    adopted[ROOT / "CONTRIBUTING.md"] = "contributing.md"
    adopted[ROOT / "CHANGELOG.md"] = "changelog.md"
    places |= adopted
    pending += adopted
    for name in api.modules():
        places[DOCS / f"api/{name}.md"] = f"api/{name}.md"
        files.append(File.generated(config, f"api/{name}.md", content=api.page(name)))

    def place(target: Path) -> str | None:
        if target.is_dir() and (target / "README.md").exists():
            target /= "README.md"
        if target not in places and target.exists() and target.is_relative_to(ROOT):
            places[target] = f"source/{target.relative_to(ROOT).as_posix().replace('/.', '/').lstrip('.')}"
            if target.suffix in IMAGES:
                files.append(File.generated(config, places[target], abs_src_path=str(target)))
            else:
                places[target] += ".md"
                pending.append(target)
        return places.get(target)

    def relink(found: re.Match[str]) -> str:
        if not found["path"]:
            return found[0]
        if not (there := place(((source if source.is_dir() else source.parent) / found["path"]).resolve())):
            log.warning("%s links to %s, which does not exist.", source.relative_to(ROOT), found["path"])
            return found[0]
        return f"]({posixpath.relpath(there, posixpath.dirname(places[source]) or '.')}{found['anchor'] or ''})"

    for source in pending:  # which grows
        text = CODE_OR_LINK.sub(relink, _markdown(source))
        if places[source].startswith("source/"):
            text = "---\nsearch: {exclude: true}\n---\n" + text
        if existing := files.get_file_from_path(places[source]):
            existing.content_string = text
        else:
            files.append(File.generated(config, places[source], content=text))
    return files


def _markdown(source: Path) -> str:
    title = f"# `{source.relative_to(ROOT).as_posix()}`\n\n"
    if source.is_dir():
        names = sorted(path.name for path in source.iterdir() if not path.name.startswith((".", "__pycache__")))
        return title + "\n".join(f"- [`{name}`]({name})" for name in names)
    text = source.read_text("utf-8", errors="replace")
    if source.suffix != ".md":
        return f"{title}``````{source.suffix[1:] or 'text'}\n{text.rstrip()}\n``````\n"
    # GitHub ends a table or a paragraph at a comment, and Python-Markdown only at an empty line.
    text = re.sub(
        r"(?ms)^(`{3,}).*?^\1|^<!--[^\n]*-->$", lambda found: found[0] if found[1] else f"\n{found[0]}\n", text
    )
    # In a table, GitHub wants a bar in code to be escaped, and Python-Markdown would show the backslash.
    return re.sub(
        r"^\|.*", lambda row: re.sub(r"`[^`]+`", lambda c: c[0].replace("\\|", "|"), row[0]), text, flags=re.M
    )
