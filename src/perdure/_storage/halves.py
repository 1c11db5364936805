"""A team's store has two halves: the server's, and a private one on this machine.

These functions choose a half. A folder store has only one, and each of them returns it.
`_core.split` puts the two together.
"""

from typing import Literal, cast

from perdure._base.records import Hit
from perdure._storage.protocol import Reader, Storage, Unreachable

Half = Literal["private", "team", "both"]


def select(storage: Storage, half: Half, *, also: tuple[str, ...] = ()) -> Storage:
    """The private half never asks the server, but for the team's ids in `also`."""
    select_half = getattr(storage, "select_half", None)
    return cast(Storage, select_half(half, also)) if select_half else storage


def private(storage: Storage) -> Storage:
    return select(storage, "private")


def team(storage: Storage) -> Storage:
    """Unlike a read of both halves, a read of this one fails while the server is away."""
    return select(storage, "team")


def choose(storage: Storage, is_private: bool) -> Storage:
    return private(storage) if is_private else team(storage)


def list_all(storage: Storage) -> list[Storage]:
    return [private(storage), team(storage)] if storage.machine else [storage]


def is_private_passage(key: int) -> bool:
    return key < 0


def describe_missing(source: Storage | Reader) -> list[str]:
    """A notice if the team's half was left out, because the server is away."""
    return list(getattr(source, "missing", ()))


def require_whole(reader: Reader) -> None:
    """Raise if the server is away, for an answer that would be wrong without the team's half."""
    if failure := getattr(reader, "failure", None):
        raise Unreachable(failure)


def keep_current(reader: Reader, hits: list[Hit], *, superseded: bool) -> list[Hit]:
    """Leave out the hits that a record in the other half hides or supersedes."""
    keep = getattr(reader, "keep_current", None)
    return cast(list[Hit], keep(hits, superseded=superseded)) if keep else hits


def limit_words(reader: Reader, query: str) -> None:
    """Let only the query's words reach the server. Use it before adding terms from private records."""
    if limit := getattr(reader, "limit_words", None):
        limit(query)
