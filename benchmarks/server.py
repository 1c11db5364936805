"""`perdure serve` beside `chroma run`, both through Chroma's own Python client.

Each server is loaded once, and they take turns at every batch, query and round, so noise hits both. Many
clients are threads, each with its own connection, in one process that shares the machine with the servers.
"""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import data, harness, vectors
from benchmarks.harness import duration, megabytes, timed
from tests.support.server import Server, chroma_server, perdure_server

QUERIES = 500
FILTERED_QUERIES = 20
CLIENTS = 16
ROUNDS, ROUND_SECONDS = 2, 1.0


def peak_bytes(server: Server) -> int:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def p99(seconds: list[float]) -> str:
    return duration(statistics.quantiles(seconds, n=100, method="inclusive")[-1])


def compare(servers: list[Server], size: int, truth: dict[str, list[set[str]]]) -> list[list[str]]:
    queries, rows = np.load(data.QUERY_VECTORS), []

    def row(name: str, figures: list[tuple[float, str]]) -> None:
        rows.append([name, *(shown for _, shown in figures), f"{figures[1][0] / figures[0][0]:.1f}×"])
        harness.progress(" | ".join(rows[-1]))

    def connect(server: Server):
        cosine = {"hnsw": {"space": "cosine"}}
        return server.chroma().get_or_create_collection(
            "bench", configuration=cosine, embedding_function=None
        )

    def ask(collection, search: vectors.Search, n: int) -> tuple[float, list[str]]:
        seconds, reply = timed(
            lambda: collection.query([queries[n]], n_results=vectors.LIMIT, where=search.where(n))
        )
        return seconds, reply["ids"][0]

    def keep_asking(collection, first: int, search: vectors.Search, until: float) -> list[float]:
        seconds = []
        while time.perf_counter() < until:
            seconds.append(ask(collection, search, (first + len(seconds)) % search.queries)[0])
        return seconds

    collections = [connect(server) for server in servers]
    loads = [
        [timed(one.add, batch.ids, batch.vectors, batch.metadata, batch.texts)[0] for one in collections]
        for batch in vectors.batches(size)
    ]
    row("load", [(sum(each), duration(sum(each))) for each in zip(*loads, strict=True)])
    warming = [sum(timed(one.query, [-vector])[0] for vector in queries[:3]) for one in collections]
    row("first three queries", [(seconds, duration(seconds)) for seconds in warming])

    for name, search in vectors.SEARCHES.items():
        count = FILTERED_QUERIES if search.where(0) else QUERIES
        figures = []
        for results in zip(
            *([ask(one, search, n) for one in collections] for n in range(count)), strict=True
        ):
            seconds, answers = map(list, zip(*results, strict=True))
            right = truth[name][:count]
            recall = sum(len(a & set(b)) for a, b in zip(right, answers, strict=True)) / sum(map(len, right))
            rate = "" if search.where(0) else f", {count / sum(seconds):,.0f}/s, p99 {p99(seconds)}"
            figures.append(
                (median := statistics.median(seconds), f"{duration(median)}{rate}, recall {recall:.4f}")
            )
        row(f"{name}, 1 client", figures)

    crowds = [[connect(server) for _ in range(CLIENTS)] for server in servers]
    for name, search in list(vectors.SEARCHES.items())[:2]:
        latencies, elapsed = [[], []], [0.0, 0.0]
        with ThreadPoolExecutor(CLIENTS) as pool:
            for side in [0, 1] * ROUNDS:
                start = time.perf_counter()
                jobs = [
                    pool.submit(keep_asking, one, 31 * n, search, start + ROUND_SECONDS)
                    for n, one in enumerate(crowds[side])
                ]
                latencies[side] += [seconds for job in jobs for seconds in job.result()]
                elapsed[side] += time.perf_counter() - start
        figures = [
            (took / len(each), f"{len(each) / took:,.0f}/s, p99 {p99(each)}")
            for each, took in zip(latencies, elapsed, strict=True)
        ]
        row(f"{name}, {CLIENTS} clients", figures)

    if [one.count() for one in collections] != [size, size]:
        raise SystemExit("A server does not hold every record.")
    row("the server's peak memory", [(peak, megabytes(peak)) for peak in map(peak_bytes, servers)])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=data.RECORDS)
    size = parser.parse_args().size
    data.ensure_vectors()
    truth = vectors.exact_answers(size)
    with (
        harness.scratch() as folder,
        perdure_server(folder / "store", "--no-auth") as ours,
        chroma_server(folder) as theirs,
    ):
        rows = compare([ours, theirs], size, truth)
    caption = (
        f"{size:,} real MiniLM vectors with text and three metadata fields, cosine, in batches of "
        f"{vectors.BATCH:,}. Medians of {QUERIES} held-out queries and {FILTERED_QUERIES} for each filter; "
        "recall@10 against an exact scan."
    )
    harness.print_table(caption, ["", "perdure serve", "chroma run", "perdure's advantage"], rows)


if __name__ == "__main__":
    main()
