"""The names of the files in a store's folder. docs/internals.md describes what they hold.

Also detects unsafe locations: SQLite needs local locks, and its files must not be synced separately.
"""

import itertools
import os
import re
import time
from contextlib import suppress
from typing import NamedTuple

from perdure._base.errors import StorageFailed
from perdure._base.paths import is_within
from perdure._base.platform import FileLock, list_mounts, sync_folder

FIRST_TIMELINE = 1
INDEX_JOB = "saving an index"
INDEX_FILE_DAMAGE = "reading an index"
_TIME = "%Y%m%dT%H%M%SZ"
_SEGMENT = r"t(\d+)-c(\d+)\.journal"
_SNAPSHOT = r"(\d{8}T\d{6}Z)-t(\d+)-c(\d+)-(auto|manual)\.db"
_INDEX = r"passages|partial|(embeddings|collection\d+)-\d+"
_OWN_NAMES = ("run", "spool", "journal", "backups", "quarantine", "lost+found")


class Segment(NamedTuple):
    """One file of the journal."""

    timeline: int
    first: int
    path: str


class SnapshotFile(NamedTuple):
    timeline: int
    change: int
    taken: str
    manual: bool
    path: str


class Files:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.database = os.path.join(folder, "perdure.db")
        self.wal = f"{self.database}-wal"
        self.journal = os.path.join(folder, "journal")
        self.head = os.path.join(self.journal, "head")
        self.backups = os.path.join(folder, "backups")
        self.partial = os.path.join(self.backups, "partial")
        self.quarantine = os.path.join(folder, "quarantine")
        self.staging = os.path.join(folder, "staging")
        self.index = os.path.join(folder, "index")
        self.run = os.path.join(folder, "run")
        self.checkpoint = os.path.join(self.run, "checkpoint")
        self.swapping = os.path.join(folder, "swapping.json")
        self.purging = os.path.join(folder, "purging")
        self.purged = os.path.join(folder, "purged.json")
        self.exported = os.path.join(folder, "backed-up-to.json")

    def segment(self, timeline: int, first: int) -> str:
        return os.path.join(self.journal, f"t{timeline}-c{first:012}.journal")

    def segments(self) -> list[Segment]:
        """Oldest first."""
        return sorted(
            Segment(int(found[1]), int(found[2]), path)
            for found, path in _match_names(self.journal, _SEGMENT)
        )

    def new_snapshot(self, timeline: int, change: int, *, manual: bool) -> str:
        """An unused path. A second snapshot within one second takes the next second."""
        rest = f"t{timeline}-c{change}-{'manual' if manual else 'auto'}.db"
        paths = (os.path.join(self.backups, f"{timestamp(-later)}-{rest}") for later in itertools.count())
        return next(path for path in paths if not os.path.exists(path))

    def snapshots(self) -> list[SnapshotFile]:
        """Oldest first."""
        return sorted(
            SnapshotFile(int(found[2]), int(found[3]), found[1], found[4] == "manual", path)
            for found, path in _match_names(self.backups, _SNAPSHOT)
        )

    def index_names(self) -> list[str]:
        return [found[0] for found, _ in _match_names(self.index, _INDEX)]

    def index_paths(self) -> list[str]:
        return [path for _, path in _match_names(self.index, _INDEX)]

    def refuse_foreign_files(self, *allowed: str) -> None:
        """Refuse to create a store in a folder that holds unrelated files, which it might move or delete."""
        own = {*_OWN_NAMES, *map(os.path.basename, allowed)}
        if os.path.exists(os.path.join(self.run, "upkeep.lock")):  # A restore has run here.
            own.add("staging")
        if os.path.exists(os.path.join(self.run, "index.lock")):
            own.add("index")
        foreign = [
            name
            for name in names_in(self.folder)
            if name not in own and not name.startswith((".", "perdure.", "config.toml", "swapping.json"))
        ]
        if foreign and not self.has_history():
            raise StorageFailed(
                f"{self.folder} is not a store, and holds {min(foreign)}. Name a new or empty folder."
            )

    def has_history(self) -> bool:
        """Whether this folder has held a store, even if its database is now missing."""
        return bool(
            os.path.exists(self.wal) or os.path.exists(self.head) or self.segments() or self.snapshots()
        )


def lock_file(run: str, name: str) -> FileLock:
    path = os.path.join(run, f"{name}.lock")
    try:
        return FileLock(path)
    except FileNotFoundError:
        with suppress(FileExistsError):
            os.mkdir(run, 0o700)
        return FileLock(path)


def _match_names(folder: str, pattern: str) -> list[tuple[re.Match[str], str]]:
    found = (re.fullmatch(pattern, name) for name in names_in(folder))
    return [(one, os.path.join(folder, one[0])) for one in found if one]


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def timestamp(seconds_ago: float = 0) -> str:
    """A time in UTC, spelled so that names sort by it."""
    return time.strftime(_TIME, time.gmtime(time.time() - seconds_ago))


def size_of(path: str) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0


def remove(*paths: str) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            os.unlink(path)


def remove_indexes(files: Files) -> None:
    if paths := files.index_paths():
        remove(*paths)
        sync_folder(files.index)


def make_folder(folder: str) -> None:
    """Create a private folder, durably. It is synced even if it exists: its maker may have been killed."""
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    sync_folder(os.path.dirname(folder))


def read_note(path: str) -> bytes:
    """The content of a small file that `write_note` keeps, or nothing."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return b""
    try:
        return os.read(descriptor, 512)
    finally:
        os.close(descriptor)


def write_note(path: str, content: bytes) -> None:
    """Overwrite a small file in place, unsynced. Its length never changes, so a full disk cannot stop it."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.pwrite(descriptor, content.ljust(127) + b"\n", 0)
    finally:
        os.close(descriptor)


_NETWORK = (
    r"nfs\d?|cifs|smb\w*|afpfs|webdav|davfs|9p|afs|ceph|lustre|fuse\.(sshfs|rclone|s3fs|gcsfuse|glusterfs)"
)
_CLIENTS = "Dropbox|OneDrive|Google ?Drive|iCloud ?Drive|Nextcloud|ownCloud"
_SYNCED = rf"({_CLIENTS})( [-(].*)?|Mobile Documents|CloudStorage"
_SYNC_MARKERS = (".stfolder", ".dropbox.cache")


def describe_location_risk(folder: str) -> str | None:
    advice = "Move the store to a local disk; `second_copy` and `perdure backup` can use this place instead."
    mounts = [mount for mount in list_mounts() if is_within(folder, mount[0])]
    _, kind = max(reversed(mounts), key=lambda mount: len(mount[0]), default=("", ""))
    if re.fullmatch(_NETWORK, kind):
        return f"{folder} is on a network file system ({kind}), where locks can fail and damage it. {advice}"
    above = folder
    while above != os.path.dirname(above):
        marked = any(os.path.exists(os.path.join(above, marker)) for marker in _SYNC_MARKERS)
        if marked or re.fullmatch(_SYNCED, os.path.basename(above), re.IGNORECASE):
            return f"{folder} is in the synced folder {above}, whose client can damage it. {advice}"
        above = os.path.dirname(above)
    return None
