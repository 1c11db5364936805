"""Check, repair and restore. Derived rows can be rebuilt, but lost data needs a backup."""

import os
from collections.abc import Iterator
from contextlib import closing
from typing import Literal, NamedTuple

from perdure._base import limits
from perdure._base.errors import Damaged
from perdure._base.filters import Filter
from perdure._ext.postgres import backups, filters, roles, schema, vector_indexes
from perdure._ext.postgres.reader import PostgresReader
from perdure._ext.postgres.storage import PostgresStorage
from perdure._storage import damage, shared
from perdure._storage.protocol import Checked, Repaired, Restored, Split

_NO_JOURNAL = "perdure keeps no journal of a team's store. Use `perdure restore` or the server's backups."
_FRESH = "NOT EXISTS (SELECT FROM stale s WHERE s.record = {})"
_MODEL = "(SELECT model_space FROM state)"
_UNUSED_VECTORS = f"""FROM vectors v WHERE space = {_MODEL} AND NOT EXISTS (SELECT FROM stale)
    AND NOT EXISTS (SELECT FROM passages p WHERE p.digest = v.key)"""
_INDEX_CHECKS = {
    **{
        f"{table} without a record": f"SELECT record FROM {table} EXCEPT SELECT key FROM records"
        for table in schema.DERIVED
        if table != "backlog"
    },
    "passages missing from the full-text index": f"""SELECT key FROM passages p
        WHERE {_FRESH.format("p.record")}
        EXCEPT SELECT passage FROM words""",
    "full-text rows without a passage": "SELECT passage FROM words EXCEPT ALL SELECT key FROM passages",
    "records of the wrong length": """SELECT record, count(*), sum(length) FROM words GROUP BY record
        EXCEPT SELECT * FROM lengths""",
    "passages that neither have nor await a vector": f"""SELECT FROM passages p WHERE digest IS NOT NULL
        AND {_FRESH.format("p.record")} AND NOT EXISTS (SELECT FROM backlog WHERE passage = p.key)
        AND NOT EXISTS (SELECT FROM vectors WHERE key = p.digest AND space = {_MODEL})""",
    "code without symbols": shared.CODE_WITHOUT_SYMBOLS,
    "vectors without a passage": f"SELECT {_UNUSED_VECTORS}",
    "pending passages that do not exist": "SELECT passage FROM backlog EXCEPT SELECT key FROM passages",
}
_LOSSES = {
    "records without a collection": """SELECT FROM records
        WHERE collection NOT IN (SELECT key FROM collections)""",
    "records with neither a text nor a vector": f"""SELECT key FROM records EXCEPT SELECT record FROM texts
        EXCEPT SELECT key FROM vectors WHERE space != {_MODEL}""",
    "texts or vectors without a record": f"""(SELECT record FROM texts UNION SELECT key FROM vectors
        WHERE space != {_MODEL})
        EXCEPT SELECT key FROM records""",
}
# Records that may lack derived rows. Each is checked, because a blank text, for example, has no passages.
_SUSPECTS = f"""SELECT ARRAY(SELECT record FROM ((SELECT record FROM texts EXCEPT SELECT record FROM passages)
    UNION (SELECT key FROM records WHERE metadata != '{{}}' OR tags != '[]' EXCEPT SELECT record FROM fields)
    UNION (SELECT key FROM records WHERE position('"target"' IN memory) > 0 EXCEPT SELECT record
        FROM relations)
    ) suspects WHERE {_FRESH.format("suspects.record")})"""
_DERIVED_OF = """SELECT (SELECT count(*) FROM passages WHERE record = key), (SELECT count(*) FROM fields
    WHERE record = key),
    (SELECT count(*) FROM relations WHERE record = key) FROM (SELECT $1::bigint AS key) wanted"""


class _Finding(NamedTuple):
    part: Literal["data", "index", "copy"]
    text: str
    path: str | None = None


def examine(folder: str, split: Split, *, deep: bool) -> Checked:
    with closing(PostgresStorage(folder, create=False)) as storage:
        problems = [one.text for one in _find_problems(storage, split, deep or damage.is_known(folder))]
        damage.record(folder, problems)
        with storage.read_primary() as reader:
            return Checked(problems, schema.list_risks(reader.session))


