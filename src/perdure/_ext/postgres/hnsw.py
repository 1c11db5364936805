"""The HNSW indexes, one for each space that is large enough, and when they are built.

Adding a vector to a graph takes far longer than storing it, and a write holds the team's turn. So a few
vectors are stored in lot 0, but many at once in a lot numbered after their write. A graph covers the lots
up to the number in its name. Later lots are its tail, which a search scans exactly until upkeep has moved
it to lot 0 or built a new graph. Answers never depend on how far that has come; only their speed does.
"""

import math
from typing import NamedTuple

from perdure._base.records import Distance
from perdure._ext.postgres.connections import Session
from perdure._storage import rows

# An exact scan of fewer takes a few milliseconds.
FEWEST = 10_000
_FEW_IN_A_WRITE = 16
_LONG_TAIL = 500
# From this share of the graph on, building anew is quicker than adding.
_REBUILT_AT = 0.3
_MOVED_AT_ONCE = 50
_NEVER = 2**62
# pgvector indexes no more dimensions than these, in single and in half precision.
_MOST_SINGLE, _MOST_HALF = 2000, 4000
BUILDING = "m = 16, ef_construction = 64"

OPERATORS = {"cosine": "<=>", "l2": "<->", "ip": "<#>"}
_GRAPHS = r"""SELECT c.relname, split_part(c.relname, '_', 2)::bigint AS space,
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


class Graph(NamedTuple):
    lot: int
    """The last that it covers, or -1 if the space has no graph."""
    size: int
    tail: int
    """Counted no further than is needed to tell what is due."""

    def is_due(self) -> bool:
        return self.tail >= (FEWEST if self.lot < 0 else _LONG_TAIL)


def lengths(dimension: int) -> tuple[float, float]:
    """Outside these a graph's arithmetic overflows or loses the vector, which then stays in the tail."""
    if dimension > _MOST_HALF:
        return math.inf, 0.0
    return (1e-15, 1e15) if dimension <= _MOST_SINGLE else (1e-2, 6e4)


def lot_of(vector: str, count: int, edition: str) -> str:
    """SQL for the lot of one of `count` vectors that are written together."""
    single, half = lengths(_MOST_SINGLE), lengths(_MOST_HALF)
    fits = f"""CASE WHEN vector_dims({vector}) <= {_MOST_SINGLE}
        THEN vector_norm({vector}) BETWEEN {single[0]} AND {single[1]}
        ELSE vector_dims({vector}) <= {_MOST_HALF} AND vector_norm({vector}) BETWEEN {half[0]}
        AND {half[1]} END"""
    return f"CASE WHEN {fits} THEN {edition} * {int(is_bulk(count))} ELSE {_NEVER} END"


def is_bulk(count: int) -> bool:
    return count > _FEW_IN_A_WRITE


def graph_of(session: Session, space: int) -> Graph:
    sql = f"""SELECT g.*, (SELECT count(*) FROM (SELECT FROM vectors WHERE space = $1 AND lot > g.lot
        AND lot < {_NEVER}
            LIMIT greatest({FEWEST}, {_REBUILT_AT} * g.size)) tail)
        FROM (SELECT lot, size FROM ({_GRAPHS}) g WHERE space = $1 AND valid
            UNION ALL SELECT -1, 0 ORDER BY lot DESC LIMIT 1) g"""
    return Graph(*session.rows(sql, space)[0])


def exist(session: Session) -> bool:
    sql = """SELECT EXISTS (SELECT FROM pg_class
        WHERE relnamespace = 'perdure'::regnamespace AND starts_with(relname, 'graph_'))"""
    return bool(session.value(sql))


def tend(session: Session) -> None:
    """Build, extend and drop graphs as is due. Others write meanwhile. The caller holds upkeep."""
    session.script("SET statement_timeout = 0; SET lock_timeout = 0; RESET enable_seqscan")
    _drop_unwanted(session)
    for space in _spaces(session):
        graph = graph_of(session, space.key)
        if graph.tail >= max(FEWEST, int(_REBUILT_AT * graph.size)):
            _build(session, space)
            _drop_unwanted(session)
        elif graph.lot >= 0:
            _move_tail(session, space, graph)


def drop_all(session: Session) -> None:
    for name, *_ in session.rows(_GRAPHS):
        session.script(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")


def _spaces(session: Session) -> list[Space]:
    sql = """SELECT s.*, (SELECT vector_dims(vector) FROM vectors WHERE space = s.key ORDER BY lot LIMIT 1)
        FROM (SELECT key, name, id, settings FROM collections
            UNION ALL SELECT model_space, NULL, NULL, NULL FROM state) s"""
    return [
        Space(key, rows.collection_from(collection).distance if collection[0] else "ip", dimension)
        for key, *collection, dimension in session.rows(sql)
        if dimension
    ]


def _drop_unwanted(session: Session) -> None:
    """Those whose build was cut short, whose space is gone, or that have a successor."""
    sql = f"""WITH g AS ({_GRAPHS}) SELECT relname FROM g WHERE NOT valid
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
    lot = session.value("SELECT edition FROM state")
    session.script(f"""CREATE INDEX CONCURRENTLY graph_{space.key}_{lot} ON vectors
        USING hnsw ({space.indexed("vector")} {space.type}_{space.distance}_ops) WITH ({BUILDING})
        WHERE space = {space.key} AND lot <= {lot}""")


def _move_tail(session: Session, space: Space, graph: Graph) -> None:
    """In small steps that wait for no row, so that a writer who wants one waits only a moment."""
    sql = f"""UPDATE vectors SET lot = 0 WHERE ctid = ANY (ARRAY(SELECT ctid FROM vectors
        WHERE space = $1 AND lot > $2 AND lot < {_NEVER} LIMIT {_MOVED_AT_ONCE} FOR UPDATE SKIP LOCKED))"""
    for _ in range(0, graph.tail, _MOVED_AT_ONCE):
        session.run(sql, space.key, graph.lot)
