"""The index that each large vector space gets, and its upkeep.

A space first gets a graph (HNSW), which is the fastest to search. It gets lists (IVFFlat) once it is too
large for a graph, or if the graph misses too much. Lists are built faster, and in little memory.
How widely a search must look depends on the vectors, so recall is measured after each build.

Adding a vector to an index is much slower than storing it. So a small write stores its vectors in batch 0,
and a bulk write in a batch numbered after the write (the column is `lot`). An index covers the batches up to
the number in its name. Later batches are its tail, which a search scans exactly until maintenance moves it
to batch 0 or builds a new index.
"""

import json
import math
from collections.abc import Iterator
from typing import Any

from perdure._ext.postgres import roles, wire
from perdure._ext.postgres.connections import Session
from perdure._ext.postgres.nearest import MOST_HALF, MOST_SINGLE, Index, Method, Search, Space, norm_range
from perdure._storage import rows

# Smaller spaces get no index, because an exact scan takes only a few milliseconds.
MIN_VECTORS = 10_000
# Past this, pgvector's widest search of a graph is too narrow, and a build needs gigabytes of memory.
MOST_IN_GRAPH = 1_200_000
BUILDING = "m = 16, ef_construction = 64"
_BULK_THRESHOLD = 16
# When the tail is this large relative to the index, rebuilding is faster than inserting.
_REBUILD_SHARE = 0.3
# An index that has grown this many times over no longer has the lists or the recall that were measured.
_REBUILD_GROWTH = 2
_MOVED_AT_ONCE = 50
_UNINDEXABLE = 2**62
# Finding the centres of more lists takes over a gigabyte.
_MOST_LISTS = 2000
# The least widths, which suit sentence embeddings. For a graph, that among 100,000 vectors and its growth.
_GRAPH_WIDTH, _GRAPH_GROWTH = 220, 0.55
_NARROWEST_GRAPH = 64
_SHARE_OF_LISTS = 0.2
_WIDENING = 1.4
_TRIALS, _NEIGHBOURS = 50, 10
# A few trials can flatter an index, so its search is widened to more than the recall that is required.
_WANTED_RECALL, _LEAST_RECALL = 0.995, 0.98
# A large graph has a few vectors that are hard to reach. Finding those would make a search four times slower.
_LARGE_GRAPH, _LARGE_GRAPH_RECALL = 50_000, 0.985

_INDEXES = r"""SELECT c.oid, c.relname, split_part(c.relname, '_', 1) AS method,
        split_part(c.relname, '_', 2)::bigint AS space, split_part(c.relname, '_', 3)::bigint AS lot,
        greatest(c.reltuples, 0)::bigint AS size, i.indisvalid AS valid,
        coalesce(substring(c.reloptions::text FROM 'lists=(\d+)')::int, 0) AS lists
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
    WHERE i.indrelid = 'vectors'::regclass AND c.relname ~ '^(graph|lists)_\d+_\d+$' OFFSET 0"""


def batch_sql(vector: str, count: int, version: str) -> str:
    """SQL for the batch of one of `count` vectors that are written together."""
    single, half = norm_range(MOST_SINGLE), norm_range(MOST_HALF)
    fits = f"""CASE WHEN vector_dims({vector}) <= {MOST_SINGLE}
        THEN vector_norm({vector}) BETWEEN {single[0]} AND {single[1]}
        ELSE vector_dims({vector}) <= {MOST_HALF} AND vector_norm({vector}) BETWEEN {half[0]}
        AND {half[1]} END"""
    return f"CASE WHEN {fits} THEN {version} * {int(is_bulk(count))} ELSE {_UNINDEXABLE} END"


def is_bulk(count: int) -> bool:
    return count > _BULK_THRESHOLD


def read_index(session: Session, space: int) -> Index | None:
    return _read_measured(session, space)[0]


