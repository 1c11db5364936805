"""ChunkHound: pieces of a checkout's code, each with the vectors that its providers made."""

import re
from dataclasses import replace

import numpy as np

from perdure._base.records import Collection, Record
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.job import Items, Job
from perdure._ext.rescue.tools import fields

NAME = "chunkhound"
IGNORED_TABLES = ("schema_version",)
IGNORED_FILES = ("*.root.json", "*chunkhound.json", "daemon*", "watchman")


def owns_database(db: Database) -> bool:
    return db.has_column("chunks", "code")


def read_database(db: Database, job: Job) -> Items:
    """Read the SQLite copy of its DuckDB file. A second model's vectors get a collection of their own."""
    checkout = next((folder.parent for folder in job.source.parents if folder.name == ".chunkhound"), None)
    name = f"{NAME}-{checkout.name}" if checkout else NAME
    paths = {row["id"]: row.get("path") for row in db.rows("files")}
    models: dict[tuple[str, str], dict[object, int]] = {}
    for table in db.statements:
        if re.fullmatch(r"embeddings(_\d+)?", table):
            for row in db.rows(table, "ORDER BY rowid"):
                models.setdefault((table, str(row.get("model"))), {})[row.get("chunk_id")] = row["rowid"]
    ranked = sorted(models, key=lambda model: (-len(models[model]), model))
    names = {model: f"{name}-{model[1]}-{model[0].rpartition('_')[2]}" for model in ranked[1:]}
    yield Collection(name, embed=True, metadata={"model": ranked[0][1]} if ranked else {})
    yield from (Collection(other, metadata={"model": model[1]}) for model, other in names.items())

    def with_vector(record: Record, chunk: object, model: tuple[str, str]) -> Record:
        if chunk not in models[model]:
            return record
        data = next(db.rows(model[0], "WHERE rowid = ?", models[model][chunk])).get("embedding")
        if isinstance(data, bytes):
            return replace(record, vector=np.frombuffer(data, "<f4"))
        job.lose_vector(record.collection, "they lie in a bad block", record.id)
        return record

    for row in fields.living(db, "chunks", "id code", name, job):
        id, path = row.get("id"), fields.text(paths.get(row.get("file_id")))
        record = Record(
            id=f"row-{row['rowid']}" if id is None else str(id),
            text=row.get("code"),
            collection=name,
            kind="code",
            title=fields.text(row.get("symbol")),
            metadata=fields.metadata(row.get("metadata"))
            | fields.rest(row, "id file_id code symbol metadata created_at updated_at"),
            source=str(checkout / path) if checkout and path else path,
            created=fields.when(row.get("created_at")),
            updated=fields.when(row.get("updated_at")),
        )
        yield with_vector(record, id, ranked[0]) if ranked else record
        for model, other in names.items():
            if id in models[model]:
                yield with_vector(replace(record, collection=other, text=None), id, model)
