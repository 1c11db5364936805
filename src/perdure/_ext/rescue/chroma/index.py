"""The vectors in one collection's HNSW folder. The graph that links them is not needed."""

import io
import os
import struct
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perdure._base import limits
from perdure._ext.rescue.chroma import noise
from perdure._ext.rescue.chroma.labels import read_labels

_HEADER = struct.Struct("<i6QiI3QdQ")
_BLOCK_BYTES = 8 << 20
_DELETED = 1 << 16
_MOST_ELEMENTS = 1 << 28
_UNIT_TOLERANCE = 2e-5


class _Layout(NamedTuple):
    """An element is a word that counts its links, the links, the vector and the label."""

    links: int
    dimension: int

    @property
    def dtype(self) -> np.dtype[Any]:
        fields = [("links", "<u4", (1 + self.links,)), ("vector", "<f4", (self.dimension,)), ("label", "<u8")]
        return np.dtype(fields)


class Index:
    def __init__(self, folder: Path, dimension: int | None, cosine: bool | None, saved: int | None) -> None:
        """Under cosine the index holds unit vectors and their lengths. If `cosine` is None, that tells."""
        self.damage: list[str] = []
        self.labels = read_labels(_bytes(folder / "index_metadata.pickle"))
        self.saved = self.labels.saved or saved or 0
        """The number of the last write that it holds."""
        self.dimension = 0
        self.slots: dict[int, int] = {}
        """Where each label's element stands, unless it is damaged or marked as deleted."""
        self.living: list[int] = []
        """The labels of all elements that are not marked as deleted, in order. Empty if any is unreadable."""
        self.cosine = bool(cosine)
        self._lengths = np.ones(0, np.float32)
        data = folder / "data_level0.bin"
        self._file: BinaryIO = data.open("rb", buffering=0) if data.is_file() else io.BytesIO()
        self._size = self._file.seek(0, io.SEEK_END)
        layout, count = _read_header(_bytes(folder / "header.bin"), dimension)
        if not (count or self.saved or self.labels.by_id):
            return  # Never saved, so whatever its files hold is uninitialised memory.
        if not folder.is_dir():
            self.damage.append("folder is missing")
            return
        if not self.labels.whole:
            self.damage.append("index_metadata.pickle is missing or damaged")
        if layout is None:
            self.damage.append("header.bin is missing or damaged")
            layout = self._find_layout(dimension)
        if layout is None:
            return
        self._dtype, self.dimension, self._vector_at = layout.dtype, layout.dimension, 4 + 4 * layout.links
        wanted = None if count is None else max(count, len(self.labels.by_id))
        self._read_elements(wanted, cosine)
        if self.cosine:
            self._read_lengths(_bytes(folder / "length.bin"))
        if count and not _links_are_sound(_bytes(folder / "link_lists.bin"), count, layout.links // 2):
            self.damage.append("link_lists.bin is missing or damaged")

    def vector(self, label: int) -> tuple[noise.Floats, bool]:
        """The label's vector, and whether its length is known too."""
        slot = self.slots[label]
        data = os.pread(
            self._file.fileno(), 4 * self.dimension, slot * self._dtype.itemsize + self._vector_at
        )
        vector = np.frombuffer(data, np.float32)
        if not self.cosine:
            return vector, True
        length = self._lengths[slot]
        return (vector * length, True) if length else (vector, not vector.any())

    def close(self) -> None:
        self._file.close()

    def _blocks(self, count: int) -> Iterator[NDArray[Any]]:
        step = max(1, _BLOCK_BYTES // self._dtype.itemsize)
        self._file.seek(0)
        for start in range(0, count, step):
            yield np.frombuffer(self._file.read(min(step, count - start) * self._dtype.itemsize), self._dtype)

    def _read_elements(self, wanted: int | None, cosine: bool | None) -> None:
        count = min(self._size // self._dtype.itemsize, _MOST_ELEMENTS if wanted is None else wanted)
        self._lengths = np.zeros(count, np.float32)
        looks = [_looks(block) for block in self._blocks(count)] or [(np.zeros(0, bool),) * 5]
        labels, deleted, unlinked, unit, blank = map(np.concatenate, zip(*looks, strict=True))
        self.cosine = bool(count and unit.mean() > 0.5) if cosine is None else cosine
        if self.cosine:
            bad = ~unit & (~blank | unlinked)
        else:
            bad = noise.damaged(block["vector"] for block in self._blocks(count)) | (unlinked & (count > 1))
        named = (labels > 0) & (labels < _MOST_ELEMENTS)
        copies = Counter(labels.tolist())
        for slot in np.flatnonzero(named & ~bad & ~deleted).tolist():
            if copies[label := int(labels[slot])] == 1:
                self.slots[label] = slot
        if count == wanted == len(copies) and named.all():
            self.living = sorted(labels[~deleted].tolist())
        if wanted is not None and len(self.slots) + deleted.sum() < wanted:
            self.damage.append("data_level0.bin is missing, cut short or damaged")

    def _read_lengths(self, data: bytes) -> None:
        """Keep the lengths that look right and stand next to none that does not. The rest stay 0."""
        lengths = np.frombuffer(data, "<f4", min(len(data) // 4, len(self._lengths)))
        with np.errstate(all="ignore"):
            noisy = ~((lengths >= 0) & (lengths < 1e12)) | ((lengths > 1e-25) & (lengths < 1e-12))
            near = np.convolve(np.append(noisy, False), np.ones(25))[12 : 12 + len(lengths)] > 0
            self._lengths[: len(lengths)] = np.where(near | (lengths < 1e-12), 0, lengths)
        if noisy.any() or len(lengths) < len(self._lengths):
            self.damage.append("length.bin is missing, cut short or damaged")

    def _find_layout(self, dimension: int | None) -> _Layout | None:
        """Try each number of links until the labels are where they should be."""
        if not dimension or not self._size:
            return None
        self._file.seek(0)
        sample = self._file.read(_BLOCK_BYTES)
        known = set(self.labels.by_id.values()) or range(1, self._size // (4 * dimension) + 2)

        def found(layout: _Layout) -> float:
            elements = np.frombuffer(sample, layout.dtype, min(500, len(sample) // layout.dtype.itemsize))
            counted = elements["links"][:, 0] & 0xFFFF
            labels = elements["label"][(counted > 0) & (counted <= layout.links)]
            return sum(label in known for label in set(labels.tolist())) / max(1, len(elements))

        scores = {layout: found(layout) for layout in (_Layout(2 * m, dimension) for m in range(2, 257))}
        # A multiple of the right size does as well as it, and a fraction of it half as well at best.
        enough = max(0.3, 0.75 * max(scores.values()))
        return next((layout for layout, score in scores.items() if score >= enough), None)


def _looks(block: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Each element's label, and whether it is deleted, damaged where its vector starts, unit, or blank."""
    word, last_link, vectors = block["links"][:, 0], block["links"][:, -1], block["vector"]
    with np.errstate(all="ignore"):
        squares = np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)
        unlinked = (last_link >= _MOST_ELEMENTS) | ((word == 0) & (vectors[:, 0] == 0))
        unit = np.abs(squares - 1) < _UNIT_TOLERANCE
    return block["label"].copy(), (word & 0xFFFF0000) == _DELETED, unlinked, unit, squares == 0


def _read_header(data: bytes, dimension: int | None) -> tuple[_Layout | None, int | None]:
    if len(data) != _HEADER.size:
        return None, None
    version, _, capacity, count, size, label_at, vector_at, _, _, _, links, *_ = _HEADER.unpack(data)
    layout = _Layout(links, (label_at - vector_at) // 4)
    sound = (
        (version, vector_at, size) == (1, 4 + 4 * links, 12 + 4 * (links + layout.dimension))
        and 0 < layout.dimension <= limits.DIMENSIONS
        and dimension in (None, layout.dimension)
        and 1 < links < 0xFFFF
        and count <= capacity < _MOST_ELEMENTS
    )
    return (layout, count) if sound else (None, None)


def _links_are_sound(data: bytes, count: int, links: int) -> bool:
    """Each element has a size, then that many bytes of upper levels. A bad size is what crashes Chroma."""
    at = 0
    for _ in range(count):
        size = int.from_bytes(data[at : at + 4], "little")
        at += 4 + size
        if size % (4 + 4 * links) or at > len(data):
            return False
    return True


def _bytes(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
