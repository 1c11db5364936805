"""Any other DuckDB file, such as LangChain's or LlamaIndex's: a record for each row with text or a vector."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from perdure._base.records import Collection, Record
from perdure._base.serialization import json_text
from perdure._base.validation import content_id
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.job import Items, Job
from perdure._ext.rescue.tools import fields

_TEXTS = ("text", "content", "document", "page_content", "body", "code")
_IDS = ("id", "node_id", "uuid")
_PRIMARY_KEY = "SELECT name FROM pragma_table_info(?) WHERE type = 'PRI BLOB'"


def read_database(db: Database, job: Job) -> Items:
    for table in (table for table in db.statements if table != "_copied"):
        records = _records(db, table)
        first = next(records, None)
        dimension = None if first is None or first.vector is None else len(first.vector)
        yield Collection(table, embed=True, dimension=dimension)
        yield from [first] if first else []
        yield from records


def _records(db: Database, table: str) -> Iterator[Record]:
    primary = [name for (name,) in db.query(_PRIMARY_KEY, table)]
    seen: Counter[str] = Counter()
    for row in db.rows(table):
        del row["rowid"]
        columns = {name.lower(): name for name in row}
        text, key = (next((columns[one] for one in names if one in columns), "") for names in (_TEXTS, _IDS))
        keys = [row[name] for name in primary or [key] if name]
        id = json_text(list(map(str, keys))) if len(keys) > 1 else fields.text(keys[0] if keys else None)
        # Its content names it, since its position changes when the table is rebuilt.
        if not id or id in seen:
            id = f"row-{content_id(repr(list(row.values())))}"
        seen[id] += 1
        vectors = {
            name: np.frombuffer(one, "<f4") for name, one in row.items() if isinstance(one, bytes) and one
        }
        vector = vectors.pop(next(iter(vectors))) if vectors else None
        metadata = {
            name: value
            for name, value in row.items()
            if name not in (text, key) and value is not None and not isinstance(value, bytes)
        }
        yield Record(
            id=id if seen[id] == 1 else f"{id}-{seen[id]}",
            text=fields.text(row[text]) if text else "\n".join(f"{k}: {v}" for k, v in metadata.items()),
            collection=table,
            metadata=metadata | {name: other.tolist() for name, other in vectors.items()},
            vector=vector,
        )
