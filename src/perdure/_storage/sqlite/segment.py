"""One file of a vector index. Sign bits rule out most vectors, and one byte per dimension ranks the rest.

Vectors are centred on a sample's middle, because embeddings cluster around one direction and the bits should
encode their differences. For every distance, a vector x then ranks by the score `q . x + weight * bias(x)`.
Bits say nothing of a vector's length, so vectors of similar length form a band, which is scanned alone.
"""

import math
from collections.abc import Iterable
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perdure._base.records import Distance
from perdure._storage.sqlite import fast_scan
from perdure._storage.sqlite.index_file import IndexFile, IndexWriter, Words
from perdure._storage.sqlite.vector_sets import Batch, Keys, Matrix

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

# Up to this many vectors, their bytes are scanned and the bits are not needed.
_FULL_SCAN_VECTORS = 600
# Importing Faiss takes as long as scanning this many vectors' bytes, so a process first does that much.
_IMPORT_COST = 200_000
_FEWEST_BITS, _MOST_BITS = 256, 1008  # Faiss sums a vector's codes in 16 bits.
# A vector is ruled out only if its estimate misses the top results by this many standard errors.
_BITS_MARGIN = 2.0
_BYTES_MARGIN = 4.0
_MOST_DOUBTFUL = 32  # For each result.
_BAND_RATIO = 1.3
_MOST_BANDS_EACH_WAY = 24
_BLOCK = 256  # Rows whose floats fit the processor's cache.


class Band(NamedTuple):
    """The vectors at a range of positions."""

    start: int
    stop: int
    longest: float
    length: float
    """The typical length."""
    spread: float
    """The standard deviation of the lengths."""
    least_bias: float
    most_bias: float


class Query(NamedTuple):
    """A vector's distance is `offset - slope * score`."""

    unit: Matrix
    length: float
    weight: float
    offset: float
    slope: float


class Shortlist(NamedTuple):
    floors: Floats
    """The least distance that each candidate can have."""
    keys: Keys
    beyond: float
    """No other vector is likely to be nearer than this."""


class Members(NamedTuple):
    """The vectors of a band that a query may return."""

    band: Band
    size: int
    mask: Mask | None
    """By place in the scan. None stands for all."""
    own: tuple[fast_scan.FastScan, Keys] | None = None
    """A scan of these alone, and the position at each of its places."""

    def list_positions(self) -> Keys:
        if self.own:
            return self.own[1] if self.mask is None else self.own[1][self.mask]
        return self.band.start + (np.arange(self.size) if self.mask is None else self.mask.nonzero()[0])

    def without(self, places: Keys) -> "Members":
        mask = np.ones(self.size, np.bool_) if self.mask is None else self.mask.copy()
        mask[places] = False
        return self._replace(size=self.size - len(places), mask=mask)


class Subset:
    """The keys that pass a filter, and what the segments have worked out from them."""

    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        self.uses = 0
        self.is_favoured = False
        """Whether it recurs, and so is worth some memory."""
        self.members: dict[tuple[int, int], Members] = {}  # By file and band.


def write_segment(
    writer: IndexWriter, distance: Distance, sample: Matrix, batches: Iterable[Batch]
) -> dict[str, Any]:
    """Rows are written as they come. A row is a vector's bytes, its step, its bias and a checksum."""
    centre = _find_centre(prepare_rows(distance, sample))
    directions = _make_directions(len(centre))
    columns: tuple[list[Any], ...] = [], [], [], [], []
    for keys, matrix in batches:
        rows, rounded, lengths = _encode(distance, centre, matrix)
        signs = np.packbits(rounded @ directions > 0, axis=1, bitorder="little")
        steps, biases = rows.view(np.float64)[:, -3:-1].T.copy()
        for column, more in zip(columns, (keys, signs, lengths, biases, steps), strict=True):
            column.append(more)
        writer.add_rows(rows)
    keys, signs, lengths, biases, steps = (_drain(column) for column in columns)
    ratios = np.log((lengths + 1e-300) / (np.median(lengths) + 1e-300)) / math.log(_BAND_RATIO)
    numbers = np.rint(ratios.clip(-_MOST_BANDS_EACH_WAY, _MOST_BANDS_EACH_WAY)).astype(np.int8)
    order = numbers.argsort(kind="stable").astype(np.uint32)
    bands: list[Band] = []
    for members in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        start, own, bias = bands[-1].stop if bands else 0, lengths[members], biases[members]
        figures = own.max(), own.mean(), own.std(), bias.min(), bias.max()
        bands.append(Band(start, start + len(members), *map(float, figures)))
        levels = np.rint((bias - bias.min()) / (np.ptp(bias) or 1) * fast_scan.TOP_LEVEL).astype(np.uint8)
        writer.add_array(f"codes {start}", fast_scan.pack(signs, members, levels))
    arrays = {"centre": centre, "directions": directions, "keys": keys[order], "rows": order}
    for name, array in arrays.items():
        writer.add_array(name, array)
    return {"count": len(keys), "bands": bands, "step": float(np.quantile(steps, 0.1))}


