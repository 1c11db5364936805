"""Brings every file in `index/` up to date, and removes those that serve nothing."""

import apsw

from perdure._storage.sqlite import passage_cache
from perdure._storage.sqlite.index_folder import IndexFolder
from perdure._storage.sqlite.segment_chain import update_chain
from perdure._storage.sqlite.vector_sets import list_sets


def update_indexes(connection: apsw.Connection) -> None:
    """The connection is in a read transaction. If another process is writing a file, it is left to that."""
    folder = IndexFolder(connection)
    if not folder.is_writable():
        return
    with folder.lock() as is_locked:
        if is_locked:
            kept = passage_cache.update_file(connection, folder)
            for vectors in list_sets(connection):
                kept += update_chain(folder, vectors)
            folder.prune(kept.__contains__)
