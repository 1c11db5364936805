"""A server that dies, a network that fails, clients that freeze or crowd, and tables that lose rows."""

import itertools
import os
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import perdure
from perdure import Record
from perdure._base.location import store_folder
from perdure._core import sessions, writes
from perdure._ext.postgres import connections
from tests.support.postgres import Pooler, Postgres, Relay, pooler_program
from tests.support.standby import Standby

lock = pytest.importorskip("perdure._ext.postgres.lock")
backups = pytest.importorskip("perdure._ext.postgres.backups")
PostgresStorage = pytest.importorskip("perdure._ext.postgres.storage").PostgresStorage
pytestmark = pytest.mark.postgres

# The server's reply to a write's COMMIT. Unlike a read's, it follows a message that says there are no rows.
COMMITTED = b"n\0\0\0\4C\0\0\0\x0bCOMMIT\0"

CHANGE = "SELECT change + (SELECT sum(change) FROM perdure.counters) FROM perdure.state"


class Ledger:
    """Writers with connections of their own, and what each was told.

    Half of them add one to a counter, so a write that is lost, doubled or misreported shows. The others share
    nothing, and so commit side by side.
    """

    def __init__(self, url):
        self._storages = {name: PostgresStorage(store_folder(url)) for name in "abcdef"}
        self._outcomes = {}
        self._written = set()
        self._stop = threading.Event()
        self._threads = ThreadPoolExecutor(len(self._storages))
        self._writers = [self._threads.submit(self._keep_writing, name) for name in self._storages]

    def _keep_writing(self, name):
        for number in itertools.count():
            if self._stop.wait(0.01):
                return
            id, written = f"{name}-{number}", self._written
            try:
                self._write(name, id)
                self._outcomes[id] = "stored"
                written.add(name)
            except perdure.StorageFailed as error:
                self._outcomes[id] = "unknown" if "or not at all" in str(error) else "refused"
                time.sleep(0.05)

    def _write(self, name, id):
        def change(writer):
            count = -1
            if name in "abc":
                count = writer.get_state("test", "count") or 0
                writer.set_state("test", {"count": count + 1})
            writes.save(writer, [writes.prepare(Record(id, "bee", vector=[count, 1]))])

        if name == "a":
            with self._storages[name].write() as writer:
                change(writer)
        else:
            self._storages[name].transact(change)

    def await_a_write_from_each(self):
        """Only a write that starts from now on counts."""
        self._written = set()
        for _ in range(8000):
            if self._written == self._storages.keys():
                return
            assert not [writer.result() for writer in self._writers if writer.done()]
            time.sleep(0.005)
        pytest.fail("A writer makes no progress.")

    def close(self):
        self._stop.set()
        self._threads.shutdown()
        for storage in self._storages.values():
            storage.close()

    def verify(self, server, url):
        self.await_a_write_from_each()
        self.close()
        for writer in self._writers:
            writer.result()
        with perdure.open(url) as store:
            stored = list(store.records())
        assert set(self._outcomes.values()) <= {"stored", "refused"}
        assert {one.id for one in stored} == {id for id, told in self._outcomes.items() if told == "stored"}
        counts = sorted(one.vector[0] for one in stored if one.vector[0] >= 0)
        assert counts == list(range(len(counts)))
        assert server.sql(CHANGE, url) == [(len(stored),)]
        assert perdure.check(url, deep=True).ok


def test_no_acknowledged_write_is_lost_or_doubled_when_the_server_or_the_network_fails(postgres):
    with (
        Postgres() as server,
        closing(Relay(server.url("with_store"))) as relay,
        closing(Ledger(relay.url)) as ledger,
    ):
        for _ in range(2):
            for cut in (relay.cut, lambda: setattr(relay, "cut_before", COMMITTED)) * 2:
                cut()
                ledger.await_a_write_from_each()
            server.kill()
            server.start()
            ledger.await_a_write_from_each()
        ledger.verify(server, server.url("with_store"))


