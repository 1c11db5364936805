"""What is particular to a store in a folder: its format, its checksums, its locks and its permissions."""

import os
import shutil
import signal
import stat
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

import perdure
from perdure._base import limits
from perdure._base.platform import FileLock
from perdure._storage.sqlite import checksums, schema
from perdure._storage.sqlite.connections import connect
from tests.support.daemon import eventually

OPENER = """
    import sys, time, perdure
    from perdure._storage.sqlite import schema

    def step(connection):
        connection.execute("CREATE TABLE added (x)")  # It fails if it runs twice.
        print("migrating")
        time.sleep(float(sys.argv[2]))

    schema.MIGRATIONS.append(step)
    print("ready")
    input()
    with perdure.open() as store:
        store.remember(sys.argv[1])
"""
HOLDER = """
    import os
    from perdure._storage.sqlite.storage import SqliteStorage
    with SqliteStorage(os.environ["PERDURE_STORE"]).write():
        print("holding")
        input()
"""


def run_sql(location, sql):
    with closing(connect(f"{location}/perdure.db")) as connection:
        connection.execute(sql).fetchall()


def release(*children):
    for child in children:
        print(file=child.stdin, flush=True)


@pytest.fixture
def holder(store, spawn):
    """Another process, in the middle of a write."""
    store.remember("bee honey")
    child = spawn(HOLDER)
    assert child.stdout.readline() == "holding\n"
    return child


@pytest.mark.parametrize("age", ["new", "old"])
def test_many_processes_open_a_store_at_once_and_one_migrates_it(location, spawn, monkeypatch, age):
    if age == "old":
        with perdure.open(location) as store:
            store.remember("from before")
    children = [spawn(OPENER, f"child {number}", 0.1) for number in range(6)]
    assert [child.stdout.readline() for child in children] == ["ready\n"] * 6
    release(*children)
    assert [child.wait() for child in children] == [0] * 6
    assert "".join(child.stdout.read() for child in children) == "migrating\n"
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, None])
    with perdure.open(location) as store:
        assert store.count() == 6 + (age == "old")


@pytest.mark.parametrize("age", ["new", "old"])
def test_a_process_killed_while_it_creates_or_migrates_leaves_a_good_store(location, spawn, age):
    if age == "old":
        with perdure.open(location) as store:
            store.remember("from before")
    child = spawn(OPENER, "never stored", 60)
    release(child)
    assert [child.stdout.readline() for _ in range(2)] == ["ready\n", "migrating\n"]
    child.kill()
    child.wait()
    with perdure.open(location) as store:
        store.remember("afterwards")
        assert store.count() == 1 + (age == "old")


def test_a_newer_format_is_refused_by_name_even_by_a_process_that_had_it_open(store, location):
    run_sql(location, "PRAGMA user_version = 99")
    for attempt in (lambda: perdure.open(location), lambda: store.remember("too late")):
        with pytest.raises(perdure.StorageFailed, match=r"format 99.*Upgrade perdure"):
            attempt()


def test_a_changed_byte_in_any_page_is_never_served(location, tmp_path):
    def answers(folder):
        with perdure.open(folder) as store:
            return store.records(), store.search("balance", 50, "keyword"), store.nearest([1, 2], 50)

    with perdure.open(location) as store:
        store.put(perdure.Record(f"r{n}", f"The balance is {n}.", vector=[n, 1]) for n in range(40))
        store.compact()
    truth, data = answers(location), Path(location, "perdure.db").read_bytes()
    in_text = data.index(b"The balance is 7.") + 15
    noticed = []
    for offset in [in_text, 20, *range(8192 - 20, len(data), 8192)]:
        copy = shutil.copytree(location, tmp_path / str(offset))
        (copy / "perdure.db").write_bytes(data[:offset] + bytes([data[offset] ^ 8]) + data[offset + 1 :])
        try:
            assert answers(copy) == truth, offset
        except perdure.StorageFailed:
            noticed.append(offset)
    assert in_text in noticed


@pytest.mark.parametrize("content", [b"", b"not a database" * 1000], ids=["empty", "overwritten"])
def test_a_corrupt_database_is_damage_and_is_left_as_it_is(location, content):
    with perdure.open(location) as store:
        store.remember("precious")
    Path(location, "perdure.db").write_bytes(content)
    with pytest.raises(perdure.Damaged), perdure.open(location) as store:
        store.count()
    assert Path(location, "perdure.db").read_bytes() == content


