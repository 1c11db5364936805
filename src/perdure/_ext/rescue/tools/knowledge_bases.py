"""Personal knowledge bases: LifeOS and basic-memory."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from perdure._base.records import Collection, Record, Relation
from perdure._base.validation import content_id
from perdure._ext.rescue import source_files
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.job import Items, Job
from perdure._ext.rescue.tools import Tool, fields
from perdure._ext.rescue.tools.fields import Fields

_PEOPLE_FILE = "people_entities.json"
_LISTS = ("aliases", "emails", "phone_numbers")
_ABOUT = (*_LISTS, "company", "position", "notes")


class LifeOs(Tool):
    """LifeOS: memories, people, facts, conversations and interactions. Use `perdure index` for notes."""

    name = "lifeos"
    # LifeOS derives the relationships from the interactions.
    ignored_tables = ("relationships", "person_emails", "person_phones", "person_names")
    ignored_files = ("bm25_index.db*", "backups", "logs")
    json_keys = ("memories",)

    def owns_json(self, data: Any) -> bool:
        if isinstance(data, list):
            return any("canonical_name" in row for row in fields.to_objects(data))
        return isinstance(data, dict) and any(
            "category" in row for row in fields.to_objects(data.get("memories"))
        )

    def read_json(self, data: Any, job: Job) -> Items:
        yield Collection(self.name, embed=True)
        if isinstance(data, dict) and not job.source.with_name("data").is_dir():
            job.warnings.append(
                "LifeOS keeps its people, facts and conversations in data/ in its checkout. Rescue that too."
            )
        for row in fields.to_objects(data if isinstance(data, list) else data["memories"]):
            if row.get("hidden") or row.get("is_active") in (False, 0):
                job.skipped[self.name] += 1
            else:
                yield self._make_person(row) if isinstance(data, list) else self._make_memory(row)

    def owns_database(self, db: Database) -> bool:
        return (
            db.has_column("messages", "conversation_id")
            or db.has_column("interactions", "person_id")
            or db.has_column("person_facts", "person_id")
            or db.has_column("person_entities", "canonical_name")
        )

    def read_database(self, db: Database, job: Job) -> Items:
        yield Collection(self.name, embed=True)
        if db.statements.keys() & {"person_facts", "person_entities"}:
            yield from self._read_crm(db, job)
        conversations = {row["id"]: row for row in db.rows("conversations")}
        messages = defaultdict(list)
        for row in fields.read_rows(db, "messages", "content", self.name, job):
            messages[row["conversation_id"]].append(row)
        for id, rows_in_order in messages.items():
            rows_in_order.sort(key=lambda row: str(row.get("created_at")))
            about = conversations.get(id, {})
            sources = [
                fields.parse_json(row["sources"]) or row["sources"]
                for row in rows_in_order
                if row.get("sources")
            ]
            yield Record(
                id=str(id),
                text=fields.format_conversation((row.get("role"), row["content"]) for row in rows_in_order),
                collection=self.name,
                kind="session",
                title=fields.to_text(about.get("title")),
                metadata=fields.collect_other(about, "id title created_at updated_at")
                | ({"sources": sources} if sources else {}),
                created=fields.to_time(about.get("created_at"), rows_in_order[0].get("created_at")),
                updated=fields.to_time(about.get("updated_at"), rows_in_order[-1].get("created_at")),
                origin="agent",
            )
        for row in fields.read_rows(db, "interactions", "title snippet", self.name, job):
            time = fields.to_time(row.get("timestamp"), row.get("created_at"))
            yield Record(
                id=fields.to_text(row.get("id")) or "",
                text="\n\n".join(filter(None, map(fields.to_text, (row.get("title"), row.get("snippet"))))),
                collection=self.name,
                title=fields.to_text(row.get("title")),
                tags=fields.to_strings(["interaction", row.get("source_type")]),
                metadata=fields.collect_other(row, "id title snippet source_type source_link timestamp"),
                source=fields.to_text(row.get("source_link")),
                created=time,
                updated=time,
            )

    def _read_crm(self, db: Database, job: Job) -> Iterator[Record]:
        """People and the facts about them. Older versions keep the people in a file beside the database."""
        people: dict[str, Fields] = {}
        path = job.source.with_name(_PEOPLE_FILE)
        if path.is_file() and isinstance(listed := fields.parse_json(fields.read_text(path, job)), list):
            people = {str(row.get("id") or entry): row for entry, row in enumerate(fields.to_objects(listed))}
        else:
            job.read_paths.discard(path)  # If it is damaged, it is salvaged by itself.
        for row in fields.read_rows(db, "person_entities", "canonical_name", self.name, job):
            people[str(row.get("id"))] = row
        for row in people.values():
            if row.get("hidden"):
                job.skipped[self.name] += 1
            else:
                yield self._make_person(row)
        shared = defaultdict(list)
        for row in db.rows("person_fact_associations"):
            shared[row.get("fact_id")].append(row.get("person_id"))
        for row in fields.read_rows(db, "person_facts", "value", self.name, job):
            person = people.get(str(row["person_id"]), {})
            if person.get("hidden"):
                job.skipped[self.name] += 1
            else:
                yield self._make_fact(
                    row, person, fields.to_strings([row["person_id"], *shared[row.get("id")]])
                )

    def _make_fact(self, row: Fields, person: Fields, about: list[str]) -> Record:
        key = (fields.to_text(row.get("key")) or "").replace("_", " ")
        created = fields.to_time(row.get("extracted_at"), row.get("created_at"))
        return Record(
            id=fields.to_text(row.get("id")) or "",
            text=": ".join(
                filter(None, map(fields.to_text, (person.get("canonical_name"), key, row["value"])))
            ),
            collection=self.name,
            kind="memory",
            tags=fields.to_strings([row.get("category")]),
            # This confidence is a model's guess and not based on outcomes, so it stays in the metadata.
            metadata=fields.collect_other(row, "id value category source_link extracted_at created_at"),
            source=fields.to_text(row.get("source_link")),
            created=created,
            updated=created,
            origin="person" if row.get("confirmed_by_user") else "agent",
            type="fact",
            relations=[Relation("relates_to", id) for id in about],
        )

    def _make_memory(self, row: Fields) -> Record:
        return Record(
            id=fields.to_text(row.get("id")) or "",
            text=row.get("content"),
            collection=self.name,
            kind="memory",
            tags=fields.to_strings(row.get("keywords")),
            metadata=fields.collect_other(
                row, "id content category keywords created_at updated_at is_active"
            ),
            created=fields.to_time(row.get("created_at")),
            updated=fields.to_time(row.get("updated_at")),
            origin="person",
            type=fields.to_text(row.get("category")),
        )

    def _make_person(self, row: Fields) -> Record:
        name = fields.to_text(row.get("canonical_name"))
        row = row | {
            key: fields.to_strings(row[key]) for key in _LISTS if key in row
        }  # In SQLite they are JSON.
        about = {
            key: fields.to_text(row.get(key)) or ", ".join(fields.to_strings(row.get(key))) for key in _ABOUT
        }
        lines = [f"{key.replace('_', ' ').capitalize()}: {value}" for key, value in about.items() if value]
        return Record(
            id=fields.to_text(row.get("id")) or "",
            text="\n".join([name or "", *lines]),
            collection=self.name,
            kind="person",
            title=name,
            tags=fields.to_strings(row.get("tags")),
            metadata=fields.collect_other(row, "id canonical_name tags notes hidden"),
            created=fields.to_time(row.get("first_seen")),
            updated=fields.to_time(row.get("last_seen")),
        )


_CODE = re.compile(r"^```.*?(?:^```|\Z)", re.S | re.M)
_OBSERVATION = re.compile(r"^[ \t]*+[-*+] \[(?![ xX-]\])([^\[\]\n]++)\] ++(\S.*)", re.M)
_LINK = re.compile(
    r"""(?:^[ \t]*+[-*+] ("[^"\n]++"|'[^'\n]++'|[\w-]++) )?\[\[([^\[\]|#\n]++)[^\[\]\n]*+\]\]""", re.M
)
_TAG = re.compile(r"(?<!\S)#(\w[\w/-]*+)")


