"""The vectors of a sqlite-vec table, read from its ordinary shadow tables without the extension."""

import functools
import re
from collections import Counter
from typing import Any

import numpy as np

from perdure._ext.rescue.chroma import noise
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.job import Job


class SqliteVec:
    def __init__(self, db: Database, table: str, collection: str, job: Job) -> None:
        self._db, self._chunks, self._collection, self._job = db, f"{table}_vector_chunks00", collection, job
        declared = re.search(r"float\s*\[(\d{1,5})\]", db.statements.get(table, ""), re.I)
        self.dimension = int(declared[1]) or None if declared and db.load(self._chunks) else None
        self._places = {
            row["id"] if isinstance(row.get("id"), str) else row["rowid"]: (
                row["chunk_id"],
                row["chunk_offset"],
            )
            for row in (db.rows(f"{table}_rowids") if self.dimension else ())
        }
        self._claims = Counter(self._places.values())
        self._is_damaged = bool(db.gaps.get(f"{table}_rowids"))
        self._chunk = functools.lru_cache(8)(self._read_chunk)
        if table in db.statements and not self.dimension:
            job.leave_out(f"The vectors in {table} are in a layout that perdure does not read.")

    def get(self, key: object, id: str) -> noise.Floats | None:
        if key not in self._places and not self._is_damaged:
            return None
        chunk, slot = place = self._places.get(key, (-1, -1))
        vectors, damaged = self._chunk(chunk)
        is_its_own = self._claims[place] == 1 and slot in range(len(vectors))
        if is_its_own and not damaged[slot] and vectors[slot].any():
            return np.array(vectors[slot])
        self._job.lose_vector(self._collection, "their place in the vector table is damaged", id)
        return None

    def _read_chunk(self, chunk: object) -> tuple[noise.Floats, Any]:
        data = next(self._db.rows(self._chunks, "WHERE rowid = ?", chunk), {}).get("vectors")
        width = self.dimension or 1
        data = data if isinstance(data, bytes) else b""
        count = len(data) // 4 // width
        vectors = np.frombuffer(data, "<f4", count * width).reshape(count, width)
        return vectors, noise.damaged([vectors] if count else [])
