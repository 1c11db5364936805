"""Paths as a store knows them."""

import os

from perdure._base.errors import InvalidInput
from perdure._base.validation import abridged, checked_name


def real_path(path: str | os.PathLike[str]) -> str:
    """The one name that a file goes by in a store: absolute, with ~ and symbolic links resolved."""
    if not isinstance(path, str | os.PathLike):
        raise InvalidInput(f"Expected a path, not {abridged(path)}.")
    try:
        return os.path.realpath(os.path.expanduser(checked_name(os.fspath(path), "A path")))
    except FileNotFoundError:
        raise InvalidInput("The working folder no longer exists. Change to another one.") from None


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
