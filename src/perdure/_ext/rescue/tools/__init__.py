"""Readers for the stores of other memory tools. Each tool is a subclass of `Tool`."""

from collections.abc import Iterator
from typing import Any

from perdure._base.records import Collection, Record
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.job import Items, Job


class Tool:
    """A tool overrides one `owns_` and `read_` pair for each format in which it stores data."""

    name: str
    # Patterns for the tables and files that hold no records. Any other unread one is reported as lost.
    ignored_tables: tuple[str, ...] = ()
    ignored_files: tuple[str, ...] = ()
    # Patterns for the top-level keys that `read_json` reads or may ignore.
    json_keys: tuple[str, ...] = ()

    def owns_collection(self, collection: Collection, first: Record) -> bool:
        """Whether the tool wrote this Chroma collection, judged by its first record."""
        return False

    def read_collection(self, records: Iterator[Record], job: Job) -> Iterator[Record]:
        raise NotImplementedError

    def owns_database(self, db: Database) -> bool:
        return False

    def read_database(self, db: Database, job: Job) -> Items:
        raise NotImplementedError

    def owns_json(self, data: Any) -> bool:
        return False

    def read_json(self, data: Any, job: Job) -> Items:
        raise NotImplementedError
