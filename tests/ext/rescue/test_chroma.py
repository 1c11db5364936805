import os
import pickle
import random
import shutil
from array import array
from contextlib import closing

import apsw
import numpy as np
import pytest

from perdure._ext.rescue.chroma.hnsw import find_damaged_vectors, read_labels
from tests.support import rescue
from tests.support.rescue import DAMAGE, PAGE, SQLITE, answers, read, score

# After this damage, it is unknown whether the remaining records were deleted later.
UNVERIFIABLE = {f"{SQLITE} cut"}
# One for each repair method. `python -m benchmarks.rescue damage` has them all.
KINDS = [
    "data_level0.bin zeroed",
    "header.bin garbled",
    "index_metadata.pickle removed",
    "embeddings: leaves overwritten",
    "SQLite's header zeroed",
    *UNVERIFIABLE,
]


@pytest.fixture(scope="session")
def survivors(valid_store):
    return rescue.Survivors(*valid_store)


def sql(folder, statement, *values):
    with closing(apsw.Connection(str(folder / SQLITE))) as db:
        return db.execute(statement, values).fetchall()


def test_a_valid_store_is_read_completely_and_in_order(chroma, states):
    records, job = read(chroma)
    assert [record.id for record in records] == list(states[0])
    for record in records:
        text, metadata, vector = states[0][record.id]
        assert (record.text, repr(sorted(record.metadata.items()))) == (text, repr(sorted(metadata.items())))
        assert np.abs(record.vector - vector).max() <= (1e-5 if record.collection == "by-cosine" else 0)
    assert job.damage == job.losses == []


@pytest.mark.parametrize("name", KINDS)
def test_surviving_data_is_recovered_without_wrong_values(chroma, states, survivors, name):
    DAMAGE[name](chroma, random.Random(name))
    texts, vectors = survivors.of(chroma)
    records, job = read(chroma)
    result = score(answers(records), states)
    assert result.wrong == []
    if name not in UNVERIFIABLE:
        assert len(result.texts) >= 0.99 * len(texts) > 0
        assert len(result.vectors) >= 0.98 * len(vectors) > 0
    is_whole = len(result.texts) == len(result.vectors) == len(states[0])
    assert is_whole or job.losses


def test_vectors_that_two_writers_may_have_mixed_up_are_dropped_and_reported(tmp_path):
    states = rescue.write_from_two_programs(tmp_path, seed=0)
    records, job = read(tmp_path)
    result = score(answers(records), states)
    assert (result.wrong, result.texts) == ([], states[0].keys())
    assert any("two programs" in loss for loss in job.losses)
    assert len(score(answers(read(tmp_path, unverified=True)[0]), states).vectors) > len(result.vectors)


def test_without_the_database_vectors_are_read_from_the_index_only_if_unverified(chroma, states):
    (chroma / SQLITE).unlink()
    assert read(chroma)[0] == []
    assert len(score(answers(read(chroma, unverified=True)[0]), states).vectors) > 2000


def test_writes_that_only_the_queue_has_are_replayed_in_order(chroma, states):
    [(topic,)] = sql(chroma, "SELECT topic FROM embeddings_queue WHERE id LIKE 'l2-%' LIMIT 1")
    changed, deleted = [id for id in states[0] if id.startswith("l2")][:2]
    vector = array("f", range(96)).tobytes()
    for number, write in enumerate(
        [
            (0, "new", vector, '{"chroma:document": "first", "a": 1}'),
            (0, "new", vector, '{"chroma:document": "ignored"}'),
            (1, "new", None, '{"a": null, "b": 2.0}'),
            (1, "absent", vector, '{"chroma:document": "ignored"}'),
            (2, changed, vector, '{"chroma:document": "newer"}'),
            (3, deleted, None, None),
        ]
    ):
        insert = "INSERT INTO embeddings_queue(seq_id, topic, operation, id, vector, metadata)"
        sql(chroma, f"{insert} VALUES (?, ?, ?, ?, ?, ?)", 10_000 + number, topic, *write)
    records = {record.id: record for record in read(chroma)[0]}
    assert records.keys() == states[0].keys() - {deleted} | {"new"}
    assert (records["new"].text, records["new"].metadata) == ("first", {"b": 2.0})
    assert (records[changed].text, records[changed].metadata) == ("newer", states[0][changed][1])
    assert records[changed].vector.tobytes() == vector


def test_duplicates_collapse_to_the_newest(chroma, states):
    [(segment, id)] = sql(chroma, "SELECT segment_id, embedding_id FROM embeddings LIMIT 1")
    sql(
        chroma,
        "INSERT INTO segments SELECT 'twin', type, scope, collection FROM segments WHERE id = ?",
        segment,
    )
    sql(chroma, "INSERT INTO embeddings VALUES (90000, 'twin', ?, 90000, '2026-01-01')", id)
    sql(
        chroma,
        "INSERT INTO embedding_metadata(id, key, string_value) VALUES (90000, 'chroma:document', 'new')",
    )
    assert [record.text for record in read(chroma)[0] if record.id == id] == ["new"]


def test_one_changed_letter_is_repaired_from_the_other_copies(chroma, states):
    id, (text, _, _) = next(item for item in states[0].items() if len(item[1][0]) < 100)
    pages = sql(chroma, "SELECT pageno FROM dbstat WHERE name = 'embedding_metadata'")
    data = (chroma / SQLITE).read_bytes()
    [at] = {data.find(text.encode(), (n - 1) * PAGE, n * PAGE) for (n,) in pages} - {-1}
    rescue.overwrite(chroma / SQLITE, at, b"X")
    records, job = read(chroma)
    assert [record.text for record in records if record.id == id] == [text]
    assert job.damage


