"""Seeded writes for a real Chroma store, and what must be in it afterwards.

Also a script for any version of chromadb: `write FOLDER SEED`, `share FOLDER SEED` or `read FOLDER...`.
"""

import os
import pickle
import random
import signal
import sys
from contextlib import suppress

import numpy as np

SPACES = ("cosine", "l2", "ip")
DIMENSION = 96
RECORDS = 1300  # Enough for each index to be saved, with a tail of writes in the queue.
_BATCH = 100


def _make_record(rng, lists):
    """A text of words that occur nowhere else, typed metadata and a vector."""
    length = 700 if rng.random() < 0.02 else rng.randrange(2, 12)
    text = " ".join(f"w{rng.getrandbits(40):010x}" for _ in range(length)) + " café 日志"
    metadata = {
        "whole": rng.randrange(3),
        "real": float(rng.randrange(3)),
        "flag": rng.random() < 0.5,
    }
    metadata["word"] = f"m{rng.getrandbits(24):06x}"
    if lists and rng.random() < 0.1:
        metadata["list"] = ["b", "a", metadata["word"]]
    vector = np.random.default_rng(rng.getrandbits(32)).normal(size=DIMENSION) * rng.uniform(0.2, 3)
    return text, metadata, vector.astype("f4")


def writes(seed, lists):
    """Each call, as its collection, its method and a {id: (text, metadata, vector)}."""
    rng = random.Random(seed)
    for space in SPACES:
        ids = []
        for start in range(0, RECORDS, _BATCH):
            ids += (added := [f"{space}-{n}" for n in range(start, start + _BATCH)])
            yield space, "add", {id: _make_record(rng, lists) for id in added}
            if start // _BATCH % 3:
                continue
            some = rng.sample(ids, 30)
            yield space, "update", {id: _make_record(rng, False) for id in some[:8]}
            yield space, "update", {id: (None, {"word": "changed"}, None) for id in some[8:12]}
            yield space, "add", {id: _make_record(rng, False) for id in some[12:14]}  # Ignored.
            gone = some[14:] + (ids[-90:-30] if start == 3 * _BATCH else [])
            yield space, "delete", dict.fromkeys(gone)
            yield space, "upsert", {id: _make_record(rng, False) for id in some[5:7] + some[14:17]}
            ids = [id for id in ids if id not in gone[3:]]
    yield "dropped", "add", {f"dropped-{n}": _make_record(rng, False) for n in range(_BATCH)}
    yield "dropped", "drop", {}


def shared_writes(seed):
    """What one of two programs adds to a collection that both have open."""
    rng = random.Random(seed)
    for start in range(0, 2400, _BATCH):
        yield (
            "l2",
            "upsert",
            {f"l2-{seed}-{n}": _make_record(rng, False) for n in range(start, start + _BATCH)},
        )


def truth(calls):
    """The records after these calls, by id."""
    records = {}
    for space, method, batch in calls:
        if method == "drop":
            records = {id: record for id, record in records.items() if not id.startswith(space)}
        for id, new in batch.items():
            old = records.get(id)
            if method == "delete":
                records.pop(id, None)
            elif old is None and method != "update":
                records[id] = new
            elif old and method != "add":
                records[id] = new[0] or old[0], old[1] | new[1], old[2] if new[2] is None else new[2]
    return records


def _client(folder):
    import chromadb

    return chromadb.PersistentClient(folder, chromadb.Settings(anonymized_telemetry=False))


def _write(folder, calls, wait):
    client, collections = _client(folder), {}
    for space, method, batch in calls:
        if space not in collections:
            metadata = {"hnsw:space": space if space in SPACES else "l2", "year": 2026}
            collections[space] = client.get_or_create_collection(
                f"by-{space}", metadata=metadata, embedding_function=None
            )
        arguments = {"ids": list(batch)}
        if method not in ("delete", "drop"):
            texts, arguments["metadatas"], vectors = map(list, zip(*batch.values(), strict=True))
            if texts[0] is not None:
                arguments |= {"documents": texts, "embeddings": [vector.tolist() for vector in vectors]}
        if method == "drop":
            client.delete_collection(f"by-{space}")
        else:
            getattr(collections[space], method)(**arguments)
        print(flush=True)
        if wait:
            sys.stdin.readline()


def _read(folder):
    """Save what Chroma returns. Use a child process, because Chroma may crash or hang."""
    if pid := os.fork():
        os.waitpid(pid, 0)
        return
    signal.alarm(20)
    with open(f"{folder}.answers", "wb", buffering=0) as answers, suppress(BaseException):
        client = _client(folder)
        for include in (["documents", "metadatas"], ["embeddings"]):
            for space in SPACES:
                with suppress(BaseException):
                    got = client.get_collection(f"by-{space}", embedding_function=None).get(include=include)
                    got = {key: got[key] for key in ("ids", *include)}
                    got["embeddings"] = [[float(x) for x in one] for one in got.get("embeddings", [])]
                    pickle.dump(got, answers)
    os._exit(0)


if __name__ == "__main__":
    os.environ.update(ORT_DISABLE_TELEMETRY="1", ANONYMIZED_TELEMETRY="False")
    import chromadb

    verb, *arguments = sys.argv[1:]
    if verb == "write":
        _write(arguments[0], writes(int(arguments[1]), lists=chromadb.__version__ >= "1.5"), wait=False)
    elif verb == "share":
        _write(arguments[0], shared_writes(int(arguments[1])), wait=True)
    else:
        for one in arguments:
            _read(one)