def test_no_acknowledged_write_is_lost_in_a_failover_to_a_synchronous_replica(postgres):
    with Postgres() as primary, Standby(primary) as replica:
        primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
        primary.sql("SELECT pg_reload_conf()")
        while primary.sql("SELECT sync_state FROM pg_stat_replication") != [("sync",)]:
            time.sleep(0.02)
        both = replica.url("with_store").replace("/with_store", f",127.0.0.1:{primary.port}/with_store")
        with closing(Ledger(both)) as ledger:
            ledger.await_a_write_from_each()
            primary.kill()
            replica.sql("SELECT pg_promote()")
            ledger.verify(replica, replica.url("with_store"))


@pytest.mark.skipif(not pooler_program(), reason="PgBouncer is not installed")
def test_no_acknowledged_write_is_lost_when_the_pooler_restarts(postgres, url):
    with Pooler(postgres) as pooler, closing(Ledger(pooler.route(url))) as ledger:
        for _ in range(4):
            ledger.await_a_write_from_each()
            pooler.kill()
            pooler.start()
        ledger.verify(postgres, url)


def test_a_commit_that_is_cut_off_is_reported_as_it_turned_out(postgres, url, location):
    with (
        postgres.login("ana", "IN ROLE team; ALTER ROLE ana SET role = team"),
        closing(Relay(url.replace("team:", "ana:"))) as relay,
        perdure.open(relay.url) as store,
    ):
        store.remember("first")
        relay.cut_before = b"finish_write"
        with pytest.raises(perdure.StorageFailed, match="Nothing was written"):
            store.remember("lost on the way there")
        relay.cut_before = COMMITTED
        store.remember("lost on the way back")
        assert relay.cut_before is None
        assert [record.text for record in store.records()] == ["first", "lost on the way back"]
        relay.cut_before, relay.refuses = COMMITTED, True
        with (
            pytest.raises(perdure.StorageFailed, match="whole or not at all"),
            store._storage.write(0) as writer,
        ):
            writer.set_state("test", {"a": 1})


def test_a_frozen_writer_is_named_and_then_loses_its_write_lock(store, spawn):
    frozen = spawn("""
        import perdure, sys
        from perdure._ext.postgres import lock
        store = perdure.open()
        lock.FROZEN_SECONDS = 6
        try:
            with store._storage.write() as writer:
                writer.set_state("test", {"frozen": 1})
                writer.get_state("test", "frozen")  # A pipeline. It stops the server's idle timer.
                print(writer.get_state("test", "frozen"))
                sys.stdin.readline()
        except perdure.StorageFailed as error:
            print(error)
    """)
    assert frozen.stdout.readline() == "1\n"
    assert store.count() == 0 and "the role team at 127.0.0.1" in store.status().problems[0]
    with pytest.raises(perdure.Busy), store._storage.write(0):
        pass
    with store._storage.write(15):  # Too soon for this client to evict it, so the server must.
        pass
    assert "Nothing was written" in frozen.communicate("\n")[0]
    with store._storage.read() as reader:
        assert reader.list_state("test") == {}


def test_a_writer_that_froze_in_the_middle_of_a_message_is_evicted(store, location, monkeypatch):
    with pytest.raises(perdure.StorageFailed, match="Nothing was written"), store._storage.write() as writer:
        writer.set_state("test", {"frozen": 1})
        with writer.session.connection.pipeline():
            writer.session.connection.execute(
                "SELECT 1"
            ).fetchall()  # The server now awaits the pipeline's end.
            monkeypatch.setattr(lock, "FROZEN_SECONDS", 0.2)
            with perdure.open(location) as other, other._storage.write(0.5) as second:
                assert second.list_state("test") == {}


def test_clients_that_start_together_make_one_store(postgres, location):
    with postgres.database("template1") as bare:
        postgres.sql("CREATE EXTENSION vector", bare)
        gate = threading.Barrier(8)

        def start(number):
            gate.wait()
            with perdure.open(bare) as store:
                store.put([Record(str(number), "bee", vector=[1, number])])
                return store._storage.machine

        with ThreadPoolExecutor(8) as threads:
            assert len(set(threads.map(start, range(8)))) == 1
        assert postgres.sql(CHANGE, bare) == [(8,)]
        postgres.sql("DROP SCHEMA perdure CASCADE", bare)
        with pytest.warns(perdure.Notice, match="held a store before"):
            perdure.open(bare).close()


