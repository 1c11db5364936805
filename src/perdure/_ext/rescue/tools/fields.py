"""Tolerant parsers for other tools' data. Any field may be missing or have an unexpected type."""

import base64
import functools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from perdure._base import limits
from perdure._base.decoding import decode_as_is
from perdure._base.errors import InvalidInput
from perdure._base.records import Record, Relation
from perdure._base.times import parse_time
from perdure._base.validation import content_id
from perdure._ext.rescue.chroma.hnsw import Floats, find_damaged_vectors
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.job import Job
from perdure._ingest.readers import markdown

Fields = dict[str, Any]

_INNER_OBJECTS = 8
_TEXT_FILE_MB = 1000


def to_text(value: object) -> str | None:
    """Return a string or a number as text. Return None if it is blank or of another type."""
    return str(value) if isinstance(value, str | int | float) and str(value).strip() else None


def to_time(*values: object) -> datetime | None:
    """Return the first of the values that is a valid time."""
    for value in values:
        if isinstance(value, str) and re.fullmatch(r"\d{9,}(\.\d+)?", value):
            value = float(value)
        with suppress(InvalidInput):
            if value:
                return parse_time(value)
    return None


def to_fraction(value: object) -> float | None:
    return round(min(1.0, max(0.0, value)), 6) if isinstance(value, int | float) else None


def parse_json(value: object) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(value) if isinstance(value, str) else value
    return None


def parse_truncated_json(document: str) -> Any:
    """Parse a damaged JSON list of rows, or an object that holds one, up to the last complete row."""
    try:
        return json.loads(document)
    except json.JSONDecodeError as error:
        end = error.pos
    except (ValueError, RecursionError):
        return None
    # A truncated row may contain nested objects, so the last brace may not end a row.
    for _ in range(_INNER_OBJECTS):
        if (end := document.rfind("}", 0, end)) < 0:
            break
        if found := parse_json(document[: end + 1] + ("]" if document.lstrip().startswith("[") else "]}")):
            return found
    return None


def to_dict(value: object) -> Fields:
    return dict(found) if isinstance(found := parse_json(value), dict) else {}


def to_metadata(value: object, name: str = "metadata") -> Fields:
    """Return the fields of a JSON object. Any other value is kept under the key `name`."""
    if isinstance(found := parse_json(value), dict):
        return dict(found)
    return {} if value in (None, "", "null", "[]", []) else collect_other({name: value}, "")


def to_strings(value: object) -> list[str]:
    """Parse a list, a JSON list or a comma-separated string."""
    found = parse_json(value)
    if not isinstance(found, list):
        found = value.split(",") if isinstance(value, str) else []
    return list(dict.fromkeys(word.strip() for word in map(to_text, found) if word))


def to_objects(value: object) -> list[Fields]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def collect_other(row: Mapping[str, Any], used: str) -> Fields:
    """Return the row's fields that `used` does not name, as metadata. Bytes become Base64."""
    names = {"rowid", *used.split()}
    return {
        name: base64.b64encode(value).decode() if isinstance(value, bytes) else value
        for name, value in row.items()
        if name not in names and value is not None
    }


def to_project(name: object) -> str | None:
    found = to_text(name)
    return None if found in (None, "global", "default") else str(found).removeprefix("project:")


def group_relations(links: Iterable[tuple[object, object, object]]) -> dict[str, list[Relation]]:
    """Group (source, type, target) triples into relations by source."""
    found: dict[str, list[Relation]] = {}
    for source, kind, target in links:
        if to_text(source) and to_text(target):
            found.setdefault(str(source), []).append(Relation(to_text(kind) or "relates_to", str(target)))
    return found


def format_conversation(turns: Iterable[tuple[object, object]]) -> str:
    """Format (speaker, text) pairs as the Markdown of a session record."""
    escaped = (
        (speaker, re.sub(r"(?m)^(#{1,6}\s)", r"\\\1", str(words)))
        for speaker, words in turns
        if to_text(words)
    )
    return "\n".join(f"## {str(speaker).title()}\n\n{words.strip()}\n" for speaker, words in escaped)


