"""Recall and time of `Store.nearest` on awkward vectors, under each distance. All are made from real ones."""

import argparse
import functools

import numpy as np

import perdure
from benchmarks import data, harness

DISTANCES = ("cosine", "l2", "ip")
QUERIES = 100
LIMIT = 10
FILTERS = (({"tenth": 0}, 10), ({"third": 0}, 3), (None, 1))  # Each lets every so many vectors through.


def shapes(count: int) -> dict[str, np.ndarray]:
    chance, real = np.random.default_rng(0), np.load(data.VECTORS)
    own = real[:count]
    return {
        "50 tight clusters": real[-1 - chance.integers(50, size=count)] + 0.1 * own,
        "90% copies of 200 vectors": np.where(
            chance.random((count, 1)) < 0.9, real[-1 - chance.integers(200, size=count)], own
        ),
        "lengths that differ a hundredfold": own * 10 ** chance.uniform(-1, 1, (count, 1)).astype("f4"),
        "1,536 dimensions, four vectors joined": real[chance.integers(len(real), size=(count, 4))].reshape(
            count, -1
        ),
    }


def exact(distance: str, vectors: np.ndarray, queries: np.ndarray) -> np.ndarray:
    rows, asked = vectors.astype("f8"), queries.astype("f8")
    products, squares, own = asked @ rows.T, np.vecdot(rows, rows), np.vecdot(asked, asked)[:, None]
    if distance == "l2":
        return squares + own - 2 * products
    return 1 - (products if distance == "ip" else products / np.sqrt(squares * own))


def measure(distance: str, vectors: np.ndarray, queries: np.ndarray) -> str:
    """Among equally near vectors, any will do."""
    with harness.scratch() as folder, perdure.open(folder) as store:
        store.create_collection("c", distance=distance)
        store.put(
            perdure.Record(str(n), collection="c", vector=one, metadata={"third": n % 3, "tenth": n % 10})
            for n, one in enumerate(vectors)
        )
        store.maintain()  # It writes the index.
        for query in -queries[:30]:
            store.nearest(query, LIMIT, "c")
        truths, recalls = exact(distance, vectors, queries), []
        for where, step in FILTERS:
            nearest = functools.partial(store.nearest, limit=LIMIT, collection="c", where=where)
            results = [harness.timed(nearest, query) for query in queries]
            found = 0
            for (_, hits), truth in zip(results, truths, strict=True):
                last = np.partition(truth[::step], LIMIT - 1)[LIMIT - 1]
                found += sum(truth[int(id)] <= last + 1e-9 for id in {hit.id for hit in hits})
            recalls.append(f"{found / (LIMIT * len(queries)):.3f}")
    return f"{' / '.join(reversed(recalls))}, {harness.spread([seconds for seconds, _ in results])}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=20_000, help=f"up to {data.RECORDS - QUERIES:,}")
    size = parser.parse_args().size
    data.ensure_vectors()
    rows = []
    for name, vectors in shapes(QUERIES + size).items():
        rows.append([name, *(measure(one, vectors[QUERIES:], vectors[:QUERIES]) for one in DISTANCES)])
        harness.progress(" | ".join(rows[-1]))
    caption = (
        f"{QUERIES} held-out queries among {size:,} vectors: recall@{LIMIT} with no filter, with one that a "
        "third pass and with one that a tenth pass, and the time with none."
    )
    harness.print_table(caption, ["", *DISTANCES], rows)


if __name__ == "__main__":
    main()
