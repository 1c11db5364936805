"""Write real Chroma stores, damage them repeatably, and score what is recovered."""

import hashlib
import os
import random
import re
import shutil
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import apsw
import numpy as np

from perdure import Record
from perdure._ext.rescue import formats, source_files
from perdure._ext.rescue.job import Job
from tests.support import rescue_workload as workload

SECTOR, PAGE = 512, 4096
SQLITE = "chroma.sqlite3"
INDEX_FILES = ("data_level0.bin", "header.bin", "length.bin", "link_lists.bin", "index_metadata.pickle")


def read(source, **options):
    """Return the records that the readers find, and the job."""
    with source_files.make_scratch() as scratch:
        job = Job(scratch, **options)
        return [item for item in formats.read(Path(source), job) if isinstance(item, Record)], job


def fingerprint(folder):
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path: (hashlib.sha256(path.read_bytes()).digest(), path.stat().st_mtime_ns) for path in files}


def _start(python, *arguments):
    command = [python, "-P", workload.__file__, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def write_store(folder, seed=0, python=sys.executable, lists=True):
    """Return the states that the store may be in: here, just one."""
    with _start(python, "write", folder, seed) as writer:
        writer.stdout.read()
    assert writer.returncode == 0
    return [workload.truth(workload.writes(seed, lists))]


def write_and_kill(folder, seed, python=sys.executable, lists=True):
    rng, calls = random.Random(seed), list(workload.writes(seed, lists))
    with _start(python, "write", folder, seed) as writer:
        done = len(writer.stdout.read(rng.randrange(28, 70)))
        deadline = time.monotonic() + 2
        while not (folder / f"{SQLITE}-journal").exists() and time.monotonic() < deadline:
            time.sleep(0.0002)
        time.sleep(rng.uniform(0, 0.02))
        writer.kill()
        done += len(writer.stdout.read())
    return [workload.truth(calls[:done]), workload.truth(calls[: done + 1])]


def write_from_two_programs(folder, seed, python=sys.executable, lists=True):
    """Two programs have the store open, and write in random order."""
    rng, writers = random.Random(seed), {}
    for own in (seed, seed + 1000):
        writers[own] = _start(python, "share", folder, own)
        writers[own].stdout.readline()
    done = dict.fromkeys(writers, 1)
    while writers:
        own = rng.choice(list(writers))
        writers[own].stdin.write(b"\n")
        writers[own].stdin.flush()
        if writers[own].stdout.readline():
            done[own] += 1
        else:
            writers.pop(own).communicate()
    calls = {own: list(workload.shared_writes(own)) for own in done}
    return [
        workload.truth(call for own in done for call in calls[own][: done[own] + more]) for more in (0, 1)
    ]


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data[: max(0, path.stat().st_size - offset)])


