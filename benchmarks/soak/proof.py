"""Comparing a store with the ledgers, the transcripts and the folder. Each function yields what is wrong."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import perdure
from benchmarks.soak import base
from benchmarks.soak.clients import KEY, vector_of
from benchmarks.soak.ledger import Attempt
from benchmarks.soak.site import Site

WATCHED = "watched"


def writes(store: perdure.Store, attempts: Sequence[Attempt], by: float = float("inf")) -> Iterator[str]:
    """A key must be as its last write that was acknowledged `by` then left it, or as a later try would."""
    allowed: defaultdict[str, list[str | None]] = defaultdict(lambda: [None])
    for attempt in attempts:
        for key, text in attempt.writes.items():
            allowed[key] = [text] if attempt.was_acknowledged(by) else [*allowed[key], text]
    found: dict[str, str | None] = {}
    for record in _written(store):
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
        is_last_word = all(allowed[key] == [None, text] for key, text in attempt.writes.items())
        if is_last_word and len({key in found for key in attempt.writes}) > 1:
            yield f"Only a part was stored of the write of {', '.join(attempt.writes)}."


def _written(store: perdure.Store) -> Iterator[perdure.Record]:
    for collection in store.collections():
        if collection.name not in (base.COLLECTION, WATCHED):
            yield from store.records(collection.name, kind=["memory", "note"])


def base_notes(store: perdure.Store, passages: int) -> Iterator[str]:
    for _, notes in base.notes(passages):
        for note in notes:
            stored = store.get(note.id, note.collection)
            if not stored or stored.text != note.text:
                yield f"The note {note.id}, which was there from the start, is lost or changed."


def transcripts(store: perdure.Store, site: Site, *, whole: bool = True) -> Iterator[str]:
    """Each turn once and in order. A backup need only hold the start of a conversation."""
    for path in site.transcripts.iterdir():
        said = []
        for line in path.read_text().splitlines():
            with suppress(ValueError):  # Its writer was killed.
                said.append(json.loads(line)["uuid"])
        session = store.get(path.stem)
        stored = re.findall(f"(?m)^{KEY}", session.text) if session else []
        if stored != (said if whole else said[: len(stored)]):
            yield f"{path.name} has {len(said):,} turns, and its record {len(stored):,} other ones."


def folder(store: perdure.Store, site: Site) -> Iterator[str]:
    files = {str(path): path.read_text() for path in site.watched.rglob("*.md")}
    stored = {record.id: record.text for record in store.records(WATCHED)}
    for path in files.keys() | stored.keys():
        if files.get(path) != stored.get(path):
            yield f"The store's copy of {path} is {'out of date' if path in stored else 'missing'}."


def background_work(store: perdure.Store, site: Site) -> Iterator[str]:
    """What the daemon has to see to by itself."""
    yield from folder(store, site)
    yield from transcripts(store, site)
    if pending := store.status().pending:
        yield f"{pending:,} passages are not embedded."
