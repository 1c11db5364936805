"""A DuckDB file with ChunkHound's tables, left as a killed process leaves it, and ways to damage it.

As a script, `FILE` writes one.
"""

import os
import random
import subprocess
import sys
from array import array
from functools import partial
from pathlib import Path

DIMENSION = 96
_FILES, _CHECKPOINTED, _CHUNKS = 60, 48, 50
BLOCK, FIRST_BLOCK = 1 << 18, 3 * 4096
_SCHEMA = f"""
CREATE TABLE files(id INTEGER PRIMARY KEY, path TEXT UNIQUE NOT NULL);
CREATE TABLE chunks(id INTEGER PRIMARY KEY, file_id INTEGER REFERENCES files(id), symbol TEXT,
    code TEXT NOT NULL, start_line INTEGER, created_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP);
CREATE TABLE embeddings_{DIMENSION}(id INTEGER PRIMARY KEY, chunk_id INTEGER, model TEXT,
    embedding FLOAT[{DIMENSION}])
"""


def commits():
    """Each transaction's new chunks, as {id: (text, metadata, vector)}, and the ids that it deletes."""
    rng = random.Random(0)
    for file in range(_FILES):
        chunks = {}
        for id in range(file * _CHUNKS, (file + 1) * _CHUNKS):
            words = (f"w{rng.getrandbits(40):010x}" for _ in range(700 if id % 100 == 0 else 40))
            vector = array("f", (rng.gauss(0, 1) for _ in range(DIMENSION)))
            chunks[str(id)] = " ".join(words), {"start_line": id % _CHUNKS}, vector
        yield chunks, rng.sample(range(file * _CHUNKS), 5) if file % 10 == 1 else []


def truth(count=_FILES):
    records = {}
    for chunks, deleted in list(commits())[:count]:
        records = {id: record for id, record in (records | chunks).items() if int(id) not in deleted}
    return records


def write_store(path, python=sys.executable):
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run([python, "-P", __file__, path], check=True)


def _write(path):
    import duckdb

    db = duckdb.connect(path, config={"autoinstall_known_extensions": False})
    db.execute(_SCHEMA)
    for file, (chunks, deleted) in enumerate(commits()):
        if file == _CHECKPOINTED:
            db.execute("CHECKPOINT; CREATE INDEX by_symbol ON chunks(symbol)")
        db.execute(f"BEGIN; INSERT INTO files VALUES ({file}, 'src/f{file}.py')")
        rows = (
            f"({id}, {file}, 'f{id}', '{one[0]}', {one[1]['start_line']}, DEFAULT)"
            for id, one in chunks.items()
        )
        db.execute(f"INSERT INTO chunks VALUES {', '.join(rows)}")
        rows = (f"({id}, {id}, 'small', '{list(one[2])}')" for id, one in chunks.items())
        db.execute(f"INSERT INTO embeddings_{DIMENSION} VALUES {', '.join(rows)}")
        for id in deleted:
            db.execute(f"DELETE FROM embeddings_{DIMENSION} WHERE chunk_id = {id}")
            db.execute(f"DELETE FROM chunks WHERE id = {id}")
        db.execute("COMMIT")
    os._exit(0)


def _noise(path, offset, rng):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(rng.randbytes(512))


def _torn(path, rng):
    os.truncate(f"{path}.wal", Path(f"{path}.wal").stat().st_size - rng.randrange(100, 20_000))


def _in_log(share, path, rng):
    _noise(f"{path}.wal", int(Path(f"{path}.wal").stat().st_size * share), rng)


def _unknown_index(path, rng):
    """What an index of the vss extension looks like to a DuckDB that lacks it."""
    from perdure._ext.rescue import duckdb_reader

    log = duckdb_reader.read_log(Path(f"{path}.wal").read_bytes())
    entries = [
        entry.replace(b"\x03ART", b"\x04HNSW")
        for commit in log.commits
        for entry in (*commit, b"d\0d\xff\xff")
    ]
    framed = (
        len(one).to_bytes(8, "little") + duckdb_reader.checksum(one).to_bytes(8, "little") + one
        for one in entries
    )
    Path(f"{path}.wal").write_bytes(log.header + b"".join(framed))


def _in_block(column, path, rng):
    import duckdb

    table = "chunks" if column == "code" else f"embeddings_{DIMENSION}"
    blocks = f"SELECT block_id FROM pragma_storage_info('{table}') WHERE column_name = '{column}'"
    blocks += " AND segment_type IN ('VARCHAR', 'FLOAT') AND block_id >= 0"
    with duckdb.connect(path, read_only=True) as db:
        found = db.execute(blocks if column else "SELECT block_id FROM pragma_metadata_info()").fetchall()
    _noise(path, FIRST_BLOCK + found[len(found) // 2][0] * BLOCK + rng.randrange(BLOCK - 512), rng)


DAMAGE = {
    "none: commits only in the WAL": lambda path, rng: None,
    "WAL torn": _torn,
    "WAL garbled at its start": partial(_in_log, 0),
    "WAL garbled in the middle": partial(_in_log, 0.55),
    "WAL has an index of an unknown type": _unknown_index,
    "bad block of text": partial(_in_block, "code"),
    "bad block of vectors": partial(_in_block, "embedding"),
    "bad block of the catalogue": partial(_in_block, ""),
}

if __name__ == "__main__":
    _write(sys.argv[1])
