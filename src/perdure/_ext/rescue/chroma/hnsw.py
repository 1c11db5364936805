"""Read the vectors and labels of a collection's HNSW index. The links between vectors are not needed."""

import io
import os
import re
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perdure._base import limits

Floats = NDArray[np.float32]

# Two in five random 32-bit floats are this much larger than a number near 1, or are no number at all.
_OUTLIER_FACTOR = 1e6
_MIN_ZERO_RUN = 16
_DENSE_SHARE = 0.8


def find_damaged_vectors(blocks: Iterable[Floats]) -> NDArray[np.bool_]:
    """Flag each row that holds random bytes, or a run of zeros that most other rows do not have.

    Chroma stores no checksums, so damage can only be detected from the values.
    """
    results = [_inspect_vectors(block) for block in blocks]
    if not results:
        return np.zeros(0, bool)
    peaks, zero_runs = map(np.concatenate, zip(*results, strict=True))
    plausible = peaks[peaks < _OUTLIER_FACTOR**3]
    usual = max(1.0, float(np.median(plausible))) if len(plausible) else np.inf
    result: NDArray[np.bool_] = ~(peaks < usual * _OUTLIER_FACTOR) | (
        zero_runs & (zero_runs.mean() < 1 - _DENSE_SHARE)
    )
    return result