class BasicMemory(Tool):
    """basic-memory: Markdown notes, whose observations become memories and whose links become relations."""

    name = "basic-memory"
    ignored_files = (".*", "node_modules", "memory.db*", "watch-status.json", "fastembed_cache")
    json_keys = ("*",)  # Its config.json holds only settings.

    def owns_folder(self, folder: Path, job: Job) -> bool:
        sample = (fields.read_note(path, job)[0] for path in islice(self._find_notes(folder), 50))
        return any({"permalink", "type"} <= front_matter.keys() for front_matter in sample)

    def owns_json(self, data: Any) -> bool:
        return isinstance(data, dict) and isinstance(data.get("projects"), dict) and "default_project" in data

    def read_json(self, data: fields.Fields, job: Job) -> Items:
        """Read the projects that its config.json lists."""
        for name, entry in data["projects"].items():
            folder = Path(str(entry.get("path") if isinstance(entry, dict) else entry)).expanduser()
            if folder.is_absolute() and folder.is_dir():
                yield from self.read_folder(folder, job, name)
            else:
                job.add_loss("Projects whose folder is missing", str(folder))

    def read_folder(self, folder: Path, job: Job, project: str = "main") -> Items:
        name = self.name if project == "main" else f"{self.name}-{project}"
        yield Collection(name, embed=True)
        paths = sorted(self._find_notes(folder))
        ids: dict[Path, str] = {}
        targets: dict[str, str] = {}
        for path in paths:
            front_matter, relative = fields.read_note(path, Job(job.scratch))[0], path.relative_to(folder)
            id = fields.to_text(front_matter.get("permalink")) or str(relative.with_suffix(""))
            if targets.get(id.lower()) == id:  # A copied file keeps its permalink.
                id = str(relative)
            ids[path] = targets[id.lower()] = id
            for alias in (str(front_matter.get("title")), path.stem, str(relative.with_suffix(""))):
                targets.setdefault(alias.lower(), id)
        for path in paths:
            front_matter, body = fields.read_note(path, job)
            prose, title = _CODE.sub("", body), fields.to_text(front_matter.get("title")) or path.stem
            updated = fields.to_time(front_matter.get("modified"), path.stat().st_mtime)
            shared: fields.Fields = {
                "collection": name,
                "created": fields.to_time(front_matter.get("created"), updated),
                "updated": updated,
                "origin": "agent",
            }
            links = [
                (kind.strip("\"'") or "links_to", target.strip()) for kind, target in _LINK.findall(prose)
            ]
            yield Record(
                id=ids[path],
                text=body,
                kind="person" if str(front_matter.get("type")).lower() == "person" else "note",
                title=title,
                tags=fields.to_strings(front_matter.get("tags")),
                metadata=fields.collect_other(front_matter, "title tags permalink created modified")
                | {"file": str(path)},
                relations=[
                    Relation(kind, targets.get(target.lower(), target)) for kind, target in links if target
                ],
                **shared,
            )
            for category, observation in dict.fromkeys(_OBSERVATION.findall(prose)):
                yield Record(
                    id=content_id(ids[path], category, observation),
                    text=" ".join(_TAG.sub("", observation).split()) or observation,
                    kind="memory",
                    title=title,
                    tags=fields.to_strings(_TAG.findall(observation)),
                    type=category,
                    relations=[Relation("relates_to", ids[path])],
                    **shared,
                )
        source_files.report_unread([folder], self.ignored_files, job)

    def _find_notes(self, folder: Path) -> Iterator[Path]:
        for root, folders, files in os.walk(folder):
            folders[:] = sorted(
                name for name in folders if not name.startswith(".") and name != "node_modules"
            )
            yield from filter(
                Path.is_file, (Path(root, name) for name in files if name.lower().endswith(".md"))
            )
