"""Compares a team's store with plain pgvector SQL, on a PostgreSQL server that this script starts.

`python -m benchmarks.postgres` loads and asks 100,000 vectors, and `--size 1000000` a million.
`--writers` instead measures only writers that work at the same time, which takes a minute.
`--quality DATA` instead asks the questions of `benchmarks.quality` of a folder store and of its copy here.
"""

import argparse
import contextlib
import functools
import itertools
import json
import multiprocessing
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import psutil
import psycopg
from psycopg.adapt import Dumper
from psycopg.pq import Format

import perdure
from benchmarks import data, harness, vectors
from benchmarks.harness import duration, megabytes, spread, timed
from benchmarks.vectors import LIMIT, SEARCHES
from perdure._base.location import store_folder
from perdure._ext.postgres.vector_indexes import BUILDING
from tests.support.postgres import Postgres, Relay

RECALL = 0.98
WIDTHS = (40, 60, 80, *range(100, 300, 25), *range(300, 1001, 100))  # ef_search, from pgvector's default up.
CLIENTS, CROWD_SECONDS = 32, 8
WRITES = 100
FAR_WRITERS, FAR_SECONDS = 8, 0.02
_HOME = tempfile.TemporaryDirectory()
_COMPARISONS = {"$gte": ">=", "$lt": "<", "$ne": "!="}


class Perdure:
    def __init__(self, url: str) -> None:
        self.store = perdure.open(_folder(url))

    def load(self, size: int) -> None:
        for batch in vectors.batches(size):
            self.add(batch)
        self.store.compact()  # Builds the index now, and not after the usual delay.

    def add(self, batch: vectors.Batch) -> None:
        self.store.put(
            perdure.Record(id, text, "bench", metadata=metadata, vector=vector)
            for id, text, metadata, vector in zip(*batch, strict=True)
        )

    def nearest(self, vector: np.ndarray, where: dict[str, Any] | None) -> list[str]:
        return [hit.id for hit in self.store.nearest(vector, LIMIT, "bench", where=where)]


class _VectorDumper(Dumper):
    format = Format.BINARY

    def dump(self, vector: np.ndarray) -> bytes:
        return len(vector).to_bytes(2) + b"\0\0" + vector.astype(">f4").tobytes()


