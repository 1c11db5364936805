"""The paths of manual backups, for both back ends."""

import os
import time
from collections.abc import Callable

from perdure._base.errors import InvalidInput
from perdure._base.paths import is_within


def stamp() -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())


def resolve_target(destination: str, folder: str, suffix: str, is_snapshot: Callable[[str], bool]) -> str:
    """The file to write, outside the store's folder. Nothing but an earlier snapshot is overwritten."""
    if is_within(destination, folder):
        raise InvalidInput(f"{destination} is inside the store. Give a path outside it, or no path.")
    if os.path.isdir(destination):
        return os.path.join(destination, f"perdure-{stamp()}{suffix}")
    if not os.path.isdir(os.path.dirname(destination)):
        raise InvalidInput(f"The folder {os.path.dirname(destination)} does not exist. Create it first.")
    if os.path.lexists(destination) and not (os.path.isfile(destination) and is_snapshot(destination)):
        raise InvalidInput(
            f"{destination} exists and is not a snapshot of this store. Name a new file, or a folder."
        )
    return destination


def may_exist(path: str) -> bool:
    """Whether a backup may still exist. If its folder is missing too, the disk may be unplugged."""
    return os.path.exists(path) or not os.path.isdir(os.path.dirname(path))
