"""Given vectors: perdure beside embedded Chroma and zvec, on the same records, queries and batches.

Each engine loads in one process, then answers and takes single writes in another. The workers read the data a
batch at a time and the exact answers are computed here, so a worker's memory is its engine's.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import data, harness
from benchmarks.harness import duration, megabytes, spread, timed

BATCH = 5000  # Chroma takes at most 5,461.
LIMIT = 10
WRITES = 200
FILTERED_QUERIES = 100
SECONDS_A_SEARCH = 9  # After this long, the rest of a kind's queries are left out.
ROUNDS = 3
# Each engine's search widths (ef), rising. The first that reaches the recall is used. perdure has none.
WIDTHS = {
    "perdure": (0,),
    "chromadb": (100, 150, 200, 300, 500, 1000),
    "zvec": (10, 15, 20, 30, 45, 70, 100, 150, 200, 300, 500),
}
DEFAULT_WIDTHS = {"perdure": 0, "chromadb": 100, "zvec": 300}
NOISE = 0.025  # Leaves a perturbed copy at a cosine of about 0.9 to its original.
CLUSTER_NOISE = 0.03  # Leaves two members of a cluster at a cosine of about 0.75.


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

    def set_width(self, width: int) -> None:
        from chromadb.errors import InternalError

        for _ in range(5):  # Just after opening, Chroma sometimes finds its own database locked.
            with suppress(InternalError):
                return self.collection.modify(configuration={"hnsw": {"ef_search": width}})
            time.sleep(1)
        raise SystemExit("Chroma did not take the setting ef_search.")

    def add(self, batch: Batch) -> None:
        self.collection.add(batch.ids, batch.vectors, metadatas=batch.metadata, documents=batch.texts)

    def nearest(self, vector: np.ndarray, where: dict[str, Any] | None) -> list[str]:
        # Like a perdure hit, each result comes with its text, metadata and distance.
        return self.collection.query([vector], n_results=LIMIT, where=where)["ids"][0]

    def count(self) -> int:
        return self.collection.count()

    def close(self) -> None:
        self.client.close()


class Zvec:
    """HNSW with zvec's defaults. Each batch is flushed, as the others' are."""

    def __init__(self, folder: Path) -> None:
        import zvec

        self.zvec, self.width, self.is_new = zvec, DEFAULT_WIDTHS["zvec"], not folder.exists()
        kinds = {"topic": zvec.DataType.STRING, "author": zvec.DataType.INT64, "day": zvec.DataType.INT64}
        fields = [
            zvec.FieldSchema(name, kind, index_param=zvec.InvertIndexParam()) for name, kind in kinds.items()
        ]
        graph = zvec.HnswIndexParam(metric_type=zvec.MetricType.COSINE)
        schema = zvec.CollectionSchema(
            "bench",
            [zvec.FieldSchema("text", zvec.DataType.STRING), *fields],
            zvec.VectorSchema("vector", zvec.DataType.VECTOR_FP32, 384, graph),
        )
        self.collection = zvec.create_and_open(str(folder), schema) if self.is_new else zvec.open(str(folder))

    def add(self, batch: Batch) -> None:
        documents = [
            self.zvec.Doc(id, vectors={"vector": vector}, fields={"text": text, **metadata})
            for id, text, metadata, vector in zip(*batch, strict=True)
        ]
        for start in range(0, len(documents), 1000):  # It takes at most 1,024.
            self.collection.insert(documents[start : start + 1000])
        self.collection.flush()

    def nearest(self, vector: np.ndarray, where: dict[str, Any] | None) -> list[str]:
        query = self.zvec.Query("vector", vector=vector, param=self.zvec.HnswQueryParam(ef=self.width))
        return [one.id for one in self.collection.query(query, topk=LIMIT, filter=where and as_sql(where))]

    def count(self) -> int:
        return self.collection.stats.doc_count

    def close(self) -> None:
        if self.is_new:
            self.collection.optimize()  # It builds the graph.
        self.collection.close()


def as_sql(where: dict[str, Any]) -> str:
    [(name, test)] = where.items()
    if name == "$and":
        return " AND ".join(map(as_sql, test))
    [(operator, value)] = test.items() if isinstance(test, dict) else [("$eq", test)]
    signs = {"$eq": "=", "$ne": "!=", "$gte": ">=", "$lt": "<"}
    return f"{name} {signs[operator]} {value!r}"


class Bare:
    """The same rows and their words in plain SQLite: no journal, checksums, checks or filters."""

    def __init__(self, folder: Path) -> None:
        import apsw

        self.connection = apsw.Connection(str(folder / "bare.db"))
        self.connection.execute("""PRAGMA page_size = 8192; PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL;
            CREATE TABLE records (id TEXT UNIQUE, text TEXT, metadata TEXT, vector BLOB);
            CREATE VIRTUAL TABLE words USING fts5 (text, content='', tokenize=porter)""").fetchall()

    def add(self, batch: Batch) -> None:
        rows = zip(
            batch.ids,
            batch.texts,
            map(json.dumps, batch.metadata),
            map(np.ndarray.tobytes, batch.vectors),
            strict=True,
        )
        with self.connection:
            self.connection.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", rows)
            self.connection.executemany("INSERT INTO words VALUES (?)", zip(batch.texts))

    def close(self) -> None:
        self.connection.close()


ENGINES = {"perdure": Perdure, "chromadb": Chroma, "zvec": Zvec}
Engine = Perdure | Chroma | Zvec


def find_python(engine: str) -> Path:
    """zvec is installed on first use, in a virtualenv of its own."""
    if engine != "zvec":
        return Path(sys.executable)
    folder = harness.CACHE / "zvec"
    if not (folder / "installed").exists():
        harness.progress("Installing zvec, once.")
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        requirements = Path(__file__).with_name("requirements-vectors.txt")
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", "-r", requirements], check=True)
        (folder / "installed").touch()
    return folder / "bin" / "python"


def describe(engine: str) -> str:
    program = f"import importlib.metadata as m; print('{engine}', m.version('{engine}'), end='')"
    return harness.run(find_python(engine), "-c", program).output


def draw_clustered(count: int, clusters: int, random: np.random.Generator) -> np.ndarray:
    """Unit vectors, spread evenly around some centres."""
    centres = np.random.default_rng(1).standard_normal((clusters, 384), np.float32) / np.float32(384**0.5)
    vectors = centres[random.integers(clusters, size=count)]
    vectors += CLUSTER_NOISE * random.standard_normal(vectors.shape, np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def load_queries(clusters: int = 0) -> np.ndarray:
    if clusters:
        return draw_clustered(data.QUERIES, clusters, np.random.default_rng(2))
    return np.load(data.QUERY_VECTORS)


def batches(size: int, clusters: int = 0) -> Iterator[Batch]:
    """The same records at every call. Past the real vectors come perturbed copies of them."""
    random = np.random.default_rng(0)
    with data.TEXTS.open(encoding="utf-8") as lines:
        for start in range(0, size, BATCH):
            count, offset = min(BATCH, size - start), start % data.RECORDS
            if offset == 0:
                lines.seek(0)
            texts = [line.rstrip() for line in itertools.islice(lines, count)]
            vectors = np.array(np.load(data.VECTORS, mmap_mode="r")[offset : offset + count])
            if clusters:
                vectors = draw_clustered(count, clusters, random)
            elif start >= data.RECORDS:
                vectors += NOISE * random.standard_normal(vectors.shape, np.float32)
                vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            metadata = [
                {"topic": f"topic-{topic}", "author": author, "day": day}
                for topic, author, day in random.integers([10, 1000, 3650], size=(count, 3)).tolist()
            ]
            yield Batch([str(n) for n in range(start, start + count)], texts, metadata, vectors)


def exact_answers(size: int, clusters: int = 0) -> dict[str, list[set[str]]]:
    queries = load_queries(clusters)
    best = {name: [[] for _ in range(search.queries)] for name, search in SEARCHES.items()}
    for batch in batches(size, clusters):
        scores, ids = queries @ batch.vectors.T, np.array(batch.ids, int)
        columns = {key: np.array([fields[key] for fields in batch.metadata]) for key in batch.metadata[0]}
        for name, search in SEARCHES.items():
            for n, kept in enumerate(best[name]):
                passes = search.passes(n, columns)
                passed = scores[n, passes]
                top = np.flatnonzero(passed > (kept[0][0] if len(kept) == LIMIT else -np.inf))
                top = top[np.argsort(-passed[top])[:LIMIT]]
                kept += zip(passed[top].tolist(), ids[passes][top].tolist(), strict=True)
                kept[:] = sorted(kept)[-LIMIT:]
    return {name: [{str(id) for _, id in kept} for kept in answers] for name, answers in best.items()}


def load(engine: Engine | Bare, size: int, clusters: int = 0) -> dict[str, Any]:
    seconds = sum(timed(engine.add, batch)[0] for batch in batches(size, clusters))
    return {"bulk load": seconds + timed(engine.close)[0]}  # Work put off until closing counts.


def plain(engine: Engine, size: int, clusters: int = 0) -> dict[str, Any]:
    queries = load_queries(clusters)
    figures: dict[str, Any] = {name: timed(engine.nearest, -queries[0], None)[0] for name in OPENING}
    return figures | {"nearest 10": [timed(engine.nearest, query, None) for query in queries]}


def serve(engine: Engine, size: int, clusters: int = 0) -> dict[str, Any]:
    queries = load_queries(clusters)
    figures: dict[str, Any] = {}
    for name, search in SEARCHES.items():
        end = time.monotonic() + SECONDS_A_SEARCH
        numbers = (n for n in range(search.queries) if n < 2 or time.monotonic() < end)
        figures[name] = [timed(engine.nearest, queries[n], search.where(n)) for n in numbers]
    _, texts, metadata, _ = next(batches(WRITES))
    singles = [Batch([f"new-{n}"], [texts[n]], [metadata[n]], queries[n : n + 1]) for n in range(WRITES)]
    figures["writes"] = [timed(engine.add, single)[0] for single in singles]
    if engine.count() != size + WRITES:
        raise SystemExit(f"The store holds {engine.count()} of {size + WRITES} records.")
    figures["private bytes"] = read_private_bytes()
    engine.close()
    return figures


def read_private_bytes() -> int:
    """The memory that is not mapped from a file, and so cannot be shared or given back. Linux only."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("RssAnon"))