def test_a_view_stays_as_it_was_and_a_forked_child_leaves_its_parents_connections(store):
    store.remember("bee")
    with store._storage.server.read() as reader:
        if (child := os.fork()) == 0:
            try:
                store.remember("tax")
                store.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert reader.kinds() == {"memory": 1}
    assert store.count() == 2


def test_unsafe_settings_are_overridden_or_reported(postgres, url, location):
    postgres.sql(f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = off")
    postgres.sql("ALTER SYSTEM SET fsync = off")
    try:
        postgres.sql("SELECT pg_reload_conf(), pg_sleep(0.1)")
        with perdure.open(location) as store, store._storage.read() as reader:
            assert reader.session.value("SHOW synchronous_commit") == "on"
            assert "fsync off" in store.status().problems[0]
        assert "fsync off" in perdure.check(location).warnings[0]
    finally:
        postgres.sql("ALTER SYSTEM RESET fsync")
        postgres.sql("SELECT pg_reload_conf()")


def fill(store):
    store.put([Record("given", None, "c", metadata={"n": 1}, vector=[0.1, -0.0])])
    for id, text in (("a", "bee"), ("a", "honey bee"), ("secret", "fern hunter2")):
        store.remember(text, id=id, tags=["ops"])
    store.embed()


def test_a_backup_restores_whole_here_or_in_another_database(store, location, postgres, tmp_path):
    fill(store)
    before, backup = list(store.records()), store.backup(tmp_path)
    store.drop_collection("c")
    store.put([Record("later", None, "c", vector=[1, 2, 3])])
    with store._storage.server.read() as old:
        report = perdure.restore(location, backup.path)
        assert old.get("c", ["later"])
    assert list(store.records()) == before and backup.records == report.records == 3
    assert store.nearest([1, 0], 1, "c")[0].id == "given" and store.search("honey")[0].cosine
    assert store.undo("a") == 1 and perdure.check(location, deep=True).ok
    perdure.restore(location, report.replaced)
    assert store.get("later") and store.status().last_snapshot
    with postgres.database() as other:
        perdure.restore(other, backup.path)
        with perdure.open(other) as copy:
            assert list(copy.records()) == before
    damaged = bytearray(Path(backup.path).read_bytes())
    with zipfile.ZipFile(backup.path) as archive:
        damaged[archive.getinfo("vectors").header_offset - 9] ^= 1
    Path(backup.path).write_bytes(damaged)
    with pytest.raises(perdure.Damaged, match="Nothing was changed"):
        perdure.restore(location, backup.path)
    assert store.get("later")


def test_a_restore_keeps_the_current_privacy_settings(store, location, postgres):
    backup = store.backup()
    store.share("conversations", stop=True)
    store.capture.switch(False, "diary")
    perdure.restore(location, backup.path)
    with store._storage.read() as reader:
        assert sessions.read_capture_settings(reader) == (False, ["diary"], False)
    assert store.share() == ["events", "people"]
    with postgres.database() as empty:
        perdure.restore(empty, backup.path)
        with perdure.open(empty) as copy:
            assert "conversations" not in copy.share()  # That choice is in the private half.


def test_a_restore_that_is_checking_a_file_is_not_mismistaken_for_frozen(store, location, monkeypatch):
    store.remember("bee")
    backup, verified = store.backup(), backups._verify_archive

    def slowly(file, path):
        if path.endswith("-replaced.zip"):
            monkeypatch.setattr(lock, "FROZEN_SECONDS", 0.2)
            with pytest.raises(perdure.Busy), store._storage.write(0.5):
                pass
        return verified(file, path)

    monkeypatch.setattr(backups, "_verify_archive", slowly)
    assert perdure.restore(location, backup.path).replaced


def test_an_outage_leaves_no_problem_behind(url, location):
    with closing(Relay(url)) as relay, perdure.open(relay.url) as store:
        server, relay.refuses = store._storage.server, True
        relay.cut()
        with pytest.raises(perdure.StorageFailed, match="Cannot reach"):
            server.maintain()
        relay.refuses = False
        assert store.status().problems == []


def is_in_table_files(postgres, url):
    postgres.sql("CHECKPOINT")
    [(oid,)] = postgres.sql("SELECT oid FROM pg_database WHERE datname = current_database()", url)
    return any(b"hunter2" in file.read_bytes() for file in (postgres.folder / f"data/base/{oid}").iterdir())


def test_a_purge_reports_what_a_write_in_another_database_or_a_stray_file_keeps(
    store, location, postgres, url
):
    fill(store)
    strays = [Path(location, "backups", "killed.partial"), Path(location, "quarantine", "damaged.zip")]
    for stray in strays:
        stray.parent.mkdir()
        stray.touch()
    with postgres.database() as elsewhere, perdure.open(elsewhere) as other, other._storage.write() as writer:
        writer.session.value("SELECT pg_current_xact_id()::text")
        _, files, *rest = store.purge("secret").remaining
    assert "table files" in files and is_in_table_files(postgres, url) and rest == list(map(str, strays))


def test_the_servers_statistics_keep_no_sample_of_a_text(store, postgres, url):
    for version in range(2):
        store.put(Record(id, f"# hunter2\nhunter2 {version}", title="hunter2") for id in "ab")
    postgres.sql("ANALYZE", url)
    samples = str(postgres.sql("SELECT s::text FROM pg_stats s WHERE schemaname = 'perdure'", url))
    assert "records" in samples and "hunter2" not in samples and b"hunter2".hex() not in samples


def test_a_purge_erases_from_the_tables_names_the_rest_and_outlasts_a_restore(
    store, location, postgres, url, tmp_path
):
    fill(store)
    backup = store.backup(tmp_path)
    store.forget("secret")
    assert is_in_table_files(postgres, url)
    wal, kept = store.purge("secret").remaining
    assert "WAL" in wal and kept == backup.path and not is_in_table_files(postgres, url)
    assert perdure.restore(location, backup.path).records == 2
    assert store.undo("secret") == 0 and store.search("hunter2", mode="keyword") == []


def test_a_purge_erases_from_the_backups_in_the_stores_folder(store, location):
    fill(store)
    store.embed()
    backup = store.backup().path
    store.remember("later")
    assert backup not in store.purge("secret").remaining
    with zipfile.ZipFile(backup) as archive:
        assert not [name for name in archive.namelist() if b"hunter2" in archive.read(name)]
    assert store.count() == 3
    assert perdure.restore(location, os.path.basename(backup)).records == 2
    assert perdure.check(location, deep=True).ok


def test_repair_restores_what_is_derived_and_reports_what_is_lost(store, location, postgres, url):
    fill(store)
    backup = store.backup()
    for harm in ("DELETE FROM perdure.words", "DELETE FROM perdure.fields", "DROP TABLE perdure.passages"):
        postgres.sql(harm, url)
        assert not perdure.check(location).ok, harm
        report = perdure.repair(location)
        assert report.ok and report.found and report.pending == 0, harm
        assert store.search("honey", mode="keyword", tags=["ops"])[0].id == "a"
    postgres.sql("DELETE FROM perdure.texts", url)
    assert "perdure restore" in perdure.repair(location).problems[-1]
    postgres.sql("DROP TABLE perdure.records CASCADE", url)
    with pytest.raises(perdure.Damaged, match="perdure restore"):
        perdure.repair(location)
    assert perdure.restore(location, backup.path).records == 3 and perdure.check(location).ok


@pytest.mark.skipif(not pooler_program(), reason="PgBouncer is not installed")
def test_a_pooler_that_waits_for_a_dead_server_counts_as_unreachable(location, monkeypatch):
    # A pooler that has already failed to refill its pool refuses a client at once.
    with Postgres() as server, Pooler(server, min_pool_size=0) as pooler:
        with perdure.open(pooler.route(server.url("with_store"))) as store:
            store.remember("The team's honey.")
            store.remember("My own honey.", private=True)
            monkeypatch.setattr(connections, "POOLER_SECONDS", 0.5)
            server.kill()
            with pytest.warns(perdure.Notice, match="no answer"):
                assert [hit.text for hit in store.search("honey", mode="keyword")] == ["My own honey."]
        server.start()
