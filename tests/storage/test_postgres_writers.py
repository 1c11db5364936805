"""Writers that work at the same time, and perdure behind a pooler."""

import json
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

import perdure
from perdure import Record, Relation
from perdure._base.filters import Filter
from perdure._base.location import store_folder
from perdure._core import writes
from perdure._storage.protocol import Model, RecordKey
from tests.support.postgres import PASSWORD, Pooler, pooler_program

psycopg = pytest.importorskip("psycopg")
vector_indexes = pytest.importorskip("perdure._ext.postgres.vector_indexes")
pool = pytest.importorskip("perdure._ext.postgres.pool")
schema = pytest.importorskip("perdure._ext.postgres.schema")
PostgresStorage = pytest.importorskip("perdure._ext.postgres.storage").PostgresStorage
pytestmark = pytest.mark.postgres


def save(id, text="bee", **fields):
    return lambda writer: writes.save(writer, [writes.prepare(Record(id, text, **fields))])


def remove(id):
    return lambda writer: writer.remove([RecordKey("default", id)], keep_version=True)


def mark(namespace, name):
    return lambda writer: writer.set_state(namespace, {name: 1})


@pytest.fixture
def storage(location):
    with closing(PostgresStorage(location)) as opened:
        opened.transact(save("old", "fern", kind="note", source="/notes/old.md"))
        opened.transact(save("rule", "tax", kind="memory"))
        opened.transact(save("link", "key", kind="memory", relations=[Relation("supersedes", "rule")]))
        yield opened


def count_attempts(storage, read, meanwhile, write):
    """Commit `meanwhile` between a transaction's read and its write."""
    attempts = []

    def change(writer):
        attempts.append(read(writer))
        if len(attempts) == 1:
            storage.transact(meanwhile, wait=0.5)
        write(writer)

    storage.transact(change)
    return len(attempts)


def test_a_write_is_repeated_only_if_another_changed_what_it_read(storage):
    def notes(writer):
        return list(writer.records(Filter(kinds=("note",))))

    def files(writer):
        return writer.record_keys(Filter(paths=("/notes",)))

    def links(writer):
        return writer.related_to(RecordKey("default", "rule"))

    for number, (attempts, read, meanwhile) in enumerate(
        [
            (1, lambda writer: writer.get("default", ["a"]), save("b")),
            (2, lambda writer: writer.get("default", ["a"]), save("a")),
            (2, lambda writer: writer.get("default", ["a"]), remove("a")),
            (2, lambda writer: writer.last_version(RecordKey("default", "b")), remove("b")),
            (2, lambda writer: writer.find("lo", None, prefix=True, earlier=False), save("long")),
            (1, lambda writer: writer.get_state("n", "a"), mark("n", "b")),
            (2, lambda writer: writer.get_state("n", "a"), mark("n", "a")),
            (1, lambda writer: writer.list_state("n"), mark("m", "c")),
            (2, lambda writer: writer.list_state("n"), mark("n", "c")),
            (1, notes, save("c", kind="memory")),
            (2, notes, save("d", kind="note")),
            (2, notes, save("d", kind="code")),
            (1, files, save("e")),
            (2, files, save("f", source="/notes/f.md")),
            (2, files, remove("old")),
            (1, links, save("g", kind="memory")),
            (2, links, save("h", kind="memory", relations=[Relation("supersedes", "rule")])),
            (2, links, remove("link")),
            (2, lambda writer: writer.tags(), save("i", tags=["ops"])),
        ]
    ):
        write = save(f"own{number}", f"own {number}", kind="commit")
        assert count_attempts(storage, read, meanwhile, write) == attempts, number


def test_a_mark_that_is_set_meanwhile_does_not_outlive_its_removal(storage):
    def note_the_file(writer):
        if writer.get("default", ["old"]):
            writer.set_state("n", {"old": 1})

    def forget(writer):
        remove("old")(writer)
        writer.set_state("n", {"old": None})
        writer.get_state("n", "other")  # This sends the removal.

    count_attempts(storage, forget, note_the_file, id)
    with storage.read() as reader:
        assert reader.list_state("n") == {}


