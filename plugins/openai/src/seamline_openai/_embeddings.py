"""Texts as vectors."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from seamline import ConfigError, Embeddings, Usage
from seamline_http import BadReply, ErrorReply, Service, as_object, dump_json, load_json
from seamline_openai._shapes import count

BATCH_TEXTS, BATCH_BYTES = 96, 250_000


async def embed(service: Service, name: str, texts: Sequence[str], dimensions: int | None) -> Embeddings:
    if isinstance(texts, str) or not all(isinstance(text, str) and text.strip() for text in texts):
        raise ConfigError("Give a list of texts to embed, with none of them blank.")
    fields = {"model": name, "encoding_format": "float"} | ({} if dimensions is None else {"dimensions": dimensions})
    vectors: list[list[float]] = []
    usage = Usage()
    for batch in _batches(texts):
        part = await service.post("embeddings", dump_json({**fields, "input": batch}), _Decoder(len(batch)))
        vectors += part.vectors
        usage += part.usage
    return Embeddings(vectors, usage)


def _batches(texts: Sequence[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for text in texts:
        length = len(text.encode(errors="replace"))
        if batch and (len(batch) == BATCH_TEXTS or size + length > BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += length
    if batch:
        yield batch


class _Decoder:
    def __init__(self, expected: int) -> None:
        self._expected = expected
        self._chunks: list[bytes] = []

    def feed(self, chunk: bytes) -> bool:
        self._chunks.append(chunk)
        return False

    def finish(self) -> Embeddings:
        reply = as_object(load_json(b"".join(self._chunks)))
        if reply.get("error"):
            raise ErrorReply(reply)
        rows = [as_object(row) for row in data] if isinstance(data := reply.get("data"), list) else []
        # Gemini leaves out an index of zero.
        placed = {i if type(i := row.get("index")) is int else at: row.get("embedding") for at, row in enumerate(rows)}
        vectors: list[Any] = [placed.get(index) for index in range(self._expected)]
        if len(rows) != self._expected or not all(map(_is_vector, vectors)) or len(set(map(len, vectors))) > 1:
            raise BadReply(f"something other than {self._expected} vectors of one length")
        usage = as_object(reply.get("usage"))
        return Embeddings(vectors, Usage(count(usage, "prompt_tokens") or count(usage, "total_tokens"), requests=1))


def _is_vector(value: Any) -> bool:
    try:
        return isinstance(value, list) and bool(value) and all(map(math.isfinite, value))
    except (TypeError, OverflowError):
        return False
