"""The journal holds every change, stays in sync with the database, and stays bounded."""

import os
import shutil
import threading
from array import array
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest

import perdure
from perdure._base import failures, limits
from perdure._storage.protocol import Writer
from perdure._storage.sqlite import checksums, files, maintenance, replica, storage
from perdure._storage.sqlite.connections import WAL_BYTES, connect
from perdure._storage.sqlite.recovery import snapshots
from tests.support.faults.harm import answers, crash, exported, live

DYING = """
    import os, perdure
    from perdure._storage.sqlite.journal import Journal

    def append_and_die(*arguments, append=Journal.append):
        append(*arguments)
        os._exit(0)

    Journal.append = append_and_die
    perdure.open().remember("The walrus was never acknowledged.")
"""


def tables(folder):
    names = ("collections", "records", "texts", "vectors", "versions", "marks", "fields", "passages")
    with closing(connect(f"{folder}/perdure.db")) as connection:
        return {name: connection.execute(f"SELECT * FROM {name}").fetchall() for name in names}


def size(folder, *parts):
    return sum(path.stat().st_size for part in parts for path in Path(folder, part).rglob("*"))


def test_the_journal_alone_makes_every_row_again(store, location, notes):
    (notes / "a.md").write_text("# One\n\nbee\r\n\n## Two\n\nhoney \u2028 日本語 #tag\n")
    (notes / "b.py").write_text("def f():\n    return 1\n")
    store.index(notes, embed=False)
    live(store, "first")
    store.put(
        [perdure.Record("odd", "a\0b\n\r", metadata={"one": 1, "float": 1.0, "yes": True, "deep": [{}]})]
    )
    store.put(
        [
            perdure.Record("empty", ""),
            perdure.Record("linked", "x", kind="memory", relations=[perdure.Relation("supersedes", "odd")]),
        ]
    )
    store.undo("first-memory")
    store.forget(notes / "b.py")
    store.drop_collection("wide")
    before = tables(location)
    os.unlink(f"{location}/perdure.db")
    assert perdure.repair(location).steps[0].startswith("Replayed")
    assert tables(location) == before


def test_a_new_way_to_write_has_to_be_journaled_or_declared_derived():
    journaled = {
        "save_collection",
        "drop_collection",
        "put",
        "append",
        "remove",
        "drop_last_version",
        "swap_version",
        "set_state",
    }
    derived = {"derive", "save_embeddings", "reset_derived"}
    assert {name for name in vars(Writer) if not name.startswith("_")} == journaled | derived


def test_an_entry_whose_writer_died_before_the_commit_is_rolled_forward_and_found(store, location, spawn):
    store.remember("first")
    spawn(DYING).wait()
    assert store.count() == 1
    store.remember("third")
    assert store.count() == 3
    assert store.search("walrus", mode="keyword")
    assert perdure.check(location).ok


def test_a_lagging_head_does_not_hide_writes_that_the_database_has_lost(location):
    store = perdure.open(location)
    head = Path(location, "journal/head").read_bytes()
    live(store, "first")
    crash(store)
    Path(location, "journal/head").write_bytes(head)
    os.unlink(f"{location}/perdure.db-wal")
    with pytest.raises(perdure.Damaged, match="journal goes on to 5"):
        perdure.open(location)


def test_without_its_journal_a_store_works_says_so_and_is_covered_again(location):
    with perdure.open(location) as store:
        live(store, "first")
    shutil.rmtree(f"{location}/journal")
    assert not perdure.check(location).ok
    with perdure.open(location) as store:
        store.remember("second")
        assert "only the database" in " ".join(store.status().problems)
    truth = answers(location)
    os.unlink(f"{location}/perdure.db")
    assert perdure.repair(location).ok
    assert answers(location) == truth


def test_the_copies_stay_within_five_times_the_database_with_no_daemon(store, location):
    live(store, "first")
    for version in range(150):
        store.put(
            [perdure.Record(str(n), collection="c", vector=array("f", [version]) * 16000) for n in range(5)]
        )
        assert size(location, "journal", "backups") <= 5 * max(store._storage.size(), limits.MB)
    assert len(os.listdir(f"{location}/backups")) == 2
    truth = exported(store)
    store.close()
    os.unlink(max(Path(location, "backups").iterdir(), key=os.path.getmtime))
    os.unlink(f"{location}/perdure.db")
    assert perdure.repair(location).ok
    assert answers(location)[0] == truth


def test_a_short_command_leaves_a_large_snapshot_to_others(location, monkeypatch):
    with perdure.open(location) as store:
        store.put([perdure.Record(str(n), collection="c", vector=[1] * 8000) for n in range(200)])
        store.backup()
    monkeypatch.setattr(maintenance, "_DAY_SECONDS", -10)
    with perdure.open(location) as store:
        store.remember("small")
    assert len(os.listdir(f"{location}/backups")) == 1
    with perdure.open(location) as store:
        store._storage.maintain()
    assert len(os.listdir(f"{location}/backups")) == 2


