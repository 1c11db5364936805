"""Nearest neighbours, in one statement: by the graph, exactly, or by whichever the filter calls for."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from perdure._base.records import Vector
from perdure._ext.postgres import hnsw, wire
from perdure._ext.postgres.connections import Session
from perdure._ext.postgres.hnsw import Graph, Space

# How many candidates a walk through the graph keeps (ef_search), for a recall of 0.98 among 100,000. A
# million need 3.5 times as many. A filter that picks takes its answers from further down, and needs more.
_WIDTH, _GROWTH, _FILTERED = 220, 0.55, 1.5
_WIDEST = 1000
# A vector met in the graph costs about this many times one that is scanned exactly.
_GRAPH_COST = 8


class CompiledFilter(NamedTuple):
    keys: Callable[[wire.Parameters], str]
    """Gives a query for the keys of the vectors that pass. It may give one twice, or of another space."""
    test: Callable[[wire.Parameters], str]
    """Gives a condition on `vectors v`."""
    picks: bool
    """Whether it says what to keep, and not only what to leave out."""
    is_broad: bool
    """Whether it is thought to let so many through that they need not be counted."""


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
        operator = hnsw.OPERATORS[space.distance]
        # A zero vector has no cosine, and is taken to be at a right angle to every other.
        self._distance = f"coalesce(nullif(v.vector {operator} $1::vector, 'NaN'), 1)"
        self._in_graph = f"{space.indexed('v.vector')} {operator} {space.indexed('$1::vector')}"
        self.was_broad = False

    def rows(self, graph: Graph, filter: CompiledFilter | None) -> list[Any]:
        shortest, longest = hnsw.lengths(self._space.dimension)
        if graph.lot >= 0 and self._count < graph.size:
            import numpy as np

            if shortest <= np.linalg.norm(np.asarray(self._vector, np.float64)) <= longest:
                found = self._by_graph(graph, filter)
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

    def _by_graph(self, graph: Graph, filter: CompiledFilter | None) -> list[Any] | None:
        """None if the walk came up short."""
        parameters = wire.Parameters([wire.vector(self._vector)])
        test = filter.test(parameters) if filter else "true"
        usual = _WIDTH * max(1, graph.size / 100_000) ** _GROWTH
        if filter and filter.picks:
            usual *= _FILTERED
        width = min(_WIDEST, max(int(usual), 4 * self._count))
        few, broad, exact = "", "true", ""
        if filter and not filter.is_broad:
            # With this many that pass, scanning them takes as long as meeting enough of them in the graph.
            many = int(math.sqrt(_GRAPH_COST * self._count * graph.size))
            few = f"few AS MATERIALIZED ({filter.keys(parameters)} LIMIT {many}),"
            broad = f"(SELECT count(*) = {many} FROM few)"
            exact = "UNION ALL " + self._among("SELECT key FROM few", f"NOT {broad}")
        # The setting is made before the scan starts, and saves a round trip.
        walk = f"""(SELECT set_config('hnsw.ef_search', '{width}', true)) IS NOT NULL
            AND {broad} AND v.lot <= {graph.lot} AND {test}"""
        columns, joins = self._columns(parameters)
        sql = f"""WITH {few} walked AS MATERIALIZED {self._scan(walk, order=self._in_graph)},
            near AS (SELECT * FROM walked
                UNION ALL {self._scan(f"{broad} AND v.lot > {graph.lot} AND {test}")}
                {exact} ORDER BY distance, key LIMIT {self._count})
            SELECT {broad}, (SELECT count(*) FROM walked), {columns} FROM near n {joins}"""
        found = self._session.rows(sql, *parameters)
        if not found or (found[0][0] and found[0][1] < self._count):
            return None
        self.was_broad = found[0][0]
        return [row[2:] for row in found]
