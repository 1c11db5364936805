"""Where a store is: a local folder, or the private folder that represents a team's server.

Daemons, hooks and clients' settings get the team's folder, so they never hold a password. A new URL is kept
in a separate file until the server accepts it, so a mistyped password cannot replace a working one.

Every front end and hook loads this module, so it imports very little.
"""

import os
import re
import sys
from collections import namedtuple
from contextlib import suppress

from perdure._base.errors import InvalidInput, StorageFailed

DEFAULT_STORE = "~/.perdure"
TEAMS = ".perdure-teams"  # In the home folder, beside ~/.perdure, which may be a store itself.
URL_FILE = "server.url"
PRIVATE_PREFIX = "private-"
_UNTRIED_FILE = f"{URL_FILE}.untried"
_HOST = r"(?:\[[^\]@/?]+\]|[^:@/?,\[\]]*)(?::\d*)?"
_URL = (
    r"postgres(?:ql)?://(?:(?P<user>[^:@/?]*)(?::(?P<password>[^@/]*))?@)?"
    rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?P<database>/[^@?]*)?(?:\?(?P<options>\w+=[^&=]*(?:&\w+=[^&=]*)*)?)?"
)
_SECRET_OPTIONS = ("password=", "sslpassword=", "oauth_client_secret=", "scram_")


class TeamFolder(str):
    """The folder of a team's store that was named by its URL."""

    url: str | None = None
    """That URL, if its password is one that the server has not accepted from this machine yet."""


def store_folder(location: str | os.PathLike[str] | None) -> str:
    """Return the store's folder.

    XDG_* is not used: some MCP clients drop those variables, and would then open a second store.
    """
    if isinstance(location, TeamFolder):
        return location
    if location is None:
        location = os.environ.get("PERDURE_STORE") or DEFAULT_STORE
    path = os.fspath(location) if isinstance(location, os.PathLike) else location
    if isinstance(path, str) and path.startswith(("postgresql://", "postgres://")):
        return _prepare_team_folder(path)
    # A malformed URL may hold a password, so it is neither shown nor used as a folder's name.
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
    """Whether the folder represents a server. One under TEAMS does, even if its URL file is lost."""
    return (
        isinstance(folder, TeamFolder)
        or os.path.basename(os.path.dirname(folder)) == TEAMS
        or os.path.exists(os.path.join(folder, URL_FILE))
    )


class Server(namedtuple("Server", "url location has_secret")):
    """`location` is the URL without its secrets. Not a NamedTuple, so that hooks need not load typing."""

    def __repr__(self) -> str:
        return f"Server({self.location})"


def _parse_url(url: str) -> Server:
    """Stricter than libpq, which would take the end of a password with an @ for the host, and print it."""
    found = re.fullmatch(_URL, url)
    if not found or re.search(r"[\s\0]|%(?![0-9A-Fa-f]{2})|%00", url) or not url.isprintable():
        raise InvalidInput(
            "The store's URL cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with %40 for @, %2F for /, %25 for % and %20 for a space in the password."
        )
    options = found["options"].split("&") if found["options"] else []
    public = [option for option in options if not option.startswith(_SECRET_OPTIONS)]
    user = f"{found['user']}@" if found["user"] else ""
    query = f"?{'&'.join(public)}" if public else ""
    location = f"postgresql://{user}{found['hosts']}{found['database'] or ''}{query}"
    return Server(url, location, bool(found["password"]) or public != options)


