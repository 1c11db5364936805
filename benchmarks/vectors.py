"""Given vectors: perdure beside embedded Chroma, on the same records, queries and batches.

Each engine loads in one process, then answers and takes single writes in another. The workers read the data
a batch at a time and the exact answers are worked out here, so a worker's memory is its engine's.
"""

import argparse
import itertools
import json
import statistics
import sys
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import data, harness
from benchmarks.harness import duration, megabytes, spread, timed

BATCH = 5000  # Chroma takes at most 5,461.
LIMIT = 10
WRITES = 200
FILTERED_QUERIES = 100
NOISE = 0.025  # Leaves a perturbed copy at a cosine of about 0.9 to its original.


class Batch(NamedTuple):
    ids: list[str]
    texts: list[str]
    metadata: list[dict[str, Any]]
    vectors: np.ndarray


class Search(NamedTuple):
    """A kind of query. From the query's number come its filter and the same test over metadata columns."""

    queries: int
    where: Callable[[int], dict[str, Any] | None]
    passes: Callable[[int, dict[str, np.ndarray]], Any]


SEARCHES = {
    "nearest 10": Search(data.QUERIES, lambda n: None, lambda n, columns: slice(None)),
    "10% filter (one of 10 values)": Search(
        FILTERED_QUERIES,
        lambda n: {"topic": f"topic-{n % 10}"},
        lambda n, columns: columns["topic"] == f"topic-{n % 10}",
    ),
    "10% filter (a range, never repeated)": Search(
        FILTERED_QUERIES,
        lambda n: {"$and": [{"day": {"$gte": n * 30}}, {"day": {"$lt": n * 30 + 365}}]},
        lambda n, columns: (columns["day"] >= n * 30) & (columns["day"] < n * 30 + 365),
    ),
    "0.1% filter (never repeated)": Search(
        FILTERED_QUERIES, lambda n: {"author": n}, lambda n, columns: columns["author"] == n
    ),
    "90% filter (all but one of 10 values)": Search(
        FILTERED_QUERIES,
        lambda n: {"topic": {"$ne": f"topic-{n % 10}"}},
        lambda n, columns: columns["topic"] != f"topic-{n % 10}",
    ),
}


class Perdure:
    def __init__(self, folder: Path) -> None:
        import perdure

        self.record = perdure.Record
        self.store = perdure.open(folder)

    def add(self, batch: Batch) -> None:
        # `put` creates the collection, with cosine distance.
        self.store.put(
            [
                self.record(id=id, text=text, metadata=metadata, vector=vector, collection="bench")
                for id, text, metadata, vector in zip(*batch, strict=True)
            ]
        )

    def nearest(self, vector: np.ndarray, where: dict[str, Any] | None) -> list[str]:
        return [hit.id for hit in self.store.nearest(vector, limit=LIMIT, collection="bench", where=where)]

    def count(self) -> int:
        return self.store.count(collection="bench")

    def close(self) -> None:
        self.store.close()


class Chroma:
    def __init__(self, folder: Path) -> None:
        import chromadb

        self.client = chromadb.PersistentClient(folder, chromadb.Settings(anonymized_telemetry=False))
        self.collection = self.client.get_or_create_collection(
            "bench", configuration={"hnsw": {"space": "cosine"}}, embedding_function=None
        )

    def add(self, batch: Batch) -> None:
        self.collection.add(batch.ids, batch.vectors, metadatas=batch.metadata, documents=batch.texts)

    def nearest(self, vector: np.ndarray, where: dict[str, Any] | None) -> list[str]:
        # Like a perdure hit, each result comes with its text, metadata and distance.
        return self.collection.query([vector], n_results=LIMIT, where=where)["ids"][0]

    def count(self) -> int:
        return self.collection.count()

    def close(self) -> None:
        self.client.close()


ENGINES = {"perdure": Perdure, "chromadb": Chroma}


def batches(size: int) -> Iterator[Batch]:
    """The same records at every call. Past the real vectors come perturbed copies of them."""
    random = np.random.default_rng(0)
    with data.TEXTS.open(encoding="utf-8") as lines:
        for start in range(0, size, BATCH):
            count, offset = min(BATCH, size - start), start % data.RECORDS
            if offset == 0:
                lines.seek(0)
            texts = [line.rstrip() for line in itertools.islice(lines, count)]
            vectors = np.array(np.load(data.VECTORS, mmap_mode="r")[offset : offset + count])
            if start >= data.RECORDS:
                vectors += NOISE * random.standard_normal(vectors.shape, np.float32)
                vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            metadata = [
                {"topic": f"topic-{topic}", "author": author, "day": day}
                for topic, author, day in random.integers([10, 1000, 3650], size=(count, 3)).tolist()
            ]
            yield Batch([str(n) for n in range(start, start + count)], texts, metadata, vectors)