def test_a_small_store_gets_a_snapshot_a_day_from_its_own_writes(location, monkeypatch):
    for day, count in ((86_400, 0), (-10, 1), (86_400, 1), (-10, 2), (-10, 2)):
        monkeypatch.setattr(maintenance, "_DAY_SECONDS", day)
        with perdure.open(location) as store:
            store.remember(os.urandom(8).hex())
        assert len(list(Path(location).glob("backups/*"))) == count


def test_a_failed_snapshot_fails_no_write_and_shows_in_status_until_one_succeeds(store, location):
    Path(location, "backups").mkdir()
    Path(location, "backups/partial").mkdir()
    store.remember("kept")
    store._storage.maintain()
    assert "(snapshot," in " ".join(store.status().problems)
    Path(location, "backups/partial").rmdir()
    store._storage.maintain()
    assert store.status().problems == []


def test_the_wal_stays_bounded_under_constant_readers_and_is_emptied_by_the_last_to_leave(location):
    stop = threading.Event()

    def read():
        while not stop.is_set():
            store.count()

    with perdure.open(location) as store:
        readers = [threading.Thread(target=read) for _ in range(2)]
        for reader in readers:
            reader.start()
        try:
            for version in range(100):
                store.put([perdure.Record(f"{version}-{n}", vector=[1] * 16000) for n in range(10)])
                assert os.path.getsize(f"{location}/perdure.db-wal") < 2 * WAL_BYTES
        finally:
            stop.set()
            for reader in readers:
                reader.join()
    assert os.path.getsize(f"{location}/perdure.db-wal") == 0


def test_a_refused_write_does_not_make_the_next_one_verify_the_wal(store):
    store.put([perdure.Record("a", collection="c", vector=[1, 2])])
    with mock.patch.object(checksums, "verify_wal") as verify:
        with pytest.raises(perdure.InvalidInput):
            store.put([perdure.Record("b", collection="c", vector=[1, 2, 3])])
        store.remember("next")
    assert not verify.called


def test_a_checkpoint_that_a_reader_held_up_does_not_make_others_walk_every_tree(store, location):
    store.remember("first")
    with store._storage.read(), store._storage.exclusive() as (connection, _):
        assert not maintenance.checkpoint(connection, store._storage.files, wait=0)
    store.remember("second")
    with mock.patch.object(checksums, "find_tree_error", return_value=None) as walk:
        assert perdure.check(location).ok
    assert not walk.called


def test_a_store_started_over_in_the_same_folder_is_not_mismistaken_for_damage(location):
    with perdure.open(location) as store:
        live(store, "first")
    shutil.rmtree(f"{location}/journal")
    for path in Path(location).glob("perdure.db*"):
        path.unlink()
    with perdure.open(location) as store:
        assert store.count() == 0


def test_a_real_limit_on_file_size_refuses_a_write_and_harms_nothing(location, spawn):
    program = """
        import resource, perdure
        with perdure.open() as store:
            resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, resource.RLIM_INFINITY))
            try:
                for number in range(1000):
                    store.remember(f"note {number} " * 100)
            except perdure.StorageFailed as error:
                print(number, "may yet" in str(error))
    """
    acknowledged, doubtful = spawn(program).communicate()[0].split()
    with perdure.open(location) as store:
        assert (store.count(), doubtful) == (int(acknowledged), "False")
        store.remember("again")
    assert perdure.check(location, deep=True).ok


def test_a_compaction_that_a_long_read_holds_up_says_so(store, monkeypatch):
    monkeypatch.setattr(storage, "_COMPACT_WAIT_SECONDS", 0.05)
    store.remember("amber")
    with store._storage.read(), pytest.raises(perdure.Busy, match="long read"):
        store.compact()
    store.compact()
    assert store.status().wal_bytes == 0


def test_space_comes_back_after_deletes(store, location):
    store.put([perdure.Record(str(n), collection="c", vector=[1] * 8000) for n in range(200)])
    store._storage.maintain()
    full = store.status().bytes
    store.drop_collection("c")
    store._storage.maintain()
    assert store.status().bytes < full / 10
    store.compact()
    assert size(location, "journal", "backups") < full / 5


@pytest.fixture
def far(location, tmp_path):
    """The folder that the store's replica is set to."""
    os.mkdir(location)
    (tmp_path / "far").mkdir()
    Path(location, "config.toml").write_text(f'second_copy = "{tmp_path / "far"}"')
    return tmp_path / "far"


def test_the_replica_brings_back_a_store_whose_whole_folder_is_lost(far, location):
    store = perdure.open(location)
    for era in ("first", "second", "third"):
        store.backup()
        live(store, era)
    truth = exported(store)
    crash(store)
    lose_the_folder(location)

    elsewhere = shutil.copytree(next(far.iterdir()), far.with_name("elsewhere"))
    assert perdure.repair(elsewhere).ok
    assert answers(elsewhere)[0] == truth

    with pytest.raises(perdure.Damaged):
        perdure.open(location)
    assert perdure.repair(location).ok
    assert answers(location)[0] == truth


