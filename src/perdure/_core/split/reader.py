"""The `Reader` protocol over both halves."""

from perdure._core.split.passages import PassageReader
from perdure._core.split.records import RecordReader
from perdure._core.split.state_reader import StateReader


class SplitReader(RecordReader, StateReader, PassageReader):
    pass
