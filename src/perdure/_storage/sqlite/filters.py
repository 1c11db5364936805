"""SQL fragments and the filter compiler. In every query, r is a row of records and c is its collection.

Filters are matched against the table `fields`, whose rows `field_rows` produces.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from typing import Any, assert_never

from perdure._base.filters import Condition, Field, Filter, Junction, Not, Scalar, Text
from perdure._base.records import Record
from perdure._base.times import to_microseconds
from perdure._storage import shared
from perdure._storage.derived import TAG, VALUE, fields, normalize_tag
from perdure._storage.rows import GOLDEN, dumps, encode_type

TEXT = """(SELECT group_concat(iif(seal, text, wiped()), '')
    FROM (SELECT seal, text FROM texts WHERE record = r.key ORDER BY piece))"""
VECTOR = "iif(seal, vector, wiped())"
RECORD = f"""r.id, {TEXT}, c.name, r.kind, r.title, r.tags, r.metadata, r.source, r.project, r.created,
    r.updated, (SELECT {VECTOR} FROM vectors WHERE record = r.key), r.origin, r.author, r.memory"""
HIT = "r.id, c.name, r.kind, r.title, r.source, r.tags, r.metadata, r.project, r.updated"
WITH_COLLECTION = "CROSS JOIN collections c ON c.key = r.collection"


_RELATION = ">"
_LONGEST_STRING = 100

# Each relation f, from the memory s to the memory r.
RELATED = f"""fields f CROSS JOIN records s ON s.key = f.record
    CROSS JOIN records r ON r.id = f.value AND r.collection = s.collection
    AND {shared.IS_TRUSTED_RELATION}"""


def field_rows(key: int, record: Record) -> list[tuple[int, str, str | float]]:
    found = [(key, name, _to_comparable(value)) for name, value in fields(record)]
    for relation in record.relations:
        found.append((key, relation_field(relation.type), relation.target))
    return found


def relation_field(type: str) -> str:
    return _RELATION + type


def _to_comparable(value: Scalar) -> str | float:
    """A value as SQLite should compare it: 1 equals 1.0 but not true, and numbers sort before the rest."""
    if isinstance(value, str):
        if len(value) <= _LONGEST_STRING and "\0" not in value:
            return f'"{value}'
        return hashlib.blake2b(value.encode(), digest_size=16).hexdigest()
    if isinstance(value, bool):
        return str(value)
    return value if abs(value) < 2**63 else float(value)


def _reads_text(condition: Condition) -> bool:
    match condition:
        case Junction(_, parts):
            return any(map(_reads_text, parts))
        case Not(part):
            return _reads_text(part)
    return isinstance(condition, Text)


def _names_only_projects(selection: Filter) -> bool:
    """Then the index of projects serves. Any other condition probably has a better one."""
    names = selection.projects
    return bool(names) and None not in names and selection == Filter(projects=names)


def _join(operator: str, tests: list[str]) -> str:
    """As a balanced tree, since SQLite limits an expression's depth."""
    if half := len(tests) // 2:
        return f"({_join(operator, tests[:half])} {operator} {_join(operator, tests[half:])})"
    return f"({tests[0]})"