def lose_the_folder(location):
    settings = Path(location, "config.toml").read_text()
    shutil.rmtree(location)
    os.mkdir(location)
    Path(location, "config.toml").write_text(settings)


def test_the_replica_gives_back_the_requested_backups_too(far, location):
    with perdure.open(location) as store:
        store.remember("first")
        snapshot = store.backup().path
        store.remember("second")
    lose_the_folder(location)
    assert perdure.repair(location).ok
    assert perdure.restore(location, snapshot).records == 1


@pytest.mark.parametrize("lost", ["folder", "list"])
def test_the_replica_gives_back_the_list_of_purges(far, location, tmp_path, lost):
    with perdure.open(location) as store:
        for id in ("one", "two"):
            store.remember(f"secret {id}", id=id)
        snapshot = store.backup(tmp_path / "before.db").path
        store.purge("one")
        if lost == "list":
            Path(location, "purged.json").write_text("[[2, ")
            store._storage.maintain()
    if lost == "folder":
        lose_the_folder(location)
    assert perdure.repair(location).ok
    with perdure.open(location) as store:
        store.purge("two")
    assert perdure.restore(location, snapshot).records == 0


def test_writes_go_on_while_the_replica_disk_is_unplugged_and_it_catches_up(far, location):
    with perdure.open(location) as store:
        live(store, "first")
        far.rename(far.with_name("away"))
        live(store, "second")
        store.backup()
        store.purge("first-2")
        assert "second copy" in " ".join(store.status().problems)
        assert not far.exists()
        far.with_name("away").rename(far)
        store.remember("third")
        truth = exported(store)
    assert failures.list_recent(location) == []
    assert not any(b'"first-2"' in path.read_bytes() for path in far.rglob("*.journal"))
    for name in ("journal", "backups"):
        shutil.rmtree(f"{location}/{name}")
    os.unlink(f"{location}/perdure.db")
    assert perdure.repair(location).ok
    assert answers(location)[0] == truth


def test_a_replica_that_is_catching_up_is_not_mismistaken_for_damage(far, location, monkeypatch):
    monkeypatch.setattr(replica, "_CATCH_UP_BYTES", 100)
    with perdure.open(location) as store:
        far.rename(far.with_name("away"))
        live(store, "first")
        far.with_name("away").rename(far)
        store.remember("second")
        assert perdure.check(location).problems == []


def test_check_starts_over_when_a_snapshot_is_pruned_as_it_opens_it(far, location, monkeypatch):
    with perdure.open(location) as store:
        live(store, "first")
        store.backup()
    [doomed] = far.glob("*/backups/*.db")

    def prune_and_connect(path, **options):
        if path == str(doomed):
            doomed.unlink()
        return connect(path, **options)

    monkeypatch.setattr(snapshots, "connect", prune_and_connect)
    assert perdure.check(location).problems == []


def test_a_copied_store_works_and_leaves_the_originals_replica_alone(far, location, tmp_path):
    with perdure.open(location) as store:
        live(store, "first")
    [original] = far.iterdir()
    before = {path: path.read_bytes() for path in original.rglob("*") if path.is_file()}
    with perdure.open(shutil.copytree(location, tmp_path / "copy")) as copy:
        live(copy, "second")
        copy.backup()
        assert str(original) in copy.purge("first-2").remaining
    assert {path: path.read_bytes() for path in original.rglob("*") if path.is_file()} == before
    assert len(list(far.iterdir())) == 2


def test_a_folder_put_back_from_an_old_copy_is_behind_its_replica(far, location, tmp_path):
    with perdure.open(location) as store:
        live(store, "first")
    shutil.copytree(location, tmp_path / "old")
    with perdure.open(location) as store:
        live(store, "second")
        truth = exported(store)
    shutil.rmtree(location)
    shutil.copytree(tmp_path / "old", location)
    with pytest.raises(perdure.Damaged):
        perdure.open(location)
    assert perdure.repair(location).ok
    assert answers(location)[0] == truth


def test_a_replica_inside_the_store_is_refused(far, location):
    Path(location, "config.toml").write_text('second_copy = "inner"')
    with pytest.raises(perdure.InvalidInput, match="outside the store"):
        perdure.open(location)


@pytest.mark.parametrize("place", ["Dropbox", "OneDrive - Acme", "Library/Mobile Documents"])
def test_a_store_in_a_synced_folder_gets_a_warning(tmp_path, place):
    with pytest.warns(perdure.Notice, match="synced folder"):
        perdure.open(tmp_path / place / "store").close()
    assert "synced folder" in perdure.check(tmp_path / place / "store").warnings[0]


def test_a_store_on_a_network_file_system_gets_a_warning(store, location, monkeypatch):
    assert store.status().problems == []
    monkeypatch.setattr(files, "list_mounts", lambda: [("/", "ext4"), (os.path.dirname(location), "nfs4")])
    assert "network file system (nfs4)" in store.status().problems[0]
