"""Find the stores at a path, detect each one's format from its content, and run its reader."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from perdure._base.errors import Damaged, InvalidInput, NotFound, StorageFailed
from perdure._ext.rescue import duckdb_reader, source_files
from perdure._ext.rescue.chroma import reader as chroma
from perdure._ext.rescue.chroma import tables
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.job import Items, Job, matches
from perdure._ext.rescue.source_files import is_chroma
from perdure._ext.rescue.tools import fields
from perdure._ext.rescue.tools.knowledge_bases import BasicMemory, LifeOs
from perdure._ext.rescue.tools.memory_servers import McpMemory, MemoryService, Theo
from perdure._ext.rescue.tools.session_memory import ClaudeMem, MemPalace, TheHook

basic_memory, mcp_memory, mempalace = BasicMemory(), McpMemory(), MemPalace()
chunkhound, thehook, theo = duckdb_reader.ChunkHound(), TheHook(), Theo()
# The first tool that recognizes a Chroma collection, a SQLite file or a JSON file reads it.
_TOOLS = (MemoryService(), theo, ClaudeMem(), mempalace, LifeOs(), basic_memory, thehook)
_CHROMA_FILE = "chroma.sqlite3"
_OWN_APPLICATION_ID = b"PRDU"
_CHECKOUT_MARKERS = (".git", ".thehook", ".chunkhound")
_MEMPALACE = ("sqlite_exact.sqlite3", "knowledge_graph.sqlite3", "logstream.sqlite3")
_LIFEOS = ("crm.db", "people_entities.json", "conversations.db", "interactions.db", "chromadb")
# Paths of stores, relative to a tool's folder.
_INSIDE = (
    *("theo.db", "sqlite_vec.db", "claude-mem.db", "memory.jsonl", "memory.json", "memories.json"),
    "palace",
    *_MEMPALACE,
    *(f"palace/{name}" for name in _MEMPALACE),
    *("chunks.db", "db/chunks.db", ".chunkhound/db", ".chunkhound/db/chunks.db"),
    *_LIFEOS,
    *(f"data/{name}" for name in _LIFEOS),
)
_USUAL_PATHS: dict[str, Sequence[str]] = {
    "theo": ["~/.theo", "$THEO_SQLITE_PATH"],
    "mcp-memory-service": ["~/.local/share/mcp-memory", "~/Library/Application Support/mcp-memory"],
    "claude-mem": ["~/.claude-mem"],
    "mempalace": mempalace.folders,
    "lifeos": ["~/.lifeos"],
    "basic-memory": [
        "~/.basic-memory/config.json",
        "$XDG_CONFIG_HOME/basic-memory/config.json",
        "~/basic-memory",
    ],
    "mcp-memory": ["$MEMORY_FILE_PATH", "~/.npm/_npx/*/node_modules/*/server-memory/dist/memory.json*"],
    "thehook": [".thehook"],
    "chunkhound": [".chunkhound"],
    "chroma": [f"{folder}/{_CHROMA_FILE}" for folder in (".", "*", ".chroma", "data/*", "~/.chroma")],
}


class Found(NamedTuple):
    format: str
    path: str


def find_usual_stores() -> list[Found]:
    """List the stores in the home and working folders. Only names are checked, not contents."""
    found = {}
    for format, patterns in _USUAL_PATHS.items():
        for pattern in patterns:
            for path in sorted(glob.glob(os.path.expandvars(os.path.expanduser(pattern)))):
                found[os.path.abspath(path.removesuffix(_CHROMA_FILE))] = format
    return [Found(format, path) for path, format in found.items()]


def read(source: Path, job: Job) -> Items:
    if not source.exists():
        raise NotFound(
            f"{source} does not exist. Run `perdure rescue` without a path to list the stores it finds."
        )
    try:
        roots = [source, *mempalace.find_related(source), *theo.find_related(source)]
        for root in roots:
            before = len(job.read_paths)
            yield from _read_root(root, job)
            if root != source and len(job.read_paths) > before:
                job.warnings.append(f"{root} belongs to the same store, and was read too.")
        folders = [root for root in roots if root.is_dir()]
        for folder in folders if mempalace.name in job.formats else []:
            job.source = folder
            yield from mempalace.read_folder(folder, job)
        if job.formats:
            _account_for_files(folders, job)
    except OSError as error:
        raise StorageFailed(f"{error.filename or source} cannot be read ({error.strerror}).") from error
    if not job.formats:
        raise _make_unknown_error(source)


def _read_root(root: Path, job: Job) -> Items:
    if root.is_dir() and (folder := thehook.find_folder(root)):
        job.source = folder
        job.formats.append(thehook.name)
        yield from thehook.read_folder(folder, job)
        if folder != root / ".thehook":
            return
    for path in _find_stores(root):
        if path not in job.read_paths:
            job.source = path
            with source_files.copy_source(path, job) as copy:
                yield from _read_chroma(copy, job) if copy.is_dir() else _read_file(copy, job)
    if not job.formats and root.is_dir() and basic_memory.owns_folder(root, Job(job.scratch)):
        job.source = root
        job.formats.append(basic_memory.name)
        yield from basic_memory.read_folder(root, job)


def _account_for_files(folders: list[Path], job: Job) -> None:
    tools = [tool for tool in (*_TOOLS, chunkhound) if tool.name in {*job.formats, *job.owners}]
    parts = [part for folder in folders for part in _find_parts(folder, job)]
    source_files.report_unread(parts, [name for tool in tools for name in tool.ignored_files], job)


def _find_parts(folder: Path, job: Job) -> list[Path]:
    """Return the paths to check for unread files: the folder or, in a checkout, only its stores."""
    if not any((folder / marker).exists() for marker in _CHECKOUT_MARKERS):
        return [folder]
    holders = {parent for path in job.read_paths for parent in path.parents}
    marked = (".thehook", ".chunkhound")
    return [path for path in folder.iterdir() if path in holders or path.name in marked or is_chroma(path)]


def _find_stores(source: Path) -> list[Path]:
    if source.name == "perdure.db" or (source / "perdure.db").exists():
        raise InvalidInput(
            f"{source} is perdure's own store. Use `perdure repair` to repair it, or `export` to copy it."
        )
    if not source.is_dir():
        return [source.parent if source.name == _CHROMA_FILE else source] if source.is_file() else []
    inside = [source, *(source / name for name in _INSIDE)]
    inside += {".chunkhound": [source / "db"], ".basic-memory": [source / "config.json"]}.get(source.name, [])
    found = [path for path in inside if path.is_file() or is_chroma(path)]
    # If a tool also has a newer database, its Chroma folder is an index or is left over from a migration.
    return found or [path for path in sorted(source.iterdir()) if is_chroma(path)]


def _read_chroma(folder: Path, job: Job) -> Items:
    found = False
    with chroma.open_database(folder, job) as db:
        for collection, records in chroma.Reader(db, job).collections():
            first = next(records, None)
            records = chain([first] if first else [], records)
            owners = (tool for tool in _TOOLS if first and tool.owns_collection(collection, first))
            if owner := next(owners, None):
                job.owners.add(owner.name)
            tool = None if job.plain else owner
            job.formats.append(tool.name if tool else "chroma")
            found = True
            yield replace(collection, chroma=False) if tool else collection
            yield from tool.read_collection(records, job) if tool else records
        if not found and (db.gaps or "embeddings" not in db.statements):
            raise Damaged(f"Cannot find Chroma's tables in {job.source / _CHROMA_FILE}. Look for a backup.")
        db.account(tables.IGNORED_TABLES, tables.REPAIRED_TABLES)
    job.formats += [] if found else ["chroma"]


def _read_file(path: Path, job: Job) -> Items:
    with path.open("rb") as file:
        start = file.read(4096)
    if start[68:72] == _OWN_APPLICATION_ID and start.startswith(b"SQLite"):
        raise InvalidInput(f"{job.source} is a perdure snapshot. Use `perdure restore` to restore it.")
    if duckdb_reader.is_duckdb(start):
        with Database(duckdb_reader.to_sqlite(path, job), job) as db:
            is_chunkhound = chunkhound.owns_database(db)
            job.formats.append(chunkhound.name if is_chunkhound else "duckdb")
            yield from (chunkhound.read_database if is_chunkhound else duckdb_reader.read_tables)(db, job)
            db.account(["_copied", *(chunkhound.ignored_tables if is_chunkhound else ())])
    elif re.match(rb"[\0\s\xef\xbb\xbf\xfe\xff]{0,64}[{\[]|.*\"entityType\"", start, re.S):
        yield from _read_text(fields.read_text(path, job), job)
    else:
        yield from _read_sqlite(path, job)


def _read_sqlite(path: Path, job: Job) -> Items:
    with Database(path, job) as db:
        is_chroma = "embedding_metadata" in db.statements
        if tool := next((tool for tool in _TOOLS if tool.owns_database(db)), None):
            job.formats.append(tool.name)
            yield from tool.read_database(db, job)
            db.account(tool.ignored_tables)
        elif not is_chroma:
            _report_unknown(job)
    if is_chroma:  # A copy under another name, without its indexes.
        for file in list(path.parent.iterdir()):
            if file.name.endswith("-rebuilt"):
                file.unlink()
            else:
                file.rename(file.with_name(file.name.replace(path.name, _CHROMA_FILE)))
        yield from _read_chroma(path.parent, job)


def _read_text(text: str, job: Job) -> Items:
    parsed_json = fields.parse_json(text)
    data = fields.parse_truncated_json(text) if parsed_json is None else parsed_json
    if tool := next((tool for tool in _TOOLS if tool.owns_json(data)), None):
        job.formats.append(tool.name)
        if parsed_json is None:
            job.add_loss(
                f"{job.source.name} is truncated or damaged. Only the part before the damage was read"
            )
        yield from tool.read_json(data, job)
        for key, value in data.items() if isinstance(data, dict) else ():
            if value and isinstance(value, list | dict) and not matches(key, tool.json_keys):
                job.add_omission(
                    f"{key!r} in {job.source.name} was not imported, since perdure has no reader for it."
                )
    elif mcp_memory.owns_text(text):
        job.formats.append(mcp_memory.name)
        yield from mcp_memory.read_text(text, job)
    else:
        _report_unknown(job)


def _report_unknown(job: Job) -> None:
    job.add_loss(f"{job.source} is not in a format that perdure knows, or is too damaged to identify")


def _make_unknown_error(source: Path) -> Exception:
    if (source / "chroma-collections.parquet").exists():
        return StorageFailed(f"{source} is from Chroma 0.3 or older. Convert it with chroma-migrate first.")
    advice = (
        "`perdure index` reads ordinary files" if source.is_dir() else "`perdure import` reads JSON Lines"
    )
    return NotFound(
        f"{source} is not a store that perdure knows, or is too damaged to identify. "
        f"`perdure rescue --help` lists the formats, and {advice}."
    )
