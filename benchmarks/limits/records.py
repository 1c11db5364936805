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
from benchmarks.limits.lab import NEEDLE, Cut, Lab, Refused, filled, trial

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
def text(lab: Lab, size: int, shape: str) -> None:
    lab.put(text=filled(shape, size))


METADATA = {
    "one value": lambda size: {"a": "x" * (size - 10)},
    "many keys": lambda size: {f"{n:07}": 1 for n in range(size // 14)},
    "a list of numbers": lambda size: {"a": list(range(size // 9))},
}


@trial("Metadata", MB, METADATA)
def metadata(lab: Lab, size: int, shape) -> None:
    lab.put(metadata=shape(size))


@trial("Metadata's depth", 32, far=100_000)
def metadata_depth(lab: Lab, size: int) -> None:
    value = 1
    for _ in range(size):
        value = {"a": value}
    lab.put(metadata=value)


@trial("A name", 4096, {name: name for name in ("id", "title", "source")}, far=100 * MB)
def name(lab: Lab, size: int, shape: str) -> None:
    lab.put(**{shape: "x" * size})


@trial("A name", 4096, "the title of a long text", far=100 * MB)
def title_of_many_passages(lab: Lab, size: int) -> None:
    lab.put(title=filled(SENTENCE, size), text=filled(TEXTS["paragraphs"], MB))


@trial("Tags", 1000, {"short": (8, 100), "the longest, on a long text": (4096, MB)}, far=20_000)
def tags(lab: Lab, size: int, shape: tuple[int, int]) -> None:
    named = [f"{word} {SENTENCE * 80}"[: shape[0]] for word in _words(size)]
    lab.put(tags=named, text=filled(TEXTS["paragraphs"], shape[1]))


@trial("A vector", 16_000, "2,500 of them, indexed", far=10_000_000)
def vector(lab: Lab, size: int) -> None:
    vectors = np.random.default_rng(0).standard_normal((2500 if size <= 16_000 else 1, size), "f4")
    with lab.measuring():
        for start in range(0, len(vectors), 100):
            lab.store.put(
                perdure.Record(str(n), vector=vectors[n]) for n in range(len(vectors))[start:][:100]
            )
        assert [lab.store.nearest(vectors[n])[0].id for n in range(3)] == ["0", "1", "2"]


@trial("A line of an import", 128 * MB - 1, "every character escaped", far=1000 * MB)
def import_line(lab: Lab, size: int) -> None:
    line = json.dumps({"text": filled("é" * 9 + " ", min(size // 8, 16 * MB))})
    with (path := lab.folder / "export.jsonl").open("w") as file:
        file.write(line[:-1])
        file.writelines(" " * min(MB, left) for left in range(size - len(line) - 1, 0, -MB))
        file.write("}\n")
    del line
    with lab.measuring():
        report = lab.store.import_(path, embed=False)
    if report.rejected:
        raise Refused(report.rejected[0].reason)
    lab.finds_needle()


QUERIES = {
    "many words": ("hybrid", lambda size: f"{NEEDLE} {' '.join(_words(size // 2))}"[:size]),
    "one word": ("hybrid", lambda size: filled("a", size)),
    "many phrases": ("hybrid", lambda size: filled('"spare key" ', size)),
    "one phrase": ("hybrid", lambda size: filled("key ", size, '"', f'" {NEEDLE}')),
    "a pattern of alternatives": ("regex", lambda size: f"{NEEDLE}|{'|'.join(_words(size // 2))}"[:size]),
    "a nested pattern": ("regex", lambda size: f"{'(' * (size // 2 - 4)}{NEEDLE}{')' * (size // 2 - 4)}"),
    "a pattern of brackets": ("regex", lambda size: filled("[", size, f"{NEEDLE}|", "]")),
}


@trial("A query", 10_000, QUERIES, far=10_000_000)
def query(lab: Lab, size: int, shape) -> None:
    lab.store.put(perdure.Record(text=f"{NEEDLE} {SENTENCE} {word}") for word in _words(20))
    lab.store.embed()
    words = shape[1](size)
    with lab.measuring():
        assert lab.store.search(words, mode=shape[0])


@trial("A question", 5000, far=10_000_000)
def question(lab: Lab, size: int) -> None:
    lab.store.remember(f"{NEEDLE}: {SENTENCE}")
    with lab.measuring():
        assert lab.store.ask(filled("Where is the spare key? ", size)).sources


@trial("Tags in a filter", 100, far=100_000)
def filter_tags(lab: Lab, size: int) -> None:
    lab.store.remember(NEEDLE, tags=_words(100))
    with lab.measuring():
        assert lab.store.search(NEEDLE, mode="keyword", tags=_words(size))


def _stock(lab: Lab, count: int) -> None:
    vectors = np.random.default_rng(0).standard_normal((count, 32), "f4")
    lab.store.put(
        perdure.Record(str(n), f"{NEEDLE} {n}", metadata={"n": n}, vector=vectors[n]) for n in range(count)
    )


@trial("Hits", 10_000, {name: name for name in ("keyword", "regex", "nearest")}, far=10**9)
def hits(lab: Lab, size: int, shape: str) -> None:
    _stock(lab, 11_000)
    with lab.measuring():
        found = (
            lab.store.nearest([1] * 32, size) if shape == "nearest" else lab.store.search(NEEDLE, size, shape)
        )
    assert len(found) == size


def _filter(lab: Lab, where: dict, matches: int) -> None:
    _stock(lab, 1000)
    with lab.measuring():
        assert lab.store.count(where=where) == matches
        assert lab.store.search(NEEDLE, mode="keyword", where=where)
        assert lab.store.nearest([1] * 32, where=where)


CONDITIONS = {
    "values": lambda n: {"n": n},
    "patterns": lambda n: {"#document": {"$regex": f" {n}$"}},
}


@trial("A filter's conditions", 500, CONDITIONS, far=500_000)
def conditions(lab: Lab, size: int, shape) -> None:
    _filter(lab, {"$or": [shape(n) for n in range(size - 1)]}, size - 1)


@trial("A filter's depth", 32, far=100_000)
def filter_depth(lab: Lab, size: int) -> None:
    where = {"n": 1}
    for level in range(size - 1):
        where = {"$and": [where, {"n": {"$ne": 0}}]} if level % 2 else {"$or": [where, {"n": -1}]}
    _filter(lab, where, 1)


@trial("A filter's values", 100_000, far=10_000_000)
def filter_values(lab: Lab, size: int) -> None:
    _filter(lab, {"n": {"$in": list(range(size))}}, 1000)


_WRITER = (
    "import perdure, sys\nstore = perdure.open(sys.argv[1])\nwhile True: store.remember('A note.'); print()"
)


@trial("Waiting for the write lock", 28, "behind a frozen process")
def write_lock(lab: Lab, size: int) -> None:
    writer = lab.enter_context(subprocess.Popen([sys.executable, "-uc", _WRITER, lab.location], stdout=-1))
    lab.callback(writer.kill)
    writer.stdout.readline()
    while not _frozen_with_the_lock(lab, writer):
        writer.send_signal(signal.SIGCONT)
        time.sleep(0.01)
    timer = threading.Timer(size, writer.kill)
    timer.start()
    lab.callback(timer.cancel)
    try:
        lab.put()
    except perdure.Busy as error:
        raise Refused(error) from None


def _frozen_with_the_lock(lab: Lab, writer: subprocess.Popen[bytes]) -> bool:
    writer.send_signal(signal.SIGSTOP)
    os.waitpid(writer.pid, os.WUNTRACED)
    with open(lab.location / "run" / "turn.lock") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@trial("Versions for undo", 10, far=1000)
def versions(lab: Lab, size: int) -> None:
    for n in range(size + 1):
        lab.store.remember(f"Version {n}.", id="a")
    with lab.measuring():
        undone = sum(lab.store.undo("a") for _ in range(size))
    assert lab.store.get("a").text == f"Version {size - undone}."
    if undone < size:
        raise Cut(f"{undone} came back")
