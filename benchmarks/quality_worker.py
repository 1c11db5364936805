"""One system answering every question, in a process of its own so that its memory can be measured."""

import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness, search_peers

_GIVEN_PASSAGES = {
    "Chroma": search_peers.chroma,
    "LanceDB hybrid": search_peers.lance,
    "BM25": search_peers.bm25,
}
# A peer is asked for this many passages, so that ten records remain when each is counted once.
PEER_LIMIT = 50


def answer(system: str, job: dict[str, Any], scratch: Path) -> Iterator[dict[str, Any]]:
    """Time is the processor's, over all threads, so that a busy machine does not count."""
    for number, part in enumerate(job["parts"]):
        if system == "semble" and not part["is_code"]:
            continue
        passages = json.loads(Path(part["passages"]).read_text())
        arrays = np.load(part["vectors"])
        vectors, asked = arrays["passages"], arrays["questions"]
        start = time.process_time()
        if system == "semble":
            search = search_peers.semble(part["folder"], job["semble_model"])
        elif system == "perdure":
            search = _perdure(part)
        else:
            search = _GIVEN_PASSAGES[system](
                scratch / str(number), passages["ids"], passages["texts"], vectors
            )
        indexing = time.process_time() - start
        found, seconds = [], []
        for question, vector in zip(part["questions"], asked, strict=True):
            start = time.process_time()
            found.append(search(question, vector, job["limit"] if system == "perdure" else PEER_LIMIT))
            seconds.append(time.process_time() - start)
        yield {"part": number, "indexing": indexing, "found": found, "seconds": seconds}


def _perdure(part: dict[str, Any]) -> search_peers.Search:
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
        os.environ["SEMBLE_CACHE_LOCATION"] = str(folder)
        print(json.dumps(list(answer(sys.argv[1], json.loads(Path(sys.argv[2]).read_text()), folder))))
