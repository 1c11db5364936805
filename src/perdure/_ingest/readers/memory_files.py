"""Sessions and memories that are stored as Markdown files: perdure's own, thehook's and Claude Code's.

perdure exports one record per file, for a team to commit and index. The text is restored exactly, although
git and editors change line ends and the whitespace around a file's body. For that, the whitespace is saved in
the front matter, and carriage returns and control characters are escaped like `&#13;`.
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from perdure._base.errors import InvalidInput
from perdure._base.git import project_of
from perdure._base.records import DEFAULT_COLLECTION, FIRST_LINE, Record, Relation
from perdure._base.times import parse_time
from perdure._ingest.readers.document import Document
from perdure._ingest.transcripts.turns import find_folder_by_slug, get_text, make_title, sanitize

_FORMAT = 1
_FOLDERS = {"memory": "memories", "session": "sessions"}
_TIMES = ("created", "updated", "used")
_FIELD_TYPES: dict[str, type | tuple[type, ...]] = {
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
# YAML parsers disagree on 1e-07 and on long integers, so fields that can contain them may be JSON text.
_AS_JSON = ("importance", "confidence", "metadata", "vector")
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff]|&(?=#\d)")
_ESCAPE = re.compile(r"&#(\d{1,5});")


class _Dumper(yaml.SafeDumper):
    """Writes each string on one line, so that none can end the front matter, and uses no aliases."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, style if value.isprintable() else '"')


def to_markdown(record: Record) -> tuple[str, str]:
    """Return a relative file name and the file's text, to be written as UTF-8."""
    if record.kind not in _FOLDERS:
        raise InvalidInput(f"A {record.kind} has no Markdown form. Export it as JSON Lines.")
    fields = {name: getattr(record, name) for name in (*_FIELD_TYPES, *_TIMES)}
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
    body = _NEEDS_ESCAPE.sub(lambda match: f"&#{ord(match[0])};", core)
    return _make_file_name(record), f"---\n{header}---\n\n{body}\n"


def _make_file_name(record: Record) -> str:
    """Use only the id and collection, so that an edit or a new title changes the same file."""
    digest = hashlib.sha256(json.dumps([record.collection, record.id]).encode()).hexdigest()[:16]
    words = "-".join(re.findall(r"[a-z0-9]+", record.id.lower()))[-40:]
    return f"{_FOLDERS[record.kind]}/{f'{words}-{digest}'.lstrip('-')}.md"


def is_export(front_matter: dict[str, Any]) -> bool:
    return type(front_matter.get("perdure")) is int


def from_markdown(front_matter: dict[str, Any], body: str) -> Record:
    """Parse an export. Anybody may have written it, so the record has the origin `file` and is not golden."""
    if front_matter["perdure"] > _FORMAT:
        raise InvalidInput("A newer perdure exported this file. Upgrade perdure to read it.")
    fields = {name: front_matter[name] for name in _FIELD_TYPES if front_matter.get(name) is not None}
    for name, value in fields.items():
        if name in _AS_JSON and isinstance(value, str):
            with suppress(ValueError, RecursionError):
                fields[name] = json.loads(value)
        if not isinstance(fields[name], _FIELD_TYPES[name]):
            raise _make_field_error(name)
    if not fields.get("id") or fields.get("kind") not in _FOLDERS:
        raise _make_field_error("kind" if fields.get("id") else "id")
    if not all(isinstance(tag, str) for tag in fields.get("tags", [])):
        raise _make_field_error("tags")
    fields["relations"] = [_parse_relation(relation) for relation in fields.get("relations", [])]
    fields |= {name: parse_time(front_matter[name], f"`{name}`") for name in _TIMES if front_matter.get(name)}
    fields.setdefault("collection", DEFAULT_COLLECTION)
    text = _restore_text(body, front_matter.get("margins"))
    if text is None and "vector" not in fields:
        raise InvalidInput("This exported file has no text. Delete it, or export again.")
    return Record(text=text, origin="file", **fields)


def _restore_text(body: str, margins: object) -> str | None:
    core = _ESCAPE.sub(_unescape, body.replace("\r\n", "\n").strip())
    match margins:
        case None:
            return core or None
        case [str(before), str(after)]:
            return before + core + after
    raise _make_field_error("margins")


