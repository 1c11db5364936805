"""Damage is never served and never silent, and a repair brings back all that any copy still holds."""

import itertools
import os
import random
import re
import shutil
from contextlib import closing, suppress
from pathlib import Path

import apsw
import pytest

import perdure
from perdure._base import failures
from perdure._storage.sqlite import checksums, maintenance
from perdure._storage.sqlite.connections import connect
from tests.support.faults.harm import HARMS, PAGE, answers, crash, exported, live, overwrite

FILES = {
    "database": lambda folder: folder / "perdure.db",
    "wal": lambda folder: folder / "perdure.db-wal",
    "journal": lambda folder: max(folder.glob("journal/*.journal")),
    "head": lambda folder: folder / "journal" / "head",
    "snapshot": lambda folder: max(folder.glob("backups/*.db")),
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A store with two snapshots, a journal since, and its last writes in the WAL alone; and its answers."""
    folder = tmp_path_factory.mktemp("original") / "store"
    store = perdure.open(folder)
    for era in ("first", "second"):
        live(store, era)
        store.backup()
    live(store, "third")
    store._storage.maintain()
    live(store, "fourth")
    crash(store)
    return folder, answers(shutil.copytree(folder, folder.with_name("read")))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "store")


def run_sql(folder, sql):
    with closing(connect(f"{folder}/perdure.db")) as connection:
        connection.execute(sql).fetchall()


def never_wrong(folder, truth):
    """Check a copy, so that the repair still finds the original damage."""
    with suppress(perdure.Damaged):
        assert answers(shutil.copytree(folder, folder.with_name("looked-at"))) == truth


def stored(folder):
    return {
        path: path.read_bytes() for path in folder.rglob("*") if path.suffix in (".db", ".db-wal", ".journal")
    }


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("file", FILES)
def test_one_damaged_file_loses_nothing(original, folder, file, harm):
    path = FILES[file](folder)
    HARMS[harm](path, random.Random(f"{file} {harm}"))
    evidence = path.read_bytes() if path.exists() and file != "head" else b""
    never_wrong(folder, original[1])
    before = stored(folder)
    found = perdure.check(folder, deep=True)
    assert {path: data for path, data in stored(folder).items() if data} == {
        p: d for p, d in before.items() if d
    }
    assert all("perdure repair" in problem for problem in found.problems)

    report = perdure.repair(folder)
    assert report.ok, report
    assert answers(folder) == original[1]
    assert perdure.check(folder, deep=True).ok
    # A page that the WAL overrides is not damage, and nor is a spare snapshot's absence.
    if not found.ok and evidence:
        assert evidence in [kept.read_bytes() for kept in folder.glob("quarantine/**/*") if kept.is_file()]
    assert not found.ok or file == "database" or (file, harm) == ("snapshot", "deleted")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("files", list(itertools.combinations(FILES, 2)), ids="+".join)
def test_two_damaged_files_lose_nothing_in_silence(original, folder, files, seed):
    chance = random.Random(f"{files} {seed}")
    for file in files:
        HARMS[chance.choice(sorted(HARMS))](FILES[file](folder), chance)
    never_wrong(folder, original[1])
    report = perdure.repair(folder)
    if report.ok:
        assert answers(folder) == original[1]
    else:
        assert "journal" in files and {"database", "wal"} & {*files}, report
        assert report.problems
    assert perdure.check(folder, deep=True).ok


def test_no_wiped_page_is_ever_served(original, folder):
    perdure.open(folder).close()
    data = (folder / "perdure.db").read_bytes()
    for start in range(0, len(data), PAGE):
        (folder / "perdure.db").write_bytes(data[:start] + bytes(PAGE) + data[start + PAGE :])
        try:
            assert answers(folder) == original[1], start
        except perdure.Damaged:
            assert not perdure.check(folder).ok, start


@pytest.mark.parametrize("page", range(0, 60, 3))
def test_with_no_other_copy_a_repair_salvages_the_pages_and_names_what_it_lost(original, folder, page):
    with perdure.open(folder) as store:
        truth = {record.id: record for record in store.records()}
    for copies in ("journal", "backups"):
        shutil.rmtree(folder / copies)
    overwrite(folder / "perdure.db", page * PAGE + 4000, b"ruin")
    report = perdure.repair(folder)
    with perdure.open(folder) as store:
        left = {record.id: record for record in store.records()}
    assert left.keys() <= truth.keys()
    said = " ".join(report.problems)
    for id, record in truth.items():
        assert left.get(id) == record or repr(id) in said or "collection" in said
    assert report.ok == (not said)
    assert perdure.check(folder, deep=True).ok


def test_a_repair_joins_the_snapshot_with_what_is_newer_in_the_damaged_file(original, folder):
    perdure.open(folder).close()
    FILES["journal"](folder).unlink()
    data = (folder / "perdure.db").read_bytes()
    for page in {at // PAGE for at in range(len(data)) if data.startswith(b"first-3", at)}:
        if data[page * PAGE] == 13 and b"fourth" not in data[page * PAGE :][:PAGE]:
            overwrite(folder / "perdure.db", page * PAGE + 100, b"ruin")
    overwrite(folder / "perdure.db", data.index(b"The balance is 3. " * 400), b"ruin")
    report = perdure.repair(folder)
    assert any("Salvaged" in step for step in report.steps)
    assert answers(folder) == original[1]


def test_lost_changes_are_reported_by_number_and_the_rest_come_back(folder, cli):
    journal = FILES["journal"](folder)
    overwrite(journal, journal.read_bytes().index(b"third-wide"), b"ruin")
    for path in folder.glob("perdure.db*"):
        path.unlink()
    report = perdure.repair(folder)
    assert (report.ok, report.problems) == (False, ["Change 12 could not be read from any copy."])
    assert next(folder.glob("quarantine/*/lost.txt")).read_text() == report.problems[0] + "\n"
    with perdure.open(folder) as store:
        assert store.get("third-wide") is None
        assert store.get("fourth-wide")


@pytest.mark.parametrize(("file", "harm"), [("database", "deleted"), ("wal", "garbage"), ("wal", "header")])
def test_a_loss_is_not_silent_when_the_whole_journal_is_gone_too(original, folder, file, harm):
    shutil.rmtree(folder / "journal")
    if file == "database":
        FILES["wal"](folder).unlink()
    HARMS[harm](FILES[file](folder), random.Random(1))
    never_wrong(folder, original[1])
    assert "could not be read" in " ".join(perdure.repair(folder).problems)


def test_a_snapshot_that_is_put_in_a_folder_by_hand_becomes_a_store(folder, tmp_path):
    (tmp_path / "new").mkdir()
    shutil.copy(FILES["snapshot"](folder), tmp_path / "new/perdure.db")
    with perdure.open(tmp_path / "new") as store:
        store.remember("more")
        assert store.status().wal_bytes
    assert perdure.check(tmp_path / "new").ok


def test_an_open_store_notices_a_file_copied_over_its_own(store, location, folder):
    store.remember("mine")
    store._storage.maintain()
    assert store.count() == 1
    overwrite(f"{location}/perdure.db", 0, (folder / "perdure.db").read_bytes())
    with pytest.raises(perdure.Damaged):
        store.count()


@pytest.mark.parametrize("with_wal", [False, True])
@pytest.mark.parametrize("impostor", ["an older copy", "a snapshot", "another store"])
def test_another_file_in_the_databases_place_is_damage(location, tmp_path, impostor, with_wal):
    with perdure.open(location) as store:
        live(store, "first")
    older = shutil.copy(f"{location}/perdure.db", tmp_path)
    with perdure.open(location) as store, perdure.open(tmp_path / "other") as other:
        live(store, "second")
        live(other, "other")
        snapshot = store.backup(tmp_path / "snapshot.db").path
    store = perdure.open(location)
    store.remember("the last")
    truth = exported(store)
    crash(store) if with_wal else store.close()
    source = {"an older copy": older, "a snapshot": snapshot, "another store": tmp_path / "other/perdure.db"}
    shutil.copyfile(source[impostor], f"{location}/perdure.db")
    with pytest.raises(perdure.Damaged, match="perdure repair"):
        perdure.open(location)
    assert not perdure.check(location).ok
    assert perdure.repair(location).ok
    assert answers(location)[0] == truth


def test_the_start_of_a_wal_is_not_applied_to_a_file_that_has_moved_on(location):
    store = perdure.open(location)
    live(store, "first")
    truth = exported(store)
    size = os.path.getsize(f"{location}/perdure.db-wal")
    with store._storage.exclusive() as (connection, _):
        maintenance.compact(connection)  # It moves every page, and is no change to the data.
        maintenance.checkpoint(connection, store._storage.files, 0, apsw.SQLITE_CHECKPOINT_RESTART)
    crash(store)
    os.truncate(f"{location}/perdure.db-wal", size)
    with pytest.raises(perdure.Damaged, match="wal is truncated"):
        perdure.open(location)
    assert perdure.repair(location).ok
    assert answers(location)[0] == truth


def test_a_changed_letter_in_the_wal_of_an_open_store_is_not_served(store, location):
    store.remember("The zebra sleeps.")
    wal = Path(location, "perdure.db-wal")
    overwrite(wal, wal.read_bytes().index(b"zebra"), b"c")
    for attempt in (store.records, lambda: store.remember("more"), lambda: perdure.open(location)):
        with pytest.raises(perdure.Damaged, match="db-wal"):
            attempt()
    assert perdure.repair(location).ok
    assert [record.text for record in store.records()] == ["The zebra sleeps."]


def test_a_wal_that_is_silently_corrupted_is_not_checkpointed(store, location, monkeypatch):
    monkeypatch.setattr(store._storage._wal, "_stamp", lambda: b"as if nobody had touched it")
    store.remember("The zebra sleeps.")
    wal = Path(location, "perdure.db-wal")
    overwrite(wal, wal.read_bytes().index(b"zebra"), b"c")
    store._storage.maintain()
    assert "perdure repair" in failures.list_recent(location)[0].message
    assert wal.stat().st_size
    assert not perdure.check(location).ok


@pytest.mark.parametrize("names", ["perdure.db", "perdure.db-wal", "perdure.db*"])
def test_an_open_store_notices_deleted_files_and_carries_on_after_the_repair(store, location, names):
    live(store, "first")
    nearest = [store.nearest([1, 2], 3, "bank") for _ in range(2)][-1]
    truth = exported(store)
    for path in Path(location).glob(names):
        path.unlink()
    for attempt in (store.count, lambda: store.remember("refused")):
        with pytest.raises(perdure.Damaged):
            attempt()
    assert perdure.repair(location).ok
    kept = stored(Path(location, "quarantine"))
    assert (exported(store), store.nearest([1, 2], 3, "bank")) == (truth, nearest)
    store.remember("afterwards", id="new")
    store.close()
    assert stored(Path(location, "quarantine")) == kept
    with perdure.open(location) as again:
        assert again.get("new")


@pytest.mark.parametrize(
    ("sql", "finding"),
    [
        ("DELETE FROM passages WHERE key % 2", "records without passages"),
        ("DELETE FROM words WHERE rowid % 2", "missing from the full-text index"),
        ("INSERT INTO words (rowid, text) VALUES (999, 'honey')", "full-text rows without a passage"),
        (
            "INSERT INTO passages SELECT key + 900, record, digest, first_line, last_line, heading, text "
            "FROM passages",
            "duplicate",
        ),
        ("UPDATE passages SET record = 999 WHERE key = 1", "passages without a record"),
        ("DELETE FROM embeddings WHERE key = 1", "neither have nor await a vector"),
        ("INSERT INTO embeddings VALUES (NULL, 1, zeroblob(32))", "vectors without a passage"),
        ("DELETE FROM fields", "filters miss"),
        ("DROP TABLE words", "index is broken"),
        ("DELETE FROM words_data WHERE id > 10", "broken"),
    ],
)
def test_an_index_that_disagrees_is_rebuilt_in_place(store, location, sql, finding):
    for text in ("bee honey", "honey tax", "tax law"):
        store.remember(text, tags=["food"])
    store.embed()
    before = [hit.id for hit in store.search("honey", tags=["food"])]
    run_sql(location, sql)
    assert finding in " ".join(perdure.check(location).problems)
    report = perdure.repair(location)
    assert (report.ok, report.steps) == (True, ["Rebuilt the indexes from the records."])
    assert report.pending <= 1
    assert not os.path.exists(f"{location}/quarantine")
    assert [hit.id for hit in store.search("honey", tags=["food"])] == before


def test_a_repair_keeps_the_model_vectors_that_survive(location):
    with perdure.open(location) as store:
        store.remember("bee honey")
        store.embed()
    overwrite(f"{location}/perdure.db", 0, b"ruin")
    assert perdure.repair(location).pending == 0
    with perdure.open(location) as store:
        assert store.search("honey", mode="semantic")


def test_a_valid_store_is_left_alone_and_a_missing_one_is_not_made(folder, tmp_path):
    again = perdure.repair(folder)
    assert again.found == again.steps == []
    for look in (perdure.check, perdure.repair):
        with pytest.raises(perdure.NotFound):
            look(tmp_path / "nowhere")
    assert not (tmp_path / "nowhere").exists()


def test_check_finds_nothing_while_others_write_and_take_snapshots(store, location, spawn):
    program = """
        import itertools, perdure
        with perdure.open() as store:
            for number in itertools.count():
                store.remember(f"note {number} " * 200, id=f"note {number % 20}")
                if number % 25 == 0:
                    store.backup()
                    store._storage.maintain()
                    print()
    """
    writer = spawn(program)
    writer.stdout.readline()
    for _ in range(25):
        assert perdure.check(location).problems == []
    assert writer.poll() is None


@pytest.mark.parametrize("outside", [False, True])
def test_a_wal_that_is_silently_corrupted_does_not_reach_a_snapshot(
    store, location, tmp_path, monkeypatch, outside
):
    monkeypatch.setattr(checksums.WalWatch, "_stamp", lambda self: b"unchanged")
    store.remember("The balance is 100.", id="sum")
    wal = Path(location, "perdure.db-wal")
    for found in re.finditer(b"balance is 100", wal.read_bytes()):
        overwrite(wal, found.start(), b"balance is 900")
    with pytest.raises(perdure.Damaged):
        store.backup(tmp_path if outside else None)
    assert perdure.repair(location).ok
    assert store.get("sum").text == "The balance is 100."


def test_frames_from_before_the_wal_was_started_over_hide_no_damaged_page(store, location):
    store.put([perdure.Record(str(n), f"word{n} " * 50) for n in range(200)])
    with store._storage.exclusive() as (connection, _):
        maintenance.checkpoint(connection, store._storage.files, 1, apsw.SQLITE_CHECKPOINT_RESTART)
    store.put([perdure.Record("later", collection="c", vector=[1])])
    with store._storage.view() as (connection, _):
        page = connection.execute("SELECT max(pageno) FROM dbstat WHERE name = 'words_data'").get
    overwrite(f"{location}/perdure.db", (page - 1) * PAGE + 4000, b"ruin")
    assert "checksum fails" in " ".join(perdure.check(location).problems)


@pytest.mark.parametrize("database", ["valid", "damaged", "deleted"])
def test_a_truncated_wal_beside_an_emptied_journal_is_not_called_lossless(location, database):
    store = perdure.open(location)
    store.remember("the first")
    store.backup()
    store._storage.maintain()
    for number in range(6):
        store.remember(f"memory {number}")
    crash(store)
    os.truncate(f"{location}/perdure.db-wal", os.path.getsize(f"{location}/perdure.db-wal") * 2 // 3)
    for path in Path(location, "journal").iterdir():
        os.truncate(path, 0)
    if database == "damaged":
        overwrite(f"{location}/perdure.db", 0, b"ruin" * 100_000)
    for path in Path(location).glob("perdure.db*") if database == "deleted" else ():
        path.unlink()
    assert " ".join(perdure.repair(location).problems).count("journal's end") == 1


on_both = pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)


def damage_in(store):
    return [problem for problem in store.status().problems if "perdure repair" in problem]


@on_both
def test_status_shows_what_check_found_until_a_repair(store, location):
    store.remember("one")
    overwrite(store.backup().path, 100, b"ruin" * 50)
    assert not perdure.check(location).ok
    with perdure.open(location) as later:
        assert "backups" in damage_in(later)[0]
    assert perdure.repair(location).ok
    assert damage_in(store) == []


@on_both
def test_a_quick_check_does_not_clear_what_a_deep_one_found(store, location):
    store.remember("one")
    old = store.backup().path
    store.remember("two")
    store.backup()
    overwrite(old, 100, b"ruin" * 50)
    assert perdure.check(location).ok and not perdure.check(location, deep=True).ok
    assert not perdure.check(location).ok and damage_in(store)
    os.unlink(old)
    assert perdure.check(location).ok and not damage_in(store)


@pytest.mark.parametrize("recovery", ["repair", "restore"])
def test_status_shows_the_damage_that_a_read_met(location, recovery):
    with perdure.open(location) as store:
        store.put([perdure.Record("long", "amber " * 5000 + "birch", vector=[1, 2] * 4000 + [12345.678])])
        backup = store.backup().path
    database = Path(location, "perdure.db")
    overwrite(database, database.read_bytes().index(b"\0\0\x80\x3f\0\0\0\x40" * 900), b"ruin")
    with perdure.open(location) as store:
        with pytest.raises(perdure.Damaged):
            store.get("long")
        assert "checksum" in damage_in(store)[0]
        perdure.repair(location) if recovery == "repair" else perdure.restore(location, backup)
        assert damage_in(store) == []


def test_a_damaged_list_of_purges_does_not_block_the_next_purge(store, location):
    for id in ("first", "second"):
        store.remember(f"The {id} zebra.", id=id)
    store.purge("first")
    Path(location, "purged.json").write_text("[[2, ")
    assert "purged.json" in " ".join(store.purge("second").remaining)
    assert not [one for one in Path(location).rglob("*") if one.is_file() and b"zebra" in one.read_bytes()]
