"""The files in index/ save time, and no state of theirs changes an answer."""

import errno
import os
import random
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

import perdure
from perdure import Record
from perdure._base import failures
from perdure._base.filters import Filter
from perdure._core import writes
from perdure._storage.protocol import RecordKey
from perdure._storage.sqlite import (
    fast_scan,
    index_file,
    index_folder,
    maintenance,
    passage_cache,
    segment,
    segment_chain,
    storage,
    vector_sets,
)
from tests.support.agents import Session, forbid_daemons
from tests.support.faults.harm import HARMS

COUNT = 1200
VECTORS = np.random.default_rng(0).normal(size=(4 * COUNT, 24)).astype("f4")
SEGMENT = "collection1-0"


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(maintenance, "UNINDEXED_ROWS", 50)
    monkeypatch.setattr(storage, "_MANY_ROWS", 200)
    monkeypatch.setattr(segment, "_FULL_SCAN_VECTORS", 100)
    monkeypatch.setattr(segment, "_IMPORT_COST", 0)
    monkeypatch.setattr(index_file, "_cache_sizes", {})  # Other tests may have left files open.


def put(store, numbers, vectors=VECTORS):
    store.put(
        Record(str(n), f"honey {'tax ' * (n % 9 + (n < COUNT))}", "c", vector=vectors[n]) for n in numbers
    )


@pytest.fixture
def folder(tmp_path):
    with perdure.open(tmp_path / "indexed") as store:
        put(store, range(COUNT))
    return tmp_path / "indexed"


@pytest.fixture
def rows_read(monkeypatch):
    """How many vectors or passages each query for more than a shortlist has read from the database."""
    counts, since, lengths = [], vector_sets.VectorSet.since, passage_cache._read_lengths

    def count_vectors(*arguments):
        for batch in since(*arguments):
            counts.append(len(batch[0]))
            yield batch

    def count_passages(*arguments):
        counts.append(len((found := lengths(*arguments))[0]))
        return found

    monkeypatch.setattr(vector_sets.VectorSet, "since", count_vectors)
    monkeypatch.setattr(passage_cache, "_read_lengths", count_passages)
    return counts


