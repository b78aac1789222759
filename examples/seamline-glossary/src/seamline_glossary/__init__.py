"""A plugin that declares a seam of its own."""

from typing import Any, Protocol

from seamline import Plugin, Run, Tool, ToolError, hookimpl, hookspec, tool


class GlossarySeams(Protocol):
    @hookspec("collect")
    def define_term(self, run: Run, term: str) -> str | None:
        """Give the meaning of a term, or None.

        Runs for each call of the tool `define`, in plugin order, and perhaps again after a crash, so it should have no
        effects. `term` is stripped and case-folded. The model gets every meaning. If a hook raises, the call fails.
        """


class Glossary(Plugin):
    """Let the model look up terms, which other plugins may define."""

    seams = GlossarySeams

    terms: dict[str, str] = {}
    """Meanings, by term."""

    @hookimpl
    def define_term(self, term: str) -> str | None:
        return next((meaning for known, meaning in self.terms.items() if known.casefold() == term), None)

    @hookimpl
    def tools(self) -> list[Tool[..., Any]]:
        return [define]


@tool(effects=("read",), replay="idempotent")
async def define(run: Run, term: str) -> str:
    """Look up a term in the glossary."""
    meanings = await run.seams.define_term(term=term.strip().casefold())
    if not meanings:
        raise ToolError(f"The glossary has no {term!r}. Try another spelling, or say that it is not defined.")
    return "\n".join(meanings)