PHASES = {"load": load, "plain": plain, "serve": serve}
OPENING = ("first query in a new process", "second query")

Row = tuple[float, str]  # A figure, and how it is shown.


class Trial:
    """One engine's store. Every phase is a process of its own."""

    def __init__(self, engine: str, size: int, folder: Path, clusters: int = 0) -> None:
        self.engine, self.size, self.folder, self.clusters = engine, size, folder, clusters
        self.usual_width = DEFAULT_WIDTHS[engine]
        self.peaks: dict[str, int] = {}

    def run(self, phase: str, width: int = 0) -> dict[str, Any]:
        harness.progress(f"{self.engine}: {phase}")
        options = [f"--size={self.size}", f"--only={self.engine}", f"--width={width}"]
        options += [f"--clusters={self.clusters}", "--worker", phase, str(self.folder)]
        done = harness.run(find_python(self.engine), "-m", "benchmarks.vectors", *options)
        self.peaks[phase] = done.peak_bytes
        return json.loads(done.output.splitlines()[-1])

    def narrowest_width(self, expected: list[set[str]]) -> int:
        """The least effort at which the engine reaches a recall of 0.99."""
        *widths, widest = WIDTHS[self.engine]
        enough = (
            width for width in widths if recall(self.run("plain", width)["nearest 10"], expected) >= 0.99
        )
        return next(enough, widest)


