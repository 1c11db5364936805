"""The store that a soak starts from: notes whose passages are pairs of real sentences.

The model would need hours for a million passages. So each gets the cached vector of its first sentence, moved
a little towards that of its second. This is the only part of the soak test that uses private interfaces.
"""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import perdure
from benchmarks import data
from perdure._base.filters import Filter
from perdure._storage.protocol import Model

COLLECTION = "base"
SECTIONS = 20
_NOTES_A_WRITE = 500
_SECOND_WEIGHT = 0.5


@functools.cache
def sentences() -> list[str]:
    return data.TEXTS.read_text(encoding="utf-8").splitlines()


def _pair(passage: int) -> tuple[int, int]:
    """No two passages have the same pair."""
    lap, first = divmod(passage, len(sentences()))
    return first, (first * 7919 + lap + 1) % len(sentences())


def _section(passage: int) -> str:
    first, second = (sentences()[n] for n in _pair(passage))
    return f"# {passage % SECTIONS + 1}\n{first}. {second}"


def notes(passages: int) -> Iterator[tuple[range, list[perdure.Record]]]:
    """Yield the notes in batches, each with the numbers of its passages."""
    for start in range(0, passages, SECTIONS * _NOTES_A_WRITE):
        numbers = range(start, min(start + SECTIONS * _NOTES_A_WRITE, passages))
        parts = [numbers[n : n + SECTIONS] for n in range(0, len(numbers), SECTIONS)]
        texts = {str(part[0]): "\n\n".join(map(_section, part)) for part in parts}
        yield numbers, [perdure.Record(id, text, COLLECTION) for id, text in texts.items()]


def build(folder: Path, passages: int) -> None:
    cached = np.load(data.VECTORS)
    with perdure.open(folder) as store:
        model = Model(store.embeddings.model_name, store.embeddings.embedder().fingerprint)
        for numbers, records in notes(passages):
            store.put(records)
            first, second = np.array([_pair(number) for number in numbers]).T
            vectors = cached[first] + _SECOND_WEIGHT * cached[second]
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            with store._storage.write() as writer:
                oldest_first = reversed(writer.backlog(Filter(), 2 * len(numbers)))
                digests = [one.digest for one in oldest_first]
                writer.save_embeddings(model, dict(zip(digests, vectors, strict=True)))
