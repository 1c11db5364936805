import random
import shutil
import zlib

import apsw
import pytest

from perdure._storage.salvage import Salvage

SCHEMA = [
    "CREATE TABLE notes(id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, body TEXT, weight REAL, raw BLOB)",
    "CREATE TABLE pairs(value INTEGER NOT NULL, key TEXT PRIMARY KEY) WITHOUT ROWID",
]


def build(path, page_size=1024, reserved=0, journal="delete"):
    """A database with long rows, old versions and deleted rows in it."""
    db = apsw.Connection(str(path))
    db.pragma("page_size", page_size)
    if reserved:
        db.reserve_bytes("main", reserved)
    db.pragma("journal_mode", journal)
    db.pragma("synchronous", "off")
    with db:
        db.execute(";".join(SCHEMA))
        for n in range(-5, 1500):
            body = f"café {n} " * (900 if n % 100 == 0 else 12)
            db.execute(
                "INSERT INTO notes VALUES (?, ?, ?, ?, ?)", (n, f"n{n}", body, n / 2, bytes([n % 256]))
            )
            db.execute("INSERT INTO pairs VALUES (?, ?)", (n * 2**33, f"key {n}"))
    db.execute("UPDATE notes SET body = 'new' WHERE id % 7 = 1")
    db.execute("DELETE FROM notes WHERE id BETWEEN 400 AND 700 OR id % 11 = 3")
    return db


def truth(db, table="notes"):
    cursor = db.execute(
        "SELECT rowid AS rowid, * FROM notes" if table == "notes" else f"SELECT * FROM {table}"
    )
    names = [name for name, _ in cursor.get_description()]
    return [dict(zip(names, row, strict=True)) for row in cursor]


def pages(db, name, kind):
    return [n for (n,) in db.execute("SELECT pageno FROM dbstat WHERE name=? AND pagetype=?", (name, kind))]


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def wipe(path, number, size=1024):
    overwrite(path, (number - 1) * size, bytes(size))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.db"


@pytest.mark.parametrize(("page_size", "reserved"), [(512, 0), (1024, 8), (4096, 32), (65536, 8)])
@pytest.mark.parametrize("header", ["whole", "zeroed"])
def test_every_row_is_read_at_any_page_size_with_or_without_a_header(path, page_size, reserved, header):
    db = build(path, page_size, reserved)
    notes, pairs = truth(db), truth(db, "pairs")
    if header == "zeroed":
        overwrite(path, 0, bytes(100))
    with Salvage(path) as file:
        assert repr(list(file.rows("notes"))) == repr(notes)
        assert sorted(file.rows("pairs"), key=lambda row: row["key"]) == pairs
        assert file.gaps("notes") == file.gaps("pairs") == []
        assert bool(file.problems) == (header == "zeroed")


@pytest.mark.parametrize("which", [0, 1, -1], ids=["root", "inner", "last inner"])
def test_leaves_cut_off_from_their_tree_come_back_and_deleted_rows_do_not(path, which):
    db = build(path, 512)
    notes = truth(db)
    wipe(path, pages(db, "notes", "internal")[which], 512)
    with Salvage(path) as file:
        assert list(file.rows("notes")) == notes


def test_known_definitions_replace_a_lost_first_page(path):
    db = build(path, reserved=8)
    notes, pairs = truth(db), truth(db, "pairs")
    wipe(path, 1)
    with Salvage(path, known=SCHEMA) as file:
        assert list(file.rows("notes")) == notes
        assert list(file.rows("pairs")) == []  # Its pages look just like those of the index on names.
    with Salvage(
        path, known=SCHEMA, fits=lambda name, row: (name == "pairs") == ("key " in str(row))
    ) as file:
        assert sorted(file.rows("pairs"), key=lambda row: row["key"]) == pairs


def test_a_lost_leaf_is_a_gap_and_the_index_still_names_its_rows(path):
    db = build(path)
    notes = truth(db)
    wipe(path, pages(db, "notes", "leaf")[9])
    with Salvage(path) as file:
        rows = list(file.rows("notes"))
        [gap] = file.gaps("notes")
        assert len(notes) - 20 < len(rows) < len(notes)
        assert rows == [row for row in notes if not gap.first <= row["id"] <= gap.last]
        names = {row["rowid"]: row["name"] for row in file.rows("sqlite_autoindex_notes_1")}
        assert names == {row["id"]: row["name"] for row in notes}


