"""Sessions and memories that are kept as Markdown files: perdure's own, thehook's and Claude Code's."""

import os
import re
from pathlib import Path
from typing import Any

from perdure._base.errors import InvalidInput
from perdure._base.git import project_of
from perdure._base.records import Record
from perdure._base.times import parse_time
from perdure._ingest.readers import markdown_export
from perdure._ingest.readers.document import Document
from perdure._ingest.transcripts.turns import folder_named, safe, text_at, title_of

_THEHOOK_FILLER = re.compile(r"## [A-Z]+|(?:- )?None this (?:session|period)\.")
_THEHOOK_FIELDS = ("transcript_path", "consolidated_until", "source_session_count", "source_session_ids")
_CLAUDE_TYPES = {"user": "preference", "feedback": "preference"}
_INDEX_LINE = re.compile(r"#.*|[-*] \[[^\]]*+\]\([^)]*\.md\).*")


def record_in(path: str | Path, document: Document) -> Record | None:
    """The record that a file stands for, or None for an ordinary note. InvalidInput says why it has none."""
    path = Path(os.path.abspath(path))
    if markdown_export.is_export(document.front_matter):
        return markdown_export.from_markdown(document.front_matter, document.body)
    if path.parent.parent.name == ".thehook" and path.parent.name in ("sessions", "knowledge"):
        return _thehook(path, document)
    if path.parent.name == "memory" and _is_claude_project(path.parent.parent):
        return _claude_memory(path, document.front_matter, document.body)
    return None


def _thehook(path: Path, document: Document) -> Record:
    front_matter, body = document.front_matter, document.body
    if not front_matter:
        raise InvalidInput("This thehook file has no readable front matter. Mend its opening `---` block.")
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
        text=safe(body if is_session else document.text),
        title=title_of(lines[0]),
        metadata=metadata | ({"timestamp": time.isoformat()} if time else {}),
        source=str(path),
        project=project_of(str(path.parent)),
        created=time,
        updated=time,
        origin="file",
    )


def _is_claude_project(folder: Path) -> bool:
    """The second sign serves where CLAUDE_CONFIG_DIR has moved the root."""
    root = folder.parent
    return root.name == "projects" and (root.parent.name == ".claude" or folder.name.startswith("-"))


def _claude_memory(path: Path, front_matter: dict[str, Any], body: str) -> Record | None:
    if not (text := safe(body).strip()):
        raise InvalidInput("This memory file of Claude Code's is empty. It can be deleted.")
    if path.name == "MEMORY.md" and all(_INDEX_LINE.fullmatch(line) for line in text.splitlines() if line):
        return None
    kind = text_at(front_matter, "type") or text_at(front_matter, "metadata", "type")
    description = safe(text_at(front_matter, "description"))
    return Record(
        id=str(path),
        kind="memory",
        text=text,
        title=title_of(text_at(front_matter, "name") or path.stem),
        metadata={"client": "claude-code"} | ({"description": description} if description else {}),
        source=str(path),
        project=project_of(folder_named(path.parent.parent.name)),
        origin="file",
        type=_CLAUDE_TYPES.get(kind, "fact"),
    )
