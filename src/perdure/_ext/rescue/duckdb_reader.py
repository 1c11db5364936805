"""Read DuckDB files: replay as much of the WAL as possible, copy the tables to SQLite, and make records.

DuckDB runs in a child process (`duckdb_child`), so that a crash can be reported as damage.
"""

import importlib.util
import re
import signal
import struct
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import apsw
import numpy as np

from perdure._base.errors import Damaged, Error
from perdure._base.records import Collection, Record
from perdure._base.serialization import json_text
from perdure._base.validation import content_id
from perdure._ext.rescue.database import Database
from perdure._ext.rescue.job import Items, Job
from perdure._ext.rescue.tools import Tool, fields

_FRAME = struct.Struct("<QQ")
_HEADER_START = b"\x64\x00\x62"
_END = b"\xff\xff"
_CREATE_TABLE, _CREATE_SCHEMA, _COMMIT = 1, 3, 100
_CREATE_INDEX, _DROP_INDEX, _USE_TABLE, _INSERT, _DELETE, _UPDATE = range(23, 29)
_MASK = 2**64 - 1

Commit = list[bytes]
"""A transaction's entries. The third byte of an entry is its operation."""


class Log(NamedTuple):
    header: bytes
    commits: list[Commit | None]
    """None is a damaged commit."""
    torn: bool


def checksum(data: bytes) -> int:
    whole, left = divmod(len(data), 8)
    words = np.frombuffer(data, "<u8", whole) * np.uint64(0xBF58476D1CE4E5B9)
    result = 5381 ^ int(np.bitwise_xor.reduce(words))
    if left:  # MurmurHash64A.
        factor = 0xC6A4A7935BD1E995
        tail = (0xE17A1465 ^ left * factor ^ int.from_bytes(data[-left:], "little")) * factor & _MASK
        tail = (tail ^ tail >> 47) * factor & _MASK
        result ^= tail ^ tail >> 47
    return result


def _frame(entry: bytes) -> bytes:
    return _FRAME.pack(len(entry), checksum(entry)) + entry


_COMMITTED = _frame(bytes([0x64, 0, _COMMIT]) + _END)
# The header that every version since 0.10 accepts. Later ones add the database's identity to theirs.
_PLAIN_HEADER = _HEADER_START + b"\x65\x00\x02" + _END


def read_log(data: bytes) -> Log:
    end = data.find(_END, 0, 200) + 2 if data.startswith(_HEADER_START) else 0
    header, at = (data[:end], end) if end > 2 else (_PLAIN_HEADER, 0)
    commits: list[Commit | None] = []
    entries: Commit = []
    while at + _FRAME.size <= len(data):
        size, stated = _FRAME.unpack_from(data, at)
        end = at + _FRAME.size + size
        entry = data[at + _FRAME.size : end] if data[end - 2 : end] == _END else b""
        if len(entry) >= 5 and checksum(entry) == stated:
            at = end
            if entry[2] == _COMMIT:
                commits.append(entries)
                entries = []
            else:
                entries.append(entry)
        elif (following := data.find(_COMMITTED, at)) >= 0:
            commits.append(None)
            entries, at = [], following + len(_COMMITTED)
        else:
            break
    return Log(header, commits, torn=bool(entries) or at < len(data))


def build_log(header: bytes, commits: list[Commit]) -> bytes:
    """Build a WAL from the commits. Leave out indexes, which hold no data and may need an extension."""
    parts = [header]
    for commit in commits:
        parts += [*(_frame(one) for one in commit if one[2] not in (_CREATE_INDEX, _DROP_INDEX)), _COMMITTED]
    return b"".join(parts)


