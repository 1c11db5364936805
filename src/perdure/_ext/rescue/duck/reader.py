"""Get a DuckDB file's tables into a SQLite file, with as much of its log as can be replayed."""

import importlib.util
import re
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import apsw

from perdure._base.errors import Damaged, Error
from perdure._ext.rescue.duck import wal
from perdure._ext.rescue.job import Job

_BAD_BLOCK = re.compile(r"computed checksum (\d+) does not match .* location (\d+)")
_MOST_BAD_BLOCKS = 16
_MOST_CRASHES = 16


def is_duckdb(start: bytes) -> bool:
    return start[8:12] == b"DUCK"


def to_sqlite(path: Path, job: Job) -> Path:
    """`path` is a private copy, whose log is rewritten on the way."""
    if importlib.util.find_spec("duckdb") is None:
        raise Error(f"{job.source} is a DuckDB file. Install perdure with the extra `duckdb` to read it.")
    log_path, copy = Path(f"{path}.wal"), Path(f"{path}.sqlite")
    log = wal.read_log(log_path.read_bytes() if log_path.exists() else b"")
    if log.torn:
        job.lose(f"{log_path.name} ends in the middle of a commit, which is left out")
    if None not in log.commits:
        if not (failure := _run(path)):
            return _copied(path, copy, job)
        job.damage.append(f"DuckDB cannot open {path.name}: {failure}")
    _open_without_log(path, log_path, job)

    def opens(commits: list[wal.Commit]) -> bool:
        log_path.write_bytes(wal.written(log.header, commits))
        return not _run(path)

    whole = [commit or [] for commit in log.commits[: [*log.commits, None].index(None)]]
    good, bad = (len(whole), 0) if opens(whole) else (0, len(whole))
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if opens(whole[:middle]) else (good, middle)
    if not opens(whole[:good]):
        log_path.unlink()
    _copied(path, copy, job)
    if good < len(log.commits):
        inserts, deleted = wal.after_a_loss(log.commits[good + 1 :], job.unverified)
        later = _copied(path, Path(f"{path}.later"), job) if opens([*whole[:good], inserts]) else None
        _combine(copy, later, deleted)
        job.lose(
            f"Commit {good + 1:,} of the {len(log.commits):,} in {log_path.name} cannot be replayed. "
            "Its changes are lost, and so are the rows added between it and the last update or deletion "
            "in their table (see --unverified)"
        )
    return copy


def _open_without_log(path: Path, log_path: Path, job: Job) -> None:
    """Make sure that the file opens by itself."""
    log_path.unlink(missing_ok=True)
    for _ in range(_MOST_BAD_BLOCKS):
        if not (failure := _run(path)):
            return
        bad = _BAD_BLOCK.search(failure)
        if not bad or not job.unverified:
            break
        with path.open("r+b") as file:
            file.seek(int(bad[2]))
            file.write(int(bad[1]).to_bytes(8, "little"))
        job.lose("Damaged blocks that describe the tables and were read all the same")
    advice = "--unverified reads past the bad block" if bad and not job.unverified else "Try a newer duckdb"
    raise Damaged(f"DuckDB cannot open {job.source}, even without its log ({failure}). {advice}.")


def _copied(path: Path, copy: Path, job: Job) -> Path:
    for _ in range(_MOST_CRASHES):
        if not (failure := _run(path, copy)):
            break
        if (finding := f"DuckDB failed while reading {path.name}: {failure}") in job.damage:
            break
        job.damage.append(finding)
    with closing(apsw.Connection(str(copy))) as db:
        for name, holes, done in (
            db.execute("SELECT * FROM _copied") if db.table_exists(None, "_copied") else ()
        ):
            if holes and copy.suffix != ".later":
                job.lose(f"Values in the table {name} that lie in a bad block", count=holes)
            if not done:
                job.lose(f"The table {name} could not be read to its end")
    return copy


def _combine(copy: Path, later: Path | None, deleted: dict[str, list[int]]) -> None:
    """Apply the deletions to the rows from before the lost commit, and add the rows from after it."""
    with closing(apsw.Connection(str(copy))) as db:
        db.execute("ATTACH ? AS later", (str(later or ":memory:"),))
        listed = "SELECT name, sql FROM {}.sqlite_schema WHERE name != '_copied'"
        ours, theirs = (dict(db.execute(listed.format(one))) for one in ("main", "later"))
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


def _run(path: Path, *copy: Path) -> str | None:
    """Run the child, and say how it failed if it did."""
    seconds = 60 + sum(file.stat().st_size for file in path.parent.iterdir()) / 1e6
    command = [sys.executable, "-P", str(Path(__file__).with_name("child.py")), str(path), *map(str, copy)]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        return f"it hung for {seconds:.0f} s."
    if done.returncode < 0:
        return f"it crashed ({signal.strsignal(-done.returncode)})."
    said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].replace(f"{path.parent}/", "")
    return (said[:400] or "it gave no reason.") if done.returncode else None
