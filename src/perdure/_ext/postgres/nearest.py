"""Vector search. A search is one statement, which uses the space's index, an exact scan, or both.

The index only proposes vectors. Their distances are always computed from the stored ones.
"""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from perdure._base.records import Distance, Vector
from perdure._ext.postgres import wire
from perdure._ext.postgres.connections import Session

# The most dimensions that pgvector can index in single and in half precision.
MOST_SINGLE, MOST_HALF = 2000, 4000
WIDEST_GRAPH = 1000
_OPERATORS = {"cosine": "<=>", "l2": "<->", "ip": "<#>"}
# The results of a selective filter are further from the query, so its search is this much wider.
_FILTERED = 1.5
# Recall is measured without a filter. With one, even a small graph needs this width.
_NARROWEST_FILTERED = 330
# Visiting a vector in a graph costs about this many times as much as looking one up by its key.
_GRAPH_COST = 8
# A lookup by key costs as much as reading this many vectors of a list.
_LOOKUP_COST = 4
# Half precision can swap vectors that are almost equally near, so lists propose this many times too many.
_RESCORED = 3

Method = Literal["graph", "lists"]
"""HNSW or IVFFlat."""


class Space(NamedTuple):
    key: int
    distance: Distance
    dimension: int
    is_model: bool = False

    def express(self, method: Method, vector: str) -> tuple[str, str, Distance]:
        """The expression that the index holds, its type, and the distance that it is sorted by."""
        if method == "lists" and (self.is_model or self.distance == "cosine"):
            # Lengths do not matter here, and a unit vector always fits in half precision.
            return f"(l2_normalize({vector})::halfvec({self.dimension}))", "halfvec", "ip"
        type = "vector" if self.dimension <= MOST_SINGLE else "halfvec"
        return f"({vector}::{type}({self.dimension}))", type, self.distance


class Index(NamedTuple):
    method: Method
    batch: int
    """The last batch that the index covers."""
    size: int
    lists: int
    width: int
    """How many vectors of a graph a search keeps in view, or how many lists it reads."""

    @property
    def widest(self) -> int:
        return self.lists or WIDEST_GRAPH


def norm_range(dimension: int) -> tuple[float, float]:
    """The vector norms that can be indexed. Others overflow or underflow, so they stay in the tail."""
    if dimension > MOST_HALF:
        return math.inf, 0.0
    return (1e-15, 1e15) if dimension <= MOST_SINGLE else (1e-2, 6e4)


class CompiledFilter(NamedTuple):
    keys: Callable[[wire.Parameters], str]
    """Gives a query for the keys of the matching vectors, perhaps with duplicates and other spaces' keys."""
    test: Callable[[wire.Parameters], str]
    """Gives a condition on `vectors v`."""
    is_selective: bool
    """False if the filter only excludes records. Its matches are then taken to be many, and not counted."""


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
        self._session, self.space, self._count, self._columns = session, space, count, columns
        self._vector = vector
        # A zero vector has no cosine, so treat it as orthogonal to all others.
        self._distance = f"coalesce(nullif(v.vector {_OPERATORS[space.distance]} $1::vector, 'NaN'), 1)"

    def rows(self, index: Index | None, filter: CompiledFilter | None = None) -> list[Any]:
        shortest, longest = norm_range(self.space.dimension)
        if index and self._count < index.size:
            import numpy as np

            if shortest <= np.linalg.norm(np.asarray(self._vector, np.float64)) <= longest:
                found = self._search_index(index, filter)
                if found is not None:
                    return found
        parameters = wire.Parameters([wire.vector(self._vector)])
        exact = self._among(filter.keys(parameters)) if filter else self._scan("true")
        columns, joins = self._columns(parameters)
        return self._session.rows(f"WITH near AS ({exact}) SELECT {columns} FROM near n {joins}", *parameters)

    def _scan(
        self, condition: str, source: str = "vectors", order: str = "distance, key", times: int = 1
    ) -> str:
        return f"""(SELECT v.key, v.vector, {self._distance} AS distance FROM {source} v
            WHERE v.space = {self.space.key} AND {condition} ORDER BY {order} LIMIT {times * self._count})"""

    def _among(self, keys: str, condition: str = "true") -> str:
        wanted = f"key = ANY (ARRAY({keys})) AND space + 0 = {self.space.key}"
        return self._scan(condition, f"(SELECT * FROM vectors WHERE {wanted} OFFSET 0)")

    def _search_index(self, index: Index, filter: CompiledFilter | None) -> list[Any] | None:
        """Return None if the index gave too few results."""
        parameters = wire.Parameters([wire.vector(self._vector)])
        test = filter.test(parameters) if filter else "true"
        width = index.width if index.lists else max(index.width, 4 * self._count)
        few, broad, exact = "", "true", ""
        if filter and filter.is_selective:
            width = max(width, int(index.width * _FILTERED), 0 if index.lists else _NARROWEST_FILTERED)
            few = f"few AS MATERIALIZED ({filter.keys(parameters)} LIMIT {self._count_many(index, width)}),"
            broad = f"(SELECT count(*) = {self._count_many(index, width)} FROM few)"
            exact = "UNION ALL " + self._among("SELECT key FROM few", f"NOT {broad}")
        stored, _, distance = self.space.express(index.method, "v.vector")
        order = f"{stored} {_OPERATORS[distance]} {self.space.express(index.method, '$1::vector')[0]}"
        walk = f"{_configure(index, width)} AND {broad} AND v.lot <= {index.batch} AND {test}"
        walked = self._scan(walk, order=order, times=_RESCORED if index.lists else 1)
        columns, joins = self._columns(parameters)
        sql = f"""WITH {few} walked AS MATERIALIZED {walked},
            near AS (SELECT * FROM walked
                UNION ALL {self._scan(f"{broad} AND v.lot > {index.batch} AND {test}")}
                {exact} ORDER BY distance, key LIMIT {self._count})
            SELECT {broad}, (SELECT count(*) FROM walked), {columns} FROM near n {joins}"""
        found = self._session.rows(sql, *parameters)
        if not found or (found[0][0] and found[0][1] < self._count):
            return None
        return [row[2:] for row in found]

    def _count_many(self, index: Index, width: int) -> int:
        """If this many vectors pass a filter, to look them all up is as slow as to search the index."""
        read = index.size * min(width, index.lists) // index.lists if index.lists else 0
        return max(read // _LOOKUP_COST, math.isqrt(_GRAPH_COST * self._count * index.size))


def _configure(index: Index, width: int) -> str:
    """A condition that makes the settings for this transaction before the scan starts, in no round trip."""
    width = min(width, index.widest)
    settings = (
        {"ivfflat.probes": width, "ivfflat.iterative_scan": "relaxed_order", "work_mem": "128MB"}
        if index.lists
        else {"hnsw.ef_search": width, "hnsw.iterative_scan": "relaxed_order", "hnsw.scan_mem_multiplier": 2}
    )
    calls = " || ".join(f"set_config('{name}', '{value}', true)" for name, value in settings.items())
    return f"(SELECT {calls}) IS NOT NULL"
