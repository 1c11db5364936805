"""Logic that both back ends share: filter normalisation, the trust rule, versions and purges."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from perdure._base import limits
from perdure._base.filters import Condition, Field, Junction
from perdure._base.records import Passage, Record
from perdure._storage import derived, rows
from perdure._storage.protocol import RecordKey, Split, SplitRecord, StateValues, Writer

# The SQL in this module is valid in both SQLite and PostgreSQL.
IS_TRUSTED = "r.origin IS DISTINCT FROM 'file'"
"""True unless the record r was imported from a file."""

IS_TRUSTED_RELATION = "(s.origin IS DISTINCT FROM 'file' OR r.origin = 'file')"
"""For a relation from s to r. A memory imported from a file can only affect other such memories."""

IS_UNDONE = f"(substr(record, 1, {len(rows.UNDONE)}) = '{rows.UNDONE}')"
"""True for a row of `versions` that `undo` replaced."""

CODE_WITHOUT_SYMBOLS = """SELECT key FROM records r WHERE kind = 'code'
    AND EXISTS (SELECT 1 FROM passages WHERE record = r.key)
    EXCEPT SELECT record FROM symbols EXCEPT SELECT record FROM stale"""


def flatten_and(conditions: Iterable[Condition]) -> Iterator[Condition]:
    """Yield the conditions that must all hold, with nested ANDs and one-part ORs unwrapped."""
    for condition in conditions:
        if isinstance(condition, Junction) and (condition.operator == "and" or len(condition.parts) == 1):
            yield from flatten_and(condition.parts)
        else:
            yield condition


def field_name(field: Field) -> str:
    """The name under which `derived.fields` lists the values that this condition tests."""
    return (derived.MEMBER if field.operator == "contains" else derived.VALUE) + field.key


def shift_lines(passages: Sequence[Passage] | None, lines: int) -> list[Passage] | None:
    """Renumber the passages of appended text, which follows `lines` existing lines."""
    if passages is None:
        return None
    return [p._replace(first_line=p.first_line + lines, last_line=p.last_line + lines) for p in passages]


def take_batch(records: Iterable[Record]) -> list[Record]:
    """Take records until their texts exceed the size of one batch."""
    batch, characters = [], 0
    for record in records:
        batch.append(record)
        characters += len(record.text or "")
        if characters > limits.BATCH_CHARACTERS:
            break
    return batch


def derive_batch(writer: Writer, split: Split) -> bool:
    """Rebuild the derived rows of one batch of stale records. Return whether there were any."""
    stale = writer.stale(limits.BATCH_RECORDS)
    writer.derive([SplitRecord(record, split(record)) for record in stale])
    return bool(stale)


def apply_purge(
    writer: Writer,
    find: Callable[[str, int | None], list[RecordKey]],
    change: int,
    state: StateValues,
    *,
    fully: bool,
) -> bool:
    """Remove the purged records that were written before `change`. Return whether the purge applied.

    It applies if an old record or version exists, and always with `fully`. It then also drops all their
    versions and sets `state`. `find(table, before)` lists the purged keys in a table, once for each row.
    """
    removed = writer.remove(find("records", change), keep_version=False)
    if not (fully or removed or find("versions", change)):
        return False
    for key in find("versions", None):
        writer.drop_last_version(key)
    for namespace, values in state.items():
        writer.set_state(namespace, values)
    return True