class Segment:
    """The vectors that were written after the version `since`, as they were at `version`."""

    _scanned = 0  # How many vectors' bytes this process has scanned for want of Faiss.

    def __init__(self, file: IndexFile, distance: Distance) -> None:
        self.file, self._distance = file, distance
        self.since: int = file.facts["since"]
        self.version: int = file.facts["version"]
        self.count: int = file.facts["count"]
        self.keys: Keys = file.array("keys")  # By position, like the next two.
        self._rows = file.array("rows")
        self._living: Mask | None = None
        self._centre: Floats = file.array("centre")
        self._bands = [Band(*band) for band in file.facts["bands"]]
        self._scans: dict[int, fast_scan.FastScan] = {}
        # By band: how many candidates recent queries needed for each result.
        self._appetites = {band.start: 10.0 for band in self._bands}
        self._doubt: float = 2 * _BYTES_MARGIN / math.sqrt(12) * file.facts["step"]

    def holds(self, keys: Keys, matrix: Matrix) -> bool:
        """Whether these very vectors are in the file."""
        [positions] = np.isin(self.keys, keys, kind="sort" if len(keys) < 10 else None).nonzero()
        if len(positions) != len(keys):
            return False
        ours = self.file.rows(self._rows[positions[self.keys[positions].argsort()]])
        theirs = _encode(self._distance, self._centre, matrix[keys.argsort()])[0]
        # Another processor may round the other way.
        apart = ours[:, :-3].view(np.int8).astype(np.int16) - theirs[:, :-3].view(np.int8)
        steps, their_steps = (rows.view(np.float64)[:, -3] for rows in (ours, theirs))
        return bool(np.abs(apart).max() <= 1 and np.allclose(steps, their_steps, atol=1e-15))

    def remove(self, keys: Keys) -> None:
        if len(positions := self._positions_of(keys)):
            self._living = np.ones(self.count, np.bool_) if self._living is None else self._living
            self._living[positions] = False

    def closest(self, vector: Matrix, count: int, among: Subset | None, worst: float) -> Shortlist:
        """The `count` nearest are likely in the shortlist, unless they are further than `worst`."""
        query = self._prepare_query(vector)
        best = _Best(count, (query.offset - worst) / query.slope, self._doubt * query.length)
        for hope, band in sorted(((_bound_score(band, query), band) for band in self._bands), reverse=True):
            if hope >= best.needed:
                self._scan(band, query, among, best)
        floors = query.offset - query.slope * best.scores
        return Shortlist(floors, self.keys[best.positions], query.offset - query.slope * best.needed)

    def _scan(self, band: Band, query: Query, among: Subset | None, best: "_Best") -> None:
        members = self._find_members(band, among)
        unread: Keys | None = members.list_positions() if members.size <= _FULL_SCAN_VECTORS else None
        if unread is None:
            Segment._scanned += members.size
            is_worth_it = fast_scan.is_loaded() or Segment._scanned > _IMPORT_COST
            if is_worth_it and query.length * band.length > 0:
                if among and among.is_favoured:
                    members = among.members[self.file.salt, band.start] = self._narrow(band, members)
                unread = self._scan_bits(band, query, members, best)
            else:
                unread = members.list_positions()
        if len(unread):
            best.add(unread, self._score(unread, query))

    def _find_members(self, band: Band, among: Subset | None) -> Members:
        if among and (self.file.salt, band.start) not in among.members:
            mask = np.zeros(self.count, np.bool_)
            mask[self._positions_of(among.keys)] = True
            for one in self._bands:
                among.members[self.file.salt, one.start] = _mask_band(one, mask, self._living)
        if among:
            return among.members[self.file.salt, band.start]
        return _mask_band(band, self._living)

    def _narrow(self, band: Band, members: Members) -> Members:
        """Copy out the codes of a few members, so that a scan need not pass over the others."""
        if members.own or 4 * members.size > band.stop - band.start:
            return members
        positions = members.list_positions()
        own = self._scan_of(band).select(positions - band.start)
        return Members(band, members.size, None, (own, positions))

    def _scan_bits(self, band: Band, query: Query, members: Members, best: "_Best") -> Keys:
        """Score the vectors with the best estimates, then any others that could beat them.

        If the bits rule out too few, return the positions that are still to be scored.
        """
        dimension, bits = self._directions.shape
        reach, span = query.length * band.length, query.weight * (band.most_bias - band.least_bias)
        scale = reach + abs(span)  # It keeps Faiss's single precision in range.
        gain = math.sqrt(math.pi / 2 * max(dimension, bits)) / bits  # It makes the estimate unbiased.
        for_signs = query.unit.dot(self._directions) * (gain * reach / scale)
        for_level, base = span / scale / fast_scan.TOP_LEVEL, query.weight * band.least_bias
        variance = (math.pi / 2 - min(1, bits / dimension)) / bits
        margin = _BITS_MARGIN * math.hypot(
            reach * math.sqrt(variance), query.length * band.spread / 2, span / 200
        )

        scan = members.own[0] if members.own else self._scan_of(band)
        appetite, read = self._appetites[band.start], 0
        asked = min(int(100 + appetite * best.count), max(members.size // 4, 10 * best.count))
        while 2 * asked < members.size:
            values, places = scan.search(for_signs, for_level, asked, members.mask)
            positions = members.own[1][places] if members.own else places + band.start
            estimates = values.astype(np.float64) * scale + base
            first = min(20 + 3 * best.count, int(np.count_nonzero(estimates >= best.needed - 2 * margin)))
            if not first:
                return positions[:0]
            best.add(positions[:first], scores := self._score(positions[:first], query))
            # All of a tight cluster share one error, which the first scores reveal.
            slack = margin + max(0.0, float((scores - estimates[:first]).sum()) / first)
            end = max(first, int(np.count_nonzero(estimates >= best.needed - slack)))
            if len(more := positions[first:end]):
                best.add(more, self._score(more, query))
            read += end
            if estimates[-1] + slack < best.needed:
                self._appetites[band.start] += (2 * read / best.count - appetite) / 8
                return positions[:0]
            members, asked = members.without(places[:end]), 4 * asked
        return members.list_positions()

    def _score(self, positions: Keys, query: Query) -> Floats:
        """An upper bound on each vector's score, from its bytes. The rounding error is step / sqrt(12)."""
        if len(positions) > _BLOCK:
            parts = (positions[start : start + _BLOCK] for start in range(0, len(positions), _BLOCK))
            return np.concatenate([self._score(part, query) for part in parts])
        rows = self.file.rows(self._rows[positions])
        products = rows.view(np.int8)[:, : len(query.unit)].astype(np.float32).dot(query.unit)
        products += _BYTES_MARGIN / math.sqrt(12)
        numbers = rows.view(np.float64)
        return np.asarray(products * numbers[:, -3] * query.length + query.weight * numbers[:, -2])

    def _prepare_query(self, query: Matrix) -> Query:
        vector = query.astype(np.float64)
        if self._distance == "cosine":
            vector /= math.sqrt(vector @ vector) or 1
        if self._distance == "l2":
            vector -= self._centre
            weight, offset, slope = 1.0, float(vector @ vector), 2.0
        else:
            along = float(vector @ self._centre)
            weight, offset, slope = along / (float(self._centre @ self._centre) or 1), 1 - along, 1.0
            vector -= weight * self._centre
        length = math.sqrt(vector @ vector)
        return Query((vector / (length or 1)).astype(np.float32), length, weight, offset, slope)

    def _scan_of(self, band: Band) -> fast_scan.FastScan:
        if band.start not in self._scans:
            self._scans[band.start] = fast_scan.FastScan(
                band.stop - band.start,
                self._directions.shape[1],
                lambda codes: self.file.array(f"codes {band.start}", codes),
            )
        return self._scans[band.start]

    @cached_property
    def _directions(self) -> Matrix:
        return self.file.array("directions")

    @cached_property
    def _positions(self) -> tuple[int, NDArray[np.int32]]:
        """A base, and each key's position by its distance from the base. Both ends hold -1."""
        base = int(self.keys.min()) - 1
        positions = np.full(int(self.keys.max()) - base + 2, -1, np.int32)
        positions[self.keys - base] = np.arange(self.count, dtype=np.int32)
        return base, positions

    def _positions_of(self, keys: Keys) -> NDArray[np.int32]:
        base, positions = self._positions
        found = positions.take(keys - base, mode="clip")
        return found[found >= 0]


class _Best:
    """The highest scores so far, and the score that another vector needs to join them.

    Scores are upper bounds, so those within `doubt` of the highest `count` are kept too.
    """

    def __init__(self, count: int, needed: float, doubt: float) -> None:
        self.count, self.needed, self._doubt = count, needed - doubt, doubt
        self.positions: Keys = np.empty(0, np.int64)
        self.scores: Floats = np.empty(0)

    def add(self, positions: Keys, scores: Floats) -> None:
        if len(self.scores):
            positions = np.concatenate([self.positions, positions])
            scores = np.concatenate([self.scores, scores])
        order = scores.argsort()[: -_MOST_DOUBTFUL * self.count - 1 : -1]
        ranked = scores[order]
        if len(ranked) >= self.count:
            self.needed = max(self.needed, float(ranked[self.count - 1]) - self._doubt)
        if len(ranked) < len(scores):
            self.needed = max(self.needed, float(ranked[-1]))
        kept = np.count_nonzero(ranked >= self.needed)
        self.positions, self.scores = positions[order[:kept]], ranked[:kept]


def prepare_rows(distance: Distance, matrix: Matrix) -> Floats:
    rows = matrix.astype(np.float64)
    if distance == "cosine":
        rows *= (1 / np.sqrt(np.vecdot(rows, rows) + 1e-300))[:, None]
    return rows


def _mask_band(band: Band, *masks: Mask | None) -> Members:
    parts = [mask[band.start : band.stop] for mask in masks if mask is not None]
    if not parts:
        return Members(band, band.stop - band.start, None)
    mask = reduce(np.logical_and, parts)
    return Members(band, int(np.count_nonzero(mask)), mask)


def _bound_score(band: Band, query: Query) -> float:
    return query.length * band.longest + max(query.weight * band.least_bias, query.weight * band.most_bias)


def _find_centre(rows: Floats) -> Floats:
    """Some steps from the mean towards the geometric median, which a few long vectors cannot pull away."""
    centre: Floats = rows.mean(axis=0)
    for _ in range(3):
        apart = np.linalg.norm(rows - centre, axis=1)
        centre = np.average(rows, axis=0, weights=1 / (apart + apart.mean() / 100 + 1e-100))
    return centre


def _encode(distance: Distance, centre: Floats, matrix: Matrix) -> tuple[Words, Matrix, Floats]:
    """The vectors' rows, their bytes as floats, and their lengths."""
    rows = np.zeros((len(matrix), -(-len(centre) // 8) + 3), np.uint64)
    rounded, squares = np.empty(matrix.shape, np.float32), np.empty(len(matrix))
    steps, biases = rows.view(np.float64)[:, -3:-1].T
    for start in range(0, len(matrix), _BLOCK // 2):
        part = slice(start, start + _BLOCK // 2)
        block = prepare_rows(distance, matrix[part])
        block -= centre
        squares[part] = np.vecdot(block, block)
        biases[part] = -squares[part] / 2 if distance == "l2" else np.vecdot(block, centre)
        steps[part] = np.maximum(block.max(axis=1), -block.min(axis=1)) / 127
        block *= (1 / np.maximum(steps[part], 1e-300))[:, None]
        rounded[part] = block
    rows.view(np.int8)[:, : len(centre)] = np.rint(rounded, out=rounded)
    return rows, rounded, np.sqrt(squares)


def _drain(parts: list[NDArray[Any]]) -> NDArray[Any]:
    whole = np.concatenate(parts)
    parts.clear()
    return whole


def _make_directions(dimension: int) -> Matrix:
    """The projection whose signs are a vector's bits: a random rotation, so it suits vectors of any shape."""
    bits = min(max(_FEWEST_BITS, -(-dimension // 8) * 8), _MOST_BITS)
    noise = np.random.default_rng(0).normal(size=(max(bits, dimension), min(bits, dimension)))
    rotation = np.linalg.qr(noise)[0].astype(np.float32)
    return np.ascontiguousarray(rotation if dimension > bits else rotation.T)