def damage_file(path, how, rng):
    """Remove a file, truncate it at a random point, or put zeros or noise in a few of its sectors."""
    size = path.stat().st_size
    if how == "removed":
        path.unlink()
    elif how == "cut":
        os.truncate(path, int(size * rng.uniform(0.4, 0.95)))
    else:
        for _ in range(1 + min(size // 100_000, 30)):
            data = bytes(SECTOR) if how == "zeroed" else rng.randbytes(SECTOR)
            overwrite(path, rng.randrange(size // SECTOR + 1) * SECTOR, data)


def _files(name, how, folder, rng):
    for path in sorted(folder.rglob(name)):
        damage_file(path, how, rng)


def _folders(folder, rng):
    for path in folder.glob("*-*/"):
        shutil.rmtree(path)


def _header(size, folder, rng):
    overwrite(folder / SQLITE, 0, bytes(size))


def _pages(table, which, folder, rng):
    where = {"root": "path = '/'", "inner page": "pagetype = 'internal'", "leaves": "pagetype = 'leaf'"}[
        which
    ]
    with closing(apsw.Connection(str(folder / SQLITE))) as db:
        pages = [
            page for (page,) in db.execute(f"SELECT pageno FROM dbstat WHERE name = ? AND {where}", (table,))
        ]
    for page in rng.sample(pages, min(5, len(pages))) if which == "leaves" else pages[-1:]:
        overwrite(folder / SQLITE, (page - 1) * PAGE, rng.randbytes(PAGE))


DAMAGE = {
    "none": lambda folder, rng: None,
    "index folders removed": _folders,
    **{
        f"{name} {how}": partial(_files, name, how)
        for name in (*INDEX_FILES, SQLITE)
        for how in ("removed", "cut", "zeroed", "garbled")
    },
    "SQLite's header zeroed": partial(_header, 100),
    "SQLite's first page zeroed": partial(_header, PAGE),
    **{
        f"{table}: {which} overwritten": partial(_pages, table, which)
        for table, which in [
            ("collections", "root"),
            ("segments", "root"),
            ("embeddings", "root"),
            ("embeddings", "leaves"),
            ("embedding_metadata", "root"),
            ("embedding_metadata_string_value", "inner page"),
            ("embedding_metadata", "leaves"),
            ("embeddings_queue", "inner page"),
            ("embeddings_queue", "leaves"),
        ]
    },
    "full-text table broken": partial(_pages, "embedding_fulltext_search_data", "leaves"),
}


class Score(NamedTuple):
    texts: set
    vectors: set
    wrong: list
    """Results that are wrong: a deleted record, or a value that the record never had."""


def score(answers, states, rescaled=False):
    """Score (id, text, metadata, vector) tuples. With `rescaled`, a unit vector counts as right."""
    result = Score(set(), set(), [])
    owners = {text: id for state in states for id, (text, _, _) in state.items()}
    for id, text, metadata, vector in answers:
        id = owners.get(text, id) if id.startswith("text-") else id
        truths = [state[id] for state in states if id in state]
        if not truths:
            result.wrong.append((id, "deleted"))
            continue
        for key, value in (metadata or {}).items():
            if repr(value) not in [repr(true[1].get(key)) for true in truths]:
                result.wrong.append((id, key))
        if text is not None:
            right = any(text == true[0] for true in truths)
            result.texts.add(id) if right else result.wrong.append((id, "text"))
        if vector is not None:
            scales = [
                (true[2], scale) for true in truths for scale in (1, np.linalg.norm(true[2]))[: 1 + rescaled]
            ]
            right = any(_same(np.asarray(vector) * scale, true) for true, scale in scales)
            result.vectors.add(id) if right else result.wrong.append((id, "vector"))
    return result


def _same(one, other):
    return one.shape == other.shape and np.abs(one - other).max() < 1e-5


def answers(records):
    return [(record.id, record.text, record.metadata, record.vector) for record in records]


class Survivors:
    """Finds the records whose bytes are still in a damaged copy, by searching the raw files."""

    def __init__(self, folder, states):
        self._truth = {id: record for id, record in states[0].items() if id in states[-1]}
        self._files = files = _contents(folder)
        self._words = _words(files)
        self._locations = {id: [] for id in self._truth}
        ids, vectors = list(self._truth), np.array([record[2] for record in self._truth.values()])
        starts = {vector[:2].tobytes(): id for id, vector in zip(ids, vectors, strict=True)}
        size, data = 4 * workload.DIMENSION, files[Path(SQLITE)]
        for match in re.finditer(rb"FLOAT32", data):
            if id := starts.get(data[match.start() - size : match.start() - size + 8]):
                self._locations[id].append((Path(SQLITE), match.start() - size))
        for path in (path for path in files if path.name == "data_level0.bin"):
            count = int.from_bytes(files[path.with_name("header.bin")][20:28], "little")
            stored = np.frombuffer(files[path], "<f4", count * (35 + workload.DIMENSION)).reshape(
                count, 35 + workload.DIMENSION
            )
            for slot, cosines in enumerate(_unit(stored[:, 33:-2]) @ _unit(vectors).T):
                if cosines.max() > 0.9999:
                    self._locations[ids[cosines.argmax()]].append((path, slot * (140 + size) + 132))

    def of(self, folder):
        files, size = _contents(folder), 4 * workload.DIMENSION
        gone = self._words - _words(files)
        texts = {id for id, (text, _, _) in self._truth.items() if gone.isdisjoint(text.encode().split())}
        vectors = {
            id
            for id, locations in self._locations.items()
            if any(
                files.get(path, b"")[at : at + size] == self._files[path][at : at + size]
                for path, at in locations
            )
        }
        return texts, vectors


def _contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _words(files):
    return set(re.findall(rb"w[0-9a-f]{10}", files.get(Path(SQLITE), b"")))


def _unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
