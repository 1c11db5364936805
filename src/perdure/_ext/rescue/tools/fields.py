"""Lenient readers for other tools' fields, any of which may be missing or of another type."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from perdure._base import limits
from perdure._base.decoding import decode_as_is
from perdure._base.errors import InvalidInput
from perdure._base.records import Record, Relation
from perdure._base.times import parse_time
from perdure._base.validation import content_id
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.job import Job
from perdure._ingest.readers import markdown

Fields = dict[str, Any]

_INNER_OBJECTS = 8
_TEXT_FILE_MB = 1000


def text(value: object) -> str | None:
    """A string with something in it, or a number as one."""
    return str(value) if isinstance(value, str | int | float) and str(value).strip() else None


def when(*values: object) -> datetime | None:
    """The first of the values that is a time."""
    for value in values:
        if isinstance(value, str) and re.fullmatch(r"\d{9,}(\.\d+)?", value):
            value = float(value)
        with suppress(InvalidInput):
            if value:
                return parse_time(value)
    return None


def share(value: object) -> float | None:
    return round(min(1.0, max(0.0, value)), 6) if isinstance(value, int | float) else None


def parsed(value: object) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(value) if isinstance(value, str) else value
    return None


def parsed_until_damage(document: str) -> Any:
    """A list of rows, or an object that holds one, up to the last row that is whole."""
    try:
        return json.loads(document)
    except json.JSONDecodeError as error:
        end = error.pos
    except (ValueError, RecursionError):
        return None
    # The row that was cut may hold objects of its own, whose ends will not do.
    for _ in range(_INNER_OBJECTS):
        if (end := document.rfind("}", 0, end)) < 0:
            break
        if found := parsed(document[: end + 1] + ("]" if document.lstrip().startswith("[") else "]}")):
            return found
    return None


def mapping(value: object) -> Fields:
    return dict(found) if isinstance(found := parsed(value), dict) else {}


def metadata(value: object, name: str = "metadata") -> Fields:
    """The fields of a JSON object. Any other value is kept whole, under `name`."""
    if isinstance(found := parsed(value), dict):
        return dict(found)
    return {} if value in (None, "", "null", "[]", []) else rest({name: value}, "")


def strings(value: object) -> list[str]:
    """A list, a JSON list or a string with commas."""
    found = parsed(value)
    if not isinstance(found, list):
        found = value.split(",") if isinstance(value, str) else []
    return list(dict.fromkeys(word.strip() for word in map(text, found) if word))


def objects(value: object) -> list[Fields]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def rest(row: Mapping[str, Any], used: str) -> Fields:
    """What is left of a row without the fields that `used` names, as metadata. Bytes become Base64."""
    names = {"rowid", *used.split()}
    return {
        name: base64.b64encode(value).decode() if isinstance(value, bytes) else value
        for name, value in row.items()
        if name not in names and value is not None
    }


def project(name: object) -> str | None:
    found = text(name)
    return None if found in (None, "global", "default") else str(found).removeprefix("project:")


def relations(links: Iterable[tuple[object, object, object]]) -> dict[str, list[Relation]]:
    """Each source's relations, from triples of source, type and target."""
    found: dict[str, list[Relation]] = {}
    for source, kind, target in links:
        if text(source) and text(target):
            found.setdefault(str(source), []).append(Relation(text(kind) or "relates_to", str(target)))
    return found


def conversation(turns: Iterable[tuple[object, object]]) -> str:
    """Speakers and their words, as the Markdown in which sessions are kept."""
    said = (
        (speaker, re.sub(r"(?m)^(#{1,6}\s)", r"\\\1", str(words))) for speaker, words in turns if text(words)
    )
    return "\n".join(f"## {str(speaker).title()}\n\n{words.strip()}\n" for speaker, words in said)


def living(db: Database, table: str, content: str, collection: str, job: Job) -> Iterator[Fields]:
    """The rows of a tool's main table. One that has lost its content is reported instead."""
    job.expected += db.count(table)
    for row in db.rows(table, "ORDER BY rowid"):
        if any(row.get(column) is not None for column in content.split()):
            yield row
        elif db.gaps.get(table) is None:
            job.skipped[collection] += 1
        else:
            job.lose_record(collection, "their rows are damaged", row.get("id"))


def table_notes(db: Database, table: str, content: str | None, collection: str, job: Job) -> Iterator[Record]:
    """A note for each row of a table. Its text is the column `content`, or else a list of all its values."""
    job.expected += db.count(table)
    for row in db.rows(table):
        values = rest(row, "")
        listed = "\n".join(f"{name}: {value}" for name, value in values.items())
        created = when(row.get("created_at"))
        yield Record(
            id=f"{table}-{text(row.get('id')) or content_id(listed)}",
            text=text(values.get(content or "")) or listed,
            collection=collection,
            tags=[table],
            metadata=rest(row, f"id created_at namespace {content or ''}"),
            project=project(row.get("namespace")),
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
    if "\0" * 8 in content or any("replaced" in warning for warning in warnings):
        job.lose("Files in which part of the text is zeroed or unreadable", path.name)
    return content


def note(path: Path, job: Job) -> tuple[Fields, str]:
    """A Markdown file's front matter and body. Front matter that cannot be read stays in the body."""
    try:
        document = markdown.read(read_text(path, job).lstrip())
    except OSError as error:
        job.read_paths.add(path)
        job.lose(f"Files that cannot be read ({error.strerror})", str(path))
        return {}, ""
    job.warnings += [f"{path}: {warning}." for warning in document.warnings if not document.front_matter]
    return document.front_matter, document.body.strip()
