"""Small stores in other tools' layouts, and assertions about the rescued records."""

from contextlib import closing
from datetime import UTC, datetime

import apsw
import chromadb

EPOCH, TIME = 1_700_000_000, datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC)


def database(path, **tables):
    """Make each table from a list of rows."""
    with closing(apsw.Connection(str(path))) as db, db:
        for name, rows in tables.items():
            columns = list({column: None for row in rows for column in row})
            db.execute(f"CREATE TABLE {name}({', '.join(columns)})")
            placeholders = ", ".join("?" * len(columns))
            db.executemany(
                f"INSERT INTO {name} VALUES ({placeholders})", [list(map(row.get, columns)) for row in rows]
            )
    return path


def chroma_store(folder, name, records):
    with chromadb.PersistentClient(str(folder), chromadb.Settings(anonymized_telemetry=False)) as client:
        texts, metadatas = map(list, zip(*records.values(), strict=True))
        collection = client.create_collection(name, embedding_function=None)
        collection.add(list(records), [[1.0, 2.0]] * len(texts), metadatas, texts)
    return folder


def rescue_and_check(store, source, format, lost=False, **options):
    report = store.rescue(source, embed=False, **options)
    assert (report.format, report.lost) == (format, lost), report
    assert not any(row.added for row in store.rescue(source, embed=False, **options).collections)
    return {record.id: record for record in store.records()}


def assert_fields(record, **fields):
    assert {name: getattr(record, name) for name in fields} == fields


def memory_rows(count):
    row = {"tags": "a,b", "created_at": EPOCH, "created_at_iso": None, "confidence": 1.0, "deleted_at": None}
    return [row | {"content_hash": f"h{n}", "content": f"Memory {n} " * 9} for n in range(count)]