def test_a_queued_write_whose_metadata_is_zeroed_does_not_bring_back_the_one_before(chroma, states):
    id, (text, _, _) = next(item for item in states[0].items() if item[0].startswith("l2"))
    [(topic,)] = sql(chroma, "SELECT topic FROM embeddings_queue WHERE id LIKE 'l2-%' LIMIT 1")
    [(last,)] = sql(chroma, "SELECT seq_id FROM embeddings WHERE embedding_id = ?", id)
    insert = "INSERT OR REPLACE INTO embeddings_queue(seq_id, topic, operation, id, metadata)"
    for number, metadata in [(last - 1, '{"chroma:document": "older"}'), (last, "\0" * 40)]:
        sql(chroma, f"{insert} VALUES (?, ?, 2, ?, ?)", number, topic, id, metadata)
    sql(chroma, "UPDATE embedding_fulltext_search_content SET c0 = 'a doubt' WHERE c0 = ?", text)
    assert [record.text for record in read(chroma)[0] if record.id == id] == [text]


def test_a_queued_vector_whose_end_is_zeroed_is_dropped_and_reported(chroma, states):
    newest = "SELECT seq_id, id, vector FROM embeddings_queue WHERE length(vector) ORDER BY seq_id DESC"
    number, id, vector = next(row for row in sql(chroma, newest) if row[1] in states[0])
    zeroed = vector[:8].ljust(len(vector), b"\0"), "\0" * len("FLOAT32")
    sql(chroma, "UPDATE embeddings_queue SET vector = ?, encoding = ? WHERE seq_id = ?", *zeroed, number)
    records, job = read(chroma)
    assert score(answers(records), states).wrong == []
    assert any(id in loss for loss in job.losses)


def test_a_list_that_may_have_lost_an_item_is_reported_and_not_shortened(chroma, states):
    sql(chroma, "DELETE FROM embeddings_queue")
    leaves = "SELECT pageno FROM dbstat WHERE name = ? AND pagetype = 'leaf' ORDER BY path"
    table, index = (sql(chroma, leaves, f"embedding_metadata_array{end}") for end in ("", "_id_key"))
    for (page,) in table[1::2] + index:
        rescue.overwrite(chroma / SQLITE, (page - 1) * PAGE, bytes(PAGE))
    records, job = read(chroma)
    lists = {record.id: record.metadata["list"] for record in records if "list" in record.metadata}
    assert lists == {id: states[0][id][1]["list"] for id in lists}
    assert len(lists) > 0.3 * sum("list" in metadata for _, metadata, _ in states[0].values())
    assert any("metadata values lost" in loss for loss in job.losses)


def test_a_newer_version_is_read_and_reported(chroma, states):
    sql(chroma, "INSERT INTO migrations VALUES ('metadb', 99, '', '', '')")
    records, job = read(chroma)
    assert len(records) == len(states[0])
    assert "newer Chroma" in job.losses[0]


def test_a_copy_of_the_database_under_another_name_gives_its_texts(chroma, states, tmp_path):
    records, _ = read(shutil.copy(chroma / SQLITE, tmp_path / "backup.bak"))
    assert score(answers(records), states).texts == states[0].keys()


class PersistentData:
    """As Chroma 0.4 pickles it."""

    def __init__(self, count):
        self.max_seq_id = count
        self.id_to_label = {f"id {n}": n + 1 for n in range(count)}
        self.label_to_id = {label: id for id, label in self.id_to_label.items()}
        self.id_to_seq_id = {id: label + 7 for id, label in self.id_to_label.items()}


@pytest.mark.parametrize("protocol", [4, 5])
@pytest.mark.parametrize("count", [1, 1001, 9000])
def test_the_labels_of_an_older_chroma_are_read(protocol, count):
    data = PersistentData(count)
    labels = read_labels(pickle.dumps(data, protocol))
    assert (labels.by_id, labels.intact, labels.saved) == (data.id_to_label, True, count)


def test_a_damaged_pickle_gives_only_correct_pairs():
    data = PersistentData(3000)
    whole, rng = pickle.dumps(data, 5), random.Random(0)
    for _ in range(40):
        at = rng.randrange(len(whole))
        labels = read_labels(whole[:at] + rng.randbytes(64) + whole[at + 64 :])
        assert labels.by_id.items() <= data.id_to_label.items()
        assert len(labels.by_id) > 2970


def test_a_pickle_is_never_executed(chroma, tmp_path):
    class Program:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for path in chroma.glob("*/index_metadata.pickle"):
        path.write_bytes(pickle.dumps(Program()))
    assert read(chroma)[0]
    assert not (tmp_path / "ran").exists()


def test_unusual_valid_vectors_are_not_flagged_as_damaged():
    vectors = np.random.default_rng(0).normal(size=(100, 64)).astype("f4")
    vectors[0], vectors[1], vectors[2] = 0, np.eye(64)[5], vectors[2] * 1000
    vectors[3, 10:40], vectors[4, 7], vectors[5, 7] = 0, 1e30, np.nan
    assert np.flatnonzero(find_damaged_vectors([vectors])).tolist() == [3, 4, 5]
