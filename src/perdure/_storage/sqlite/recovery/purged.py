"""What was purged, listed for good, so that neither a restore nor a repair brings it back."""

import json
import os
from typing import NamedTuple

import apsw

from perdure._base.platform import atomic_write
from perdure._storage.damage import damaged
from perdure._storage.protocol import RecordKey, StateValues
from perdure._storage.rows import dumps
from perdure._storage.sqlite import maintenance
from perdure._storage.sqlite.filters import WITH_COLLECTION
from perdure._storage.sqlite.journal import Position
from perdure._storage.sqlite.recovery.staging import StagingDatabase
from perdure._storage.sqlite.writer import SqliteWriter


class Purge(NamedTuple):
    store: str
    timeline: int
    change: int
    """What was written under these ids from this change on is new, and stays."""
    records: list[tuple[str, str, str]]
    """The collection's id and name, and the record's id."""
    marks: StateValues

    def concerns(self, origin: Position, collections: set[str]) -> bool:
        """Whether data is this store's from before the purge, or shares a collection's id with it.

        Another store may use the same names, and a later timeline may have been restored from one.
        """
        is_earlier = origin.store == self.store and origin.timeline <= self.timeline
        return is_earlier or any(collection in collections for collection, _, _ in self.records)


def listed(path: str) -> list[Purge]:
    try:
        with open(path, "rb") as file:
            return [Purge(**one) for one in json.load(file)]
    except FileNotFoundError:
        return []
    except (ValueError, TypeError):
        raise damaged(os.path.dirname(path), f"{os.path.basename(path)} cannot be read") from None


def add(path: str, purges: list[Purge]) -> None:
    known = listed(path)
    known += [one for one in purges if one not in known]
    with atomic_write(path) as file:
        file.write(json.dumps([one._asdict() for one in known]).encode())


def honour(built: StagingDatabase, purges: list[Purge], origin: Position) -> None:
    """Erase what was purged from a draft that was built on the data of `origin`."""
    change = built.at.change
    with built.write() as writer:
        collections = {one.id for one in writer.collections()}
        purges = [one for one in purges if one.concerns(origin, collections)]
        erased = [erase(built.connection, writer, one, fully=change < one.change) for one in purges]
    if any(erased) or any(origin.change < one.change for one in purges):
        maintenance.compact(built.connection)


def erase(connection: apsw.Connection, writer: SqliteWriter, purge: Purge, *, fully: bool) -> bool:
    """Remove the records as they were before the purge; `fully`, all their versions too."""

    def matching(table: str, before: int | None) -> list[RecordKey]:
        sql = f"""SELECT c.name, r.id FROM json_each(?1) wanted
            CROSS JOIN {table} r ON r.id = wanted.value ->> 2 {WITH_COLLECTION}
            WHERE (c.id = wanted.value ->> 0 OR wanted.value ->> 1 IN (c.name, ''))
            AND (?2 IS NULL OR r.change < ?2)"""
        return [RecordKey(*row) for row in connection.execute(sql, (dumps(purge.records), before))]

    removed = writer.remove(matching("records", purge.change), keep_version=False)
    if not (fully or removed or matching("versions", purge.change)):
        return False
    for address in matching("versions", None):
        writer.drop_last_version(address)
    for topic, values in purge.marks.items():
        writer.set_state(topic, values)
    return True
