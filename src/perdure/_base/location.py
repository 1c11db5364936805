"""Where the store is. Every front end asks first, so this imports next to nothing."""

import os

from perdure._base.errors import InvalidInput


def store_folder(location: str | os.PathLike[str] | None) -> str:
    """Never taken from XDG_*: some MCP clients strip those, and would then open a second store."""
    if location is None:
        location = os.environ.get("PERDURE_STORE") or "~/.perdure"
    path = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(path, str) or not path or "\0" in path:
        raise InvalidInput(f"The store must be the path of a folder, not {path!r:.60}.")
    if "://" in path:
        raise InvalidInput("A store is a folder, and this is a URL. Name a folder.")
    return os.path.realpath(os.path.expanduser(path))
