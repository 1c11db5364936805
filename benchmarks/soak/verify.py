"""Compare a store with the ledgers, the transcripts and the folder. Each function yields the problems."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import perdure
from benchmarks.soak import initial_store
from benchmarks.soak.clients import KEY, vector_of
from benchmarks.soak.ledger import Attempt
from benchmarks.soak.workspace import Workspace

WATCHED = "watched"


def check_writes(
    store: perdure.Store, attempts: Sequence[Attempt], by: float = float("inf")
) -> Iterator[str]:
    """Each key must match its last write acknowledged before the time `by`, or a later attempt."""
    allowed: defaultdict[str, list[str | None]] = defaultdict(lambda: [None])
    for attempt in attempts:
        for key, text in attempt.writes.items():
            allowed[key] = [text] if attempt.was_acknowledged(by) else [*allowed[key], text]
    found: dict[str, str | None] = {}
    for record in _read_client_records(store):
        key = record.text.partition(" ")[0]
        if key in found:
            yield f"{key} is stored twice."
        if key not in allowed:
            yield f"Nobody wrote the record {record.id}."
        if record.collection == "chroma" and list(record.vector or ()) != vector_of(key):
            yield f"{key} has lost its vector."
        found[key] = record.text
    for key, texts in allowed.items():
        if found.get(key) not in texts:
            yield f"{key} should be {texts[0]!r} and is {found.get(key)!r}."
    for attempt in attempts:
        is_only_write = all(allowed[key] == [None, text] for key, text in attempt.writes.items())
        if is_only_write and len({key in found for key in attempt.writes}) > 1:
            yield f"Only a part was stored of the write of {', '.join(attempt.writes)}."


def _read_client_records(store: perdure.Store) -> Iterator[perdure.Record]:
    for collection in store.collections():
        if collection.name not in (initial_store.COLLECTION, WATCHED):
            yield from store.records(collection.name, kind=["memory", "note"])


def check_base_notes(store: perdure.Store, passages: int) -> Iterator[str]:
    for _, notes in initial_store.notes(passages):
        for note in notes:
            stored = store.get(note.id, note.collection)
            if not stored or stored.text != note.text:
                yield f"The note {note.id}, which was there from the start, is lost or changed."


def check_transcripts(store: perdure.Store, workspace: Workspace, *, whole: bool = True) -> Iterator[str]:
    """Each turn once and in order. A backup need only hold the start of a conversation."""
    for path in workspace.transcripts.iterdir():
        turn_ids = []
        for line in path.read_text().splitlines():
            with suppress(ValueError):  # Its writer was killed.
                turn_ids.append(json.loads(line)["uuid"])
        session = store.get(path.stem)
        stored = re.findall(f"(?m)^{KEY}", session.text) if session else []
        if stored != (turn_ids if whole else turn_ids[: len(stored)]):
            yield f"{path.name} has {len(turn_ids):,} turns, and its record {len(stored):,} other ones."


def check_folder(store: perdure.Store, workspace: Workspace) -> Iterator[str]:
    files = {str(path): path.read_text() for path in workspace.watched.rglob("*.md")}
    stored = {record.id: record.text for record in store.records(WATCHED)}
    for path in files.keys() | stored.keys():
        if files.get(path) != stored.get(path):
            yield f"The store's copy of {path} is {'out of date' if path in stored else 'missing'}."


def check_background_work(store: perdure.Store, workspace: Workspace) -> Iterator[str]:
    """Check the work that the daemon must do without a request."""
    yield from check_folder(store, workspace)
    yield from check_transcripts(store, workspace)
    if pending := store.status().pending:
        yield f"{pending:,} passages are not embedded."
