"""Chooses the back end from the contents of a store's folder, and imports only that one."""

from importlib import import_module
from importlib.util import find_spec
from typing import Protocol, cast

from perdure._base.errors import StorageFailed
from perdure._base.location import is_team_folder
from perdure._storage.protocol import Checked, Repaired, Restored, Split, Storage

_POSTGRES = "perdure._ext.postgres"  # An extension, so it is named here and not imported.


class Recovery(Protocol):
    """A damaged store cannot be opened, so these take its folder."""

    def examine(self, folder: str, split: Split, *, deep: bool) -> Checked: ...

    def repair(self, folder: str, split: Split) -> Repaired: ...

    def restore(self, folder: str, snapshot: str, split: Split) -> Restored: ...


def skip_index_builds() -> None:
    """For a process with a deadline: leave the upkeep of a store's index files to the daemon."""
    from perdure._storage.sqlite.storage import SqliteStorage

    SqliteStorage.builds_indexes = False


def open_storage(folder: str) -> Storage:
    if _is_on_a_server(folder):
        return cast(Storage, import_module(f"{_POSTGRES}.storage").PostgresStorage(folder))
    from perdure._storage.sqlite.storage import SqliteStorage

    return SqliteStorage(folder)


def load_team_backend() -> None:
    if find_spec("psycopg") and find_spec("psycopg_pool"):
        import_module(f"{_POSTGRES}.storage")


def recovery_of(folder: str) -> Recovery:
    if _is_on_a_server(folder):
        return cast(Recovery, import_module(f"{_POSTGRES}.recovery"))
    from perdure._storage.sqlite import repair

    return repair


def _is_on_a_server(folder: str) -> bool:
    if not is_team_folder(folder):
        return False
    if not (find_spec("psycopg") and find_spec("psycopg_pool")):
        raise StorageFailed(
            "A store in PostgreSQL needs psycopg and its pool. Install perdure with the extra `postgres`."
        )
    return True