def test_orphaned_pages_are_withheld_when_the_free_list_is_lost_too(path):
    db = build(path)
    notes, root = truth(db), pages(db, "notes", "internal")[0]
    wipe(path, int.from_bytes(path.read_bytes()[32:36]))
    overwrite(path, 32, (2**20).to_bytes(4))
    wipe(path, root)
    with Salvage(path) as file:
        assert not file.certain
        assert list(file.rows("notes")) == []
        assert notes[0] in file.rows("notes", doubtful=True)


def test_a_page_that_the_caller_rejects_is_not_read(path):
    db = build(path)
    notes, data = truth(db), path.read_bytes()
    valid = {zlib.crc32(data[at : at + 1024]) for at in range(0, len(data), 1024)}
    path.write_bytes(data.replace("café 1234 ".encode(), "cafè 1234 ".encode()))
    with Salvage(path, accept=lambda page: zlib.crc32(page) in valid) as file:
        rows = list(file.rows("notes"))
    assert len(notes) - 20 < len(rows) < len(notes)
    assert all(row in notes for row in rows)


def test_rows_older_than_a_column_get_its_default(path):
    db = build(path)
    db.execute("ALTER TABLE notes ADD COLUMN state TEXT NOT NULL DEFAULT 'it''s new'")
    with Salvage(path) as file:
        assert list(file.rows("notes")) == truth(db)


def crash_copy(path, suffix):
    copy = path.with_name("copy.db")
    shutil.copy(path, copy)
    shutil.copy(f"{path}{suffix}", f"{copy}{suffix}")
    return copy


@pytest.mark.parametrize(("journal", "suffix"), [("wal", "-wal"), ("delete", "-journal")])
@pytest.mark.parametrize("synchronous", ["off", "full"])
def test_commits_count_and_an_unfinished_transaction_does_not(path, journal, suffix, synchronous):
    db = build(path, journal=journal)
    notes = truth(db)
    db.pragma("synchronous", synchronous)
    db.pragma("cache_size", 10)
    db.execute("BEGIN; UPDATE notes SET body = body || 'never committed'")
    copy = crash_copy(path, suffix)
    assert b"never committed" in copy.read_bytes() + copy.with_name(copy.name + suffix).read_bytes()
    with Salvage(copy) as file:
        assert list(file.rows("notes")) == notes
        assert file.problems == []


@pytest.mark.parametrize("offset", [0, 32 + 24 + 500], ids=["header", "first frame"])
def test_commits_behind_damage_in_the_wal_are_read(path, offset):
    db = build(path, journal="wal")
    db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
    for weight in range(5):
        db.execute("UPDATE notes SET weight = ? WHERE id = 9", (weight + 0.25,))
    copy = crash_copy(path, "-wal")
    overwrite(f"{copy}-wal", offset, b"\xff" * 32)
    with Salvage(copy) as file:
        assert list(file.rows("notes")) == truth(db)
        assert "write-ahead log" in file.problems[0]


def test_noise_anywhere_gives_no_wrong_row_and_no_loss_outside_a_gap(path):
    notes = {row["id"]: row for row in truth(build(path))}
    whole = path.read_bytes()
    for seed in range(25):
        chance = random.Random(seed)
        path.write_bytes(whole)
        for _ in range(4):
            overwrite(path, chance.randrange(len(whole) // 512) * 512, chance.randbytes(512))
        with Salvage(path, known=SCHEMA) as file:
            rows = {row["id"]: row for row in file.rows("notes")}
            gaps = file.gaps("notes")
        assert all(notes.get(id) == row for id, row in rows.items()), seed
        assert all(any(gap.first <= id <= gap.last for gap in gaps) for id in notes.keys() - rows), seed


@pytest.mark.parametrize("content", [b"", bytes(9000), random.Random(0).randbytes(9000)], ids=len)
def test_a_file_of_nothing_has_no_rows(path, content):
    path.write_bytes(content)
    with Salvage(path, known=SCHEMA) as file:
        assert list(file.rows("notes")) == []
        assert file.problems
