"""Many processes and threads on one store, and what is left when they are killed."""

import json
import multiprocessing
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

import perdure
from perdure import Record

# Each write is three records, so that half of one would show.
WRITER = """
    import itertools, sys, perdure
    with perdure.open() as store:
        for number in itertools.count():
            name = f"{sys.argv[1]}n{number}"
            store.put(
                perdure.Record(f"{name}-{n}", f"{name} " * 20, metadata={"write": name}, vector=[number, 1])
                for n in range(3)
            )
            print(name)
"""
READER = """
    import json, sys, perdure
    with perdure.open() as store:
        for line in sys.stdin:
            print(json.dumps([hit.id for hit in store.search(line, mode="keyword")]))
"""
# It waits for a signal at the second progress report of a stage.
INDEXER = """
    import contextlib, sys, time
    from perdure._base import limits
    from perdure._cli import main, output

    def progress(stage, done, total, reports=[]):
        reports.append(stage)
        if reports.count(sys.argv[1]) == 2:
            print("midway")
            time.sleep(float(sys.argv[3]))

    limits.BATCH_CHARACTERS = 500
    output.progress_bar = lambda: contextlib.nullcontext(progress)
    sys.exit(main.run(["index", sys.argv[2]]))
"""


def ask(child, line):
    print(line, file=child.stdin, flush=True)
    return json.loads(child.stdout.readline())


def parts(name):
    return [f"{name}-{part}" for part in range(3)]


def test_eight_writers_killed_at_random_leave_no_lost_or_partial_write(location, spawn):
    chance = random.Random(1)
    writers = [spawn(WRITER, f"w{number}") for number in range(8)]
    reader = spawn(READER)
    acknowledged = []

    def kill(writer):
        writer.kill()
        assert writer.wait() == -signal.SIGKILL, "it had failed by itself"
        acknowledged.extend(line.strip() for line in writer.stdout if line.endswith("\n"))

    for life in range(8, 32):
        slot = chance.randrange(8)
        if life % 4:  # The others may still be opening the store.
            name = writers[slot].stdout.readline().strip()
            assert sorted(ask(reader, name)) == parts(name)
            acknowledged.append(name)
        time.sleep(chance.random() * 0.03)
        kill(writers[slot])
        writers[slot] = spawn(WRITER, f"w{life}")
    for writer in writers:
        kill(writer)

    with perdure.open(location) as store:
        records = {record.id: record for record in store.records()}
        written = {record.metadata["write"] for record in records.values()}
        assert written >= set(acknowledged)
        assert set(records) == {id for name in written for id in parts(name)}
        for record in records.values():
            name = record.metadata["write"]
            assert (record.text, record.vector) == (f"{name} " * 20, [int(name.split("n")[1]), 1])
        for name in chance.sample(sorted(written), min(200, len(written))):
            assert sorted(hit.id for hit in store.search(name, mode="keyword")) == parts(name)
            assert store.count(where={"write": name}) == 3


@pytest.mark.parametrize(
    ("stop", "stage", "pause"),
    [
        (signal.SIGKILL, "reading files", 60),
        (signal.SIGKILL, "reading files", 0),
        (signal.SIGKILL, "embedding", 60),
        (signal.SIGTERM, "reading files", 60),
        (signal.SIGTERM, "embedding", 60),
    ],
)
def test_index_resumes_after_a_signal(store, notes, spawn, stop, stage, pause):
    texts = {str(notes / f"{number}.txt"): f"The note about topic{number}.\n" for number in range(300)}
    for path, text in texts.items():
        (notes / path).write_text(text)
    child = spawn(INDEXER, stage, notes, pause)
    assert child.stdout.readline() == "midway\n"
    child.send_signal(stop)
    assert child.wait() == (-stop if stop == signal.SIGKILL else 128 + stop)

    kept = store.records()
    assert kept and all(record.text == texts[record.id] for record in kept)
    assert store.status().pending > 0
    report = store.index()
    assert (report.added, report.unchanged, report.pending) == (300 - len(kept), len(kept), 0)
    assert {record.id: record.text for record in store.records()} == texts
    assert len(store.search("note", limit=1000, mode="keyword")) == 300


def test_two_scans_at_once_make_no_duplicates(store, notes, spawn):
    for number in range(200):
        (notes / f"{number}.txt").write_text(f"The note about topic{number}.")
    program = """
        import sys, perdure
        with perdure.open() as store:
            print("ready")
            input()
            print(store.index(sys.argv[1]).added)
    """
    children = [spawn(program, notes) for _ in range(2)]
    assert [child.stdout.readline() for child in children] == ["ready\n"] * 2
    for child in children:
        print(file=child.stdin, flush=True)
    assert sum(int(child.stdout.readline()) for child in children) == 200
    assert store.count() == len(store.search("note", limit=1000, mode="keyword")) == 200
    assert store.status().pending == 0


def test_a_long_lived_reader_sees_what_another_process_adds_and_forgets(store, cli):
    old = store.remember("the fern key hangs by the door")
    store.remember("tax")
    for _ in range(2):  # The index in memory is built at the second query.
        assert store.search("fern key", mode="semantic")[0].id == old.id

    new = json.loads(cli.process("remember", "the spare key is under the fern", "--json").out)["id"]
    assert cli.process("forget", old.id).code == 0

    assert store.get(new) and not store.get(old.id)
    for mode in ("keyword", "semantic", "hybrid"):
        found = [hit.id for hit in store.search("fern key", mode=mode)]
        assert found[0] == new and old.id not in found


def test_a_writer_is_not_starved_by_writers_that_never_pause(store, spawn):
    hogs = [spawn(WRITER, f"w{number}") for number in range(2)]
    for hog in hogs:
        hog.stdout.readline()
    for number in range(31):
        store.remember(f"mine {number}")
    order = [record.kind for record in store.records()]
    mine = [position for position, kind in enumerate(order) if kind == "memory"]
    turns_between = sorted((b - a - 1) // 3 for a, b in pairwise(mine))
    assert turns_between[15] <= 20


def test_threads_share_one_store(store):
    def work(thread):
        for number in range(10):
            name = f"t{thread}n{number}"
            store.put([Record(name, name, collection="c", vector=[thread, number, 1])])
            memory = store.remember(f"bee {name}")
            assert memory.id in [hit.id for hit in store.search(name, limit=100)]
            assert [hit.id for hit in store.nearest([thread, number, 1], 1, "c")] == [name]

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert store.count() == 120


def test_threads_that_remember_one_text_make_one_memory_with_all_their_tags(store):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda tag: store.remember("the same", tags=[tag]), "abcdefgh"))
    [memory] = store.records()
    assert sorted(memory.tags) == list("abcdefgh")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_children_use_their_parents_store_while_it_writes(store):
    def write(name):
        for number in range(10):
            store.remember(f"{name} {number}")

    store.remember("before the fork")
    thread = threading.Thread(target=write, args=["parent"])
    thread.start()
    children = [multiprocessing.get_context("fork").Process(target=write, args=[name]) for name in "abc"]
    for child in children:
        child.start()
    for worker in (*children, thread):
        worker.join()
    assert [child.exitcode for child in children] == [0, 0, 0]
    store.remember("after the fork")
    with perdure.open() as other:
        assert store.count() == other.count() == 42
