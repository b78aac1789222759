from seamline import Plugin, hookimpl


def fits(item, only):
    for field in ("id", "kind", "source", "pinned", "superseded_by"):
        if getattr(only, field) not in (None, getattr(item, field)):
            return False
    is_current = not item.expired and item.superseded_by is None
    return only.tag in (None, *item.tags) and (is_current or only.history)


class IndexInMemory:
    """It lacks the three methods for vectors, so it works only without an `embedder`."""

    def __init__(self):
        self.items = {}  # by place, which includes the tenant, and id

    def put(self, place, items):
        self.items.update({(place, item.id): item for item in items})

    def erase(self, places, ids):
        for key in [(place, item_id) for place in places for item_id in ids]:
            self.items.pop(key, None)

    def select(self, places, only, limit=None):
        found = [item for (place, _), item in self.items.copy().items() if place in places and fits(item, only)]
        return found[::-1][:limit]

    def search(self, places, query, only, limit):
        return [item for item in self.select(places, only) if query.lower() in item.text.lower()][:limit]


class PassingIndex(Plugin):
    """Keep the memories only while the agent is open, in place of SQLite."""

    require = ("memory",)

    @hookimpl
    async def lifespan(self, call_next):
        await call_next(IndexInMemory())

    @hookimpl
    def memory_index(self, agent):
        return agent.resource(self)
