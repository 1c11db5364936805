"""LifeOS: its memories, people, facts, conversations and interactions. Its vault is for `perdure index`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from perdure._base.records import Collection, Record, Relation
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.job import Items, Job
from perdure._ext.rescue.tools import fields
from perdure._ext.rescue.tools.fields import Fields

NAME = "lifeos"
# It works out the relationships from the interactions.
IGNORED_TABLES = ("relationships", "person_emails", "person_phones", "person_names")
IGNORED_FILES = ("bm25_index.db*", "backups", "logs")
JSON_KEYS = ("memories",)
_PEOPLE_FILE = "people_entities.json"
_LISTS = ("aliases", "emails", "phone_numbers")
_ABOUT = (*_LISTS, "company", "position", "notes")


def owns_json(data: Any) -> bool:
    if isinstance(data, list):
        return any("canonical_name" in row for row in fields.objects(data))
    return isinstance(data, dict) and any("category" in row for row in fields.objects(data.get("memories")))


def read_json(data: Any, job: Job) -> Items:
    yield Collection(NAME, embed=True)
    if isinstance(data, dict) and not job.source.with_name("data").is_dir():
        job.warnings.append(
            "LifeOS keeps its people, facts and conversations in data/ in its checkout. Rescue that too."
        )
    for row in fields.objects(data if isinstance(data, list) else data["memories"]):
        if row.get("hidden") or row.get("is_active") in (False, 0):
            job.skipped[NAME] += 1
        else:
            yield _person(row) if isinstance(data, list) else _memory(row)


def owns_database(db: Database) -> bool:
    return (
        db.has_column("messages", "conversation_id")
        or db.has_column("interactions", "person_id")
        or db.has_column("person_facts", "person_id")
        or db.has_column("person_entities", "canonical_name")
    )


def read_database(db: Database, job: Job) -> Items:
    yield Collection(NAME, embed=True)
    if db.statements.keys() & {"person_facts", "person_entities"}:
        yield from _read_crm(db, job)
    conversations = {row["id"]: row for row in db.rows("conversations")}
    messages = defaultdict(list)
    for row in fields.living(db, "messages", "content", NAME, job):
        messages[row["conversation_id"]].append(row)
    for id, said in messages.items():
        said.sort(key=lambda row: str(row.get("created_at")))
        about = conversations.get(id, {})
        sources = [fields.parsed(row["sources"]) or row["sources"] for row in said if row.get("sources")]
        yield Record(
            id=str(id),
            text=fields.conversation((row.get("role"), row["content"]) for row in said),
            collection=NAME,
            kind="session",
            title=fields.text(about.get("title")),
            metadata=fields.rest(about, "id title created_at updated_at")
            | ({"sources": sources} if sources else {}),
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


def _read_crm(db: Database, job: Job) -> Iterator[Record]:
    """People and the facts about them. Older versions keep the people in a file beside the database."""
    people: dict[str, Fields] = {}
    path = job.source.with_name(_PEOPLE_FILE)
    if path.is_file() and isinstance(listed := fields.parsed(fields.read_text(path, job)), list):
        people = {str(row.get("id") or place): row for place, row in enumerate(fields.objects(listed))}
    else:
        job.read_paths.discard(path)  # If it is damaged, it is salvaged by itself.
    for row in fields.living(db, "person_entities", "canonical_name", NAME, job):
        people[str(row.get("id"))] = row
    for row in people.values():
        if row.get("hidden"):
            job.skipped[NAME] += 1
        else:
            yield _person(row)
    shared = defaultdict(list)
    for row in db.rows("person_fact_associations"):
        shared[row.get("fact_id")].append(row.get("person_id"))
    for row in fields.living(db, "person_facts", "value", NAME, job):
        person = people.get(str(row["person_id"]), {})
        if person.get("hidden"):
            job.skipped[NAME] += 1
        else:
            yield _fact(row, person, fields.strings([row["person_id"], *shared[row.get("id")]]))


def _fact(row: Fields, person: Fields, about: list[str]) -> Record:
    key = (fields.text(row.get("key")) or "").replace("_", " ")
    created = fields.when(row.get("extracted_at"), row.get("created_at"))
    return Record(
        id=fields.text(row.get("id")) or "",
        text=": ".join(filter(None, map(fields.text, (person.get("canonical_name"), key, row["value"])))),
        collection=NAME,
        kind="memory",
        tags=fields.strings([row.get("category")]),
        # Its confidence is a model's guess, not one that outcomes earned, so it stays in the metadata.
        metadata=fields.rest(row, "id value category source_link extracted_at created_at"),
        source=fields.text(row.get("source_link")),
        created=created,
        updated=created,
        origin="person" if row.get("confirmed_by_user") else "agent",
        type="fact",
        relations=[Relation("relates_to", id) for id in about],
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
    row = row | {key: fields.strings(row[key]) for key in _LISTS if key in row}  # In SQLite they are JSON.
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
