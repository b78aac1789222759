"""A plugin that fills another plugin's seam."""

from http import HTTPStatus

from seamline import Plugin, hookimpl

STATUSES = {str(status.value): status for status in HTTPStatus}


class HttpTerms(Plugin):
    """Define HTTP status codes for the glossary."""

    require = ("glossary",)  # enabled with this plugin, so its seam is always there

    explain: bool = True
    """Add an explanation to the name of a status."""

    @hookimpl
    def define_term(self, term: str) -> str | None:
        if (status := STATUSES.get(term.removeprefix("http").strip())) is None:
            return None
        name = f"HTTP {status.value}: {status.phrase}."
        return f"{name} {status.description}." if self.explain and status.description else name
