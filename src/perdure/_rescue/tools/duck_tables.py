"""Any other DuckDB file, such as LangChain's or LlamaIndex's: a record for each row with text or a vector."""

import numpy as np

from perdure._base.records import Collection, Record
from perdure._rescue.database import Database
from perdure._rescue.job import Items, Job
from perdure._rescue.tools import fields

_TEXTS = ("text", "content", "document", "page_content", "body", "code")
_IDS = ("id", "node_id", "uuid")


def read_database(db: Database, job: Job) -> Items:
    for table in (table for table in db.statements if table != "_copied"):
        yield Collection(table, embed=True)
        seen = set()
        for row in db.rows(table):
            columns = {name.lower(): name for name in row}
            text, key = (
                next((columns[one] for one in names if one in columns), "") for names in (_TEXTS, _IDS)
            )
            id = fields.text(row.get(key))
            seen.add(id := id if id and id not in seen else f"row-{row['rowid']}")
            metadata = fields.rest(row, f"{text} {key}")
            vector = next((value for value in row.values() if isinstance(value, bytes) and value), None)
            yield Record(
                id=id,
                text=fields.text(row[text]) if text else "\n".join(f"{k}: {v}" for k, v in metadata.items()),
                collection=table,
                metadata=metadata,
                vector=np.frombuffer(vector, "<f4") if vector else None,
            )
