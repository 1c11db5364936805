"""Filters: the index terms of a record, and the SQL that matches them.

A term is a hash of a field's name followed by its value, encoded so that byte order is numeric order. So 1
equals 1.0 but not true, a range query is one index range, and no key is too long for the index.
"""

import functools
import hashlib
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, assert_never

from perdure._base.filters import Condition, Field, Filter, Junction, Not, Scalar, Text
from perdure._base.paths import qualify
from perdure._base.records import Record
from perdure._base.times import to_microseconds
from perdure._ext.postgres import indexes, wire
from perdure._ext.postgres.schema import KEY_BYTES
from perdure._storage import derived, shared

# In every query, r is a row of records.
TEXT = "(SELECT string_agg(text, ''::bytea ORDER BY piece) FROM texts WHERE record = r.key)"

_LONGEST_STRING = 32
# At most this many fields become joins. Planning hundreds of joins would take minutes.
_JOINED_FIELDS = 3


def terms(record: Record) -> set[bytes]:
    return {_term(name, value) for name, value in derived.fields(record)}


@functools.lru_cache(maxsize=1000)
def _prefix(name: str) -> bytes:
    return hashlib.blake2b(name.encode(), digest_size=8).digest()


def _term(name: str, value: Scalar) -> bytes:
    if isinstance(value, str):
        text = value.encode()
        if len(text) > _LONGEST_STRING:
            return _prefix(name) + b"h" + hashlib.blake2b(text, digest_size=16).digest()
        return _prefix(name) + b"s" + text
    if isinstance(value, bool):
        return _prefix(name) + (b"t" if value else b"f")
    # Encode the nearest float, then the remainder of a 64-bit integer.
    nearest = float(value) + 0.0
    rest = value - int(nearest) if isinstance(value, int) and abs(value) < 2**63 else 0
    bits = int.from_bytes(struct.pack(">d", nearest))
    return (
        _prefix(name) + b"n" + struct.pack(">QH", bits ^ (2**64 - 1 if nearest < 0 else 2**63), rest + 2**15)
    )


class _Among(NamedTuple):
    terms: list[bytes]


class _Between(NamedTuple):
    name: str
    least: bytes
    beyond: bytes


_Test = _Among | _Between


def _compile_field(field: Field) -> _Test:
    name = shared.field_name(field)
    found = [_term(name, value) for value in field.values]
    if field.operator in ("in", "contains"):
        return _Among(found)
    bound = found[0] + (b"\0" if field.operator in (">", "<=") else b"")
    if field.operator.startswith(">"):
        return _Between(name, bound, _prefix(name) + b"o")
    return _Between(name, _prefix(name) + b"n", bound)


def _merge_conditions(conditions: Sequence[Condition]) -> tuple[list[_Test], list[Condition]]:
    """Split ANDed conditions into field tests and the rest. Bounds on one key become one range."""
    among: list[_Test] = []
    ranges: dict[str, _Between] = {}
    others: list[Condition] = []
    for condition in shared.flatten_and(conditions):
        if not isinstance(condition, Field):
            others.append(condition)
        elif isinstance(test := _compile_field(condition), _Among):
            among.append(test)
        else:
            old = ranges.get(test.name, test)
            ranges[test.name] = _Between(test.name, max(old.least, test.least), min(old.beyond, test.beyond))
    return [*among, *ranges.values()], others


def starts_with(column: str, prefix: str) -> str:
    """A test that an index on short(column) can serve. No byte of UTF-8 is FF."""
    start = f"substr({prefix}, 1, {KEY_BYTES})"
    return f"""short({column}) >= {start} AND short({column}) < {start} || '\\xff'::bytea
        AND substr({column}, 1, length({prefix})) = {prefix}"""