def _read_measured(session: Session, space: int) -> tuple[Index | None, int]:
    """The space's index, and its size when its recall was measured, or 0."""
    sql = f"""SELECT method, lot, size, lists, obj_description(oid, 'pg_class') FROM ({_INDEXES}) g
        WHERE space = $1 AND valid ORDER BY lot DESC, method DESC LIMIT 1"""
    for method, batch, size, lists, comment in session.rows(sql, space):
        measured = _parse_comment(comment)
        if lists:
            least = math.ceil(_SHARE_OF_LISTS * lists)
        else:
            least = max(_NARROWEST_GRAPH, int(_GRAPH_WIDTH * (size / 100_000) ** _GRAPH_GROWTH))
        return Index(method, batch, size, lists, max(least, measured["width"])), measured["size"]
    return None, 0


def _parse_comment(comment: str | None) -> dict[str, int]:
    try:
        return {name: int(json.loads(comment or "")[name]) for name in ("size", "width")}
    except (ValueError, KeyError, TypeError):
        return {"size": 0, "width": 0}


def has_index(session: Session) -> bool:
    sql = """SELECT EXISTS (SELECT FROM pg_class
        WHERE relnamespace = 'perdure'::regnamespace AND relname ~ '^(graph|lists)_')"""
    return bool(session.value(sql))


def maintain(session: Session) -> None:
    """Build, extend and drop indexes as needed, while others write. The caller holds the maintenance lock."""
    if not session.value(f"SELECT {roles.IS_OWNER}"):
        return
    _drop_obsolete(session)
    for space in _list_spaces(session):
        index, measured = _read_measured(session, space.key)
        tail = _count(session, space, index.batch if index else -1)
        if method := _choose_build(index, measured, tail):
            _build(session, space, method)
        elif index:
            _move_tail(session, space, index, tail)
        if not _measure(session, space):
            _build(session, space, "lists")
            _measure(session, space)


def _choose_build(index: Index | None, measured: int, tail: int) -> Method | None:
    size = index.size if index else 0
    method: Method = "lists" if size + tail > MOST_IN_GRAPH or (index and index.lists) else "graph"
    is_outgrown = index and (index.method != method or 0 < measured * _REBUILD_GROWTH <= size)
    return method if is_outgrown or tail >= max(MIN_VECTORS, _REBUILD_SHARE * size) else None


def _count(session: Session, space: Space, after: int) -> int:
    sql = f"SELECT count(*) FROM vectors WHERE space = $1 AND lot > $2 AND lot < {_UNINDEXABLE}"
    return int(session.value(sql, space.key, after))


