from seamline import Plugin, hookimpl


class RecordEmbeddings(Plugin):
    """Note in the journal how many texts each request embeds."""

    @hookimpl(optional=True)
    async def wrap_embedding(self, run, model, call_next):
        embeddings = await call_next()
        run.record("embedded", {"model": model, "texts": len(embeddings.vectors)})
        return embeddings
