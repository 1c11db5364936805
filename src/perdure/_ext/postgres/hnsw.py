"""The HNSW indexes, one for each space that is large enough, and when they are built.

Adding a vector to a graph takes far longer than storing it, and a write holds the team's turn. So a few
vectors are stored in lot 0, but many at once in a lot numbered after their write. A graph covers the lots
up to the number in its name. Later lots are its tail, which a search scans exactly until upkeep has moved
it to lot 0 or built a new graph. Answers never depend on how far that has come; only their speed does.

Nearest neighbours, in one statement: by the graph, exactly, or by whichever the filter calls for.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from perdure._base.records import Distance, Vector
from perdure._ext.postgres import wire
from perdure._ext.postgres.connections import Session
from perdure._storage import rows

# An exact scan of fewer takes a few milliseconds.
MIN_VECTORS = 10_000
_BULK_THRESHOLD = 16
# From this share of the graph on, building anew is quicker than adding.
_REBUILD_SHARE = 0.3
_MOVED_AT_ONCE = 50
_UNINDEXABLE = 2**62
# pgvector indexes no more dimensions than these, in single and in half precision.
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
    """The last that it covers, or -1 if the space has no graph."""
    size: int
    tail: int
    """Counted no further than is needed to tell what is due."""


def norm_range(dimension: int) -> tuple[float, float]:
    """Outside these a graph's arithmetic overflows or loses the vector, which then stays in the tail."""
    if dimension > _MOST_HALF:
        return math.inf, 0.0
    return (1e-15, 1e15) if dimension <= _MOST_SINGLE else (1e-2, 6e4)


def batch_sql(vector: str, count: int, version: str) -> str:
    """SQL for the lot of one of `count` vectors that are written together."""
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
    """Build, extend and drop graphs as is due. Others write meanwhile. The caller holds upkeep."""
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
    """Those whose build was cut short, whose space is gone, or that have a successor."""
    sql = f"""WITH g AS ({_INDEXES}) SELECT relname FROM g WHERE NOT valid
        OR space NOT IN (SELECT key FROM collections UNION ALL SELECT model_space FROM state)
        OR EXISTS (SELECT FROM g newer WHERE newer.valid AND newer.space = g.space AND newer.lot > g.lot)"""
    for (name,) in session.rows(sql):
        session.script(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")


def _build(session: Session, space: Space) -> None:
    """The server finishes the build even if this client leaves, and the index's name says all about it."""
    # A graph that does not fit is built many times slower. A server can spare as much as it has buffers.
    session.script("""SELECT set_config('maintenance_work_mem', current_setting('shared_buffers'), false)
        WHERE pg_size_bytes(current_setting('shared_buffers'))
            > pg_size_bytes(current_setting('maintenance_work_mem'));
        ANALYZE vectors""")
    batch = session.value("SELECT edition FROM state")
    session.script(f"""CREATE INDEX CONCURRENTLY graph_{space.key}_{batch} ON vectors
        USING hnsw ({space.indexed("vector")} {space.type}_{space.distance}_ops) WITH ({BUILDING})
        WHERE space = {space.key} AND lot <= {batch}""")


def _move_tail(session: Session, space: Space, index: HnswIndex) -> None:
    """In small steps that wait for no row, so that a writer who wants one waits only a moment."""
    sql = f"""UPDATE vectors SET lot = 0 WHERE ctid = ANY (ARRAY(SELECT ctid FROM vectors
        WHERE space = $1 AND lot > $2 AND lot < {_UNINDEXABLE} LIMIT {_MOVED_AT_ONCE} FOR UPDATE SKIP LOCKED))"""
    for _ in range(0, index.tail, _MOVED_AT_ONCE):
        session.run(sql, space.key, index.batch)


# How many candidates a walk through the graph keeps (ef_search), for a recall of 0.98 among 100,000. A
# million need 3.5 times as many. A filter that picks takes its answers from further down, and needs more.
_WIDTH, _GROWTH, _FILTERED = 220, 0.55, 1.5
_WIDEST = 1000
# A vector met in the graph costs about this many times one that is scanned exactly.
_INDEX_COST = 8


class CompiledFilter(NamedTuple):
    keys: Callable[[wire.Parameters], str]
    """Gives a query for the keys of the vectors that pass. It may give one twice, or of another space."""
    test: Callable[[wire.Parameters], str]
    """Gives a condition on `vectors v`."""
    is_selective: bool
    """Whether it says what to keep, and not only what to leave out."""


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
        # A zero vector has no cosine, and is taken to be at a right angle to every other.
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
        """None if the walk came up short."""
        parameters = wire.Parameters([wire.vector(self._vector)])
        test = filter.test(parameters) if filter else "true"
        usual = _WIDTH * max(1, index.size / 100_000) ** _GROWTH
        if filter and filter.is_selective:
            usual *= _FILTERED
        width = min(_WIDEST, max(int(usual), 4 * self._count))
        few, broad, exact = "", "true", ""
        if filter and filter.is_selective:
            # With this many that pass, scanning them takes as long as meeting enough of them in the graph.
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
