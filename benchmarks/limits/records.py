"""The limits of records, searches and filters, through the library."""

import fcntl
import json
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np

import perdure
from benchmarks.harness import MB
from benchmarks.limits.fixture import NEEDLE, Fixture, Refused, Truncated, fill, trial

SENTENCE = "The spare key is under the third fern from the door. "
TEXTS = {
    "paragraphs": f"{SENTENCE * 4}\n\n",
    "one line": SENTENCE,
    "one word": "a",
    "Chinese, one line": "备用钥匙在门口第三盆蕨下面",
    "blank lines": "\n",
    "tiny sections": "# a\nb\n",
    "nested quotes": "> ",
    "open brackets": "[[",
    "open fences": "```\n",
}


def _words(count: int) -> list[str]:
    return [f"w{n:x}" for n in range(count)]


@trial("A record's text", 16 * MB, TEXTS)
def text(fixture: Fixture, size: int, shape: str) -> None:
    fixture.put(text=fill(shape, size))


METADATA = {
    "one value": lambda size: {"a": "x" * (size - 10)},
    "many keys": lambda size: {f"{n:07}": 1 for n in range(size // 14)},
    "a list of numbers": lambda size: {"a": list(range(size // 9))},
}


@trial("Metadata", MB, METADATA)
def metadata(fixture: Fixture, size: int, shape) -> None:
    fixture.put(metadata=shape(size))


@trial("Metadata's depth", 32, far=100_000)
def metadata_depth(fixture: Fixture, size: int) -> None:
    value = 1
    for _ in range(size):
        value = {"a": value}
    fixture.put(metadata=value)


@trial("A name", 4096, {name: name for name in ("id", "title", "source")}, far=100 * MB)
def name(fixture: Fixture, size: int, shape: str) -> None:
    fixture.put(**{shape: "x" * size})


@trial("A name", 4096, "the title of a long text", far=100 * MB)
def title_of_many_passages(fixture: Fixture, size: int) -> None:
    fixture.put(title=fill(SENTENCE, size), text=fill(TEXTS["paragraphs"], MB))


@trial("Tags", 1000, {"short": (8, 100), "the longest, on a long text": (4096, MB)}, far=20_000)
def tags(fixture: Fixture, size: int, shape: tuple[int, int]) -> None:
    named = [f"{word} {SENTENCE * 80}"[: shape[0]] for word in _words(size)]
    fixture.put(tags=named, text=fill(TEXTS["paragraphs"], shape[1]))


@trial("A vector", 16_000, "2,500 of them, indexed", far=10_000_000)
def vector(fixture: Fixture, size: int) -> None:
    vectors = np.random.default_rng(0).standard_normal((2500 if size <= 16_000 else 1, size), "f4")
    with fixture.measure():
        for start in range(0, len(vectors), 100):
            fixture.store.put(
                perdure.Record(str(n), vector=vectors[n]) for n in range(len(vectors))[start:][:100]
            )
        assert [fixture.store.nearest(vectors[n])[0].id for n in range(3)] == ["0", "1", "2"]


@trial("A line of an import", 128 * MB - 1, "every character escaped", far=1000 * MB)
def import_line(fixture: Fixture, size: int) -> None:
    line = json.dumps({"text": fill("é" * 9 + " ", min(size // 8, 16 * MB))})
    with (path := fixture.folder / "export.jsonl").open("w") as file:
        file.write(line[:-1])
        file.writelines(" " * min(MB, left) for left in range(size - len(line) - 1, 0, -MB))
        file.write("}\n")
    del line
    with fixture.measure():
        report = fixture.store.import_(path, embed=False)
    if report.rejected:
        raise Refused(report.rejected[0].reason)
    fixture.assert_finds_needle()


QUERIES = {
    "many words": ("hybrid", lambda size: f"{NEEDLE} {' '.join(_words(size // 2))}"[:size]),
    "one word": ("hybrid", lambda size: fill("a", size)),
    "many phrases": ("hybrid", lambda size: fill('"spare key" ', size)),
    "one phrase": ("hybrid", lambda size: fill("key ", size, '"', f'" {NEEDLE}')),
    "a pattern of alternatives": ("regex", lambda size: f"{NEEDLE}|{'|'.join(_words(size // 2))}"[:size]),
    "a nested pattern": ("regex", lambda size: f"{'(' * (size // 2 - 4)}{NEEDLE}{')' * (size // 2 - 4)}"),
    "a pattern of brackets": ("regex", lambda size: fill("[", size, f"{NEEDLE}|", "]")),
}


@trial("A query", 10_000, QUERIES, far=10_000_000)
def query(fixture: Fixture, size: int, shape) -> None:
    fixture.store.put(perdure.Record(text=f"{NEEDLE} {SENTENCE} {word}") for word in _words(20))
    fixture.store.embed()
    words = shape[1](size)
    with fixture.measure():
        assert fixture.store.search(words, mode=shape[0])


@trial("A question", 5000, far=10_000_000)
def question(fixture: Fixture, size: int) -> None:
    fixture.store.remember(f"{NEEDLE}: {SENTENCE}")
    with fixture.measure():
        assert fixture.store.ask(fill("Where is the spare key? ", size)).sources


@trial("Tags in a filter", 100, far=100_000)
def filter_tags(fixture: Fixture, size: int) -> None:
    fixture.store.remember(NEEDLE, tags=_words(100))
    with fixture.measure():
        assert fixture.store.search(NEEDLE, mode="keyword", tags=_words(size))


def _add_records(fixture: Fixture, count: int) -> None:
    vectors = np.random.default_rng(0).standard_normal((count, 32), "f4")
    fixture.store.put(
        perdure.Record(str(n), f"{NEEDLE} {n}", metadata={"n": n}, vector=vectors[n]) for n in range(count)
    )


@trial("Hits", 10_000, {name: name for name in ("keyword", "regex", "nearest")}, far=10**9)
def hits(fixture: Fixture, size: int, shape: str) -> None:
    _add_records(fixture, 11_000)
    with fixture.measure():
        found = (
            fixture.store.nearest([1] * 32, size)
            if shape == "nearest"
            else fixture.store.search(NEEDLE, size, shape)
        )
    assert len(found) == size


def _filter(fixture: Fixture, where: dict, matches: int) -> None:
    _add_records(fixture, 1000)
    with fixture.measure():
        assert fixture.store.count(where=where) == matches
        assert fixture.store.search(NEEDLE, mode="keyword", where=where)
        assert fixture.store.nearest([1] * 32, where=where)


CONDITIONS = {
    "values": lambda n: {"n": n},
    "patterns": lambda n: {"#document": {"$regex": f" {n}$"}},
}


@trial("A filter's conditions", 500, CONDITIONS, far=500_000)
def conditions(fixture: Fixture, size: int, shape) -> None:
    _filter(fixture, {"$or": [shape(n) for n in range(size - 1)]}, size - 1)


@trial("A filter's depth", 32, far=100_000)
def filter_depth(fixture: Fixture, size: int) -> None:
    where = {"n": 1}
    for level in range(size - 1):
        where = {"$and": [where, {"n": {"$ne": 0}}]} if level % 2 else {"$or": [where, {"n": -1}]}
    _filter(fixture, where, 1)


@trial("A filter's values", 100_000, far=10_000_000)
def filter_values(fixture: Fixture, size: int) -> None:
    _filter(fixture, {"n": {"$in": list(range(size))}}, 1000)


_WRITER = (
    "import perdure, sys\nstore = perdure.open(sys.argv[1])\nwhile True: store.remember('A note.'); print()"
)


@trial("Waiting for the write lock", 28, "behind a frozen process")
def write_lock(fixture: Fixture, size: int) -> None:
    writer = fixture.enter_context(
        subprocess.Popen([sys.executable, "-uc", _WRITER, fixture.location], stdout=-1)
    )
    fixture.callback(writer.kill)
    writer.stdout.readline()
    while not _stop_and_check_lock(fixture, writer):
        writer.send_signal(signal.SIGCONT)
        time.sleep(0.01)
    timer = threading.Timer(size, writer.kill)
    timer.start()
    fixture.callback(timer.cancel)
    try:
        fixture.put()
    except perdure.Busy as error:
        raise Refused(error) from None


def _stop_and_check_lock(fixture: Fixture, writer: subprocess.Popen[bytes]) -> bool:
    writer.send_signal(signal.SIGSTOP)
    os.waitpid(writer.pid, os.WUNTRACED)
    with open(fixture.location / "run" / "turn.lock") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@trial("Versions for undo", 10, far=1000)
def versions(fixture: Fixture, size: int) -> None:
    for n in range(size + 1):
        fixture.store.remember(f"Version {n}.", id="a")
    with fixture.measure():
        undone = sum(fixture.store.undo("a") for _ in range(size))
    assert fixture.store.get("a").text == f"Version {size - undone}."
    if undone < size:
        raise Truncated(f"{undone} were restored")
