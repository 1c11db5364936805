"""A seeded workload, with the expected contents after each step, computed independently of the store."""

import os
import random
import shutil
from collections.abc import Callable
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import perdure
from perdure._base import failures
from perdure._base.times import now
from perdure._core import writes
from perdure._storage.sqlite import maintenance as upkeep
from perdure._storage.sqlite import schema
from perdure._storage.sqlite.files import INDEX_FILE_DAMAGE, remove_indexes

WRITES = ("remember", "put", "forget", "append")
MAINTENANCE = ("checkpoint", "backup", "restore", "repair", "purge", "migration", "compact")


class Step(NamedTuple):
    name: str
    run: Callable
    """Takes the store's folder, and what to call once the step is acknowledged. It can be run again."""
    before: dict
    after: dict
    formats: int = 0
    """How many migrations the program has gained by now."""
    secret: bytes = b""
    """What must be nowhere on disk once the step has taken effect."""


def plan(seed):
    """Every kind of step at least once, in a random order, with writes between them."""
    chance = random.Random(seed)
    steps, held, backed_up, purged = [], {}, {}, set()

    def add(name, run, changes=(), **options):
        nonlocal held
        after = {id: value for id, value in (held | dict(changes)).items() if value is not None}
        formats = sum(step.name == "migration" for step in steps) + (name == "migration")
        steps.append(Step(name, run, held, after, formats, **options))
        held = after

    def text():
        return f"word{len(steps)}x{chance.randrange(10**6)} " + "filler " * chance.choice([1, 1, 30, 1500])

    def write(name):
        tidy = chance.random() < 0.5
        if name == "put":
            batch = {f"v{chance.randrange(6)}": (text(), [chance.randrange(99) / 4, 1.0]) for _ in range(3)}
            records = [
                perdure.Record(id, body, "vectors", vector=vector) for id, (body, vector) in batch.items()
            ]
            add(name, _with_store(lambda store: store.put(records), tidy), batch)
        elif name == "append":
            more = f"{text()}\n"
            whole = held.get("talk", ("",))[0] + more
            add(name, _with_store(lambda store: _append(store, more), tidy), {"talk": (whole, None)})
        elif name == "forget" and held:
            id = chance.choice(sorted(held))
            add(name, _with_store(lambda store: store.forget(id), tidy), {id: None})
        else:
            id, body = f"m{chance.randrange(4)}", text()
            add("remember", _with_store(lambda store: store.remember(body, id=id), tidy), {id: (body, None)})

    maintenance = chance.sample(MAINTENANCE, len(MAINTENANCE))
    if maintenance.index("restore") < maintenance.index("backup"):
        maintenance.insert(maintenance.index("restore"), "backup")
    pending = chance.sample(WRITES * 3, len(maintenance) + 1)
    secret = f"hunter{seed}swordfish"
    add(
        "remember",
        _with_store(lambda store: store.remember(secret, id="secret"), False),
        {"secret": (secret, None)},
    )
    for name in maintenance:
        write(pending.pop())
        if name == "backup":
            backed_up = held
            add(name, _with_store(lambda store: store.backup()))
        elif name == "restore":
            kept = {id: value for id, value in backed_up.items() if id not in purged}
            add(name, _restore, dict.fromkeys(held) | kept)
        elif name == "purge":
            add("index", _with_store(_write_index_files))
            purged.add("secret")
            add(
                name,
                _with_store(lambda store: store.purge("secret")),
                {"secret": None},
                secret=secret.encode(),
            )
        else:
            add(name, _MAINTENANCE_STEPS[name])
    write(pending.pop())
    write("put")
    add("index", _with_store(_write_index_files))
    return steps


def _with_store(action, checkpoint=True):
    def run(folder, acknowledge=lambda: None):
        with perdure.open(folder) as store:
            try:
                action(store)
                acknowledge()
            finally:
                if not checkpoint:  # The next to open the store has to recover the WAL.
                    store._storage._pool.close()

    return run


