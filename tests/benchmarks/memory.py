"""Times keyword recall over 100,000 memories against bare FTS5. Run by hand: `python tests/benchmarks/memory.py`.

A memory is 20 words, drawn by Zipf's law from 50,000. A query is some words of one memory, so it has common and rare
ones as people's do. The bare side is a plain FTS5 table of the same texts on an open connection, asked for the same
eight rows by bm25. Ours is `Memories.recall`, with ten notes beside the archive. The sides take turns. The target is
for the total time of the mixed queries; words that only a few memories have show the fixed cost of a recall.
"""

import random
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from itertools import accumulate
from pathlib import Path

import anyio

from seamline import Agent
from seamline_memory import Memories, Memory

MEMORIES, WORDS, QUERIES, TARGET = 100_000, 50_000, 100, 2.0


async def compare(name, queries, memories, db):
    ours, bare = [], []
    for words in queries:
        began = time.perf_counter()
        found = await memories.recall(" ".join(words))
        middle = time.perf_counter()
        expression = " OR ".join(f'"{word}"' for word in words)
        rows = db.execute("SELECT text FROM bare WHERE bare MATCH ? ORDER BY rank LIMIT 8", [expression]).fetchall()
        bare.append(time.perf_counter() - middle)
        ours.append(middle - began)
        assert len(found) == len(rows) and all(set(words) & set(item.text.split()) for item in found)
    mine, theirs, ratio = statistics.median(ours) * 1000, statistics.median(bare) * 1000, sum(ours) / sum(bare)
    print(f"{name:14} median: recall {mine:6.2f} ms, bare {theirs:6.2f} ms   total: {ratio:.2f}x")
    return ratio


async def main():
    dice, words = random.Random(1), [f"w{n}" for n in range(WORDS)]
    weights = list(accumulate(1 / rank for rank in range(1, WORDS + 1)))
    texts = [" ".join(dice.choices(words, cum_weights=weights, k=20)) for _ in range(MEMORIES)]
    with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(Path(folder, "bare.db"))) as db:
        with db:
            db.execute("CREATE VIRTUAL TABLE bare USING fts5 (text, tokenize='porter unicode61')")
            db.executemany("INSERT INTO bare VALUES (?)", [[text] for text in texts])
        async with Memories.open(Agent(plugins=[Memory(folder=folder)])) as memories:
            await memories.archive(texts)
            for number in range(10):
                await memories.remember(f"This is note number {number}")
            ratios = []
            for size in (1, 3):
                queries = [dice.sample(sorted(set(text.split())), size) for text in dice.sample(texts, QUERIES)]
                ratios.append(await compare(f"{size} mixed", queries, memories, db))
            await compare("1 rare", [[word] for word in words[-QUERIES:]], memories, db)
    return max(ratios) > TARGET


if __name__ == "__main__":
    sys.exit(anyio.run(main))