def assert_right(store):
    records = list(store.records(collection="c"))
    rows = np.array([record.vector for record in records])
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    for query in (*rows[:: len(rows) // 4], rows[-1]):
        expected = [records[n].id for n in np.argsort(-rows @ query)[:2]]
        assert [hit.id for hit in store.nearest(query, 10, "c")][:2] == expected
    shortest = sorted(record.text.count("tax") for record in records if record.text)[:3]
    assert [hit.text.count("tax") for hit in store.search("honey", 3, "keyword")] == shortest


def names(folder):
    return sorted(os.listdir(folder / "index"))


def test_a_new_process_answers_from_the_files_that_a_load_left(folder, rows_read):
    assert names(folder) == [SEGMENT, "passages"]
    with perdure.open(folder) as store:
        assert_right(store)
    assert sum(rows_read) < 50


def test_status_shows_the_size_of_the_files(folder, cli):
    size = sum(path.stat().st_size for path in (folder / "index").iterdir())
    assert cli.json("status", "--store", folder)["index_bytes"] == size
    assert "indexes" in cli("status", "--store", folder).out


def test_small_writes_touch_no_file_and_are_caught_up(folder, rows_read):
    before = {path: path.read_bytes() for path in (folder / "index").iterdir()}
    with perdure.open(folder) as reader:
        assert_right(reader)
        for n in range(3):
            with perdure.open(folder) as writer:
                put(writer, [n, COUNT + n], -VECTORS)
                writer.forget(str(300 + n))
            assert_right(reader)
    with perdure.open(folder) as store:
        assert_right(store)
    assert before == {path: path.read_bytes() for path in (folder / "index").iterdir()}
    assert max(rows_read) < 50


def test_a_growing_store_keeps_few_files_and_seldom_writes_the_large_one(folder, rows_read):
    for start in range(COUNT, 2 * COUNT, 60):
        with perdure.open(folder) as store:
            put(store, range(start, start + 60))
        assert len(names(folder)) <= 4
    assert sum(rows_read) < 12 * COUNT
    rows_read.clear()
    with perdure.open(folder) as store:
        assert_right(store)
    assert sum(rows_read) < 50


@pytest.fixture
def pieces(folder, monkeypatch):
    """A store whose searches could each afford only a small segment."""
    monkeypatch.setattr("perdure._storage.sqlite.vector_index._QUICK_VECTORS", 0)
    monkeypatch.setattr("perdure._storage.sqlite.vector_index._MERGE_FACTOR", 1)
    with perdure.open(folder) as store:
        assert_right(store)
        for start in (COUNT, COUNT + 100):
            put(store, range(start, start + 100))
            assert_right(store)
        assert len(names(folder)) == 4
        yield store


def test_maintenance_merges_the_segments_that_searches_left_and_spares_the_large_one(folder, pieces):
    large = (folder / "index" / SEGMENT).read_bytes()
    pieces.maintain()
    assert len(names(folder)) == 3 and (folder / "index" / SEGMENT).read_bytes() == large
    merged = {path: path.read_bytes() for path in (folder / "index").iterdir()}
    pieces.maintain()
    assert merged == {path: path.read_bytes() for path in (folder / "index").iterdir()}
    assert_right(pieces)


def test_segments_whose_vectors_are_all_deleted_are_removed_and_not_merged(folder, pieces):
    pieces.forget(*map(str, range(COUNT, COUNT + 200)))
    pieces.maintain()
    assert names(folder) == [SEGMENT, "passages"] and failures.list_recent(str(folder)) == []
    assert_right(pieces)


def test_maintenance_drops_what_was_deleted(folder):
    size = (folder / "index" / SEGMENT).stat().st_size
    with perdure.open(folder) as store:
        store.forget(*map(str, range(100, COUNT)))
        assert_right(store)
        store.maintain()
        assert (folder / "index" / SEGMENT).stat().st_size < size / 2
        assert_right(store)
        store.drop_collection("c")
        store.maintain()
    assert names(folder) == []


@pytest.mark.parametrize("name", [SEGMENT, "passages"])
@pytest.mark.parametrize("harm", HARMS)
def test_a_harmed_file_is_reported_and_repaired_and_never_believed(folder, name, harm):
    path = folder / "index" / name
    HARMS[harm](path, random.Random(1))
    copy = Path(shutil.copytree(folder, f"{folder}-copy"))
    problems = perdure.check(folder).problems
    assert [str(path) in problem for problem in problems] == ([] if harm == "deleted" else [True])
    assert perdure.repair(folder).ok and perdure.check(folder).ok
    assert names(folder) == [SEGMENT, "passages"]
    with perdure.open(copy) as store:
        assert_right(store)


@pytest.mark.parametrize("is_mapped", [True, False])
@pytest.mark.parametrize("harm", ["cut", "zeros", "shifted"])
def test_a_file_that_is_harmed_while_in_use_is_made_again(folder, monkeypatch, harm, is_mapped):
    monkeypatch.setattr(index_file, "_CACHED_BYTES", 0)
    if not is_mapped:
        monkeypatch.setattr(index_file, "_copy_from_process", None)
    path = folder / "index" / SEGMENT
    with perdure.open(folder) as store:
        assert_right(store)
        data = path.read_bytes()
        path.write_bytes({"cut": b"", "zeros": bytes(len(data)), "shifted": data[48:]}[harm])
        assert_right(store)
        assert str(path) in failures.list_recent(str(folder))[0].message
    assert SEGMENT in names(folder) and perdure.check(folder).ok


def test_a_small_file_that_was_read_often_is_not_read_again(folder):
    with perdure.open(folder) as store:
        for _ in range(3):
            assert_right(store)
        (folder / "index" / SEGMENT).write_bytes(b"")
        assert_right(store)
        assert failures.list_recent(str(folder)) == []


def test_files_share_one_cache_limit_and_a_closed_file_makes_room(folder, monkeypatch):
    path, every = folder / "index" / SEGMENT, np.arange(COUNT)
    first, second, third = (index_folder.open_file(str(path)) for _ in range(3))
    monkeypatch.setattr(index_file, "_CACHED_BYTES", 1.5 * first.rows(every).nbytes)
    second.rows(every)
    del first
    expected = third.rows(every)
    path.write_bytes(b"")
    assert np.array_equal(third.rows(every), expected)
    with pytest.raises(index_file.BadIndexFile):
        second.rows(every)


def test_a_damaged_row_is_not_cached(folder):
    with open(folder / "index" / SEGMENT, "r+b") as file:
        file.write(b"damage")
    opened = index_folder.open_file(str(folder / "index" / SEGMENT))
    assert len(opened.rows(np.arange(1, 10))) == 9
    with pytest.raises(index_file.BadIndexFile, match="checksum"):
        opened.rows(np.arange(1, COUNT))


@pytest.mark.parametrize("theirs", ["another store", "a copy that went on", "a copy that went elsewhere"])
def test_files_of_another_history_are_not_believed(folder, theirs):
    other = folder.with_name("other")
    if theirs != "another store":
        shutil.copytree(folder, other)
    numbers = range(COUNT, COUNT + 60) if other.exists() else range(COUNT)
    with perdure.open(other) as store:
        store.put(Record(str(n), "honey" + " bee" * 300, "c", vector=VECTORS[-n]) for n in numbers)
        store.maintain()
    if theirs == "a copy that went elsewhere":
        with perdure.open(folder) as store:
            put(store, numbers)
    shutil.rmtree(folder / "index")
    shutil.copytree(other / "index", folder / "index")
    with perdure.open(folder) as store:
        assert_right(store)


def test_files_under_each_others_names_are_not_believed(folder):
    one, other = (folder / "index" / name for name in names(folder))
    first = one.read_bytes()
    other.replace(one)
    other.write_bytes(first)
    with perdure.open(folder) as store:
        assert_right(store)


def test_status_does_not_ask_to_repair_a_file_that_a_search_has_replaced(folder):
    (folder / "index" / SEGMENT).write_bytes(b"")
    assert not perdure.check(folder).ok
    with perdure.open(folder) as store:
        assert_right(store)
        assert not [problem for problem in store.status().problems if "perdure repair" in problem]


@pytest.mark.parametrize("is_restored", [False, True])
def test_the_failures_that_a_lost_database_caused_end_when_it_is_back(folder, tmp_path, is_restored):
    with perdure.open(folder) as store:
        store.backup(tmp_path / "backup.db")
    (folder / "perdure.db").unlink()
    with pytest.raises(perdure.Damaged) as raised:
        perdure.open(folder)
    failures.record(str(folder), "hook", str(raised.value))
    perdure.restore(folder, tmp_path / "backup.db") if is_restored else perdure.repair(folder)
    with perdure.open(folder) as store:
        assert store.status().problems == []


def test_a_repair_names_the_file_that_holds_up_a_purge(folder):
    (folder / "index" / SEGMENT).unlink()
    (folder / "index" / SEGMENT).mkdir()
    with perdure.open(folder) as store, pytest.raises(perdure.StorageFailed):
        store.purge("0")
    (folder / "index" / SEGMENT).rename(folder / "index" / "partial")  # Which a check does not read.
    assert "index/partial" in str(perdure.repair(folder))


def test_a_strangers_file_in_the_folder_is_left_alone(folder):
    (folder / "index" / ".DS_Store").write_text("x")
    with perdure.open(folder) as store:
        store.purge("0")
    assert perdure.check(folder).ok and ".DS_Store" in names(folder)


def test_a_recurring_filter_gets_a_scan_of_its_own_that_follows_deletions(folder, monkeypatch):
    made, select = [], fast_scan.FastScan.select
    monkeypatch.setattr(fast_scan.FastScan, "select", lambda *given: made.append(1) or select(*given))
    numbers = np.arange(0, 4 * COUNT, 6)
    rows = VECTORS[numbers] / np.linalg.norm(VECTORS[numbers], axis=1, keepdims=True)
    with perdure.open(folder) as store:
        store.put(
            Record(str(n), None, "d", metadata={"n": n % 6}, vector=one) for n, one in enumerate(VECTORS)
        )
        for query in VECTORS[1:6]:
            hits = store.nearest(query, 1, "d", where={"n": 0})
            assert [int(hit.id) for hit in hits] == [numbers[(rows @ query).argmax()]]
        assert made
        store.forget(hits[0].id, collection="d")
        assert (
            int(store.nearest(query, 1, "d", where={"n": 0})[0].id) == numbers[(rows @ query).argsort()[-2]]
        )


def test_codes_that_are_selected_in_parts_score_as_they_did_among_all(monkeypatch):
    monkeypatch.setattr(fast_scan, "_PACKED_ROWS", 64)
    random = np.random.default_rng(0)
    signs, levels = (
        random.integers(256, size=(1000, 32), dtype=np.uint8),
        np.arange(1000, dtype=np.uint8) % 61,
    )
    codes = fast_scan.pack(signs, np.arange(1000, dtype=np.uint32), levels)
    whole = fast_scan.FastScan(1000, 256, lambda into: np.copyto(into, codes))
    query, chosen = random.standard_normal(256, np.float32), np.arange(0, 1000, 7)

    values, places = whole.search(query, 0.1, 1000, None)
    some_values, some_places = whole.select(chosen).search(query, 0.1, len(chosen), None)
    assert np.array_equal(some_values[some_places.argsort()], values[places.argsort()][chosen])


def test_a_restore_is_followed_by_an_open_store(folder):
    with perdure.open(folder) as store:
        snapshot = store.backup().path
        put(store, range(COUNT), -VECTORS)
        store.maintain()
        assert_right(store)
        perdure.restore(folder, snapshot)
        assert_right(store)


def keys_in_files(folder):
    files = (index_folder.open_file(str(path)) for path in (folder / "index").glob("collection*"))
    return {key for file in files for key in file.array("keys").tolist()}


def test_a_purge_reaches_the_files_even_while_another_process_writes_one(folder, monkeypatch):
    monkeypatch.setattr("perdure._storage.sqlite.recovery.purge._READER_WAIT_SECONDS", 0.01)
    with perdure.open(folder) as store:
        store.purge("0")
        assert keys_in_files(folder) == set(range(2, COUNT + 1))
        shutil.rmtree(folder / "index")
        write = segment_chain.write_segment

        def purge_meanwhile(*arguments):
            monkeypatch.setattr(segment_chain, "write_segment", write)
            with perdure.open(folder) as other:
                other.purge("1")
            return write(*arguments)

        monkeypatch.setattr(segment_chain, "write_segment", purge_meanwhile)
        store.maintain()
        assert 2 not in keys_in_files(folder)
        store.maintain()
        assert keys_in_files(folder) == set(range(3, COUNT + 1))


def test_a_write_that_is_rolled_back_leaves_nothing_in_the_index(folder):
    with perdure.open(folder) as store:
        records = [Record(str(n), "", "c", vector=-VECTORS[n]) for n in range(COUNT, COUNT + 100)]
        with pytest.raises(ZeroDivisionError), store._storage.write() as writer:
            writes.save(writer, [writes.prepare(record) for record in records])
            for _ in range(2):
                assert writer.nearest(-VECTORS[COUNT], Filter("c"), 1)[0].id == str(COUNT)
            raise ZeroDivisionError
        put(store, range(COUNT, COUNT + 10))
        assert_right(store)


def test_a_store_whose_files_cannot_be_written_says_so_and_builds_only_once(folder, rows_read):
    shutil.rmtree(folder / "index")
    (folder / "index").touch()
    with perdure.open(folder) as store:
        assert_right(store)
        assert sum(rows_read) < 3 * COUNT
        assert "cannot be written" in failures.list_recent(str(folder))[0].message


def test_a_first_search_leaves_a_large_build_until_the_store_is_closed(folder, monkeypatch):
    monkeypatch.setattr("perdure._storage.sqlite.vector_index._QUICK_VECTORS", 100)
    shutil.rmtree(folder / "index")
    with perdure.open(folder) as store:
        assert store.nearest(VECTORS[7], 1, "c")[0].id == "7"
        assert not (folder / "index").exists()
    assert SEGMENT in names(folder)


def test_writers_and_searchers_share_the_files(folder):
    def work(first, wrong):
        for start in range(first, first + 300, 60):
            with perdure.open(folder) as store:
                put(store, range(start, start + 60))
                wrong += [n for n in (start, 5) if store.nearest(VECTORS[n], 1, "c")[0].id != str(n)]

    wrong = []
    threads = [threading.Thread(target=work, args=(COUNT + 300 * n, wrong)) for n in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    with perdure.open(folder) as store:
        assert store.count() == COUNT + 900 and not wrong
        assert_right(store)
    assert perdure.check(folder).ok


def test_the_models_vectors_are_saved_too(tmp_path, rows_read):
    with perdure.open(tmp_path / "own") as store:
        store.put(Record(str(n), f"tax {n}" if n else "honey bee", project=f"p{n % 9}") for n in range(120))
        store.embed()
    rows_read.clear()
    with perdure.open(tmp_path / "own") as store:
        assert store.search("honey", mode="semantic", project="p0")[0].id == "0"
    assert names(tmp_path / "own") == ["embeddings-0", "passages"] and sum(rows_read) < 50


def test_faiss_is_imported_only_for_much_work_and_survives_a_fork(tmp_path, spawn):
    program = f"""
import os, sys, numpy as np, perdure
vectors = np.random.default_rng(0).normal(size=(4000, 16))
with perdure.open({str(tmp_path / "own")!r}) as store:
    store.put(perdure.Record(str(n), collection="c", vector=one) for n, one in enumerate(vectors))
    def ask(count):
        return all(store.nearest(vectors[n], 1, "c")[0].id == str(n) for n in range(count))
    assert ask(3) and "faiss" not in sys.modules
    assert ask(100) and "faiss" in sys.modules
    if not os.fork():
        os._exit(not ask(10))
    assert os.wait()[1] == 0
"""
    assert spawn(program).wait(60) == 0


def put_back(copy, folder):
    """As `cp -r copy/* folder` does: files that the copy lacks stay."""
    shutil.copytree(copy, folder, dirs_exist_ok=True)


def test_files_that_outlive_an_older_copy_put_back_are_never_believed(folder):
    older = shutil.copytree(folder, f"{folder}-older", ignore=shutil.ignore_patterns("index"))
    shutil.rmtree(folder / "index")
    with perdure.open(folder) as store:
        store.forget("0")
        store.maintain()
    put_back(older, folder)
    with perdure.open(folder) as store:
        store.put([Record("other", "The change numbers now meet again.")])
    with perdure.open(folder) as store:
        assert store.nearest(VECTORS[0], 1, "c")[0].id == "0"
        assert_right(store)


def test_an_open_store_follows_an_older_copy_that_takes_its_place(folder):
    older = shutil.copytree(folder, f"{folder}-older")
    with perdure.open(folder) as store:
        put(store, [COUNT])
        assert_right(store)
        folder.rename(f"{folder}-newer")
        os.rename(older, folder)
        put(store, [COUNT + 1], -VECTORS)
        assert store.nearest(-VECTORS[COUNT + 1], 1, "c")[0].id == str(COUNT + 1)
        assert_right(store)


def test_a_build_from_before_a_restore_does_not_bring_a_purged_vector_back(folder, monkeypatch):
    update = passage_cache.update_file

    def restore_and_purge(*arguments):
        monkeypatch.setattr(passage_cache, "update_file", update)
        perdure.restore(folder, snapshot)
        with perdure.open(folder) as other:
            assert other.purge("1").remaining == []
        return update(*arguments)

    with perdure.open(folder) as store:
        snapshot = store.backup().path
        monkeypatch.setattr(passage_cache, "update_file", restore_and_purge)
        store.maintain()
        assert 2 not in keys_in_files(folder)


def test_what_a_rolled_back_write_searched_is_not_kept(folder):
    with perdure.open(folder) as store:
        with pytest.raises(ZeroDivisionError), store._storage.write() as writer:
            writer.remove([RecordKey("c", "0")], keep_version=False)
            assert writer.matches(["honey"], Filter()).counts().passages == COUNT - 1
            raise ZeroDivisionError
        store.forget("1")  # It takes the same change number.
        assert "0" in [hit.id for hit in store.search("honey", COUNT, "keyword")]


@pytest.fixture
def full_disk(monkeypatch):
    """Index files cannot be finished. It lists the attempts."""
    attempts = []

    def refuse(_):
        attempts.append(1)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(index_file, "sync", refuse)
    return attempts


def test_on_a_full_disk_not_every_command_tries_the_build_again(folder, monkeypatch, full_disk):
    monkeypatch.setattr("perdure._storage.sqlite.vector_index._QUICK_VECTORS", 100)
    shutil.rmtree(folder / "index")
    for _ in range(3):
        with perdure.open(folder) as store:
            assert store.nearest(VECTORS[7], 1, "c")[0].id == "7"
    assert len(full_disk) == 1 and names(folder) == []
    assert "is full" in failures.list_recent(str(folder))[0].message


def test_on_a_full_disk_files_that_serve_nothing_make_room(folder, full_disk):
    with perdure.open(folder) as store:
        store.compact()
    assert full_disk and names(folder) == []


@pytest.mark.usefixtures("patient_hooks")
def test_a_hook_leaves_the_build_to_the_daemon(location, tmp_path):
    with perdure.open(location) as store:
        store.put(Record(str(n), f"tax {n}", "c", vector=VECTORS[n]) for n in range(2100))
        store.remember("A deploy to production waits for the nightly backup.")
    shutil.rmtree(Path(location, "index"))
    forbid_daemons(location)
    assert "nightly" in Session(tmp_path / "transcripts", tmp_path).context("Can I deploy to production now?")
    assert not Path(location, "index", "passages").exists()


def test_a_lack_of_descriptors_is_not_taken_for_damage(folder, monkeypatch):
    def refuse(path, *rest, open=os.open):
        if str(path).endswith(SEGMENT):
            raise OSError(errno.EMFILE, "Too many open files")
        return open(path, *rest)

    monkeypatch.setattr(os, "open", refuse)
    with perdure.open(folder) as store, pytest.raises(perdure.StorageFailed, match="Too many open files"):
        store.nearest(VECTORS[0], 1, "c")
    assert SEGMENT in names(folder) and not failures.list_recent(str(folder))