def recall(results: list[Any], expected: list[set[str]]) -> float:
    pairs = list(zip(itertools.cycle(expected), results))
    return sum(len(right & set(ids)) for right, (_, ids) in pairs) / sum(len(right) for right, _ in pairs)


def searched(results: list[Any], expected: list[set[str]]) -> Row:
    seconds = [seconds for seconds, _ in results]
    return statistics.median(seconds), f"{spread(seconds)}, recall {recall(results, expected):.4f}"


def measure(trials: list[Trial], truth: dict[str, list[set[str]]]) -> list[dict[str, Row]]:
    loads = [trial.run("load")["bulk load"] for trial in trials]
    disks = [harness.disk_bytes(trial.folder) for trial in trials]
    widths = [trial.narrowest_width(truth["nearest 10"]) for trial in trials]
    # The engines alternate, so that noise affects them equally.
    runs: dict[tuple[Trial, int], list[dict[str, Any]]] = {}
    for _ in range(ROUNDS):
        for trial, width in zip(trials, widths, strict=True):
            for each in {trial.usual_width, width}:
                runs.setdefault((trial, each), []).append(trial.run("plain", each))

    results = []
    for trial, seconds, disk, width in zip(trials, loads, disks, widths, strict=True):
        figures = trial.run("serve")
        usual, tuned = (
            [one for run in runs[trial, each] for one in run["nearest 10"]]
            for each in (trial.usual_width, width)
        )
        figures["nearest 10"] = usual
        median, shown = searched(tuned, truth["nearest 10"])
        rows = {
            "bulk load": (seconds, duration(seconds)),
            "one durable write": (statistics.median(figures["writes"]), spread(figures["writes"])),
            "nearest 10 at recall ≥ 0.99": (
                median,
                shown + (f", ef {width}" if width != trial.usual_width else ""),
            ),
        }
        rows |= {name: searched(figures[name], expected) for name, expected in truth.items()}
        for name in OPENING:
            median = statistics.median(run[name] for run in runs[trial, trial.usual_width])
            rows[name] = (median, duration(median))
        sizes = {
            "peak memory, loading": trial.peaks["load"],
            "peak memory, querying": trial.peaks["serve"],
            "private memory, querying": figures["private bytes"],
            "disk": disk,
        }
        results.append(rows | {name: (count, megabytes(count)) for name, count in sizes.items()})
    return results