def drop_all(session: Session) -> None:
    for _, name, *_ in session.rows(_INDEXES):
        session.run_alone(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")


def _list_spaces(session: Session) -> list[Space]:
    sql = """SELECT s.*, (SELECT vector_dims(vector) FROM vectors WHERE space = s.key ORDER BY lot LIMIT 1)
        FROM (SELECT key, name, id, settings FROM collections
            UNION ALL SELECT model_space, NULL, NULL, NULL FROM state) s"""
    return [
        Space(key, rows.collection_from(collection).distance, dimension)
        if collection[0]
        else Space(key, "ip", dimension, is_model=True)
        for key, *collection, dimension in session.rows(sql)
        if dimension
    ]


def _drop_obsolete(session: Session) -> None:
    """Drop the indexes that are incomplete, superseded, or whose space was deleted."""
    sql = f"""WITH g AS ({_INDEXES}) SELECT relname FROM g WHERE NOT valid
        OR space NOT IN (SELECT key FROM collections UNION ALL SELECT model_space FROM state)
        OR EXISTS (SELECT FROM g newer WHERE newer.valid AND newer.space = g.space
            AND (newer.lot, newer.method) > (g.lot, g.method))"""
    for (name,) in session.rows(sql):
        session.run_alone(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")


def _build(session: Session, space: Space, method: Method) -> None:
    """The server finishes the build even if this client disconnects."""
    session.run_alone("ANALYZE vectors")
    batch = session.value("SELECT edition + (SELECT sum(edition) FROM counters)::bigint FROM state")
    expression, type, distance = space.express(method, "vector")
    sql = """SELECT pg_size_bytes(current_setting('maintenance_work_mem')),
        pg_size_bytes(current_setting('shared_buffers'))"""
    [(allowed, buffers)] = session.rows(sql)
    if method == "graph":  # A build is many times slower if the graph does not fit in memory.
        using, options, memory = "hnsw", BUILDING, buffers
    else:
        lists = max(1, min(_MOST_LISTS, math.isqrt(_count(session, space, -1) // 3)))
        # pgvector finds the centres from a sample, and refuses to start if that does not fit.
        sample = max(10_000, 50 * lists)
        using, options, memory = "ivfflat", f"lists = {lists}", 5 * sample * (lists + space.dimension + 16)
    sql = f"""CREATE INDEX CONCURRENTLY {method}_{space.key}_{batch} ON vectors
        USING {using} ({expression} {type}_{distance}_ops) WITH ({options})
        WHERE space = {space.key} AND lot <= {batch}"""
    session.run_alone(sql, maintenance_work_mem=max(allowed, memory) // 1024)
    _drop_obsolete(session)


def _measure(session: Session, space: Space) -> bool:
    """Widen a new index's search until it finds enough of what an exact scan finds.

    Return False for a graph that cannot. To read all lists is to read every vector.
    """
    index, measured = _read_measured(session, space.key)
    if index is None or measured:
        return True

    def search(query: Any, through: Index | None) -> list[float]:
        found = Search(session, space, query, _NEIGHBOURS, lambda _: ("n.distance", "")).rows(through)
        return [distance for (distance,) in found]

    trials = [(query, search(query, None)) for query in _make_queries(session, space, index)]
    total = sum(len(exact) for _, exact in trials)

    def count_found(through: Index) -> int:
        """Among equally near vectors, any will do."""
        return sum(one <= max(exact) for query, exact in trials for one in search(query, through))

    found = count_found(index)
    while found < _choose_recall(index) * total and index.width < index.widest:
        index = index._replace(width=min(index.widest, math.ceil(index.width * _WIDENING)))
        found = count_found(index)
    if found >= _LEAST_RECALL * total or index.lists:
        comment = json.dumps({"size": max(1, index.size), "width": index.width})
        session.script(f"COMMENT ON INDEX {index.method}_{space.key}_{index.batch} IS '{comment}'")
        return True
    return False


def _choose_recall(index: Index) -> float:
    return _LARGE_GRAPH_RECALL if index.method == "graph" and index.size > _LARGE_GRAPH else _WANTED_RECALL


def _make_queries(session: Session, space: Space, index: Index) -> Iterator[Any]:
    """Each lies between two stored vectors. A stored vector itself is much easier than a real query."""
    import numpy as np

    sql = f"""SELECT vector FROM vectors WHERE space + 0 = $1 AND key = ANY (ARRAY(SELECT key FROM vectors
        WHERE space = $1 AND lot <= $2 ORDER BY hashint8(key) LIMIT {2 * _TRIALS})) ORDER BY hashint8(key)"""
    stored = [np.asarray(wire.floats(one)) for (one,) in session.rows(sql, space.key, index.batch)]
    # Exactly halfway, both would be equally near, and rounding would decide.
    return (0.55 * one + 0.45 * other for one, other in zip(stored[::2], stored[1::2], strict=False))


def _move_tail(session: Session, space: Space, index: Index, tail: int) -> None:
    """Move the tail into the index in small steps that skip locked rows, so that writers barely wait."""
    sql = f"""UPDATE vectors SET lot = 0 WHERE ctid = ANY (ARRAY(SELECT ctid FROM vectors
        WHERE space = $1 AND lot > $2 AND lot < {_UNINDEXABLE}
        LIMIT {_MOVED_AT_ONCE} FOR UPDATE SKIP LOCKED))"""
    for _ in range(0, tail, _MOVED_AT_ONCE):
        session.run(sql, space.key, index.batch)