def _prepare_team_folder(url: str) -> TeamFolder:
    import hashlib

    server = _parse_url(url)
    words = re.findall(r"[A-Za-z0-9]+", server.location.partition("?")[0].rpartition("@")[2])
    label = "-".join(word for word in words if word != "postgresql")[:32]
    name = f"{label}-{hashlib.sha256(server.location.encode()).hexdigest()[:8]}".lstrip("-")
    teams = os.path.realpath(os.path.expanduser(f"~/{TEAMS}"))
    folder = TeamFolder(os.path.join(teams, name))
    try:
        for level in (teams, folder, os.path.join(folder, "run")):
            os.makedirs(level, 0o700, exist_ok=True)
        accepted = _read(folder, URL_FILE)
        if accepted is None or (server.has_secret and accepted != url):
            # Without a secret of its own, the URL means the one that was given before.
            if server.has_secret or _read(folder, _UNTRIED_FILE) is None:
                _write(folder, _UNTRIED_FILE, url)
            folder.url = url if server.has_secret else None
    except OSError as error:
        raise StorageFailed(
            f"The folder {folder} cannot be written ({error.strerror}), and a team's store needs it. "
            "Set HOME to a folder that can."
        ) from None
    return folder


def list_servers(folder: str) -> list[Server]:
    """Return the URLs to try, in order. One that was just given is tried alone, to show its error."""
    if isinstance(folder, TeamFolder) and folder.url:
        return [_parse_url(folder.url)]
    urls = [url for name in (URL_FILE, _UNTRIED_FILE) if (url := _read(folder, name))]
    if not urls:
        raise StorageFailed(f"{folder} has lost its {URL_FILE}. Name the store by its postgresql:// URL.")
    found = [_parse_url(url) for url in urls]
    # Last comes whatever libpq finds by itself, in case the password has moved to ~/.pgpass.
    return list(dict.fromkeys([*found, _parse_url(found[0].location)]))


def save_accepted_url(folder: str, server: Server) -> None:
    """Save a URL that the server has accepted."""
    with suppress(OSError):  # On a full disk the next connection tries again.
        if _read(folder, URL_FILE) != server.url:
            _write(folder, URL_FILE, server.url)
        if _read(folder, _UNTRIED_FILE) == server.url:
            os.unlink(os.path.join(folder, _UNTRIED_FILE))


def read_machine_name(folder: str) -> str:
    """Return the host's name with a random suffix. It does not depend on the server's URL.

    Hosts that share a home folder each get a name. Macs do not, since their host name changes by network.
    """
    if given := os.environ.get("PERDURE_MACHINE"):
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", given, re.ASCII):
            raise InvalidInput("PERDURE_MACHINE must be a short name of letters, digits and dashes, like ci.")
        return given
    host = re.sub(r"[^a-z0-9-]", "", os.uname().nodename.partition(".")[0].lower())[:32] or "machine"
    teams = os.path.dirname(folder)
    name = "machine" if sys.platform == "darwin" else f"machine-{host}"
    return read_or_create(
        teams if os.path.basename(teams) == TEAMS else folder, name, f"{host}-{os.urandom(2).hex()}"
    )


def locate_private_half(folder: str) -> str:
    """The store for what this machine keeps from its team. Hosts that share a home folder each have one."""
    return os.path.join(folder, PRIVATE_PREFIX + read_machine_name(folder))


def read_or_create(folder: str, name: str, default: str) -> str:
    """Read the value in a file, or create it with the default. If processes race, the first one wins."""
    if (stored := _read(folder, name)) is None:
        temporary = f"{name}.{os.urandom(4).hex()}.tmp"
        _write(folder, temporary, default)
        try:
            with suppress(FileExistsError):  # Unlike a rename, a link never replaces a file.
                os.link(os.path.join(folder, temporary), os.path.join(folder, name))
        finally:
            os.unlink(os.path.join(folder, temporary))
    return stored or _read(folder, name) or default


def _read(folder: str, name: str) -> str | None:
    try:
        with open(os.path.join(folder, name), encoding="utf-8", errors="replace") as file:
            return file.read().strip() or None
    except FileNotFoundError:
        return None


def _write(folder: str, name: str, line: str) -> None:
    from perdure._base.platform import atomic_write

    with atomic_write(os.path.join(folder, name)) as file:
        file.write(f"{line}\n".encode())
