"""One system answering every question, in a process of its own so that its memory can be measured."""

import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness, quality_baselines, search_peers

_PEERS = {
    "Chroma": search_peers.chroma,
    "LanceDB hybrid": search_peers.lance,
}


def answer(system: str, job: dict[str, Any], scratch: Path) -> Iterator[dict[str, Any]]:
    """Measures CPU time, over all threads, so that a busy machine does not count."""
    for number, part in enumerate(job["parts"]):
        passages = json.loads(Path(part["passages"]).read_text())
        arrays = np.load(part["vectors"])
        vectors, asked = arrays["passages"], arrays["questions"]
        start = time.process_time()
        if system == "perdure":
            search = _open_perdure(part)
        elif system == "BM25":
            search = quality_baselines.bm25(passages["ids"], passages["texts"], part["language"])
        elif system == "rank fusion":
            search = quality_baselines.fuse_ranks(
                passages["ids"], passages["texts"], vectors, part["language"]
            )
        else:
            search = _PEERS[system](scratch / str(number), passages["ids"], passages["texts"], vectors)
        indexing = time.process_time() - start
        found, seconds = [], []
        for question, vector in zip(part["questions"], asked, strict=True):
            start = time.process_time()
            found.append(search(question, vector, job["limit"]))
            seconds.append(time.process_time() - start)
        yield {"part": number, "indexing": indexing, "found": found, "seconds": seconds}


def _open_perdure(part: dict[str, Any]) -> search_peers.Search:
    import perdure

    store = perdure.open(part["store"])
    return lambda query, _, limit: [
        hit.id.removeprefix(f"{part['folder']}/")
        for hit in store.search(query, limit, collection=part["collection"])
    ]


def index(location: str, source: str) -> tuple[float, float]:
    """The processor time for perdure to take in a folder or an export, and then to embed it."""
    import perdure

    start = time.process_time()
    with perdure.open(location) as store:
        (store.index if os.path.isdir(source) else store.import_)(source, embed=False)
        indexed = time.process_time()
        store.embed()
    return indexed - start, time.process_time() - indexed


if __name__ == "__main__" and sys.argv[1] == "index":
    print(json.dumps(index(*sys.argv[2:])))
elif __name__ == "__main__":
    with harness.scratch() as folder:
        print(json.dumps(list(answer(sys.argv[1], json.loads(Path(sys.argv[2]).read_text()), folder))))