def read_rows(db: Database, table: str, content: str, collection: str, job: Job) -> Iterator[Fields]:
    """Yield the rows that have a value in one of the `content` columns. Report the others."""
    job.expected += db.count(table)
    for row in db.rows(table, "ORDER BY rowid"):
        if any(row.get(column) is not None for column in content.split()):
            yield row
        elif db.gaps.get(table) is None:
            job.skipped[collection] += 1
        else:
            job.add_lost_record(collection, "their rows are damaged", row.get("id"))


def read_table_notes(
    db: Database, table: str, content: str | None, collection: str, job: Job
) -> Iterator[Record]:
    """Yield a note for each row. Its text is the column `content`, or else a list of all its values."""
    job.expected += db.count(table)
    for row in db.rows(table):
        values = collect_other(row, "")
        all_values = "\n".join(f"{name}: {value}" for name, value in values.items())
        created = to_time(row.get("created_at"))
        yield Record(
            id=f"{table}-{to_text(row.get('id')) or content_id(all_values)}",
            text=to_text(values.get(content or "")) or all_values,
            collection=collection,
            tags=[table],
            metadata=collect_other(row, f"id created_at namespace {content or ''}"),
            project=to_project(row.get("namespace")),
            created=created,
            updated=created,
            origin="agent",
        )


def read_text(path: Path, job: Job) -> str:
    if path.stat().st_size > _TEXT_FILE_MB * limits.MB:
        raise InvalidInput(f"{path.name} is a text file of over {_TEXT_FILE_MB:,} MB. Split it.")
    content, warnings = decode_as_is(path.read_bytes())
    job.read_paths.add(path)
    job.warnings += [f"{path.name}: {warning}." for warning in warnings]
    if "\0" * 8 in content or (warnings and "\ufffd" in content):
        job.add_loss("Files in which part of the text is zeroed or unreadable", path.name)
    return content


def read_note(path: Path, job: Job) -> tuple[Fields, str]:
    """Return a Markdown file's front matter and body. Invalid front matter stays in the body."""
    try:
        document = markdown.read(read_text(path, job).lstrip())
    except OSError as error:
        job.read_paths.add(path)
        job.add_loss(f"Files that cannot be read ({error.strerror})", str(path))
        return {}, ""
    job.warnings += [f"{path}: {warning}." for warning in document.warnings if not document.front_matter]
    return document.front_matter, document.body.strip()


class SqliteVec:
    """The vectors of a sqlite-vec table, read from its shadow tables without the extension."""

    def __init__(self, db: Database, table: str, collection: str, job: Job) -> None:
        self._db, self._chunks, self._collection, self._job = db, f"{table}_vector_chunks00", collection, job
        declared = re.search(r"float\s*\[(\d{1,5})\]", db.statements.get(table, ""), re.I)
        self.dimension = int(declared[1]) or None if declared and db.load(self._chunks) else None
        self._slots = {
            row["id"] if isinstance(row.get("id"), str) else row["rowid"]: (
                row["chunk_id"],
                row["chunk_offset"],
            )
            for row in (db.rows(f"{table}_rowids") if self.dimension else ())
        }
        self._claims = Counter(self._slots.values())
        self._is_damaged = bool(db.gaps.get(f"{table}_rowids"))
        self._chunk = functools.lru_cache(8)(self._read_chunk)
        if table in db.statements and not self.dimension:
            job.add_omission(f"The vectors in {table} are in a layout that perdure does not read.")

    def get(self, key: object, id: str) -> Floats | None:
        if key not in self._slots and not self._is_damaged:
            return None
        chunk, slot = entry = self._slots.get(key, (-1, -1))
        vectors, damaged = self._chunk(chunk)
        is_its_own = self._claims[entry] == 1 and slot in range(len(vectors))
        if is_its_own and not damaged[slot] and vectors[slot].any():
            return np.array(vectors[slot])
        self._job.add_lost_vector(self._collection, "their entry in the vector table is damaged", id)
        return None

    def _read_chunk(self, chunk: object) -> tuple[Floats, Any]:
        data = next(self._db.rows(self._chunks, "WHERE rowid = ?", chunk), {}).get("vectors")
        width = self.dimension or 1
        data = data if isinstance(data, bytes) else b""
        count = len(data) // 4 // width
        vectors = np.frombuffer(data, "<f4", count * width).reshape(count, width)
        return vectors, find_damaged_vectors([vectors] if count else [])