class PlainSql:
    """One table with an indexed column for each field, binary parameters, and the planner's own choice."""

    def __init__(self, url: str) -> None:
        self.connection = psycopg.connect(url, autocommit=True)
        self.connection.adapters.register_dumper(np.ndarray, _VectorDumper)
        self.connection.execute("SET hnsw.iterative_scan = relaxed_order; SET random_page_cost = 1.1")

    def load(self, size: int) -> None:
        self.connection.execute("""CREATE TABLE items
            (id text PRIMARY KEY, text text, topic text, author int, day int, embedding vector(384))""")
        with self.connection.cursor().copy("COPY items FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(["text", "text", "text", "int4", "int4", "bytea"])
            for batch in vectors.batches(size):
                for id, text, metadata, vector in zip(*batch, strict=True):
                    copy.write_row((id, text, *metadata.values(), _VectorDumper(np.ndarray).dump(vector)))
        for column in ("topic", "author", "day"):
            self.connection.execute(f"CREATE INDEX ON items ({column})")
        self.connection.execute(
            f"CREATE INDEX ON items USING hnsw (embedding vector_cosine_ops) WITH ({BUILDING})"
        )
        self.connection.execute("VACUUM ANALYZE items")

    def add(self, batch: vectors.Batch) -> None:
        for id, text, metadata, vector in zip(*batch, strict=True):
            sql = "INSERT INTO items VALUES (%s, %s, %s, %s, %s, %b)"
            self.connection.execute(sql, (id, text, *metadata.values(), vector))

    def widen(self, width: int) -> None:
        self.connection.execute(f"SET hnsw.ef_search = {width}")

    def nearest(self, vector: np.ndarray, where: dict[str, Any] | None) -> list[str]:
        tests, values = ["true"], []
        for part in where.get("$and", [where]) if where else ():
            [(column, test)] = part.items()
            [(operator, value)] = test.items() if isinstance(test, dict) else [("", test)]
            tests.append(f"{column} {_COMPARISONS.get(operator, '=')} %s")
            values.append(value)
        sql = f"""SELECT id, text, topic, author, day, embedding <=> %b AS distance FROM items
            WHERE {" AND ".join(tests)} ORDER BY distance LIMIT {LIMIT}"""
        return [row[0] for row in self.connection.execute(sql, (vector, *values), binary=True)]


def _folder(url: str) -> str:
    """Outside the user's home."""
    with mock.patch.dict(os.environ, HOME=_HOME.name):
        return store_folder(url)


def _processor_seconds() -> float:
    """Of this process, the server and all that they have started."""
    total = 0.0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def _kept(path: Path, work: Callable[[], Any]) -> Any:
    if not path.exists():
        path.write_text(json.dumps(work()))
    return json.loads(path.read_text())


def _load(engine: Perdure | PlainSql, size: int) -> tuple[float, float]:
    harness.progress(f"Loading {size:,} records: {type(engine).__name__}")
    before = _processor_seconds()
    return timed(engine.load, size)[0], _processor_seconds() - before


def _ask(engine: Perdure | PlainSql, search: vectors.Search) -> list[Any]:
    queries = np.load(data.QUERY_VECTORS)
    return [timed(engine.nearest, queries[n], search.where(n)) for n in range(search.queries)]


def _find_narrowest(peer: PlainSql, search: vectors.Search, expected: list[set[str]]) -> int:
    for width in WIDTHS:
        peer.widen(width)
        if vectors.recall(_ask(peer, search), expected) >= RECALL:
            break
    return width


def _run_client(kind: type, url: str, width: int, number: int, gate: Any, results: Any) -> None:
    """Nine searches, then a write."""
    engine, queries = kind(url), np.load(data.QUERY_VECTORS)
    if isinstance(engine, PlainSql):
        engine.widen(width)
    engine.nearest(queries[0], None)
    gate.wait()
    seconds: list[list[float]] = [[], []]
    end, step = time.monotonic() + CROWD_SECONDS, number * 17
    while time.monotonic() < end:
        step += 1
        query = queries[step % len(queries)]
        if step % 10:
            seconds[0].append(timed(engine.nearest, query, None)[0])
        else:
            seconds[1].append(timed(engine.add, _single(f"{number}-{step}"))[0])
    results.put(seconds)


def _single(name: str) -> vectors.Batch:
    """Each has a vector of its own: an HNSW index takes a repeated one in half the time."""
    vector = np.random.default_rng().standard_normal((1, 384), np.float32)
    metadata = {"topic": "new", "author": -1, "day": -1}
    return vectors.Batch([f"new-{time.time_ns()}-{name}"], ["a new record"], [metadata], vector)


def _run_clients(kind: type, url: str, width: int) -> tuple[list[float], list[float]]:
    context = multiprocessing.get_context("fork")
    gate, results = context.Barrier(CLIENTS), context.Queue()
    clients = [
        context.Process(target=_run_client, args=(kind, url, width, n, gate, results), daemon=True)
        for n in range(CLIENTS)
    ]
    for client in clients:
        client.start()
    found = [results.get(timeout=120) for _ in clients]
    for client in clients:
        client.join()
    return [one for each in found for one in each[0]], [one for each in found for one in each[1]]


def _run_far_writer(url: str, call: str, number: int, gate: Any, results: Any) -> None:
    """Each has its own relay, so that the relay is not what they wait for."""
    with contextlib.closing(Relay(url, FAR_SECONDS)) as relay:
        engine = Perdure(relay.url)

        def write(step: int) -> None:
            if call == "remember":
                engine.store.remember(f"Service {os.getpid()}x{step} is deployed from its own branch.")
            else:
                engine.add(_single(f"{number}-{step}"))

        write(0)
        gate.wait()
        start, count = time.monotonic(), 0
        while time.monotonic() < start + CROWD_SECONDS:
            write(count := count + 1)
        results.put(count / (time.monotonic() - start))


def _measure_far_writers(url: str, call: str, count: int) -> float:
    """Writes a second, of all together."""
    context = multiprocessing.get_context("fork")
    gate, results = context.Barrier(count), context.Queue()
    for number in range(count):
        context.Process(target=_run_far_writer, args=(url, call, number, gate, results), daemon=True).start()
    return float(sum(results.get(timeout=120) for _ in range(count)))


def writers(server: Postgres) -> None:
    url, rows = server.url("with_store"), []
    for call in ("put", "remember"):
        one, many = (_measure_far_writers(url, call, count) for count in (1, FAR_WRITERS))
        rows.append([call, f"{one:.1f}", f"{many:.1f}", f"{many / one:.1f}×"])
    caption = f"Writes a second, {FAR_SECONDS * 1000:g} ms from the server."
    harness.print_table(caption, ["", "one writer", f"{FAR_WRITERS} writers", "ratio"], rows)


def _row(name: str, ours: tuple[float, str], theirs: tuple[float, str] | None = None) -> list[str]:
    return [name, ours[1], *([theirs[1], f"{ours[0] / theirs[0]:.2f}×"] if theirs else [])]


def _times(seconds: list[float]) -> tuple[float, str]:
    return statistics.median(seconds), spread(seconds)


def speed(server: Postgres, size: int, *, alone: bool) -> None:
    data.ensure_vectors()
    url = server.url("with_store")
    ours, peer = Perdure(url), PlainSql(url)
    engines = [ours] if alone else [ours, peer]
    loads = [
        _kept(server.folder / f"{type(one).__name__}.json", functools.partial(_load, one, size))
        for one in engines
    ]
    rows = [
        _row(name, *((load[side], duration(load[side])) for load in loads))
        for side, name in enumerate(("bulk load and index", "the same, in processor time"))
    ]
    sizes = [ours.store.status().bytes]
    if not alone:
        sizes.append(server.sql("SELECT pg_total_relation_size('items')", url)[0][0])
    rows.append(_row("disk", *((count, megabytes(count)) for count in sizes)))
    truth = _kept(
        server.folder / "truth.json",
        lambda: {name: list(map(list, sets)) for name, sets in vectors.exact_answers(size).items()},
    )
    widths = {}
    for name, search in SEARCHES.items():
        harness.progress(name)
        expected = list(map(set, truth[name]))
        if not alone:
            narrowest = functools.partial(_find_narrowest, peer, search, expected)
            peer.widen(widths.setdefault(name, _kept(server.folder / f"{name}.json", narrowest)))
        # The first round warms the server's cache. Then the engines alternate, so that noise affects both.
        rounds = [[_ask(engine, search) for engine in engines] for _ in range(3)][1:]
        own, *theirs = (
            vectors.searched(first + second, expected) for first, second in zip(*rounds, strict=True)
        )
        rows.append(
            _row(name, own, *((time, f"{shown}, ef_search {widths[name]}") for time, shown in theirs))
        )
    writes = [[timed(one.add, _single("alone"))[0] for _ in range(WRITES)] for one in engines]
    rows.append(_row("one durable write", *map(_times, writes)))
    crowds = [_run_clients(type(one), url, widths.get("nearest 10", 0)) for one in engines]
    rates = [sum(map(len, crowd)) / CROWD_SECONDS for crowd in crowds]
    rows.append(
        _row(
            f"{CLIENTS} clients, one call in ten a write",
            *((1 / n, f"{n:,.0f} calls a second") for n in rates),
        )
    )
    for side, name in enumerate(("their nearest 10", "their writes")):
        rows.append(_row(name, *(_times(crowd[side]) for crowd in crowds)))
    texts = data.TEXTS.read_text(encoding="utf-8").splitlines()[:100]
    by_word = [timed(functools.partial(ours.store.search, text, mode="keyword"))[0] for text in texts]
    rows.append(["search by word", spread(by_word)])
    versions = server.sql(
        "SELECT current_setting('server_version'), extversion FROM pg_extension WHERE extname = 'vector'", url
    )[0]
    caption = (
        f"{size:,} vectors as in benchmarks.vectors, on PostgreSQL {versions[0]} with pgvector "
        f"{versions[1]}, over loopback. The hand-written SQL has the same HNSW settings, and for each "
        f"filter the least ef_search with a recall of {RECALL}. Its write is one INSERT, and does not index "
        "the text's words."
    )
    harness.print_table(caption, ["", "perdure", *([] if alone else ["by hand", "perdure ÷ by hand"])], rows)


def quality(server: Postgres, sets: Path) -> None:
    from benchmarks import quality as embedded
    from benchmarks import quality_sets

    answers: list[list[Any]] = [[], []]
    seconds: list[list[float]] = [[], []]
    for corpus in quality_sets.public(sets):
        embedded.build(corpus, reuse=True)
        harness.progress(f"Asking {corpus.name}")
        with (
            server.database() as url,
            perdure.open(embedded.HOME / "stores" / corpus.name) as folder,
            perdure.open(_folder(url)) as team,
        ):
            folder.migrate(_folder(url), share=["conversations"])
            team.compact()
            for question, (side, store) in itertools.product(corpus.questions, enumerate((folder, team))):
                search = functools.partial(store.search, question.text, LIMIT, collection=question.collection)
                took, hits = timed(search)
                answers[side].append((question, [hit.id.rpartition(f"{corpus.folder}/")[2] for hit in hits]))
                seconds[side].append(took)
    in_folder, on_server = map(embedded.score_answers, answers)
    rows = [
        [f"{name} ({len(scores)})", *(f"{statistics.fmean(one):.3f}" for one in (scores, on_server[name]))]
        for name, scores in in_folder.items()
    ]
    rows.append(["a search", *map(spread, seconds)])
    same = sum(ours == theirs for ours, theirs in zip(*answers, strict=True))
    caption = f"As in benchmarks.quality. {same:,} of {len(answers[0]):,} lists of hits are the same."
    harness.print_table(caption, ["set (questions)", "folder", "PostgreSQL"], rows)


@contextlib.contextmanager
def _server(name: str, size: int, *, keep: bool) -> Iterator[Postgres]:
    """With memory for both engines' data and for building an HNSW index."""
    folder = Path(tempfile.gettempdir()) / f"perdure-benchmark-{name}"
    if not keep:
        shutil.rmtree(folder, ignore_errors=True)
    memory = {"shared_buffers": f"{size // 110}MB", "maintenance_work_mem": f"{size // 300}MB"}
    try:
        with Postgres(folder, max_wal_size="4GB", **memory) as server:
            yield server
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=data.RECORDS)
    parser.add_argument(
        "--keep", action="store_true", help="keep the loaded server, or use one that was kept"
    )
    parser.add_argument("--alone", action="store_true", help="without the hand-written SQL and its own index")
    parser.add_argument("--writers", action="store_true")
    parser.add_argument("--quality", type=Path, metavar="DATA")
    options = parser.parse_args()
    name = "quality" if options.quality else "writers" if options.writers else str(options.size)
    with _server(name, options.size, keep=options.keep) as server:
        if options.writers:
            writers(server)
        elif options.quality:
            quality(server, options.quality)
        else:
            speed(server, options.size, alone=options.alone)


if __name__ == "__main__":
    main()