def _append(store, text):
    record = perdure.Record("talk", text, kind="session", created=now(), updated=now())
    entry = writes.prepare(record)
    with store._storage.write() as writer:
        if writer.get("default", ["talk"]):
            writer.append(entry)
        else:
            writes.save(writer, [entry])


def _restore(folder, acknowledge=None):
    perdure.restore(folder, max(Path(folder, "backups").glob("*-manual.db"), key=_place_in_history))


def _place_in_history(snapshot):
    _, timeline, change, _ = snapshot.name.split("-")
    return int(timeline[1:]), int(change[1:])


def _checkpoint(store):
    with store._storage.write() as writer:
        writer.set_state("test", {"checkpoint": 1})
    store._storage.maintain()


def _write_index_files(store):
    with store._storage._record_failures("test"):
        remove_indexes(store._storage.files)
    store._storage._update_indexes()


_MAINTENANCE_STEPS = {
    "checkpoint": _with_store(_checkpoint),
    "compact": _with_store(lambda store: store.compact()),
    "migration": _with_store(lambda store: None),
    "repair": lambda folder, acknowledge=None: _require(perdure.repair(folder)),
}


def _require(report):
    assert report.ok, report


def prepare(step, folder):
    """Damage the database before a repair step."""
    if step.name == "repair":
        with open(f"{folder}/perdure.db", "r+b") as database:
            database.write(b"\xff" * 20_000)


@contextmanager
def program_of(step):
    """The program as it is at a step: with its migrations, and with index files even for few records."""

    def migration(connection):
        connection.execute("CREATE TABLE added AS SELECT zeroblob(30000) AS x")  # It fails if it runs twice.

    with (
        mock.patch.object(schema, "MIGRATIONS", schema.MIGRATIONS + [migration] * step.formats),
        mock.patch.object(upkeep, "UNINDEXED_ROWS", 1),
    ):
        yield


def contents(store):
    return {record.id: (record.text, record.vector) for record in store.records()}


def verify(folder, step, allowed):
    """Reopen the store and return what it holds, or None if an interrupted repair must be run again."""
    try:
        with perdure.open(folder) as store:
            held = contents(store)
            assert held in allowed, (
                f"The store holds {_brief(held)}, not {' or '.join(map(_brief, allowed))}."
            )
            for id, (text, _) in held.items():
                assert id in [hit.id for hit in store.search(text.split()[0], 50, "keyword")], (
                    f"{id} is not found"
                )
            _verify_nearest(store, {id: vector for id, (_, vector) in held.items() if vector})
    except perdure.Damaged:
        if step.name != "repair" or len(allowed) == 1:
            raise
        return None
    torn = [one.message for one in failures.list_recent(folder) if one.what == INDEX_FILE_DAMAGE]
    assert not torn, torn
    report = perdure.check(folder)
    assert report.ok, report.problems
    if step.secret and (held == step.after != step.before or all(one is step.after for one in allowed)):
        assert not (left := holding(folder, step.secret)), f"The secret is still in {left}."
    return held


def _verify_nearest(store, vectors):
    for id, vector in vectors.items():
        found = {hit.id: hit.distance for hit in store.nearest(vector, 9, "vectors")}
        assert found.keys() == vectors.keys() and found[id] < 1e-9, f"The nearest to {id} are {found}."


def verify_second_copy(folder, held):
    """Without its database, a copy of the store must come back the same."""
    copy = shutil.copytree(
        folder, f"{folder}-copy", ignore=shutil.ignore_patterns("perdure.db*", "quarantine")
    )
    try:
        _require(perdure.repair(copy))
        with perdure.open(copy) as store:
            assert contents(store) == held, "The journal and the snapshots differ from the database."
    finally:
        shutil.rmtree(copy)


def holding(folder, secret):
    """The files that hold some bytes, outside the quarantine. The store must not be open in this process."""
    paths = [path for path in Path(folder).rglob("*") if path.is_file() and "quarantine" not in path.parts]
    return [os.path.relpath(path, folder) for path in paths if secret in path.read_bytes()]


def _brief(held):
    return str({id: text and (text[:14], len(text)) for id, (text, _) in sorted(held.items())})