class Where:
    """A filter compiled to SQL.

    `matching` returns the keys of the records that a regular expression matches.
    """

    def __init__(
        self,
        selection: Filter,
        parameters: wire.Parameters,
        machine: str | None,
        matching: Callable[[str], list[int]],
    ) -> None:
        self._selection, self._bind, self._machine = selection, parameters.bind, machine
        self._match_regex = matching
        self._tests, self._others = _merge_conditions([selection.where] if selection.where else [])
        self._tests += [_Among([_term(derived.TAG, derived.normalize_tag(tag))]) for tag in selection.tags]

    def condition(self) -> str:
        """A condition on `records r`, for a query that starts from it and finds its rows by index."""
        joined = [
            f"r.key IN (SELECT record FROM fields WHERE {self._on_term(test)})"
            for test in self._tests[:_JOINED_FIELDS]
        ]
        rest = self._all(self._tests[_JOINED_FIELDS:], self._others)
        return " AND ".join([*self._on_columns(), *joined, rest])

    def probing(self, key: str) -> str:
        """A condition on the record with this key, for a query that filters rows it has already found."""
        columns = list(self._on_columns())
        source = "records" if columns else f"(SELECT {key} AS key)"
        tests = " AND ".join(
            [f"r.key = {key}"] * bool(columns) + columns + [self._all(self._tests, self._others)]
        )
        if not columns and not self._others and len(self._tests) == 1:
            return tests.replace("r.key", key)
        return f"(SELECT true FROM {source} r WHERE {tests}) IS NOT NULL"

    def keys(self) -> str:
        """A query for the keys of the matching records. It may return duplicates."""
        only_fields = self._selection._replace(where=None, tags=()) == Filter()
        if only_fields and not self._others and len(self._tests) == 1:
            return f"SELECT record AS key FROM fields WHERE {self._on_term(self._tests[0])}"
        return f"SELECT r.key FROM records r WHERE {self.condition()}"

    def is_exclusion_only(self) -> bool:
        """Whether the filter only excludes records, so that most records probably pass."""
        rest = self._selection._replace(where=None, trusted=False)
        return rest == Filter() and not self._tests and all(isinstance(one, Not) for one in self._others)

    def _on_columns(self) -> Iterator[str]:
        selection, bind = self._selection, self._bind
        if selection.collection is not None:
            name = bind(selection.collection)
            yield f"r.collection = (SELECT key FROM collections WHERE short(name) = short({name}))"
        if selection.kinds:
            yield f"r.kind IN ({', '.join(map(bind, selection.kinds))})"
        if selection.since:
            yield f"greatest(r.dated, r.lasts) >= {bind(to_microseconds(selection.since))}"
        if selection.updated_since:
            yield f"r.updated >= {bind(to_microseconds(selection.updated_since))}"
        if selection.until:
            yield f"r.dated < {bind(to_microseconds(selection.until))}"
        if selection.ids is not None:
            ids = bind(wire.strings(selection.ids), "bytea[]")
            yield f"r.key IN (SELECT s.key FROM unnest({ids}) wanted, {by_id('records', 'wanted')} s)"
        if selection.golden is not None:
            yield indexes.IS_GOLDEN if selection.golden else f"({indexes.IS_GOLDEN}) IS NOT TRUE"
        if selection.types:
            yield f"({' OR '.join(map(indexes.has_type, selection.types))})"
        if selection.projects:
            tests = (
                "r.project IS NULL"
                if one is None
                else f"r.project = {bind(one)}"
                if "/" in one
                else f"{_LOWER.format('r.project')} = {_LOWER.format(bind(one))}"
                for one in selection.projects
            )
            yield f"({' OR '.join(tests)})"
        if selection.trusted:
            yield shared.IS_TRUSTED
        if selection.paths:
            spellings = {one for path in selection.paths for one in (path, qualify(self._machine, path))}
            paths = wire.strings(path.rstrip("/") for path in spellings)
            yield f"""r.key IN (SELECT s.key FROM unnest({bind(paths, "bytea[]")}) path, LATERAL (
                SELECT key FROM records WHERE source IS NOT NULL AND {starts_with("source", "path")}
                AND substr(source, length(path) + 1, 1) IN ('', '/') OFFSET 0) s)"""

    def _all(self, tests: Sequence[_Test], others: Sequence[Condition]) -> str:
        return " AND ".join([*map(self._has, tests), *map(self._condition, others)]) or "true"

    def _condition(self, condition: Condition) -> str:
        match condition:
            case Junction("and", parts):
                return f"({self._all(*_merge_conditions(parts))})"
            case Junction(_, parts):
                return f"({' OR '.join(map(self._condition, parts))})"
            case Not(part):
                return f"NOT {self._condition(part)}"
            case Field():
                return self._has(_compile_field(condition))
            case Text(pattern, regex):
                if regex:
                    keys = self._bind(wire.integers(self._match_regex(pattern)), "bigint[]")
                    return f"r.key IN (SELECT unnest({keys}))"
                return f"coalesce(position({self._bind(pattern)} IN {TEXT}) > 0, false)"
        assert_never(condition)

    def _has(self, test: _Test) -> str:
        # OFFSET stops the planner from using the term index, which would scan the whole range for each
        # record.
        own = f"SELECT term FROM fields WHERE record = r.key {'OFFSET 0' * isinstance(test, _Between)}"
        return f"(SELECT true FROM ({own}) own WHERE {self._on_term(test)} LIMIT 1) IS NOT NULL"

    def _on_term(self, test: _Test) -> str:
        if isinstance(test, _Between):
            return f"term >= {self._bind(test.least)} AND term < {self._bind(test.beyond)}"
        if len(test.terms) == 1:
            return f"term = {self._bind(test.terms[0])}"
        return f"term = ANY ({self._bind(wire.strings(test.terms), 'bytea[]')})"


_LOWER = """lower(encode({}, 'escape') COLLATE "C")"""


def by_id(table: str, id: str, collection: str | None = None) -> str:
    """The rows with an id, for a FROM list. OFFSET keeps it one lookup, whatever the statistics say."""
    within = f"AND collection + 0 = {collection}" if collection else ""
    return f"LATERAL (SELECT * FROM {table} WHERE short(id) = short({id}) {within} OFFSET 0)"
