"""A large team's store, on a PostgreSQL server that this script starts.

`words` and `memories` time this checkout beside an earlier one, on the same rows. `vectors` and `shapes`
compare `Store.nearest` with an exact search.
"""

import argparse
import contextlib
import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import perdure
from benchmarks import data, harness, vector_shapes, vectors
from benchmarks.harness import duration, spread, timed
from tests.support.postgres import Postgres

SIZES = {"words": 1_000_000, "memories": 200_000, "vectors": 3_000_000, "shapes": 20_000}
QUERIES, ROUNDS = 100, 2
SEARCHES = vectors.SEARCHES | {
    f"{authors / 10:g}% filter": vectors.Search(
        QUERIES,
        lambda n, authors=authors: {"author": {"$lt": authors}},
        lambda n, columns, authors=authors: columns["author"] < authors,
    )
    for authors in (10, 50)
}


def _create_database(server: Postgres, name: str) -> str:
    if not server.sql(f"SELECT 1 FROM pg_database WHERE datname = '{name}'"):
        server.sql(f"CREATE DATABASE {name} OWNER team")
        server.sql("CREATE EXTENSION vector", name)
    return server.url(name)


def _read_texts() -> list[str]:
    return data.TEXTS.read_text(encoding="utf-8").splitlines()


def load(part: str, url: str, size: int) -> None:
    """Goes on where an earlier run stopped."""
    texts = _read_texts()

    def make(n: int) -> perdure.Record:
        if part == "words":
            return perdure.Record(str(n), texts[n % len(texts)], "bench")
        type = ("fact", "decision", "preference", "fact")[n % 4]
        golden = n % 10_000 == 0
        return perdure.Record(str(n), texts[n % len(texts)], kind="memory", type=type, golden=golden)

    with perdure.open(url) as store:
        for start in range(store.count(), size, vectors.BATCH):
            store.put(map(make, range(start, min(size, start + vectors.BATCH))))


