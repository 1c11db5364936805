"""What a search may count on: the passages that pass its filter, and where a term occurs. All are arrays."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class FilteredSet(NamedTuple):
    """The passages of a selection, each in a numbered slot. Their records are numbered from 0 as well."""

    passages: "NDArray[np.int64]"
    """The key in each slot, in rising order."""
    slots: "NDArray[np.int32]"
    """The slot of each key, or -1. The last is -1, and stands for every key past it."""
    lengths: "NDArray[np.float32]"
    """How many words each slot holds, as a multiple of the average."""
    records: "NDArray[np.int64]"
    """The number of each slot's record."""
    record_lengths: "NDArray[np.float32]"
    share: float
    """Of all the passages in the store."""


class Occurrences(NamedTuple):
    """The passages that hold a term, and how often. It may name passages that are gone."""

    passages: "NDArray[np.int64]"
    in_context: "NDArray[np.float32]"
    in_text: "NDArray[np.float32]"