class Where:
    """A selection as an SQL condition on `records r`, with its parameters.

    With `probing`, it suits a query that has its rows already and tests each one. Otherwise it suits a
    query that starts from the condition, and finds the rows through the index of values.
    """

    def __init__(self, selection: Filter, *, probing: bool = False) -> None:
        self.parameters: list[Any] = []
        self._probing = probing
        self.sql = " AND ".join(self._parts(selection)) or "true"

    def _parts(self, selection: Filter) -> Iterator[str]:
        # A unary plus stops SQLite from using the index of a column that probably matches most of the store.
        broad = (
            "+"
            if self._probing or selection.where or selection.tags or selection.paths or selection.ids
            else ""
        )
        if selection.collection is not None:
            name = self._bind(selection.collection)
            yield f"{broad}r.collection = (SELECT key FROM collections WHERE name = {name})"
        if selection.kinds:
            yield f"{broad}r.kind IN ({', '.join(map(self._bind, selection.kinds))})"
        for tag in selection.tags:
            yield self._among(TAG, (normalize_tag(tag),))
        if selection.since:
            since = to_microseconds(selection.since)
            recurs = "r.kind = 'event' AND r.metadata ->> 'last_seconds'"
            yield f"(r.dated >= {self._bind(since)} OR {recurs} >= {self._bind(since / 1e6)})"
        if selection.updated_since:
            yield f"r.updated >= {self._bind(to_microseconds(selection.updated_since))}"
        if selection.until:
            yield f"r.dated < {self._bind(to_microseconds(selection.until))}"
        if selection.ids is not None:
            probing = "+" if self._probing else ""
            yield f"{probing}r.id IN (SELECT value FROM json_each({self._bind(dumps(selection.ids))}))"
        if selection.golden is not None:
            yield f"ifnull(instr(r.memory, {self._bind(GOLDEN)}), 0) {'>' if selection.golden else '='} 0"
        if selection.types:
            tests = (f"instr(r.memory, {self._bind(encode_type(one))}) = 1" for one in selection.types)
            yield f"({' OR '.join(tests)})"
        if _names_only_projects(selection) and not self._probing:
            yield f"r.project COLLATE NOCASE IN ({', '.join(map(self._bind, selection.projects))})"
        if selection.projects:
            tests = (
                f"r.project IS {self._bind(one)}{' COLLATE NOCASE' * (one is not None and '/' not in one)}"
                for one in selection.projects
            )
            yield f"({' OR '.join(tests)})"
        if selection.trusted:
            yield shared.IS_TRUSTED
        if selection.paths:
            yield self._paths(selection.paths)
        if selection.where:
            yield from self._where(selection.where)

    def _where(self, where: Condition) -> Iterator[str]:
        """All text tests share one subquery. With one each, the time would be quadratic."""
        parts = list(shared.flatten_and([where]))
        yield from self._all(part for part in parts if not _reads_text(part))
        if tests := list(self._all(filter(_reads_text, parts))):
            yield f"(SELECT {_join('AND', tests)} FROM (SELECT {TEXT} AS text) own)"

    def _paths(self, paths: tuple[str, ...]) -> str:
        # "0" is the character after "/".
        within = """{0}.source >= p.value AND {0}.source < p.value || '0'
            AND ({0}.source = p.value OR {0}.source > p.value || '/')"""
        each = f"json_each({self._bind(dumps([path.rstrip('/') for path in paths]))}) p"
        if self._probing:
            return f"EXISTS (SELECT 1 FROM {each} WHERE {within.format('r')})"
        return f"r.key IN (SELECT s.key FROM {each} CROSS JOIN records s ON {within.format('s')})"

    def _condition(self, condition: Condition) -> str:
        match condition:
            case Junction("and", parts):
                return _join("AND", list(self._all(parts)))
            case Junction(_, parts):
                return _join("OR", list(map(self._condition, parts)))
            case Not(part):
                return f"NOT {self._condition(part)}"
            case Field(_, "in" | "contains", values):
                return self._among(shared.field_name(condition), values)
            case Field(key):
                return self._within(key, [condition])
            case Text(pattern, regex):
                if regex:
                    return f"regexp({self._bind(pattern)}, own.text)"
                return f"ifnull(instr(own.text, {self._bind(pattern)}) > 0, false)"
        assert_never(condition)

    def _all(self, parts: Iterable[Condition]) -> Iterator[str]:
        """Merge the bounds on a key into one range. Separately, each would match much of the store."""
        bounds: dict[str, list[Field]] = {}
        for part in parts:
            if isinstance(part, Field) and part.operator[0] in "<>":
                bounds.setdefault(part.key, []).append(part)
            else:
                yield self._condition(part)
        yield from starmap(self._within, bounds.items())

    def _within(self, key: str, bounds: list[Field]) -> str:
        tests = []
        for operator in dict.fromkeys(one.operator for one in bounds):  # Of each kind, the tightest will do.
            values = [_to_comparable(one.values[0]) for one in bounds if one.operator == operator]
            tests.append(f"value {operator} {self._bind(max(values) if operator[0] == '>' else min(values))}")
        if all(one.operator[0] == ">" for one in bounds):
            tests.append("value < ''")  # Numbers alone.
        return self._field(VALUE + key, " AND ".join(tests))

    def _among(self, name: str, values: tuple[Scalar, ...]) -> str:
        comparable = [_to_comparable(value) for value in values]
        if len(comparable) == 1:
            return self._field(name, f"value = {self._bind(comparable[0])}")
        listed = f"(SELECT value FROM json_each({self._bind(dumps(comparable))}))"
        return self._field(name, f"{'+' if self._probing else ''}value IN {listed}")

    def _field(self, name: str, test: str) -> str:
        test += f" AND name = {self._bind(name)}"
        if self._probing:
            return f"(SELECT true FROM fields WHERE record = r.key AND {test}) IS NOT NULL"
        return f"r.key IN (SELECT record FROM fields WHERE {test})"

    def _bind(self, value: object) -> str:
        self.parameters.append(value)
        return "?"


def match_any(terms: Sequence[str]) -> str:
    """An FTS5 query in which every term is quoted, and so is never read as syntax."""
    return " OR ".join('"{}"'.format(term.replace('"', '""')) for term in terms)
