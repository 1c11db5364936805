"""LifeOS: its memories, people, conversations and interactions. Its vault is for `perdure index`."""

from collections import defaultdict
from typing import Any

from perdure._base.records import Collection, Record
from perdure._rescue.database import Database
from perdure._rescue.job import Items, Job
from perdure._rescue.tools import fields
from perdure._rescue.tools.fields import Fields

NAME = "lifeos"
_ABOUT = ("aliases", "emails", "phone_numbers", "company", "position", "notes")


def owns_json(data: Any) -> bool:
    if isinstance(data, list):
        return any("canonical_name" in row for row in fields.objects(data))
    return isinstance(data, dict) and any("category" in row for row in fields.objects(data.get("memories")))


def read_json(data: Any, job: Job) -> Items:
    yield Collection(NAME, embed=True)
    for row in fields.objects(data if isinstance(data, list) else data["memories"]):
        if row.get("hidden") or row.get("is_active") in (False, 0):
            job.skipped[NAME] += 1
        else:
            yield _person(row) if isinstance(data, list) else _memory(row)


def owns_database(db: Database) -> bool:
    return db.has_column("messages", "conversation_id") or db.has_column("interactions", "person_id")


def read_database(db: Database, job: Job) -> Items:
    yield Collection(NAME, embed=True)
    conversations = {row["id"]: row for row in db.rows("conversations")}
    messages = defaultdict(list)
    for row in fields.living(db, "messages", "content", NAME, job):
        messages[row["conversation_id"]].append(row)
    for id, said in messages.items():
        said.sort(key=lambda row: str(row.get("created_at")))
        about = conversations.get(id, {})
        yield Record(
            id=str(id),
            text=fields.conversation((row.get("role"), row["content"]) for row in said),
            collection=NAME,
            kind="session",
            title=fields.text(about.get("title")),
            created=fields.when(about.get("created_at"), said[0].get("created_at")),
            updated=fields.when(about.get("updated_at"), said[-1].get("created_at")),
            origin="agent",
        )
    for row in fields.living(db, "interactions", "title snippet", NAME, job):
        time = fields.when(row.get("timestamp"), row.get("created_at"))
        yield Record(
            id=fields.text(row.get("id")) or "",
            text="\n\n".join(filter(None, map(fields.text, (row.get("title"), row.get("snippet"))))),
            collection=NAME,
            title=fields.text(row.get("title")),
            tags=fields.strings(["interaction", row.get("source_type")]),
            metadata=fields.rest(row, "id title snippet source_type source_link timestamp"),
            source=fields.text(row.get("source_link")),
            created=time,
            updated=time,
        )


def _memory(row: Fields) -> Record:
    return Record(
        id=fields.text(row.get("id")) or "",
        text=row.get("content"),
        collection=NAME,
        kind="memory",
        tags=fields.strings(row.get("keywords")),
        metadata=fields.rest(row, "id content category keywords created_at updated_at is_active"),
        created=fields.when(row.get("created_at")),
        updated=fields.when(row.get("updated_at")),
        origin="person",
        type=fields.text(row.get("category")),
    )


def _person(row: Fields) -> Record:
    name = fields.text(row.get("canonical_name"))
    about = {key: fields.text(row.get(key)) or ", ".join(fields.strings(row.get(key))) for key in _ABOUT}
    lines = [f"{key.replace('_', ' ').capitalize()}: {value}" for key, value in about.items() if value]
    return Record(
        id=fields.text(row.get("id")) or "",
        text="\n".join([name or "", *lines]),
        collection=NAME,
        kind="person",
        title=name,
        tags=fields.strings(row.get("tags")),
        metadata=fields.rest(row, "id canonical_name tags notes hidden"),
        created=fields.when(row.get("first_seen")),
        updated=fields.when(row.get("last_seen")),
    )
