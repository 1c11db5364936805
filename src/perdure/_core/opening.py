"""Opens a store: a folder, or a team's server together with this machine's private half."""

from perdure._base.location import is_team_folder
from perdure._core import state
from perdure._storage import halves
from perdure._storage.backends import open_storage
from perdure._storage.backends import skip_index_builds as skip_index_builds  # Front ends import no storage.
from perdure._storage.protocol import Storage


def open_store(folder: str) -> Storage:
    if is_team_folder(folder):
        from perdure._core.joining import open_team_store

        storage = open_team_store(folder)
    else:
        storage = open_storage(folder)
    with halves.private(storage).read() as reader:
        is_upgrade_due = state.is_upgrade_due(reader)
    if is_upgrade_due:
        from perdure._core.upgrade import upgrade

        upgrade(halves.private(storage))
    return storage


def hurry(seconds: float) -> None:
    """For a process with a deadline: reach a team's server only when needed, and wait this long at most."""
    from perdure._core.split.server import Server

    Server.patience = seconds
