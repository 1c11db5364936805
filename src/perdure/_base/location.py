"""Where the store is. Every front end asks first, so this imports next to nothing."""

import os

from perdure._base.errors import InvalidInput

DEFAULT_STORE = "~/.perdure"
TEAMS = ".perdure-teams"  # In the home folder, beside ~/.perdure, which may be a store itself.
URL_FILE = "server.url"


class TeamFolder(str):
    """The folder of a team's store that was named by its URL."""

    url: str | None = None
    """That URL, if its password is one that the server has not accepted from this machine yet."""


def store_folder(location: str | os.PathLike[str] | None) -> str:
    """Never taken from XDG_*: some MCP clients strip those, and would then open a second store."""
    if isinstance(location, TeamFolder):
        return location
    if location is None:
        location = os.environ.get("PERDURE_STORE") or DEFAULT_STORE
    path = os.fspath(location) if isinstance(location, os.PathLike) else location
    if isinstance(path, str) and path.startswith(("postgresql://", "postgres://")):
        from perdure._base.team_folder import folder_for

        return folder_for(path)
    # What is meant for a server may hold a password, so it is neither shown nor made into a folder's name.
    if isinstance(path, str) and (
        "://" in path or "password=" in path or path.lstrip().lower().startswith(("postgresql:", "postgres:"))
    ):
        raise InvalidInput("A store is a folder, or a string that starts with postgresql://. Name one.")
    if not isinstance(path, str) or not path or "\0" in path:
        raise InvalidInput(f"The store must be the path of a folder, not {path!r:.60}.")
    return os.path.realpath(os.path.expanduser(path))


def has_password(word: str) -> bool:
    """Whether a word of a command is a team's URL with a password in it."""
    scheme, _, rest = word.removeprefix("--store=").partition("://")
    return scheme in ("postgres", "postgresql") and (":" in rest.rpartition("@")[0] or "password=" in rest)


def is_team_folder(folder: str) -> bool:
    """Whether the folder stands for a server. Under TEAMS it does even if its URL is lost."""
    return (
        isinstance(folder, TeamFolder)
        or os.path.basename(os.path.dirname(folder)) == TEAMS
        or os.path.exists(os.path.join(folder, URL_FILE))
    )
