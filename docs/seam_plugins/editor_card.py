from seamline import Plugin, hookimpl


class ChangelogCard(Plugin):
    """Tell editors which file the tool `read_changelog` reads."""

    @hookimpl(optional=True)
    def editor_card(self, agent, call):
        if call.name == "read_changelog":
            return {"kind": "read", "path": str(agent.folder / "CHANGELOG.md")}
        return None