def _find_problems(storage: PostgresStorage, split: Split, deep: bool) -> list[_Finding]:
    findings: list[_Finding] = []
    try:
        with storage.read_primary() as reader:
            reader.session.script("SET LOCAL enable_seqscan = on; SET LOCAL statement_timeout = 0")
            findings += _check_tables(reader, split, deep)
    except Damaged as error:
        findings.append(_Finding("index", damage.describe_error(error)))
    paths = backups.list_backups(storage.folder)
    for path in paths if deep else paths[-1:]:
        if corruption := backups.find_corruption(path):
            findings.append(_Finding("copy", corruption, path))
    return findings


def _check_tables(reader: PostgresReader, split: Split, deep: bool) -> Iterator[_Finding]:
    session = reader.session
    if missing := schema.list_missing(session):
        for name in missing:
            yield _Finding("data" if name in schema.DATA else "index", f"perdure.{name} has been dropped.")
        return
    for what, sql in _LOSSES.items():
        if count := session.value(f"SELECT count(*) FROM ({sql}) found"):
            yield _Finding("data", f"The store has {what} ({count:,}).")
    counts = {
        what: session.value(f"SELECT count(*) FROM ({sql}) found") for what, sql in _INDEX_CHECKS.items()
    }
    suspects = session.value(_SUSPECTS)
    counts["records that search or filters miss"] = sum(
        any(
            due and not has
            for due, has in zip(
                (split(record), filters.terms(record), record.relations),
                session.rows(_DERIVED_OF, key)[0],
                strict=True,
            )
        )
        for key, record in reader.at_keys(suspects)
    )
    yield from (
        _Finding("index", f"The index has {what} ({count:,}).") for what, count in counts.items() if count
    )
    if deep:  # Reading every value makes the server verify each page's checksum, if enabled.
        for table in schema.CONTENT:
            session.value(f"SELECT sum(length(record_send(t))) FROM {table} t")
        try:
            for _ in reader.records(Filter()):
                pass
        except (ValueError, TypeError) as error:
            yield _Finding("data", f"A record cannot be read: {error}.")


def repair(folder: str, split: Split) -> Repaired:
    with (
        closing(PostgresStorage(folder, create=False)) as storage,
        storage.maintenance_session(limits.WRITE_WAIT_SECONDS) as maintenance_session,
    ):
        findings, steps = _find_problems(storage, split, deep=True), []
        damage.record(folder, [one.text for one in findings])
        lost = [one.text for one in findings if one.part == "data"]
        if dropped := set(schema.list_missing(maintenance_session)).intersection(schema.DATA):
            raise Damaged(f"The table perdure.{min(dropped)} has been dropped. {_NO_JOURNAL}")
        if not lost and any(one.part == "index" for one in findings):
            roles.require_owner(maintenance_session, "rebuild their indexes")
            backups.create_missing(maintenance_session)
            vector_indexes.drop_all(maintenance_session)
            maintenance_session.run_alone("REINDEX SCHEMA CONCURRENTLY perdure")
            _rebuild_derived(storage, split)
            steps.append("Rebuilt the indexes from the records.")
        for path in filter(None, (one.path for one in findings)):
            os.makedirs(quarantine := os.path.join(folder, "quarantine"), 0o700, exist_ok=True)
            os.rename(path, os.path.join(quarantine, os.path.basename(path)))
            steps.append(f"Moved the damaged backup {path} to {quarantine}.")
        left = [one.text for one in _find_problems(storage, split, deep=True)] if findings else []
        damage.record(folder, left)
    return Repaired([one.text for one in findings], steps, [*left, _NO_JOURNAL] if left else [])


def _rebuild_derived(storage: PostgresStorage, split: Split) -> None:
    with storage.write() as writer:
        writer.reset_derived(keep_vectors=True)
    while True:
        with storage.write() as writer:
            if not shared.derive_batch(writer, split):
                writer.run(f"DELETE {_UNUSED_VECTORS}")
                return


def restore(folder: str, snapshot: str, split: Split) -> Restored:
    """A backup includes the derived rows, so no record has to be split."""
    with closing(PostgresStorage(folder)) as storage:
        restored = backups.restore(storage, snapshot)
    if damage.is_known(folder):
        examine(folder, split, deep=True)
    return restored
