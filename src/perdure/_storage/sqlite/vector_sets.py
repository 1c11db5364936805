"""The sets of vectors that have an index, as one transaction sees them: a collection's, and the model's."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import apsw
import numpy as np
from numpy.typing import NDArray

from perdure._base.records import Distance
from perdure._storage.protocol import Model
from perdure._storage.rows import dumps
from perdure._storage.sqlite.filters import VECTOR

Keys = NDArray[np.int64]
Matrix = NDArray[np.float32]
Batch = tuple[Keys, Matrix]

_NEWEST = 4


class VectorSet(NamedTuple):
    connection: apsw.Connection
    name: str
    distance: Distance
    version: int
    """It rises with each vector that is written."""
    collection: int | None
    """None for the model's vectors."""

    def since(self, version: int) -> Iterator[Batch]:
        return batches(self._select("{key}, {vector}", version))

    def newest(self, after: int, version: int) -> Iterator[Batch]:
        """The last few that were written between two versions, and are still there."""
        rest = f"AND {{version}} <= {version} ORDER BY {{version}} DESC LIMIT {_NEWEST}"
        return batches(self._select("{key}, {vector}", after, rest))

    def count(self, since: int = 0) -> int:
        if self.collection is None and not since:  # With no condition, a narrow index serves.
            return int(self.connection.execute("SELECT count(*) FROM embeddings").get)
        return int(self._select("count(*)", since).get)

    def keys(self, since: int = 0) -> Keys:
        if self.collection is None and not since:
            text = self.connection.execute("SELECT group_concat(key) FROM embeddings").get
        else:
            text = self._select("group_concat({key})", since).get
        return parse_integers(text)

    def fetch(self, keys: Sequence[int]) -> Iterator[Batch]:
        if self.collection is None:
            sql = "SELECT e.key, vector FROM json_each(?) CROSS JOIN embeddings e ON e.key = value"
        else:
            sql = f"SELECT record, {VECTOR} FROM json_each(?) CROSS JOIN vectors ON record = value"
        return batches(self.connection.execute(sql, (dumps(keys),)))

    def _select(self, columns: str, since: int, rest: str = "") -> apsw.Cursor:
        if self.collection is None:
            rows, names = "embeddings WHERE", {"key": "key", "version": "key", "vector": "vector"}
        else:
            rows = f"vectors WHERE collection = {self.collection} AND"
            names = {"key": "record", "version": "change", "vector": VECTOR}
        sql = f"SELECT {columns} FROM {rows} {{version}} > ? {rest}"
        return self.connection.execute(sql.format_map(names), (since,))


def find_given(connection: apsw.Connection, collection: str | None) -> VectorSet:
    sql = """SELECT key, settings ->> 'distance', (SELECT value FROM state WHERE name = 'change')
        FROM collections WHERE name = ?"""
    key, distance, version = connection.execute(sql, (collection,)).get
    return VectorSet(connection, f"collection {key}", distance, version, key)


def find_embedded(connection: apsw.Connection, fingerprint: str) -> VectorSet:
    version = connection.execute("SELECT seq FROM sqlite_sequence WHERE name = 'embeddings'").get
    return VectorSet(connection, f"model {fingerprint}", "ip", version or 0, None)


def list_sets(connection: apsw.Connection) -> list[VectorSet]:
    names = connection.execute("SELECT name FROM collections").fetchall()
    model = connection.execute("SELECT value FROM state WHERE name = 'model'").get
    embedded = [find_embedded(connection, Model(*json.loads(model)).fingerprint)] if model else []
    return embedded + [find_given(connection, str(name)) for (name,) in names]


def batches(rows: Iterator[Any]) -> Iterator[Batch]:
    """Rows of a key and a packed vector, as arrays of a size that stays in the processor's cache."""
    while chunk := list(islice(rows, 1024)):
        keys, vectors = zip(*chunk, strict=True)
        yield np.array(keys, dtype=np.int64), np.frombuffer(b"".join(vectors), "<f4").reshape(len(keys), -1)


def parse_integers(text: str | None) -> Keys:
    return np.fromstring(text, np.int64, sep=",") if text else np.zeros(0, np.int64)