def compare(engines: list[str], size: int, clusters: int) -> None:
    data.ensure_vectors()
    truth = exact_answers(size, clusters)
    with harness.scratch() as folder:
        floor = load(Bare(folder), size, clusters)["bulk load"]
        (folder / "bare.db").unlink()
        results = measure([Trial(engine, size, folder / engine, clusters) for engine in engines], truth)
    header = ["", *map(describe, engines), *(f"{engine} ÷ {engines[0]}" for engine in engines[1:])]
    rows = [
        [
            name,
            *(one[name][1] for one in results),
            *(f"{one[name][0] / (ours or 1):.1f}×" for one in results[1:]),
        ]
        for name, (ours, _) in results[0].items()
    ]
    kind = "real MiniLM vectors"
    if clusters:
        kind = f"random vectors in {clusters:,} clusters"
    elif size > data.RECORDS:
        kind = f"vectors ({data.RECORDS:,} real MiniLM ones, the rest perturbed copies of them)"
    caption = (
        f"{size:,} {kind} with text and three metadata fields, cosine, in batches of {BATCH:,}. Medians of "
        f"{WRITES} writes, {data.QUERIES} held-out queries and {FILTERED_QUERIES} for each filter, or as "
        f"many as {SECONDS_A_SEARCH} s allow; recall@10 against an exact scan. Settings are the defaults "
        f"unless shown. Bare SQLite with FTS5 loads the same rows in {duration(floor)}."
    )
    harness.print_table(caption, header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=data.RECORDS, help="past the default, perdure runs alone")
    parser.add_argument("--only", choices=ENGINES, nargs="+")
    parser.add_argument("--clusters", type=int, default=0, help="use random vectors in this many clusters")
    parser.add_argument(
        "--worker", nargs=2, metavar=("load|plain|serve", "FOLDER"), help="one phase, to profile"
    )
    parser.add_argument("--width", type=int, default=0, help="a worker's ef, if not its default")
    options = parser.parse_args()
    engines = options.only or (["perdure"] if options.size > data.RECORDS else list(ENGINES))
    if options.worker:
        phase, folder = options.worker
        engine, width = ENGINES[engines[0]](Path(folder)), options.width or DEFAULT_WIDTHS[engines[0]]
        if isinstance(engine, Chroma):
            engine.set_width(width)
        elif isinstance(engine, Zvec):
            engine.width = width
        print(json.dumps(PHASES[phase](engine, options.size, options.clusters)))
    else:
        compare(engines, options.size, options.clusters)


if __name__ == "__main__":
    main()
