"""The private folder that stands for a team's server on this machine, and the URL that it keeps.

Daemons, hooks and clients' settings are given the folder, and so never hold a password. A URL waits in a
file of its own until the server has accepted it, so a mistyped password cannot replace one that works.
"""

import hashlib
import os
import re
import sys
from contextlib import suppress
from typing import NamedTuple

from perdure._base.errors import InvalidInput, StorageFailed
from perdure._base.location import TEAMS, URL_FILE, TeamFolder

_UNTRIED_FILE = f"{URL_FILE}.untried"
_HOST = r"(?:\[[^\]@/?]+\]|[^:@/?,\[\]]*)(?::\d*)?"
_URL = (
    r"postgres(?:ql)?://(?:(?P<user>[^:@/?]*)(?::(?P<password>[^@/]*))?@)?"
    rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?P<database>/[^@?]*)?(?:\?(?P<options>\w+=[^&=]*(?:&\w+=[^&=]*)*)?)?"
)
_SECRET_OPTIONS = ("password=", "sslpassword=", "oauth_client_secret=", "scram_")


class Server(NamedTuple):
    url: str
    location: str
    """The URL without its secrets."""
    has_secret: bool

    def __repr__(self) -> str:
        return f"Server({self.location})"


def parsed(url: str) -> Server:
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


def folder_for(url: str) -> TeamFolder:
    server = parsed(url)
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


def servers(folder: str) -> list[Server]:
    """The URLs to try, in order. One that was just given stands alone, so that its error is heard."""
    if isinstance(folder, TeamFolder) and folder.url:
        return [parsed(folder.url)]
    urls = [url for name in (URL_FILE, _UNTRIED_FILE) if (url := _read(folder, name))]
    if not urls:
        raise StorageFailed(f"{folder} has lost its {URL_FILE}. Name the store by its postgresql:// URL.")
    found = [parsed(url) for url in urls]
    # Last comes whatever libpq finds by itself, in case the password has moved to ~/.pgpass.
    return list(dict.fromkeys([*found, parsed(found[0].location)]))


def accept(folder: str, server: Server) -> None:
    """Keep a URL that the server has let in."""
    with suppress(OSError):  # On a full disk the next connection tries again.
        if _read(folder, URL_FILE) != server.url:
            _write(folder, URL_FILE, server.url)
        if _read(folder, _UNTRIED_FILE) == server.url:
            os.unlink(os.path.join(folder, _UNTRIED_FILE))


def machine_name(folder: str) -> str:
    """The host's name with a random ending, the same by whatever URL the server is reached.

    Hosts that share a home folder get a name each. A Mac renames itself with its network, so not there.
    """
    if given := os.environ.get("PERDURE_MACHINE"):
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", given, re.ASCII):
            raise InvalidInput("PERDURE_MACHINE must be a short name of letters, digits and dashes, like ci.")
        return given
    host = re.sub(r"[^a-z0-9-]", "", os.uname().nodename.partition(".")[0].lower())[:32] or "machine"
    teams = os.path.dirname(folder)
    name = "machine" if sys.platform == "darwin" else f"machine-{host}"
    return remembered(
        teams if os.path.basename(teams) == TEAMS else folder, name, f"{host}-{os.urandom(2).hex()}"
    )


def remembered(folder: str, name: str, first: str) -> str:
    """What the folder keeps under a name. Of processes that start together, one decides."""
    if (kept := _read(folder, name)) is None:
        _write(folder, name, first, replace=False)
    return kept or _read(folder, name) or first


def _read(folder: str, name: str) -> str | None:
    try:
        with open(os.path.join(folder, name), encoding="utf-8", errors="replace") as file:
            return file.read().strip() or None
    except FileNotFoundError:
        return None


def _write(folder: str, name: str, line: str, *, replace: bool = True) -> None:
    path = os.path.join(folder, name)
    draft = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(f"{line}\n".encode())
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileExistsError):
            (os.replace if replace else os.link)(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