def _inspect_vectors(block: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    with np.errstate(all="ignore"):
        zero = block == 0
        zeros = zero.sum(axis=1)
        span = block.shape[1] - zero.argmax(axis=1) - zero[:, ::-1].argmax(axis=1)
        # One unbroken run of zeros amid other numbers. A sparse, one-hot or blank vector has no such run.
        zero_runs = (zeros >= _MIN_ZERO_RUN) & (span == zeros) & (block.shape[1] - zeros >= 4)
        return np.abs(block).max(axis=1), zero_runs


# The opcodes that Python and Chroma's Rust use for dicts of strings and integers, with their argument's size.
_TEXTS = {0x8C: 1, ord("X"): 4}
_NUMBERS = {ord("K"): 1, ord("M"): 2, ord("J"): 4}
_MEMO_GETS = {ord("h"): 1, ord("j"): 4}
_MEMO_PUTS = {0x94: 0, ord("q"): 1, ord("r"): 4}
_IGNORED = {0x80: 1, 0x95: 8, 0x93: 0, 0x81: 0, ord(")"): 0, ord("b"): 0}
_LONG, _NONE = 0x8A, ord("N")
_MARK, _DICT, _SET_ITEMS, _SET_ITEM, _STOP = b"(}us."
_WIDTHS = _TEXTS | _NUMBERS | _MEMO_GETS | _MEMO_PUTS | _IGNORED | {_LONG: 1}
_BROKEN = -1
_ID_BYTES = 1 << 16
_NEXT_TEXT = re.compile(rb"\x8c[^\0][^\0-\x1f]|X..\0\0", re.S)

_Scalar = str | int | None
_Pairs = set[tuple[str, int]]


@dataclass
class Labels:
    """The map from ids to labels in index_metadata.pickle. The file is parsed as data, never executed."""

    by_id: dict[str, int] = field(default_factory=dict)
    intact: bool = False
    saved: int | None = None
    """The last write that the index holds. Only 0.4 keeps it here."""


def read_labels(data: bytes) -> Labels:
    """Return the pairs that do not conflict. The file lists each twice, so one list can repair the other."""
    labels = Labels()
    forward: _Pairs = set()
    backward: _Pairs = set()
    section, broken, closer = "", False, _BROKEN
    for opener, run, closer in _scan_runs(data):
        broken |= closer == _BROKEN
        if closer == _DICT:
            section = str(run[-1]) if run else ""
            saved = dict(zip(run[::2], run[1::2], strict=False)).get("max_seq_id")
            labels.saved = saved if isinstance(saved, int) else labels.saved
            continue
        if opener == closer == _BROKEN:
            continue  # It is unknown whether this run starts with a key or with a value.
        start = len(run) % 2 if opener == _BROKEN else 0
        pairs = list(zip(run[start::2], run[start + 1 :: 2], strict=False))
        # A pair next to the damage may be damaged too.
        for key, value in pairs[opener == _BROKEN : len(pairs) - (closer == _BROKEN)]:
            if isinstance(key, int) and isinstance(value, str):
                backward.add((value, key))
            elif (
                isinstance(key, str) and isinstance(value, int) and section == "id_to_label" and not backward
            ):
                forward.add((key, value))
    labels.intact = closer == _STOP and not broken and forward <= backward and section != ""
    # In an intact file, a pair that is only in the second list is left over from a deleted id.
    labels.by_id = _drop_conflicts(forward if labels.intact else _repair_pairs(forward, backward))
    return labels


def _repair_pairs(forward: _Pairs, backward: _Pairs) -> _Pairs:
    agreed = forward & backward
    ids, numbers = {id for id, _ in agreed}, {label for _, label in agreed}
    unmatched = {(id, label) for id, label in forward ^ backward if id not in ids and label not in numbers}
    return agreed | unmatched


def _drop_conflicts(pairs: _Pairs) -> dict[str, int]:
    by_id = dict(pairs)
    if len(set(by_id.values())) == len(pairs):
        return by_id
    claims = Counter(part for pair in pairs for part in pair)
    return {id: label for id, label in pairs if claims[id] == claims[label] == 1}


def _scan_runs(data: bytes) -> Iterator[tuple[int, list[_Scalar], int]]:
    """Yield each run of strings and numbers, with the opcode (or _BROKEN) before and after it."""
    run: list[_Scalar] = []
    memo: list[_Scalar] = []
    last: _Scalar = None
    opener, at, intact = _MARK, 0, True
    while at < len(data):
        code, start = data[at], at + 1
        at = start + _WIDTHS.get(code, 0)
        number = int.from_bytes(data[start:at], "little")
        if code in _TEXTS or code == _LONG:
            body, at = data[at : at + min(number, _ID_BYTES)], at + number
            last = _decode_text(body) if code in _TEXTS else int.from_bytes(body, "little")
            if last is None or number > (_ID_BYTES if code in _TEXTS else 8) or at > len(data):
                code = _BROKEN
            else:
                run.append(last)
                continue
        elif code in _NUMBERS or code in _MEMO_GETS or code == _NONE:
            # After damage, the number of lost memo entries is unknown.
            recalled = memo[number] if code in _MEMO_GETS and intact and number < len(memo) else None
            run.append(number if code in _NUMBERS else recalled)
            continue
        elif code in _MEMO_PUTS or code in _IGNORED:
            memo += [last] if code in _MEMO_PUTS else []
            last = last if code == 0x95 else None
            continue
        if code not in (_MARK, _DICT, _SET_ITEMS, _SET_ITEM) and (code != _STOP or at < len(data)):
            code, intact = _BROKEN, False
            at = found.start() if (found := _NEXT_TEXT.search(data, start)) else len(data)
        yield opener, run, code
        opener, run, last = code, [], None
    if opener != _STOP:
        yield opener, run, _BROKEN


def _decode_text(body: bytes) -> str | None:
    try:
        return None if b"\0" in body else body.decode()
    except UnicodeDecodeError:
        return None


_HEADER = struct.Struct("<i6QiI3QdQ")
_BLOCK_BYTES = 8 << 20
_DELETED = 1 << 16
_MAX_ELEMENTS = 1 << 28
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
        """A cosine index stores unit vectors and their lengths. If `cosine` is None, it is inferred."""
        self.damage: list[str] = []
        self.labels = read_labels(_read_optional(folder / "index_metadata.pickle"))
        self.saved = self.labels.saved or saved or 0
        """The sequence number of the last write in the index."""
        self.dimension = 0
        self.slots: dict[int, int] = {}
        """The position of each label's element, unless it is damaged or marked as deleted."""
        self.live_labels: list[int] = []
        """The labels of all elements that are not marked as deleted, in order. Empty if any is unreadable."""
        self.cosine = bool(cosine)
        self._lengths = np.ones(0, np.float32)
        data = folder / "data_level0.bin"
        self._file: BinaryIO = data.open("rb", buffering=0) if data.is_file() else io.BytesIO()
        self._size = self._file.seek(0, io.SEEK_END)
        layout, count = _read_header(_read_optional(folder / "header.bin"), dimension)
        if not (count or self.saved or self.labels.by_id):
            return  # Never saved, so whatever its files hold is uninitialised memory.
        if not folder.is_dir():
            self.damage.append("folder is missing")
            return
        if not self.labels.intact:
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
            self._read_lengths(_read_optional(folder / "length.bin"))
        if count and not _has_valid_links(
            _read_optional(folder / "link_lists.bin"), count, layout.links // 2
        ):
            self.damage.append("link_lists.bin is missing or damaged")

    def vector(self, label: int) -> tuple[Floats, bool]:
        """Return the label's vector, and whether its length is known too."""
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

    def _read_blocks(self, count: int) -> Iterator[NDArray[Any]]:
        step = max(1, _BLOCK_BYTES // self._dtype.itemsize)
        self._file.seek(0)
        for start in range(0, count, step):
            yield np.frombuffer(self._file.read(min(step, count - start) * self._dtype.itemsize), self._dtype)

    def _read_elements(self, wanted: int | None, cosine: bool | None) -> None:
        count = min(self._size // self._dtype.itemsize, _MAX_ELEMENTS if wanted is None else wanted)
        self._lengths = np.zeros(count, np.float32)
        results = [_inspect_elements(block) for block in self._read_blocks(count)] or [
            (np.zeros(0, bool),) * 5
        ]
        labels, deleted, unlinked, unit, blank = map(np.concatenate, zip(*results, strict=True))
        self.cosine = bool(count and unit.mean() > 0.5) if cosine is None else cosine
        if self.cosine:
            bad = ~unit & (~blank | unlinked)
        else:
            bad = find_damaged_vectors(block["vector"] for block in self._read_blocks(count)) | (
                unlinked & (count > 1)
            )
        named = (labels > 0) & (labels < _MAX_ELEMENTS)
        copies = Counter(labels.tolist())
        for slot in np.flatnonzero(named & ~bad & ~deleted).tolist():
            if copies[label := int(labels[slot])] == 1:
                self.slots[label] = slot
        if count == wanted == len(copies) and named.all():
            self.live_labels = sorted(labels[~deleted].tolist())
        if wanted is not None and len(self.slots) + deleted.sum() < wanted:
            self.damage.append("data_level0.bin is missing, truncated or damaged")

    def _read_lengths(self, data: bytes) -> None:
        """Keep the plausible lengths that are not near an implausible one. The others stay 0."""
        lengths = np.frombuffer(data, "<f4", min(len(data) // 4, len(self._lengths)))
        with np.errstate(all="ignore"):
            noisy = ~((lengths >= 0) & (lengths < 1e12)) | ((lengths > 1e-25) & (lengths < 1e-12))
            near = np.convolve(np.append(noisy, False), np.ones(25))[12 : 12 + len(lengths)] > 0
            self._lengths[: len(lengths)] = np.where(near | (lengths < 1e-12), 0, lengths)
        if noisy.any() or len(lengths) < len(self._lengths):
            self.damage.append("length.bin is missing, truncated or damaged")

    def _find_layout(self, dimension: int | None) -> _Layout | None:
        """Try each number of links until the labels are where they should be."""
        if not dimension or not self._size:
            return None
        self._file.seek(0)
        sample = self._file.read(_BLOCK_BYTES)
        known = set(self.labels.by_id.values()) or range(1, self._size // (4 * dimension) + 2)

        def score_layout(layout: _Layout) -> float:
            elements = np.frombuffer(sample, layout.dtype, min(500, len(sample) // layout.dtype.itemsize))
            counted = elements["links"][:, 0] & 0xFFFF
            labels = elements["label"][(counted > 0) & (counted <= layout.links)]
            return sum(label in known for label in set(labels.tolist())) / max(1, len(elements))

        scores = {
            layout: score_layout(layout) for layout in (_Layout(2 * m, dimension) for m in range(2, 257))
        }
        # A multiple of the right size scores the same, and a fraction of it scores half at most.
        enough = max(0.3, 0.75 * max(scores.values()))
        return next((layout for layout, score in scores.items() if score >= enough), None)


def _inspect_elements(block: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Return each element's label and four flags: deleted, damaged at its start, unit length, all zeros."""
    word, last_link, vectors = block["links"][:, 0], block["links"][:, -1], block["vector"]
    with np.errstate(all="ignore"):
        squares = np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)
        unlinked = (last_link >= _MAX_ELEMENTS) | ((word == 0) & (vectors[:, 0] == 0))
        unit = np.abs(squares - 1) < _UNIT_TOLERANCE
    return block["label"].copy(), (word & 0xFFFF0000) == _DELETED, unlinked, unit, squares == 0


def _read_header(data: bytes, dimension: int | None) -> tuple[_Layout | None, int | None]:
    if len(data) != _HEADER.size:
        return None, None
    version, _, capacity, count, size, label_at, vector_at, _, _, _, links, *_ = _HEADER.unpack(data)
    layout = _Layout(links, (label_at - vector_at) // 4)
    is_valid = (
        (version, vector_at, size) == (1, 4 + 4 * links, 12 + 4 * (links + layout.dimension))
        and 0 < layout.dimension <= limits.DIMENSIONS
        and dimension in (None, layout.dimension)
        and 1 < links < 0xFFFF
        and count <= capacity < _MAX_ELEMENTS
    )
    return (layout, count) if is_valid else (None, None)


def _has_valid_links(data: bytes, count: int, links: int) -> bool:
    """Each element has a size, then that many bytes of upper levels. A bad size is what crashes Chroma."""
    at = 0
    for _ in range(count):
        size = int.from_bytes(data[at : at + 4], "little")
        at += 4 + size
        if size % (4 + 4 * links) or at > len(data):
            return False
    return True


def _read_optional(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