@pytest.mark.parametrize("is_overridden", [True, False])
def test_a_connection_is_kept_after_a_read(storage, monkeypatch, is_overridden):
    """`Pool` overrides a private method of psycopg's pool for this, which any release may drop."""
    if not is_overridden:
        monkeypatch.delattr(pool._Connections, "_reset_connection")
        monkeypatch.setattr(pool, "_KEEPS_ENDING", False)
    processes = set()
    for _ in range(10):
        with storage.read() as reader:
            processes.add(reader.session.value("SELECT pg_backend_pid()"))
    assert len(processes) == 1


def test_an_error_or_a_result_from_a_view_that_changed_is_not_returned(storage):
    def refuse_a_change(writer):
        if writer.get("default", ["a"]).keys() != {"a"} and not refused:
            refused.append(True)
            raise perdure.InvalidInput("It changed.")

    refused = []
    assert (
        count_attempts(storage, lambda writer: writer.get("default", ["old"]), remove("old"), refuse_a_change)
        == 2
    )
    assert count_attempts(storage, lambda writer: writer.get_state("n", "a"), mark("n", "a"), id) == 2


def test_a_writer_reads_back_what_the_server_has(storage):
    def change(writer):
        assert writer.get("default", ["a"]) == {}
        save("a", "tax", kind="memory", title="t", tags=["x"], source="/a", metadata={"n": 1.0})(writer)
        save("b")(writer)
        remove("b")(writer)
        assert writer.get("default", ["b"]) == {}
        save("a", kind="memory", title="t", tags=["x"], source="/a", project="p", metadata={"n": 1})(writer)
        return writer.get("default", ["a"])

    returned = storage.transact(change)
    with storage.read() as reader:
        assert returned == reader.get("default", ["a"]) and returned["a"].text == "bee"


def test_a_writer_that_always_loses_gets_the_store_for_itself(storage):
    attempts = []

    def change(writer):
        attempts.append(writer.get_state("n", "a"))
        with suppress(perdure.Busy):
            storage.transact(lambda other: other.set_state("n", {"a": len(attempts)}), wait=0)
        writer.set_state("n", {"b": attempts[-1]})

    storage.transact(change)
    with storage.read() as reader:
        assert reader.list_state("n") == {"a": 3, "b": 3}


def test_a_vector_lives_exactly_as_long_as_a_passage_has_its_text(storage, location):
    def embed(writer):
        writer.save_embeddings(
            Model("m", "m"), {one.digest: [1.0, 0.0] for one in writer.backlog(Filter(), 9)}
        )

    def flush(change):
        return lambda writer: (change(writer), writer.get_state("n", "a"))

    storage.transact(embed)
    count_attempts(storage, flush(save("copy", "fern")), remove("old"), id)
    assert perdure.check(location).problems == []
    storage.transact(embed)
    storage.transact(save("twin", "fern"))
    count_attempts(storage, lambda writer: (remove("copy")(writer), writer.finish()), remove("twin"), id)
    assert perdure.check(location).problems == []


def test_a_write_that_began_first_and_commits_last_still_changes_the_change_number(storage):
    def look():
        with storage.read() as reader:
            seen.append((reader.change(), reader.count(Filter()), reader.frequencies(["bee"], 9)["bee"]))

    def change(writer):
        save("slow")(writer)
        writer.get("default", ["slow"])
        storage.transact(save("fast", "bee hive"))
        look()

    seen = []
    look()
    storage.transact(change)
    look()
    assert seen == [(seen[0][0] + n, 3 + n, n) for n in range(3)]


