"""Find the stores at a path, tell what each one is by its content, and hand it to its reader."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from perdure._base.errors import Damaged, InvalidInput, NotFound, StorageFailed
from perdure._ext.rescue import copies, inventory
from perdure._ext.rescue.chroma import catalogue
from perdure._ext.rescue.chroma import reader as chroma
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.duck import reader as duck
from perdure._ext.rescue.inventory import is_chroma
from perdure._ext.rescue.job import Items, Job, matches
from perdure._ext.rescue.tools import (
    basic_memory,
    chunkhound,
    claude_mem,
    duck_tables,
    fields,
    lifeos,
    mcp_memory,
    memory_service,
    mempalace,
    thehook,
    theo,
)

_IN_CHROMA = (memory_service, theo, mempalace)
_IN_SQLITE = (memory_service, theo, claude_mem, mempalace, lifeos)
_IN_JSON = (memory_service, claude_mem, lifeos, basic_memory)
_IN_FOLDERS = (memory_service, theo, claude_mem, mempalace, lifeos, basic_memory, thehook, chunkhound)
_CHROMA_FILE = "chroma.sqlite3"
_OWN_APPLICATION_ID = b"PRDU"
_CHECKOUT_MARKS = (".git", ".thehook", ".chunkhound")
_MEMPALACE = ("sqlite_exact.sqlite3", "knowledge_graph.sqlite3", "logstream.sqlite3")
_LIFEOS = ("crm.db", "people_entities.json", "conversations.db", "interactions.db", "chromadb")
# What a tool's own folder holds.
_INSIDE = (
    *("theo.db", "sqlite_vec.db", "claude-mem.db", "memory.jsonl", "memory.json", "memories.json"),
    "palace",
    *_MEMPALACE,
    *(f"palace/{name}" for name in _MEMPALACE),
    *("chunks.db", "db/chunks.db", ".chunkhound/db", ".chunkhound/db/chunks.db"),
    *_LIFEOS,
    *(f"data/{name}" for name in _LIFEOS),
)
_USUAL_PLACES: dict[str, Sequence[str]] = {
    "theo": ["~/.theo", "$THEO_SQLITE_PATH"],
    "mcp-memory-service": ["~/.local/share/mcp-memory", "~/Library/Application Support/mcp-memory"],
    "claude-mem": ["~/.claude-mem"],
    "mempalace": mempalace.FOLDERS,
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


def usual_stores() -> list[Found]:
    """The stores in the home folder and the working folder, going by their names alone."""
    found = {}
    for format, patterns in _USUAL_PLACES.items():
        for pattern in patterns:
            for path in sorted(glob.glob(os.path.expandvars(os.path.expanduser(pattern)))):
                found[os.path.abspath(path.removesuffix(_CHROMA_FILE))] = format
    return [Found(format, path) for path, format in found.items()]


def read(source: Path, job: Job) -> Items:
    if not source.exists():
        raise NotFound(
            f"There is nothing at {source}. `perdure rescue` alone lists the stores that it finds."
        )
    try:
        places = [source, *mempalace.find_related(source), *theo.find_related(source)]
        for place in places:
            before = len(job.read_paths)
            yield from _read_place(place, job)
            if place != source and len(job.read_paths) > before:
                job.warnings.append(f"{place} belongs to the same store, and was read too.")
        folders = [place for place in places if place.is_dir()]
        for folder in folders if mempalace.NAME in job.formats else []:
            job.source = folder
            yield from mempalace.read_folder(folder, job)
        if job.formats:
            _account_for_files(folders, job)
    except OSError as error:
        raise StorageFailed(f"{error.filename or source} cannot be read ({error.strerror}).") from error
    if not job.formats:
        raise _unknown(source)


def _read_place(place: Path, job: Job) -> Items:
    if place.is_dir() and (folder := thehook.folder_in(place)):
        job.source = folder
        job.formats.append(thehook.NAME)
        yield from thehook.read_folder(folder, job)
        if folder != place / ".thehook":
            return
    for path in _stores(place):
        if path not in job.read_paths:
            job.source = path
            with copies.copied(path, job) as copy:
                yield from _read_chroma(copy, job) if copy.is_dir() else _read_file(copy, job)
    if not job.formats and place.is_dir() and basic_memory.owns_folder(place, Job(job.scratch)):
        job.source = place
        job.formats.append(basic_memory.NAME)
        yield from basic_memory.read_folder(place, job)


def _account_for_files(folders: list[Path], job: Job) -> None:
    tools = [tool for tool in _IN_FOLDERS if tool.NAME in {*job.formats, *job.owners}]
    parts = [part for folder in folders for part in _find_parts(folder, job)]
    inventory.report_unread(parts, [name for tool in tools for name in tool.IGNORED_FILES], job)


def _find_parts(folder: Path, job: Job) -> list[Path]:
    """What must be accounted for: the whole folder or, in a checkout, only the entries that hold a store."""
    if not any((folder / mark).exists() for mark in _CHECKOUT_MARKS):
        return [folder]
    holders = {parent for path in job.read_paths for parent in path.parents}
    marked = (".thehook", ".chunkhound")
    return [path for path in folder.iterdir() if path in holders or path.name in marked or is_chroma(path)]


def _stores(source: Path) -> list[Path]:
    if source.name == "perdure.db" or (source / "perdure.db").exists():
        raise InvalidInput(
            f"{source} is perdure's own store. `perdure repair` mends it, and `export` copies it."
        )
    if not source.is_dir():
        return [source.parent if source.name == _CHROMA_FILE else source] if source.is_file() else []
    inside = [source, *(source / name for name in _INSIDE)]
    inside += {".chunkhound": [source / "db"], ".basic-memory": [source / "config.json"]}.get(source.name, [])
    found = [path for path in inside if path.is_file() or is_chroma(path)]
    # Beside a tool's newer database, its Chroma folder is an index or what it left behind when it moved.
    return found or [path for path in sorted(source.iterdir()) if is_chroma(path)]


def _read_chroma(folder: Path, job: Job) -> Items:
    found = False
    with chroma.open_database(folder, job) as db:
        for collection, records in chroma.Reader(db, job).collections():
            first = next(records, None)
            records = chain([first] if first else [], records)
            owners = (tool for tool in _IN_CHROMA if first and tool.owns_collection(collection, first))
            if owner := next(owners, None):
                job.owners.add(owner.NAME)
            tool = None if job.plain else owner
            job.formats.append(tool.NAME if tool else "chroma")
            found = True
            yield replace(collection, chroma=False) if tool else collection
            yield from tool.read_collection(records, job) if tool else records
        if not found and (db.gaps or "embeddings" not in db.statements):
            raise Damaged(
                f"Nothing in {job.source / _CHROMA_FILE} reads as Chroma's tables. Look for a backup."
            )
        db.account(catalogue.IGNORED_TABLES, catalogue.REPAIRED_TABLES)
    job.formats += [] if found else ["chroma"]


def _read_file(path: Path, job: Job) -> Items:
    with path.open("rb") as file:
        start = file.read(4096)
    if start[68:72] == _OWN_APPLICATION_ID and start.startswith(b"SQLite"):
        raise InvalidInput(f"{job.source} is a snapshot of perdure's. `perdure restore` brings it back.")
    if duck.is_duckdb(start):
        with Database(duck.to_sqlite(path, job), job) as db:
            is_chunkhound = chunkhound.owns_database(db)
            job.formats.append(chunkhound.NAME if is_chunkhound else "duckdb")
            yield from (chunkhound if is_chunkhound else duck_tables).read_database(db, job)
            db.account(["_copied", *(chunkhound.IGNORED_TABLES if is_chunkhound else ())])
    elif re.match(rb"[\0\s\xef\xbb\xbf\xfe\xff]{0,64}[{\[]|.*\"entityType\"", start, re.S):
        yield from _read_text(fields.read_text(path, job), job)
    else:
        yield from _read_sqlite(path, job)


def _read_sqlite(path: Path, job: Job) -> Items:
    with Database(path, job) as db:
        is_chroma = "embedding_metadata" in db.statements
        if tool := next((tool for tool in _IN_SQLITE if tool.owns_database(db)), None):
            job.formats.append(tool.NAME)
            yield from tool.read_database(db, job)
            db.account(tool.IGNORED_TABLES)
        elif not is_chroma:
            _pass_over(job)
    if is_chroma:  # A copy under another name, without its indexes.
        for file in list(path.parent.iterdir()):
            if file.name.endswith("-rebuilt"):
                file.unlink()
            else:
                file.rename(file.with_name(file.name.replace(path.name, _CHROMA_FILE)))
        yield from _read_chroma(path.parent, job)


def _read_text(text: str, job: Job) -> Items:
    whole = fields.parsed(text)
    data = fields.parsed_until_damage(text) if whole is None else whole
    if tool := next((tool for tool in _IN_JSON if tool.owns_json(data)), None):
        job.formats.append(tool.NAME)
        if whole is None:
            job.lose(f"{job.source.name} is cut short or damaged, and only what comes before that was read")
        yield from tool.read_json(data, job)
        for key, value in data.items() if isinstance(data, dict) else ():
            if value and isinstance(value, list | dict) and not matches(key, tool.JSON_KEYS):
                job.leave_out(
                    f"{key!r} in {job.source.name} was not imported, since perdure has no reader for it."
                )
    elif mcp_memory.owns_text(text):
        job.formats.append(mcp_memory.NAME)
        yield from mcp_memory.read_text(text, job)
    else:
        _pass_over(job)


def _pass_over(job: Job) -> None:
    job.lose(f"{job.source} is not in a format that perdure knows, or is too damaged to tell")


def _unknown(source: Path) -> Exception:
    if (source / "chroma-collections.parquet").exists():
        return StorageFailed(f"{source} is from Chroma 0.3 or older. Convert it with chroma-migrate first.")
    advice = (
        "`perdure index` reads ordinary files" if source.is_dir() else "`perdure import` reads JSON Lines"
    )
    return NotFound(
        f"{source} is no store that perdure knows, or is too damaged to tell. "
        f"`perdure rescue --help` lists the formats, and {advice}."
    )