def _unescape(escape: re.Match[str]) -> str:
    """Undo only the escapes that `to_markdown` writes. Any other entity was typed by a person."""
    character = chr(int(escape[1]))
    return character if character == "&" or _NEEDS_ESCAPE.match(character) else escape[0]


def _parse_relation(written: object) -> Relation:
    match written:
        case {"type": str(kind), "target": str(target)}:
            return Relation(kind, target)
    raise _make_field_error("relations")


def _make_field_error(name: str) -> InvalidInput:
    return InvalidInput(f"This exported file's `{name}` is missing or malformed. Fix it, or export again.")


_THEHOOK_FILLER = re.compile(r"## [A-Z]+|(?:- )?None this (?:session|period)\.")
_THEHOOK_FIELDS = ("transcript_path", "consolidated_until", "source_session_count", "source_session_ids")
_CLAUDE_TYPES = {"user": "preference", "feedback": "preference"}
_INDEX_LINE = re.compile(r"#.*|[-*] \[[^\]]*+\]\([^)]*\.md\).*")


def parse_memory_file(path: str | Path, document: Document) -> Record | None:
    """Return the file's record, or None for an ordinary note. Raise InvalidInput for an unusable file."""
    path = Path(os.path.abspath(path))
    if is_export(document.front_matter):
        return from_markdown(document.front_matter, document.body)
    if path.parent.parent.name == ".thehook" and path.parent.name in ("sessions", "knowledge"):
        return _parse_thehook_file(path, document)
    if path.parent.name == "memory" and _is_claude_project(path.parent.parent):
        return _parse_claude_memory(path, document.front_matter, document.body)
    return None


def _parse_thehook_file(path: Path, document: Document) -> Record:
    front_matter, body = document.front_matter, document.body
    if not front_matter:
        raise InvalidInput("This thehook file has no readable front matter. Fix its opening `---` block.")
    lines = [line for line in map(str.strip, body.splitlines()) if not _THEHOOK_FILLER.fullmatch(line)]
    if not (lines := list(filter(None, lines))):
        raise InvalidInput("This thehook file is empty. It can be deleted.")
    if len(lines) == 1 and re.match(r"Extraction\b.{0,20}\b(?:fail|time|skip|error|unavail)", lines[0]):
        raise InvalidInput("This thehook file only says that its extraction failed. It can be deleted.")
    is_session = path.parent.name == "sessions"
    id_field = "session_id" if is_session else "knowledge_id"
    metadata = {"client": "thehook", id_field: str(front_matter.get(id_field) or path.stem)}
    metadata |= {name: front_matter[name] for name in _THEHOOK_FIELDS if front_matter.get(name)}
    time = parse_time(front_matter["timestamp"], "The timestamp") if front_matter.get("timestamp") else None
    return Record(
        id=metadata[id_field] if is_session else str(path),
        kind="session" if is_session else "note",
        text=sanitize(body if is_session else document.text),
        title=make_title(lines[0]),
        metadata=metadata | ({"timestamp": time.isoformat()} if time else {}),
        source=str(path),
        project=project_of(str(path.parent)),
        created=time,
        updated=time,
        origin="file",
    )


def _is_claude_project(folder: Path) -> bool:
    """The leading `-` identifies a project folder when CLAUDE_CONFIG_DIR has moved the root."""
    root = folder.parent
    return root.name == "projects" and (root.parent.name == ".claude" or folder.name.startswith("-"))


def _parse_claude_memory(path: Path, front_matter: dict[str, Any], body: str) -> Record | None:
    if not (text := sanitize(body).strip()):
        raise InvalidInput("This Claude Code memory file is empty. It can be deleted.")
    if path.name == "MEMORY.md" and all(_INDEX_LINE.fullmatch(line) for line in text.splitlines() if line):
        return None
    kind = get_text(front_matter, "type") or get_text(front_matter, "metadata", "type")
    description = sanitize(get_text(front_matter, "description"))
    return Record(
        id=str(path),
        kind="memory",
        text=text,
        title=make_title(get_text(front_matter, "name") or path.stem),
        metadata={"client": "claude-code"} | ({"description": description} if description else {}),
        source=str(path),
        project=project_of(find_folder_by_slug(path.parent.parent.name)),
        origin="file",
        type=_CLAUDE_TYPES.get(kind, "fact"),
    )