def salvage_commits(commits: list[Commit | None], all_inserts: bool) -> tuple[Commit, dict[str, list[int]]]:
    """Return what is usable in the commits after a lost one: inserts, and each table's deleted rowids.

    Deletes and updates identify rows by position, and the lost commit shifted the positions of later rows.
    So an insert is kept only if its table had no later delete or update.
    """
    tables: Commit = []
    inserts: dict[bytes, Commit] = defaultdict(list)
    deleted: dict[str, list[int]] = defaultdict(list)
    table = b""
    for entry in (entry for commit in commits for entry in commit or []):
        if entry[2] in (_CREATE_SCHEMA, _CREATE_TABLE):
            tables.append(entry)
        elif entry[2] == _USE_TABLE:
            table = entry
        elif entry[2] == _INSERT and table:
            inserts[table].append(entry)
        elif entry[2] in (_DELETE, _UPDATE):
            if not all_inserts:
                inserts.pop(table, None)
            if entry[2] == _DELETE:
                deleted[_parse_table_name(table)] += _parse_rowids(entry)
    return tables + [entry for table, rows in inserts.items() for entry in (table, *rows)], deleted


def _parse_table_name(entry: bytes) -> str:
    """Return the name used in the copy. Newer WALs have a list of schema and table, older ones two fields."""
    is_list = entry[3:7] == b"\x67\x00\x64\x00" and len(entry) > 7
    rest, parts = entry[8:] if is_list else entry[5:], []
    for _ in range(entry[7] if is_list else 2):
        low, high = rest[:2].ljust(2, b"\0")
        start, size = (1, low) if low < 0x80 else (2, low & 0x7F | high << 7)
        parts.append(rest[start : start + size].decode(errors="replace"))
        rest = rest[start + size + (0 if is_list else 2) :]
    return ".".join(parts).removeprefix("main.")


def _parse_rowids(entry: bytes) -> list[int]:
    """The entry gives a count near its start, and ends with that many 8-byte rowids."""
    low, high = entry[7:9].ljust(2, b"\0")
    size = 8 * (low if low < 0x80 else low & 0x7F | high << 7)
    data = entry[-size - 6 : -6]
    return list(struct.unpack(f"<{size // 8}q", data)) if len(data) == size else []


_BAD_BLOCK = re.compile(r"computed checksum (\d+) does not match .* location (\d+)")
_MAX_BAD_BLOCKS = 16
_MAX_CRASHES = 16


def is_duckdb(start: bytes) -> bool:
    return start[8:12] == b"DUCK"


def to_sqlite(path: Path, job: Job) -> Path:
    """Copy the tables to a SQLite file. `path` must be a temporary copy, because its WAL is rewritten."""
    if importlib.util.find_spec("duckdb") is None:
        raise Error(f"{job.source} is a DuckDB file. Install perdure with the extra `duckdb` to read it.")
    log_path, copy = Path(f"{path}.wal"), Path(f"{path}.sqlite")
    log = read_log(log_path.read_bytes() if log_path.exists() else b"")
    if log.torn:
        job.add_loss(f"{log_path.name} ends in the middle of a commit, which is left out")
    if None not in log.commits:
        if not (failure := _run_child(path)):
            return _copy_tables(path, copy, job)
        job.damage.append(f"DuckDB cannot open {path.name}: {failure}")
    _open_without_log(path, log_path, job)

    def can_open(commits: list[Commit]) -> bool:
        log_path.write_bytes(build_log(log.header, commits))
        return not _run_child(path)

    intact = [commit or [] for commit in log.commits[: [*log.commits, None].index(None)]]
    good, bad = (len(intact), 0) if can_open(intact) else (0, len(intact))
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if can_open(intact[:middle]) else (good, middle)
    if not can_open(intact[:good]):
        log_path.unlink()
    _copy_tables(path, copy, job)
    if good < len(log.commits):
        inserts, deleted = salvage_commits(log.commits[good + 1 :], job.unverified)
        later = (
            _copy_tables(path, Path(f"{path}.later"), job) if can_open([*intact[:good], inserts]) else None
        )
        _combine(copy, later, deleted)
        job.add_loss(
            f"Commit {good + 1:,} of the {len(log.commits):,} in {log_path.name} cannot be replayed. "
            "Its changes are lost, and so are the rows added between it and the last update or deletion "
            "in their table (see --unverified)"
        )
    return copy


