"""Vector search, and the HNSW index that each large vector space gets.

Adding a vector to an HNSW index is much slower than storing it, and a write holds the write lock. So a small
write stores its vectors in batch 0, and a bulk write in a batch numbered after the write (the column is
`lot`). An index covers the batches up to the number in its name. Later batches are its tail, which a search
scans exactly until maintenance moves it to batch 0 or builds a new index. Maintenance only affects speed.

A search is one statement. It uses the index, an exact scan, or whichever suits the filter.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from perdure._base.records import Distance, Vector
from perdure._ext.postgres import wire
from perdure._ext.postgres.connections import Session
from perdure._storage import rows

# Smaller spaces get no index, because an exact scan takes only a few milliseconds.
MIN_VECTORS = 10_000
_BULK_THRESHOLD = 16
# When the tail is this large relative to the index, rebuilding is faster than inserting.
_REBUILD_SHARE = 0.3
_MOVED_AT_ONCE = 50
_UNINDEXABLE = 2**62
# The most dimensions that pgvector can index in single and in half precision.
_MOST_SINGLE, _MOST_HALF = 2000, 4000
BUILDING = "m = 16, ef_construction = 64"

OPERATORS = {"cosine": "<=>", "l2": "<->", "ip": "<#>"}
_INDEXES = r"""SELECT c.relname, split_part(c.relname, '_', 2)::bigint AS space,
        split_part(c.relname, '_', 3)::bigint AS lot, greatest(c.reltuples, 0)::bigint AS size, i.indisvalid
        AS valid
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
    WHERE i.indrelid = 'vectors'::regclass AND c.relname ~ '^graph_\d+_\d+$' OFFSET 0"""


class Space(NamedTuple):
    key: int
    distance: Distance
    dimension: int

    @property
    def type(self) -> str:
        return "vector" if self.dimension <= _MOST_SINGLE else "halfvec"

    def indexed(self, vector: str) -> str:
        return f"({vector}::{self.type}({self.dimension}))"


class HnswIndex(NamedTuple):
    batch: int
    """The last batch that the index covers, or -1 if the space has no index."""
    size: int
    tail: int
    """The number of vectors in the tail, counted only up to the threshold for a rebuild."""


def norm_range(dimension: int) -> tuple[float, float]:
    """The vector norms that can be indexed. Others overflow or underflow, so they stay in the tail."""
    if dimension > _MOST_HALF:
        return math.inf, 0.0
    return (1e-15, 1e15) if dimension <= _MOST_SINGLE else (1e-2, 6e4)


def batch_sql(vector: str, count: int, version: str) -> str:
    """SQL for the batch of one of `count` vectors that are written together."""
    single, half = norm_range(_MOST_SINGLE), norm_range(_MOST_HALF)
    fits = f"""CASE WHEN vector_dims({vector}) <= {_MOST_SINGLE}
        THEN vector_norm({vector}) BETWEEN {single[0]} AND {single[1]}
        ELSE vector_dims({vector}) <= {_MOST_HALF} AND vector_norm({vector}) BETWEEN {half[0]}
        AND {half[1]} END"""
    return f"CASE WHEN {fits} THEN {version} * {int(is_bulk(count))} ELSE {_UNINDEXABLE} END"


def is_bulk(count: int) -> bool:
    return count > _BULK_THRESHOLD


def read_index(session: Session, space: int) -> HnswIndex:
    sql = f"""SELECT g.*, (SELECT count(*) FROM (SELECT FROM vectors WHERE space = $1 AND lot > g.lot
        AND lot < {_UNINDEXABLE}
            LIMIT greatest({MIN_VECTORS}, {_REBUILD_SHARE} * g.size)) tail)
        FROM (SELECT lot, size FROM ({_INDEXES}) g WHERE space = $1 AND valid
            UNION ALL SELECT -1, 0 ORDER BY lot DESC LIMIT 1) g"""
    return HnswIndex(*session.rows(sql, space)[0])


def has_index(session: Session) -> bool:
    sql = """SELECT EXISTS (SELECT FROM pg_class
        WHERE relnamespace = 'perdure'::regnamespace AND starts_with(relname, 'graph_'))"""
    return bool(session.value(sql))


def maintain(session: Session) -> None:
    """Build, extend and drop indexes as needed, while others write. The caller holds the maintenance lock."""
    session.script("SET statement_timeout = 0; SET lock_timeout = 0; RESET enable_seqscan")
    _drop_obsolete(session)
    for space in _list_spaces(session):
        index = read_index(session, space.key)
        if index.tail >= max(MIN_VECTORS, int(_REBUILD_SHARE * index.size)):
            _build(session, space)
            _drop_obsolete(session)
        elif index.batch >= 0:
            _move_tail(session, space, index)


def drop_all(session: Session) -> None:
    for name, *_ in session.rows(_INDEXES):
        session.script(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")


def _list_spaces(session: Session) -> list[Space]:
    sql = """SELECT s.*, (SELECT vector_dims(vector) FROM vectors WHERE space = s.key ORDER BY lot LIMIT 1)
        FROM (SELECT key, name, id, settings FROM collections
            UNION ALL SELECT model_space, NULL, NULL, NULL FROM state) s"""
    return [
        Space(key, rows.collection_from(collection).distance if collection[0] else "ip", dimension)
        for key, *collection, dimension in session.rows(sql)
        if dimension
    ]


def _drop_obsolete(session: Session) -> None:
    """Drop the indexes that are incomplete, superseded, or whose space was deleted."""
    sql = f"""WITH g AS ({_INDEXES}) SELECT relname FROM g WHERE NOT valid
        OR space NOT IN (SELECT key FROM collections UNION ALL SELECT model_space FROM state)
        OR EXISTS (SELECT FROM g newer WHERE newer.valid AND newer.space = g.space AND newer.lot > g.lot)"""
    for (name,) in session.rows(sql):
        session.script(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")


def _build(session: Session, space: Space) -> None:
    """The server finishes the build even if this client disconnects.

    The index's name records what it covers.
    """
    # A build is many times slower if the index does not fit in memory, so allow it as much as shared_buffers.
    session.script("""SELECT set_config('maintenance_work_mem', current_setting('shared_buffers'), false)
        WHERE pg_size_bytes(current_setting('shared_buffers'))
            > pg_size_bytes(current_setting('maintenance_work_mem'));
        ANALYZE vectors""")
    batch = session.value("SELECT edition FROM state")
    session.script(f"""CREATE INDEX CONCURRENTLY graph_{space.key}_{batch} ON vectors
        USING hnsw ({space.indexed("vector")} {space.type}_{space.distance}_ops) WITH ({BUILDING})
        WHERE space = {space.key} AND lot <= {batch}""")


def _move_tail(session: Session, space: Space, index: HnswIndex) -> None:
    """Move the tail into the index in small steps that skip locked rows, so that writers barely wait."""
    sql = f"""UPDATE vectors SET lot = 0 WHERE ctid = ANY (ARRAY(SELECT ctid FROM vectors
        WHERE space = $1 AND lot > $2 AND lot < {_UNINDEXABLE}
        LIMIT {_MOVED_AT_ONCE} FOR UPDATE SKIP LOCKED))"""
    for _ in range(0, index.tail, _MOVED_AT_ONCE):
        session.run(sql, space.key, index.batch)


# The ef_search that gives a recall of 0.98 among 100,000 vectors. A million need 3.5 times as much. A
# selective filter needs more, because its results are further from the query.
_WIDTH, _GROWTH, _FILTERED = 220, 0.55, 1.5
_WIDEST = 1000
# Visiting a vector in the index costs about this many times as much as scanning one.
_INDEX_COST = 8


class CompiledFilter(NamedTuple):
    keys: Callable[[wire.Parameters], str]
    """Returns a query for the keys of the matching vectors.

    It may include duplicates and other spaces' keys.
    """
    test: Callable[[wire.Parameters], str]
    """Gives a condition on `vectors v`."""
    is_selective: bool
    """False if the filter only excludes records.

    Its matches are then assumed to be many, and are not counted.
    """


class Search:
    """`columns` gives what to select and what to join to `near n`, which has key, vector and distance."""

    def __init__(
        self,
        session: Session,
        space: Space,
        vector: Vector,
        count: int,
        columns: Callable[[wire.Parameters], tuple[str, str]],
    ) -> None:
        self._session, self._space, self._count, self._columns = session, space, count, columns
        self._vector = vector
        operator = OPERATORS[space.distance]
        # A zero vector has no cosine, so treat it as orthogonal to all others.
        self._distance = f"coalesce(nullif(v.vector {operator} $1::vector, 'NaN'), 1)"
        self._index_distance = f"{space.indexed('v.vector')} {operator} {space.indexed('$1::vector')}"

    def rows(self, index: HnswIndex, filter: CompiledFilter | None) -> list[Any]:
        shortest, longest = norm_range(self._space.dimension)
        if index.batch >= 0 and self._count < index.size:
            import numpy as np

            if shortest <= np.linalg.norm(np.asarray(self._vector, np.float64)) <= longest:
                found = self._search_index(index, filter)
                if found is not None:
                    return found
        parameters = wire.Parameters([wire.vector(self._vector)])
        exact = self._among(filter.keys(parameters)) if filter else self._scan("true")
        columns, joins = self._columns(parameters)
        return self._session.rows(f"WITH near AS ({exact}) SELECT {columns} FROM near n {joins}", *parameters)

    def _scan(self, condition: str, source: str = "vectors", order: str = "distance, key") -> str:
        return f"""(SELECT v.key, v.vector, {self._distance} AS distance FROM {source} v
            WHERE v.space = {self._space.key} AND {condition} ORDER BY {order} LIMIT {self._count})"""

    def _among(self, keys: str, condition: str = "true") -> str:
        wanted = f"key = ANY (ARRAY({keys})) AND space + 0 = {self._space.key}"
        return self._scan(condition, f"(SELECT * FROM vectors WHERE {wanted} OFFSET 0)")

    def _search_index(self, index: HnswIndex, filter: CompiledFilter | None) -> list[Any] | None:
        """Return None if the index gave too few results."""
        parameters = wire.Parameters([wire.vector(self._vector)])
        test = filter.test(parameters) if filter else "true"
        usual = _WIDTH * max(1, index.size / 100_000) ** _GROWTH
        if filter and filter.is_selective:
            usual *= _FILTERED
        width = min(_WIDEST, max(int(usual), 4 * self._count))
        few, broad, exact = "", "true", ""
        if filter and filter.is_selective:
            # If this many vectors pass, an exact scan is as slow as a filtered index scan.
            many = int(math.sqrt(_INDEX_COST * self._count * index.size))
            few = f"few AS MATERIALIZED ({filter.keys(parameters)} LIMIT {many}),"
            broad = f"(SELECT count(*) = {many} FROM few)"
            exact = "UNION ALL " + self._among("SELECT key FROM few", f"NOT {broad}")
        # The setting is made before the scan starts, and saves a round trip.
        walk = f"""(SELECT set_config('hnsw.ef_search', '{width}', true)) IS NOT NULL
            AND {broad} AND v.lot <= {index.batch} AND {test}"""
        columns, joins = self._columns(parameters)
        sql = f"""WITH {few} walked AS MATERIALIZED {self._scan(walk, order=self._index_distance)},
            near AS (SELECT * FROM walked
                UNION ALL {self._scan(f"{broad} AND v.lot > {index.batch} AND {test}")}
                {exact} ORDER BY distance, key LIMIT {self._count})
            SELECT {broad}, (SELECT count(*) FROM walked), {columns} FROM near n {joins}"""
        found = self._session.rows(sql, *parameters)
        if not found or (found[0][0] and found[0][1] < self._count):
            return None
        return [row[2:] for row in found]