def ask(part: str, url: str, _: int) -> None:
    """Print the time and the entries of each answer. Texts repeat, and any copy of one will do."""
    with perdure.open(url) as store, tempfile.TemporaryDirectory() as folder:

        def answer(text: str) -> list[str]:
            if part == "words":
                return [hit.text or "" for hit in store.search(text, mode="keyword")]
            rules, decisions, _ = store.recall.orient(folder)
            return [one.id for one in rules + decisions]

        answer("warm up")
        texts = _read_texts()[: QUERIES if part == "words" else QUERIES // 10]
        print(json.dumps([timed(answer, text) for text in texts]))


def _run_step(step: str, part: str, url: str, size: int, checkout: Path) -> tuple[float, str]:
    """With that checkout's perdure. Return the processor time of client and server, and the output."""

    def count_seconds() -> float:
        return sum(sum(one.cpu_times()[:4]) for one in (psutil.Process(), *psutil.Process().children()))

    code = f"from benchmarks.postgres_scale import {step}; {step}({part!r}, {url!r}, {size})"
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    start = count_seconds()
    output = subprocess.check_output(
        [sys.executable, "-c", code], cwd=harness.ROOT, env=environment, text=True
    )
    time.sleep(0.2)  # The server counts a connection's time when its process has ended.
    return count_seconds() - start, output


def compare(server: Postgres, part: str, size: int, before: Path) -> None:
    old = _create_database(server, f"{part}_before")
    _run_step("load", part, old, size, before)
    server.sql("TRUNCATE perdure.backlog", old)  # As if every passage had been embedded.
    server.sql("VACUUM ANALYZE", old)
    server.sql(f"DROP DATABASE IF EXISTS {part}")
    server.sql(f"CREATE DATABASE {part} OWNER team TEMPLATE {part}_before STRATEGY file_copy")
    upgrade = timed(lambda: perdure.open(server.url(part)).close())[0]
    sides = ((old, before), (server.url(part), harness.ROOT))
    # The first round warms the server's cache. The sides alternate, so that noise affects both.
    rounds = [[_run_step("ask", part, url, size, source) for url, source in sides] for _ in range(1 + ROUNDS)]
    runs = list(zip(*rounds[1:], strict=True))
    answers = [[one for _, output in side for one in json.loads(output)] for side in runs]
    seconds = [[took for took, _ in side] for side in answers]
    medians = list(map(statistics.median, seconds))
    processor = [sum(took for took, _ in side) / ROUNDS for side in runs]
    pairs = [(one[1], other[1]) for one, other in zip(*answers, strict=True)][: len(answers[0]) // ROUNDS]
    shared = statistics.fmean(
        (Counter(one) & Counter(other)).total() / len(one) for one, other in pairs if one
    )
    harness.print_table(
        f"{size:,} records, upgraded in {duration(upgrade)}. {sum(one == other for one, other in pairs)} of "
        f"{len(pairs)} lists are the same, and {shared:.1%} of their entries.",
        ["", "before", "now", "now ÷ before"],
        [
            [
                "search by word" if part == "words" else "a session's rules and decisions",
                *map(spread, seconds),
                f"{medians[1] / medians[0]:.2f}×",
            ],
            [
                "processor time of a whole run",
                *map(duration, processor),
                f"{processor[1] / processor[0]:.2f}×",
            ],
        ],
    )


def measure_vectors(server: Postgres, size: int) -> None:
    with perdure.open(_create_database(server, "vectors")) as store:
        loaded = store.count()
        for batch in itertools.islice(vectors.batches(size * (loaded < size)), loaded // vectors.BATCH, None):
            store.put(
                perdure.Record(id, None, "bench", metadata=metadata, vector=vector)
                for id, _, metadata, vector in zip(*batch, strict=True)
            )
        harness.progress(f"Indexed in {duration(timed(store.compact)[0])}")
        truth, queries, rows = _find_exact(server.folder, size), np.load(data.QUERY_VECTORS), []
        for name, search in SEARCHES.items():
            results = []
            for n in range(search.queries):
                nearest = functools.partial(store.nearest, where=search.where(n))
                took, hits = timed(nearest, queries[n], vectors.LIMIT, "bench")
                results.append((took, [hit.id for hit in hits]))
            recall = vectors.recall(results, list(map(set, truth[name])))
            rows.append([name, f"{recall:.3f}", spread([took for took, _ in results])])
            harness.progress(" | ".join(rows[-1]))
    harness.print_table(f"{size:,} vectors as in benchmarks.vectors.", ["", "recall@10", "time"], rows)


def _find_exact(folder: Path, size: int) -> Any:
    path = folder / f"exact-{size}.json"
    if not path.exists():
        vectors.SEARCHES.update(SEARCHES)
        path.write_text(json.dumps(vectors.exact_answers(size), default=list))
    return json.loads(path.read_text())


def measure_shapes(server: Postgres, size: int) -> None:
    rows = []
    for name, shape in vector_shapes.shapes(QUERIES + size).items():
        cells = [
            _measure_shape(server, one, shape[QUERIES:], shape[:QUERIES]) for one in vector_shapes.DISTANCES
        ]
        rows.append([name, *cells])
        harness.progress(" | ".join(rows[-1]))
    harness.print_table(f"Recall@10 and time among {size:,} vectors.", ["", *vector_shapes.DISTANCES], rows)


def _measure_shape(server: Postgres, distance: Any, stored: np.ndarray, queries: np.ndarray) -> str:
    """Among equally near vectors, any will do."""
    with server.database() as url, perdure.open(url) as store:
        store.create_collection("c", distance=distance)
        store.put(perdure.Record(str(n), None, "c", vector=one) for n, one in enumerate(stored))
        store.compact()
        results = [timed(store.nearest, query, vectors.LIMIT, "c") for query in queries]
    found = 0
    for (_, hits), exact in zip(results, vector_shapes.exact(distance, stored, queries), strict=True):
        last = np.partition(exact, vectors.LIMIT - 1)[vectors.LIMIT - 1]
        found += sum(exact[int(hit.id)] <= last + 1e-9 for hit in hits)
    return f"{found / (vectors.LIMIT * len(queries)):.3f}, {spread([took for took, _ in results])}"


@contextlib.contextmanager
def _start_server(kept: Path | None) -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as scratch:
        os.environ["HOME"] = home
        with Postgres(kept or scratch, shared_buffers="4GB", max_wal_size="2GB") as server:
            yield server


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=SIZES)
    parser.add_argument("--size", type=int)
    parser.add_argument("--before", type=Path, default=harness.ROOT, help="a checkout to compare with")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="keep the data, for runs of the same size"
    )
    options = parser.parse_args()
    size = options.size or SIZES[options.part]
    data.ensure_vectors()
    with _start_server(options.keep) as server:
        if options.part == "vectors":
            measure_vectors(server, size)
        elif options.part == "shapes":
            measure_shapes(server, size)
        else:
            compare(server, options.part, size, options.before)


if __name__ == "__main__":
    main()
