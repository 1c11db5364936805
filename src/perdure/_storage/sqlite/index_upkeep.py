"""Brings every file in `index/` up to date, and removes those that serve nothing."""

from perdure._storage.sqlite import passage_cache
from perdure._storage.sqlite.database import SqliteDatabase
from perdure._storage.sqlite.files import lock_file
from perdure._storage.sqlite.index_folder import IndexFolder
from perdure._storage.sqlite.segment_chain import update_chain
from perdure._storage.sqlite.vector_sets import list_sets


def update_indexes(database: SqliteDatabase) -> None:
    """If another process is writing a file, it is left to that."""
    with lock_file(database.files.run, "index") as lock:
        if not lock.acquire():
            return
        with database.view() as (connection, _):  # Begun under the lock, so that no file is newer than it.
            folder = IndexFolder(connection)
            if folder.is_writable():
                folder.prune_unusable()
                kept = passage_cache.update_file(connection, folder)
                for vectors in list_sets(connection):
                    kept += update_chain(folder, vectors)
                folder.prune(kept.__contains__)