def _open_without_log(path: Path, log_path: Path, job: Job) -> None:
    """Make sure that the file opens by itself."""
    log_path.unlink(missing_ok=True)
    for _ in range(_MAX_BAD_BLOCKS):
        if not (failure := _run_child(path)):
            return
        bad = _BAD_BLOCK.search(failure)
        if not bad or not job.unverified:
            break
        with path.open("r+b") as file:
            file.seek(int(bad[2]))
            file.write(int(bad[1]).to_bytes(8, "little"))
        job.add_loss("Schema blocks that were read despite a wrong checksum")
    advice = "Use --unverified to ignore the checksum" if bad and not job.unverified else "Try a newer duckdb"
    raise Damaged(f"DuckDB cannot open {job.source}, even without its log ({failure}). {advice}.")


def _copy_tables(path: Path, copy: Path, job: Job) -> Path:
    for _ in range(_MAX_CRASHES):
        if not (failure := _run_child(path, copy)):
            break
        if (problem := f"DuckDB failed while reading {path.name}: {failure}") in job.damage:
            break
        job.damage.append(problem)
    with closing(apsw.Connection(str(copy))) as db:
        for name, holes, done in (
            db.execute("SELECT * FROM _copied") if db.table_exists(None, "_copied") else ()
        ):
            if holes and copy.suffix != ".later":
                job.add_loss(f"Values in the table {name} that are in a bad block", count=holes)
            if not done:
                job.add_loss(f"The table {name} could not be read to its end")
    return copy


def _combine(copy: Path, later: Path | None, deleted: dict[str, list[int]]) -> None:
    """Apply the deletions to the rows from before the lost commit, and add the rows from after it."""
    with closing(apsw.Connection(str(copy))) as db:
        db.execute("ATTACH ? AS later", (str(later or ":memory:"),))
        select = "SELECT name, sql FROM {}.sqlite_schema WHERE name != '_copied'"
        ours, theirs = (dict(db.execute(select.format(one))) for one in ("main", "later"))
        for name, sql in (theirs | ours).items():
            table = '"' + name.replace('"', '""') + '"'
            if name not in ours:
                db.execute(sql)
            [(last,)] = db.execute(f"SELECT ifnull(max(rowid), -1) FROM main.{table}")
            with db:
                db.executemany(
                    f"DELETE FROM main.{table} WHERE rowid = ?", [(n,) for n in deleted.get(name, [])]
                )
                if name in theirs:
                    db.execute(
                        f"INSERT INTO main.{table} SELECT * FROM later.{table} WHERE rowid > ?", (last,)
                    )


def _run_child(path: Path, *copy: Path) -> str | None:
    """Run the child process. Return a description of its failure, or None."""
    seconds = 60 + sum(file.stat().st_size for file in path.parent.iterdir()) / 1e6
    command = [
        sys.executable,
        "-P",
        str(Path(__file__).with_name("duckdb_child.py")),
        str(path),
        *map(str, copy),
    ]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        return f"it hung for {seconds:.0f} s."
    if done.returncode < 0:
        return f"it crashed ({signal.strsignal(-done.returncode)})."
    message = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].replace(f"{path.parent}/", "")
    return (message[:400] or "it gave no reason.") if done.returncode else None


_TEXT_COLUMNS = ("text", "content", "document", "page_content", "body", "code")
_IDS = ("id", "node_id", "uuid")
_PRIMARY_KEY = "SELECT name FROM pragma_table_info(?) WHERE type = 'PRI BLOB'"


def read_tables(db: Database, job: Job) -> Items:
    """Read any other DuckDB file, such as LangChain's or LlamaIndex's. Each row becomes a record."""
    for table in (table for table in db.statements if table != "_copied"):
        records = _read_table_records(db, table)
        first = next(records, None)
        dimension = None if first is None or first.vector is None else len(first.vector)
        yield Collection(table, embed=True, dimension=dimension)
        yield from [first] if first else []
        yield from records


