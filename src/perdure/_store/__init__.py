"""`Store`, the library's public interface. Each method checks its arguments and calls a module in `_core`.

Modules are imported where they are needed, so that a short command loads only what it uses.
"""

from perdure._core.lookup import Path
from perdure._store.front_ends import FrontEnds
from perdure._store.indexing import Indexing
from perdure._store.personal import Personal
from perdure._store.transfer import Transfer
from perdure._store.writing import Writing


class Store(Writing, Personal, Indexing, Transfer, FrontEnds):
    """Records that any number of threads and processes may read and write at once.

    A write is on disk when its method returns, and happens whole or not at all.
    """


def open(location: Path | None = None) -> Store:
    """Open the store in a folder, creating it if need be. The default is $PERDURE_STORE, else ~/.perdure."""
    return Store(location)
