"""The latency of `Store.search` in a warm process, beside LanceDB's hybrid search.

Run `python -m benchmarks.search`. The two systems are queried alternately.
"""

import argparse
import json
import multiprocessing
import pydoc_data.topics
import random
import re
import resource
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

import perdure
from benchmarks import data, harness, search_peers
from benchmarks.search_peers import HOME
from perdure._base.filters import Filter
from perdure._storage.protocol import Model

WARM_UP = 10
AFTER_WRITES = 30
FILTERS = {"none": None, "a project of 90%": "large", "a project of 10%": "small"}
LANCE = ("exact", "IVF_SQ")


def prepare(passages: int, sentences: int) -> Path:
    """The store, made once, and in another process so that its making does not count as memory."""
    folder = HOME / f"speed-{passages}-{sentences}"
    if not (folder / "ready").exists():
        with multiprocessing.Pool(1) as pool:
            pool.apply(_make, (folder, passages, sentences))
    return folder


def _make(folder: Path, passages: int, sentences: int) -> None:
    """No text is embedded here: a passage's model vector is the mean of its sentences' cached ones."""
    data.ensure_vectors()
    lines, theirs = data.TEXTS.read_text(encoding="utf-8").splitlines(), np.load(data.VECTORS)
    picks = np.random.default_rng(0).integers(len(lines), size=(passages, sentences))
    picks[:, 0] = np.arange(passages) % len(lines)
    texts = [". ".join(lines[n] for n in row) for row in picks.tolist()]
    vectors = sum(theirs[column] for column in picks.T)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    projects = ["large" if n % 10 else "small" for n in range(passages)]
    rows = {text: n for n, text in enumerate(texts)}
    with perdure.open(folder / "store") as store:
        model = Model(store.embeddings.model_name, store.embeddings.embedder().fingerprint)
        for start in range(0, passages, 10_000):
            numbers = range(start, min(start + 10_000, passages))
            store.put(perdure.Record(str(n), texts[n], project=projects[n]) for n in numbers)
            with store._storage.write() as writer:
                waiting = writer.backlog(Filter(), 2 * len(numbers))
                writer.save_embeddings(model, {one.digest: vectors[rows.get(one.text, 0)] for one in waiting})
    np.save(folder / "vectors.npy", vectors)
    (folder / "texts.json").write_text(json.dumps([texts, projects]))
    (folder / "ready").touch()


def _sample_queries(count: int) -> list[str]:
    """Sentences of Python's reference, each asked once, so that no answer can come from a cache."""
    prose = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
    found = sorted(
        {one for one in re.split(r"[.,:;] ", prose) if re.fullmatch(r"(?:[A-Za-z]+ ){3,13}\w+", one)}
    )
    return random.Random(0).sample(found, count)


def warm(folder: Path, count: int, lance: tuple[str, ...]) -> None:
    seconds, opening, embeddings = defaultdict(list), [], []
    command = [search_peers.python(), "-m", "benchmarks.search_worker", folder, *lance]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": harness.ROOT}
    with subprocess.Popen(command, **pipes) as peer, perdure.open(folder / "store") as store:
        queries = _sample_queries(len(FILTERS) * (WARM_UP + count))
        for number, query in enumerate(queries):
            name, project = list(FILTERS.items())[number % len(FILTERS)]
            own, hits = harness.timed(
                lambda query=query, project=project: store.search(query, project=project)
            )
            if len(hits) < 10 or hits.pending or hits.notices:
                raise SystemExit(f"A search was incomplete. Delete {folder}. {' '.join(hits.notices)}")
            opening.append(own)
            embedding, vector = harness.timed(store.embeddings.embedder().embed_query, query)
            embeddings.append(embedding)
            print(json.dumps([query, vector.tolist(), project]), file=peer.stdin, flush=True)
            theirs = json.loads(peer.stdout.readline())
            if number >= len(FILTERS) * WARM_UP:
                seconds[name].append([own, *(embedding + one for one in theirs)])
        after_writes = _time_after_writes(store, queries[:AFTER_WRITES])
    rows = []
    for name, samples in seconds.items():
        own, *others = zip(*samples, strict=True)
        rows.append([name, harness.spread(own), *(_format_ratio(theirs, own) for theirs in others)])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    embedding, first, second = map(harness.duration, (statistics.median(embeddings), *opening[:2]))
    caption = (
        f"{count} hybrid queries for ten hits. Both sides include embedding the query, in {embedding}. "
        f"perdure's first query took {first} and its second {second}. "
        f"It peaked at {harness.megabytes(peak)}. "
        f"Just after a write, a query with no filter took {harness.spread(after_writes)}."
    )
    harness.print_table(caption, ["filter", "perdure", *(f"LanceDB, {one}" for one in lance)], rows)


def _time_after_writes(store: perdure.Store, queries: list[str]) -> list[float]:
    """Each follows the replacing of a record, which the process has to catch up with."""
    seconds = []
    for query in queries:
        store.put([perdure.Record("rewritten", query)])
        store.embed()
        seconds.append(harness.timed(store.search, query)[0])
    store.forget("rewritten")
    return seconds


def _format_ratio(theirs: tuple[float, ...], own: tuple[float, ...]) -> str:
    median, p95 = np.percentile(theirs, [50, 95]) / np.percentile(own, [50, 95])
    return f"{harness.spread(theirs)}: {median:.1f}× ({p95:.1f}×)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="?", choices=("warm",))
    parser.add_argument("--passages", type=int, default=data.RECORDS)
    parser.add_argument("--sentences", type=int, default=1, help="how many short sentences make a passage")
    parser.add_argument("--queries", type=int, default=100)
    parser.add_argument("--lance", nargs="*", choices=LANCE, default=LANCE, help="LanceDB's vector indexes")
    arguments = parser.parse_args()
    warm(prepare(arguments.passages, arguments.sentences), arguments.queries, tuple(arguments.lance))


if __name__ == "__main__":
    main()
