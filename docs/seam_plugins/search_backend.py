from seamline import Plugin, hookimpl
from seamline_search import Backend, SearchResult

PAGES = [SearchResult("Green tea", "https://tea.example/green", "Steep for two minutes.")]


class Shelf(Backend):
    async def search(self, run, query, limit):
        return [page for page in PAGES if query.lower() in page.title.lower()][:limit]


class Library(Plugin):
    """Answer searches from a list of pages."""

    require = ("search",)

    @hookimpl
    def search_backend(self):
        return Shelf()
