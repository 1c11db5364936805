"""A vector index on disk: a chain of segments, each of which starts at the version where the last one ends.

New vectors make a new segment, which absorbs those before it that are not much larger. So the chain stays
short, and a vector is written only a few times however the store grows. A search merges only what it can
afford, and maintenance merges the rest.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from perdure._storage.sqlite import maintenance
from perdure._storage.sqlite.index_file import BadIndexFile, IndexWriter
from perdure._storage.sqlite.index_folder import Fill, IndexFolder
from perdure._storage.sqlite.segment import Segment, write_segment
from perdure._storage.sqlite.vector_sets import VectorSet

_GROWTH = 4  # A segment stays if it is this many times as large as all that follow it.
_LONGEST_CHAIN = 8
_SAMPLE = 1000


def name_file(vectors: VectorSet, since: int) -> str:
    return f"{'embeddings' if vectors.collection is None else f'collection{vectors.collection}'}-{since}"


def end_of(chain: Sequence[Segment]) -> int:
    return chain[-1].version if chain else 0


def load_chain(folder: IndexFolder, vectors: VectorSet, known: Sequence[Segment] = ()) -> list[Segment]:
    """The chain that this transaction can use. A `known` segment stays unless a file has replaced it."""
    chain: list[Segment] = []
    while True:
        kept = next((one for one in known if one.since == end_of(chain)), None)
        if not (segment := _load_segment(folder, vectors, end_of(chain), kept) or kept):
            return chain
        chain.append(segment)


def _load_segment(
    folder: IndexFolder, vectors: VectorSet, since: int, kept: Segment | None
) -> Segment | None:
    file = folder.open(name_file(vectors, since))
    if not file or (file.facts["name"], file.facts["since"]) != (vectors.name, since):
        return None
    if kept and (kept.file.salt == file.salt or kept.version > file.facts["version"]):
        return None
    try:
        segment = Segment(file, vectors.distance)
        # A copy of the store has the same id and numbers, but from some point on has other vectors.
        is_ours = all(segment.holds(*batch) for batch in vectors.newest(since, segment.version))
    except BadIndexFile as error:
        folder.discard(error)
        return None
    return segment if is_ours else None


def choose_kept(chain: Sequence[Segment], new: int, most: float = math.inf) -> list[Segment]:
    """The segments that stay when `new` vectors are added, if at most `most` should be written."""
    kept = list(chain[: _LONGEST_CHAIN - 1] if new else chain)
    for place, segment in enumerate(kept):
        later = new + sum(one.count for one in chain[place + 1 :])
        if segment.count < min(_GROWTH * later, most - later):
            return kept[:place]
    return kept


def plan_segment(vectors: VectorSet, since: int) -> Fill:
    """A segment of the vectors after a version. There must be some."""

    def fill(writer: IndexWriter) -> dict[str, Any]:
        keys = vectors.keys(since)
        chosen = np.random.default_rng(0).choice(keys, min(len(keys), _SAMPLE), replace=False)
        sample = np.concatenate([matrix for _, matrix in vectors.fetch(chosen.tolist())])
        facts = write_segment(writer, vectors.distance, sample, vectors.since(since))
        return {**facts, "name": vectors.name, "since": since, "version": vectors.version}

    return fill


def update_chain(folder: IndexFolder, vectors: VectorSet) -> list[str]:
    """Index new vectors, merge what searches left in pieces, and drop deleted vectors if there are many.

    Return the names of the chain's files. The caller holds the folder's lock.
    """
    chain = load_chain(folder, vectors)
    new = vectors.count(end_of(chain))
    has_many_deleted = 4 * (vectors.count() - new) < 3 * sum(one.count for one in chain)
    kept = [] if has_many_deleted else choose_kept(chain, new)
    names = [name_file(vectors, one.since) for one in kept]
    if vectors.count(since := end_of(kept)) > maintenance.UNINDEXED_ROWS:
        names.append(name_file(vectors, since))
        folder.publish(names[-1], plan_segment(vectors, since))
    return names
