"""Fuzz rescue's parsers: `python -P tests/support/rescue_fuzz.py TARGET -max_total_time=60`.

Each target starts from a valid file. Any exception but one of perdure's own is a failure.
"""

import inspect
import json
import pickle
import struct
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

_IDS = {f"id {n}": n + 1 for n in range(6)}
_LABELS = pickle.dumps({"id_to_label": _IDS, "label_to_id": {label: id for id, label in _IDS.items()}})
_SEPARATOR = b"<cut>"


def _database(folder, journal, schema):
    """A small database and its log, in the middle of a transaction."""
    import apsw

    with closing(apsw.Connection(str(folder / "seed.db"))) as db:
        db.execute(
            f"PRAGMA page_size = 512; {schema}; PRAGMA journal_mode = {journal}; PRAGMA cache_size = 1"
        )
        db.execute("DELETE FROM memories WHERE id = 3; BEGIN; UPDATE memories SET content = content || 'x'")
        db.cache_flush()
        return _SEPARATOR.join(
            path.read_bytes() for path in sorted(folder.glob("seed.db*")) if "shm" not in path.name
        )


def _sqlite_seeds(folder):
    schema = """CREATE TABLE memories(id INTEGER PRIMARY KEY, content_hash TEXT UNIQUE, content TEXT,
            created_at_iso REAL);
        INSERT INTO memories WITH n(n) AS (VALUES (1) UNION SELECT n + 1 FROM n LIMIT 9)
            SELECT n, n, hex(zeroblob(n * 40)), 0.5 FROM n"""
    for journal in ("wal", "delete"):
        yield _database(folder, journal, schema)
        (folder / "seed.db").unlink()


def _sqlite(data, folder):
    from perdure._storage.salvage import Salvage

    main, _, log = data.partition(_SEPARATOR)
    (folder / "a.db").write_bytes(main)
    (folder / ("a.db-journal" if log.startswith(b"\xd9") else "a.db-wal")).write_bytes(log)
    with Salvage(folder / "a.db", known=["CREATE TABLE t(a TEXT PRIMARY KEY, b) WITHOUT ROWID"]) as file:
        for name in file.trees:
            list(file.rows(name, doubtful=True))
    _check(folder / "a.db")


def _index_seeds(folder):
    header = struct.pack("<i6QiI3QdQ", 1, 0, 9, 6, 36, 28, 20, 0, 0, 2, 4, 2, 1.0, 9)
    elements = b"".join(struct.pack("<5I2fQ", 1, 0, 0, 0, 0, 0.6, 0.8, label) for label in _IDS.values())
    yield _SEPARATOR.join([header, elements, struct.pack("<6f", *range(6)), bytes(24), _LABELS])


def _index(data, folder):
    from perdure._ext.rescue.chroma.hnsw import Index

    names = ("header.bin", "data_level0.bin", "length.bin", "link_lists.bin", "index_metadata.pickle")
    for name, part in zip(names, data.split(_SEPARATOR), strict=False):
        (folder / name).write_bytes(part)
    for dimension, cosine in ((None, None), (2, False)):
        with closing(Index(folder, dimension, cosine, 1)) as index:
            list(map(index.vector, index.slots))


def _labels(data, folder):
    from perdure._ext.rescue.chroma.hnsw import read_labels

    labels = read_labels(data).by_id
    assert len(set(labels.values())) == len(labels)


def _duck_log_seeds(folder):
    from perdure._ext.rescue import duckdb_reader

    entries = [
        b"d\0\x19f\0\x01t\xff\xff",
        b"d\0\x1arows\xff\xff",
        b"d\0\x1be\0d\0\x01" + bytes(8) + b"\xff" * 6,
    ]
    yield duckdb_reader.build_log(b"d\0be\0\x02\xff\xff", [entries, entries])
    yield _SEPARATOR.join(entries)


def _duck_log(data, folder):
    from perdure._ext.rescue import duckdb_reader

    # A change to an entry breaks its checksum, so also rebuild the frames.
    for log in (
        data,
        duckdb_reader.build_log(b"", [[entry for entry in data.split(_SEPARATOR) if len(entry) > 2]]),
    ):
        duckdb_reader.salvage_commits(duckdb_reader.read_log(log).commits, all_inserts=False)


def _text_seeds(folder):
    row = {
        "id": 1,
        "content": "a",
        "category": "b",
        "tags": "c",
        "created_at": 1,
        "metadata": {},
        "embedding": [1],
    }
    for data in (
        {"total_memories": 1, "memories": [row]},
        {"memories": [row]},
        [row | {"canonical_name": "a"}],
        {"observations": [row], "sessions": [row], "prompts": [row], "summaries": [row]},
        {"type": "entity", "name": "a", "entityType": "b", "observations": ["c"], "from": "a", "to": "d"},
    ):
        yield json.dumps(data).encode()
    yield b"---\ntype: a\npermalink: b\ntags: [c]\n---\n- [d] e #f\n- g [[h]]"


def _text(data, folder):
    (folder / "a.md").write_bytes(data)
    _check(folder if data.startswith(b"-") else folder / "a.md")


def _check(source):
    import perdure
    from perdure._ext.rescue import run

    with suppress(perdure.Error):
        run.check(source, plain=False, unverified=True, progress=None)


# Each target with its seeds, the number of runs in a short test, and the modules to instrument.
TARGETS = {
    "sqlite": (_sqlite, _sqlite_seeds, 80, ("_storage.salvage", "_ext.rescue.database")),
    "index": (_index, _index_seeds, 60, ("_ext.rescue.chroma.hnsw",)),
    "labels": (_labels, lambda folder: [_LABELS], 1000, ("_ext.rescue.chroma.hnsw",)),
    "duckdb-wal": (_duck_log, _duck_log_seeds, 1000, ("_ext.rescue.duckdb_reader",)),
    "text": (_text, _text_seeds, 150, ("_ext.rescue.tools", "_ext.rescue.formats")),
}

if __name__ == "__main__":
    import atheris

    import perdure._ext.rescue.run

    target, seeds, _, guides = TARGETS[sys.argv[1]]
    for name, module in list(sys.modules.items()):
        if name.removeprefix("perdure.").startswith(guides):
            for owner in (module, *(one for one in vars(module).values() if isinstance(one, type))):
                for function in list(vars(owner).values()):
                    if inspect.isfunction(function) and function.__module__ == name:
                        atheris.instrument_func(function)
    perdure._ext.rescue.source_files._QUIET_SECONDS = 0

    def attempt(data):
        with tempfile.TemporaryDirectory() as folder:
            target(data, Path(folder))

    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as folder:
        for number, seed in enumerate(seeds(Path(folder))):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], corpus, "-timeout=20", "-rss_limit_mb=1000", *sys.argv[2:]], attempt)
        atheris.Fuzz()
