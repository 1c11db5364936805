"""perdure's own Markdown: one session or memory a file, for a team to commit and index.

The text comes back exactly although git and editors change line ends and the space around a file's body.
So that space is kept in the front matter, and carriage returns and control codes are written as `&#13;`.
"""

import hashlib
import json
import re
from contextlib import suppress
from datetime import datetime
from typing import Any

import yaml

from perdure._base.errors import InvalidInput
from perdure._base.records import DEFAULT_COLLECTION, FIRST_LINE, Record, Relation
from perdure._base.times import parse_time

_FORMAT = 1
_FOLDERS = {"memory": "memories", "session": "sessions"}
_TIMES = ("created", "updated", "used")
_SHAPES: dict[str, type | tuple[type, ...]] = {
    "id": str,
    "collection": str,
    "kind": str,
    "title": str,
    "type": str,
    "project": str,
    "source": str,
    "tags": list,
    "importance": (int, float),
    "confidence": (int, float),
    "relations": list,
    "metadata": dict,
    "vector": list,
}
# Readers of YAML disagree on 1e-07 and on long integers, so what can hold them may be JSON text.
_AS_JSON = ("importance", "confidence", "metadata", "vector")
_FRAGILE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff]|&(?=#\d)")
_ESCAPE = re.compile(r"&#(\d{1,5});")


class _Dumper(yaml.SafeDumper):
    """Writes each string on one line, so that none can end the front matter, and uses no aliases."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, style if value.isprintable() else '"')


def to_markdown(record: Record) -> tuple[str, str]:
    """A relative file name and the file's text, to be written as UTF-8."""
    if record.kind not in _FOLDERS:
        raise InvalidInput(f"A {record.kind} has no Markdown form. Export it as JSON Lines.")
    fields = {name: getattr(record, name) for name in (*_SHAPES, *_TIMES)}
    fields["relations"] = [relation._asdict() for relation in record.relations]
    metadata = {key: value for key, value in record.metadata.items() if key != FIRST_LINE}
    fields["metadata"] = json.dumps(metadata, ensure_ascii=False) if metadata else None
    fields["vector"] = None if record.vector is None else json.dumps(list(map(float, record.vector)))
    front_matter = {"perdure": _FORMAT} | {
        name: value.isoformat() if isinstance(value, datetime) else value
        for name, value in fields.items()
        if value not in (None, [], {})
    }
    text = record.text or ""
    before, core, after = text.partition(text.strip()) if text.strip() else (text, "", "")
    if before or after or record.text == "":
        front_matter["margins"] = [before, after]
    header = yaml.dump(front_matter, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
    body = _FRAGILE.sub(lambda fragile: f"&#{ord(fragile[0])};", core)
    return _file_name(record), f"---\n{header}---\n\n{body}\n"


def _file_name(record: Record) -> str:
    """Made of the id and collection alone, so that an edit or a new title changes the same file."""
    digest = hashlib.sha256(json.dumps([record.collection, record.id]).encode()).hexdigest()[:16]
    words = "-".join(re.findall(r"[a-z0-9]+", record.id.lower()))[-40:]
    return f"{_FOLDERS[record.kind]}/{f'{words}-{digest}'.lstrip('-')}.md"


def is_export(front_matter: dict[str, Any]) -> bool:
    return type(front_matter.get("perdure")) is int


def from_markdown(front_matter: dict[str, Any], body: str) -> Record:
    """Anybody may have written the file, so its record has the origin `file` and is never golden."""
    if front_matter["perdure"] > _FORMAT:
        raise InvalidInput("A newer perdure exported this file. Upgrade perdure to read it.")
    fields = {name: front_matter[name] for name in _SHAPES if front_matter.get(name) is not None}
    for name, value in fields.items():
        if name in _AS_JSON and isinstance(value, str):
            with suppress(ValueError, RecursionError):
                fields[name] = json.loads(value)
        if not isinstance(fields[name], _SHAPES[name]):
            raise _malformed(name)
    if not fields.get("id") or fields.get("kind") not in _FOLDERS:
        raise _malformed("kind" if fields.get("id") else "id")
    if not all(isinstance(tag, str) for tag in fields.get("tags", [])):
        raise _malformed("tags")
    fields["relations"] = [_relation(relation) for relation in fields.get("relations", [])]
    fields |= {name: parse_time(front_matter[name], f"`{name}`") for name in _TIMES if front_matter.get(name)}
    fields.setdefault("collection", DEFAULT_COLLECTION)
    text = _text(body, front_matter.get("margins"))
    if text is None and "vector" not in fields:
        raise InvalidInput("This exported file has no text. Delete it, or export again.")
    return Record(text=text, origin="file", **fields)


def _text(body: str, margins: object) -> str | None:
    core = _ESCAPE.sub(_unescaped, body.replace("\r\n", "\n").strip())
    match margins:
        case None:
            return core or None
        case [str(before), str(after)]:
            return before + core + after
    raise _malformed("margins")


def _unescaped(escape: re.Match[str]) -> str:
    """Only what the writer escapes. Any other entity was typed into the file."""
    character = chr(int(escape[1]))
    return character if character == "&" or _FRAGILE.match(character) else escape[0]


def _relation(written: object) -> Relation:
    match written:
        case {"type": str(kind), "target": str(target)}:
            return Relation(kind, target)
    raise _malformed("relations")


def _malformed(name: str) -> InvalidInput:
    return InvalidInput(f"This exported file's `{name}` is missing or malformed. Mend it, or export again.")