def exact_answers(size: int) -> dict[str, list[set[str]]]:
    queries = np.load(data.QUERY_VECTORS)
    best = {name: [[] for _ in range(search.queries)] for name, search in SEARCHES.items()}
    for batch in batches(size):
        scores, ids = queries @ batch.vectors.T, np.array(batch.ids)
        columns = {key: np.array([fields[key] for fields in batch.metadata]) for key in batch.metadata[0]}
        for name, search in SEARCHES.items():
            for n, kept in enumerate(best[name]):
                passes = search.passes(n, columns)
                top = np.argsort(-scores[n, passes])[:LIMIT]
                kept += zip(scores[n, passes][top], ids[passes][top], strict=True)
                kept[:] = sorted(kept)[-LIMIT:]
    return {name: [{str(id) for _, id in kept} for kept in answers] for name, answers in best.items()}


def load(engine: Perdure | Chroma, size: int) -> dict[str, Any]:
    seconds = sum(timed(engine.add, batch)[0] for batch in batches(size))
    return {"bulk load": seconds + timed(engine.close)[0]}  # Work put off until closing counts.


def serve(engine: Perdure | Chroma, size: int) -> dict[str, Any]:
    queries = np.load(data.QUERY_VECTORS)
    figures: dict[str, Any] = {"first query": timed(engine.nearest, -queries[0], None)[0]}
    for name, search in SEARCHES.items():
        figures[name] = [timed(engine.nearest, queries[n], search.where(n)) for n in range(search.queries)]
    _, texts, metadata, _ = next(batches(WRITES))
    singles = [Batch([f"new-{n}"], [texts[n]], [metadata[n]], queries[n : n + 1]) for n in range(WRITES)]
    figures["writes"] = [timed(engine.add, single)[0] for single in singles]
    if engine.count() != size + WRITES:
        raise SystemExit(f"The store holds {engine.count()} of {size + WRITES} records.")
    engine.close()
    return figures


PHASES = {"load": load, "serve": serve}


def measure(engine: str, size: int, truth: dict[str, list[set[str]]]) -> dict[str, tuple[float, str]]:
    """Each row's figure, and how it is shown."""
    with harness.scratch() as folder:
        worker = [sys.executable, "-m", "benchmarks.vectors", f"--size={size}", f"--only={engine}"]
        harness.progress(f"{engine}: loading")
        loading = harness.run(*worker, "--worker", "load", folder)
        disk = harness.disk_bytes(folder)
        harness.progress(f"{engine}: querying")
        serving = harness.run(*worker, "--worker", "serve", folder)
    figures = json.loads(loading.output) | json.loads(serving.output)
    rows = {
        "bulk load": (figures["bulk load"], duration(figures["bulk load"])),
        "one durable write": (statistics.median(figures["writes"]), spread(figures["writes"])),
        "first query in a new process": (figures["first query"], duration(figures["first query"])),
    }
    for name, expected in truth.items():
        seconds, answers = zip(*figures[name], strict=True)
        found = sum(len(right & set(answer)) for right, answer in zip(expected, answers, strict=True))
        recall = found / sum(map(len, expected))
        rows[name] = (statistics.median(seconds), f"{spread(seconds)}, recall {recall:.4f}")
    sizes = {
        "peak memory, loading": loading.peak_bytes,
        "peak memory, querying": serving.peak_bytes,
        "disk": disk,
    }
    return rows | {name: (size_bytes, megabytes(size_bytes)) for name, size_bytes in sizes.items()}


def compare(engines: list[str], size: int) -> None:
    data.ensure_vectors()
    truth = exact_answers(size)
    results = [measure(engine, size, truth) for engine in engines]
    header = ["", *(f"{engine} {version(engine)}" for engine in engines)]
    rows = [[name, *(result[name][1] for result in results)] for name in results[0]]
    if len(results) == 2:
        ours, theirs = results
        header.append("Chroma ÷ perdure")
        rows = [[*row, f"{theirs[row[0]][0] / ours[row[0]][0]:.1f}×"] for row in rows]
    kind = "real MiniLM vectors"
    if size > data.RECORDS:
        kind = f"vectors ({data.RECORDS:,} real MiniLM ones, the rest perturbed copies of them)"
    caption = (
        f"{size:,} {kind} with text and three metadata fields, cosine, in batches of {BATCH:,}. Medians of "
        f"{WRITES} writes, {data.QUERIES} held-out queries and {FILTERED_QUERIES} for each filter; "
        "recall@10 against an exact scan."
    )
    harness.print_table(caption, header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=data.RECORDS, help="past the default, perdure runs alone")
    parser.add_argument("--only", choices=ENGINES)
    parser.add_argument("--worker", nargs=2, metavar=("load|serve", "FOLDER"), help="one phase, to profile")
    options = parser.parse_args()
    if options.worker:
        phase, folder = options.worker
        print(json.dumps(PHASES[phase](ENGINES[options.only or "perdure"](Path(folder)), options.size)))
    elif options.only or options.size > data.RECORDS:
        compare([options.only or "perdure"], options.size)
    else:
        compare(list(ENGINES), options.size)


if __name__ == "__main__":
    main()