@pytest.mark.parametrize("exists", [False, True])
def test_a_store_is_private_whatever_the_umask(location, exists):
    umask = os.umask(0)
    try:
        if exists:
            os.mkdir(location)
        with perdure.open(location) as store:
            store.remember("private")
            assert stat.S_IMODE(os.stat(location).st_mode) == 0o700
            assert [path for path in Path(location).rglob("*") if path.stat().st_mode & 0o077] == []
    finally:
        os.umask(umask)


def test_a_file_is_refused_as_a_store(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(perdure.StorageFailed, match="is a file"):
        perdure.open(tmp_path / "file")
    assert (tmp_path / "file").read_text() == "mine"


def test_a_store_that_cannot_be_made_is_refused_in_plain_words(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(perdure.StorageFailed, match=r"failed \(Not a directory: .*or name another store"):
        perdure.open(tmp_path / "file" / "store")


def test_a_write_waits_for_the_lock_holder_and_lands(store, holder):
    writer = threading.Thread(target=store.remember, args=["patient"])
    writer.start()
    writer.join(0.3)
    assert writer.is_alive()
    assert store.search("honey")[0].text == "bee honey"
    release(holder)
    writer.join()
    assert store.search("patient", mode="keyword")


def test_a_waiting_writer_goes_before_one_that_has_just_written(store, location, spawn):
    program = """
        import sys
        from perdure._storage.sqlite.lock import WriteLock
        lock = WriteLock(sys.argv[1])
        while True:
            with lock.acquire(60):
                print("holding")
                input()
    """

    def is_queued():
        with FileLock(f"{location}/run/queue.lock") as queue:
            return not queue.acquire()

    hog = spawn(program, f"{location}/run")
    hog.stdout.readline()
    for number in range(1, 4):
        writer = threading.Thread(target=store.remember, args=[f"round {number}"])
        writer.start()
        eventually(is_queued)
        release(hog)
        hog.stdout.readline()
        assert store.count() == number
        writer.join()


def test_a_frozen_holder_is_named_stops_no_search_and_frees_the_store_by_dying(store, holder, monkeypatch):
    monkeypatch.setattr(limits, "WRITE_WAIT_SECONDS", 0.2)
    holder.send_signal(signal.SIGSTOP)
    with pytest.raises(perdure.Busy, match=f"process {holder.pid} "):
        store.remember("refused")
    for mode in ("hybrid", "keyword", "regex"):
        assert [hit.text for hit in store.search("honey", mode=mode)] == ["bee honey"]
    assert store.search("honey", mode="semantic").pending == 1  # Its vector cannot be saved.
    assert f"process {holder.pid}," in " ".join(store.status().problems)

    holder.kill()
    holder.wait()
    store.remember("accepted")
    assert [record.text for record in store.records()] == ["bee honey", "accepted"]
    assert store.status().problems == []


def test_another_programs_lock_is_reported_as_busy(store, location, monkeypatch):
    monkeypatch.setattr(limits, "WRITE_WAIT_SECONDS", 0.1)
    with closing(connect(f"{location}/perdure.db")) as outsider:
        outsider.execute("BEGIN IMMEDIATE")
        with pytest.raises(perdure.Busy, match="other than perdure"):
            store.remember("refused")
        assert "other than perdure" in " ".join(store.status().problems)
    assert store.count() == 0


def test_a_read_only_copy_is_searched_and_exported_but_not_written(spawn):
    program = """
        import io, os, sys, perdure

        def use(folder):
            with perdure.open(folder) as store:
                print(len(store.search("honey", mode="keyword")), store.export(io.BytesIO()))
                try:
                    store.remember("honey")
                except perdure.StorageFailed as error:
                    print(error)

        use(sys.argv[1] + "/practice")  # Another user may be unable to read the modules that this loads.
        import urllib.parse
        if os.getuid() == 0:
            os.setuid(65534)
        use(sys.argv[1] + "/copy")
    """
    with tempfile.TemporaryDirectory() as folder:  # Unlike pytest's folders, this one can be opened to all.
        with perdure.open(f"{folder}/copy") as store:
            store.remember("bee honey")
        for path in [Path(folder, "copy"), *Path(folder, "copy").rglob("*")]:
            path.chmod(0o555 if path.is_dir() else 0o444)
        os.chmod(folder, 0o755)
        _, counts, refusal = spawn(program, folder).communicate()[0].splitlines()
    assert counts == "1 1"
    assert "is read-only" in refusal


@pytest.mark.parametrize(
    "harm",
    [
        "DROP TABLE words",
        "DROP TABLE fields; DROP TABLE passages; DROP TABLE words; DROP TABLE embeddings; DROP TABLE backlog",
        "DELETE FROM passages; DELETE FROM fields",
        "DELETE FROM words; UPDATE passages SET text = 'wrong'; UPDATE fields SET value = 0",
        "INSERT INTO words (rowid, text) VALUES (999, 'honey'); UPDATE embeddings SET vector = zeroblob(32)",
        "DELETE FROM words_data WHERE id > 10",
    ],
)
def test_rebuild_rebuilds_whatever_is_derived(store, location, notes, harm):
    def answers():
        searches = [store.search("honey", mode=mode) for mode in ("keyword", "semantic")]
        return store.records(tags=["food"]), [[(hit.id, hit.text) for hit in hits] for hits in searches]

    (notes / "bees.md").write_text("# Bees\n\nbee honey #food\n")
    store.index(notes)
    store.remember("honey tax", tags=["food"])
    before = answers()
    run_sql(location, harm)
    with suppress(perdure.Damaged):
        assert answers() != before
    assert store.index(rebuild=True).pending == 0
    assert answers() == before


def test_the_database_levels_off_under_rewrites_and_shrinks_after_deletions(store, location, notes, tmp_path):
    def write(version):
        for number in range(100):
            (notes / f"{number}.txt").write_text(f"version{version} " + f"word{number} " * 80)

    def used(folder):
        with closing(connect(f"{folder}/perdure.db")) as connection:
            return connection.pragma("page_count"), connection.execute("SELECT count(*) FROM embeddings").get

    sizes = []
    for version in range(12):
        write(version)
        store.index(notes)
        sizes.append(used(location)[0])
    assert max(sizes[6:]) <= 1.25 * max(sizes[:6])

    for number in range(10, 100):
        (notes / f"{number}.txt").unlink()
    store.index()
    store.compact()
    with perdure.open(tmp_path / "fresh") as fresh:
        fresh.index(notes)
        (pages, vectors), (fresh_pages, fresh_vectors) = used(location), used(tmp_path / "fresh")
    assert pages <= 1.2 * fresh_pages
    assert vectors == fresh_vectors


def test_rebuild_restores_dropped_tables_when_a_file_has_changed_too(store, location, notes):
    (notes / "a.md").write_text("bee")
    store.index(notes)
    with closing(connect(f"{location}/perdure.db")) as connection:
        connection.execute("DROP TABLE words")
    (notes / "a.md").write_text("honey")
    assert store.index(rebuild=True).updated == 1
    assert store.search("honey", mode="keyword")


@pytest.fixture
def verifications(monkeypatch):
    """Record verifications. Each is delayed, to give other threads time to start their own."""
    started, verify = [], checksums.verify_all

    def lingering(*arguments):
        started.append(threading.get_ident())
        threading.Event().wait(0.2)
        verify(*arguments)

    monkeypatch.setattr(checksums, "verify_all", lingering)
    return started


def test_after_a_writer_dies_one_thread_verifies_the_wal_for_all(store, location, verifications):
    with perdure.open(location) as other:
        other.remember("The last write.")
        Path(location, "run", "wal").write_bytes(b"")
        verifications.clear()
        with ThreadPoolExecutor(8) as threads:
            assert list(threads.map(lambda _: store.count(), range(8))) == [1] * 8
        assert len(verifications) == 1


def test_a_write_that_races_with_a_verification_is_not_mismistaken_for_another_programs(
    store, location, verifications, monkeypatch
):
    watch = store._storage._wal
    stamp = watch._stamp
    with perdure.open(location) as other:

        def overtaken():
            before = stamp()
            other.remember(f"Written after {before}.")
            return before

        other.remember("The first write.")
        verifications.clear()
        monkeypatch.setattr(watch, "_stamp", overtaken)
        assert store.count() > 1
        monkeypatch.undo()
    assert verifications == []


@pytest.mark.parametrize("place", [0.01, 0.5, 0.999])
def test_a_changed_bit_is_found_anywhere_in_a_long_wal(store, location, place):
    store.put(perdure.Record(str(n), vector=[n] * 2000, collection="wide") for n in range(700))
    wal = Path(location, "perdure.db-wal")
    assert wal.stat().st_size > 2 * checksums._FRAMES_AT_ONCE * checksums._FRAME_BYTES
    with wal.open("r+b") as file:
        file.seek(offset := int(wal.stat().st_size * place))
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))
    with pytest.raises(perdure.Damaged, match="does not match its checksum"):
        store.count()