def test_racing_writers_keep_the_rules(store, location):
    gate = threading.Barrier(6, timeout=30)
    for number in range(10):
        store.remember(f"fern {number}", id=f"m{number}")

    def race(number):
        for round in range(5):
            gate.wait()
            store.remember(f"the same honey {round}", tags=[f"t{number}"])
            pair = [f"m{2 * round}", f"m{2 * round + 1}"][:: 1 if number % 2 else -1]
            gate.wait()
            with suppress(perdure.InvalidInput):
                store.relate(pair[0], "supersedes", pair[1])

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(race, range(6)))
    records = list(store.records())
    assert [len(one.tags) for one in records if "honey" in one.text] == [6] * 5
    assert sum(one.type == "supersedes" for record in records for one in record.relations) == 5
    assert perdure.check(location, deep=True).ok


@pytest.mark.skipif(not pooler_program(), reason="PgBouncer is not installed")
def test_everything_works_behind_a_pooler_and_leaves_nothing_on_its_connections(
    postgres, location, monkeypatch
):
    monkeypatch.setattr(vector_indexes, "MIN_VECTORS", 100)
    with postgres.login("pia"), postgres.database("template1") as direct, Pooler(postgres, "pia") as pooler:
        postgres.sql("CREATE EXTENSION vector", direct)
        url = pooler.route(direct)
        with pytest.raises(perdure.StorageFailed, match="Give the right password"):
            perdure.open(url.replace(PASSWORD, "wrong"))
        with perdure.open(url) as store:
            store.grant("pia", "member")
            with perdure.open(url.replace("team:", "pia:")) as member:
                for number in range(8):
                    member.remember(f"honey bee {number}", id=f"m{number}")
                assert len(member.search("honey", 20)) == 8 and member.forget("m0") and member.undo("m0")
            backup = store.backup()
            assert not any("table files" in one for one in store.purge("m1").remaining)
            store.put(Record(str(n), None, "c", vector=[n, 1]) for n in range(150))
            store.compact()
            assert postgres.sql("SELECT FROM pg_indexes WHERE indexdef ~ 'hnsw|ivfflat'", direct)
            assert store.nearest([0, 1], 1, "c")[0].id == "0"
            postgres.sql("DELETE FROM perdure.words", direct)
            assert perdure.repair(url).ok
            assert perdure.restore(url, backup.path).records == 7 and perdure.check(url, deep=True).ok
        left = """SELECT name FROM pg_settings WHERE source = 'session' AND name != 'application_name'
            AND name NOT IN ('client_encoding', 'DateStyle', 'TimeZone', 'standard_conforming_strings')
            UNION ALL SELECT name FROM pg_prepared_statements
            UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
            UNION ALL SELECT relname FROM pg_class WHERE relpersistence = 't'"""
        with psycopg.connect(url, autocommit=True, prepare_threshold=None) as connection:
            assert [row for _ in range(12) for row in connection.execute(left)] == []


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_a_store_in_an_earlier_format_migrates_whole_and_tells_an_older_client_so(
    postgres, location, release
):
    sample = Path(__file__).parents[1] / "formats" / release
    with postgres.database("template1") as url, zipfile.ZipFile(sample / "team-backup.zip") as backup:
        postgres.sql("CREATE EXTENSION vector", url)
        manifest = json.loads(backup.read("perdure.json"))
        state = manifest["state"]
        with psycopg.connect(url, autocommit=True) as old:
            old.execute("CREATE SCHEMA perdure; SET search_path = perdure, public")
            old.execute(";".join(schema.MIGRATIONS[: state["format"]]))
            for table in schema.list_tables(state["format"]):
                with old.cursor().copy(f"COPY {table} FROM STDIN (FORMAT binary)") as copy:
                    copy.write(backup.read(table))
            old.execute(f"UPDATE state SET {', '.join(f'{name} = %({name})s' for name in state)}", state)
            with closing(PostgresStorage(store_folder(url))) as storage:
                storage.transact(save("new"))
                with storage.read() as reader:
                    assert reader.change() == state["change"] + 1
                    assert [one.id for one in reader.records(Filter())][manifest["rows"]["records"] :] == [
                        "new"
                    ]
            # Every transaction of an older client starts with this, and ends if the format is newer.
            assert old.execute(f"SELECT {', '.join(state)} FROM perdure.state").fetchone()[0] == 3
        assert perdure.check(url, deep=True).problems == []