def _read_table_records(db: Database, table: str) -> Iterator[Record]:
    primary = [name for (name,) in db.query(_PRIMARY_KEY, table)]
    seen: Counter[str] = Counter()
    for row in db.rows(table):
        del row["rowid"]
        columns = {name.lower(): name for name in row}
        text, key = (
            next((columns[one] for one in names if one in columns), "") for names in (_TEXT_COLUMNS, _IDS)
        )
        keys = [row[name] for name in primary or [key] if name]
        id = json_text(list(map(str, keys))) if len(keys) > 1 else fields.to_text(keys[0] if keys else None)
        # Derive the id from the content, because a row's position changes when the table is rebuilt.
        if not id or id in seen:
            id = f"row-{content_id(repr(list(row.values())))}"
        seen[id] += 1
        vectors = {
            name: np.frombuffer(one, "<f4") for name, one in row.items() if isinstance(one, bytes) and one
        }
        vector = vectors.pop(next(iter(vectors))) if vectors else None
        metadata = {
            name: value
            for name, value in row.items()
            if name not in (text, key) and value is not None and not isinstance(value, bytes)
        }
        yield Record(
            id=id if seen[id] == 1 else f"{id}-{seen[id]}",
            text=fields.to_text(row[text]) if text else "\n".join(f"{k}: {v}" for k, v in metadata.items()),
            collection=table,
            metadata=metadata | {name: other.tolist() for name, other in vectors.items()},
            vector=vector,
        )


class ChunkHound(Tool):
    """ChunkHound: chunks of source code, each with the vectors from its embedding providers."""

    name = "chunkhound"
    ignored_tables = ("schema_version",)
    ignored_files = ("*.root.json", "*chunkhound.json", "daemon*", "watchman")

    def owns_database(self, db: Database) -> bool:
        return db.has_column("chunks", "code")

    def read_database(self, db: Database, job: Job) -> Items:
        """Read the SQLite copy of its DuckDB file. A second model's vectors get a collection of their own."""
        checkout = next(
            (folder.parent for folder in job.source.parents if folder.name == ".chunkhound"), None
        )
        name = f"{self.name}-{checkout.name}" if checkout else self.name
        paths = {row["id"]: row.get("path") for row in db.rows("files")}
        models: dict[tuple[str, str], dict[object, int]] = {}
        for table in db.statements:
            if re.fullmatch(r"embeddings(_\d+)?", table):
                for row in db.rows(table, "ORDER BY rowid"):
                    models.setdefault((table, str(row.get("model"))), {})[row.get("chunk_id")] = row["rowid"]
        ranked = sorted(models, key=lambda model: (-len(models[model]), model))
        names = {model: f"{name}-{model[1]}-{model[0].rpartition('_')[2]}" for model in ranked[1:]}
        yield Collection(name, embed=True, metadata={"model": ranked[0][1]} if ranked else {})
        yield from (Collection(other, metadata={"model": model[1]}) for model, other in names.items())

        def add_vector(record: Record, chunk: object, model: tuple[str, str]) -> Record:
            if chunk not in models[model]:
                return record
            data = next(db.rows(model[0], "WHERE rowid = ?", models[model][chunk])).get("embedding")
            if isinstance(data, bytes):
                return replace(record, vector=np.frombuffer(data, "<f4"))
            job.add_lost_vector(record.collection, "they are in a bad block", record.id)
            return record

        for row in fields.read_rows(db, "chunks", "id code", name, job):
            id, path = row.get("id"), fields.to_text(paths.get(row.get("file_id")))
            record = Record(
                id=f"row-{row['rowid']}" if id is None else str(id),
                text=row.get("code"),
                collection=name,
                kind="code",
                title=fields.to_text(row.get("symbol")),
                metadata=fields.to_metadata(row.get("metadata"))
                | fields.collect_other(row, "id file_id code symbol metadata created_at updated_at"),
                source=str(checkout / path) if checkout and path else path,
                created=fields.to_time(row.get("created_at")),
                updated=fields.to_time(row.get("updated_at")),
            )
            yield add_vector(record, id, ranked[0]) if ranked else record
            for model, other in names.items():
                if id in models[model]:
                    yield add_vector(replace(record, collection=other, text=None), id, model)
