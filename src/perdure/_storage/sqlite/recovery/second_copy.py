"""Giving the copy on another disk the store's snapshots and list of purges, and getting them back from it."""

import json
import os
import shutil
from contextlib import suppress

from perdure._base import failures, limits
from perdure._base.errors import Damaged, StorageFailed
from perdure._storage.sqlite.files import Files, make_folder, remove, size_of
from perdure._storage.sqlite.recovery import purged, snapshots, soundness
from perdure._storage.sqlite.replica import WHAT
from perdure._storage.sqlite.storage import SqliteStorage, mirror_of


def homes(files: Files) -> list[Files]:
    """The store's folder, and its second copy if there is one and its disk is there."""
    mirror = mirror_of(files)
    return [files, mirror.files] if mirror and os.access(mirror.files.folder, os.R_OK) else [files]


def update(storage: "SqliteStorage", wait: float | None = None) -> None:
    """Make the second copy the same as the store's own. The caller holds upkeep."""
    if not storage.mirror:
        failures.clear(storage.folder, WHAT)
        return
    near, far = storage.files, storage.mirror.files
    with storage.mirror.reporting():
        level = False
        while not level:
            with storage.exclusive(wait) as (_, head):
                level = storage.mirror.follow(head)
        make_folder(far.backups)
        kept = near.snapshots()
        for path in [one.path for one in kept] + [near.purged]:
            _copy_if_newer(path, os.path.join(far.folder, os.path.relpath(path, near.folder)), far.partial)
        if kept and kept[-1].timeline == head.at.timeline:
            own = [one.path for one in kept] + [one.path for one in near.segments()]
            theirs = [one.path for one in far.snapshots()]
            theirs += [one.path for one in far.segments() if one[:2] <= kept[-1][:2]]
            wanted = set(map(os.path.basename, own))
            remove(*(path for path in theirs if os.path.basename(path) not in wanted))
        failures.clear(storage.folder, WHAT)


def fetch_backups(files: Files) -> None:
    """Give a store that has lost its snapshots those that it was asked for, or `update` would drop them."""
    for far in homes(files)[1:]:
        if not files.snapshots() and _is_purged_alike(files, far):
            for path in [one.path for one in far.snapshots() if one.manual and not soundness.flaw(one.path)]:
                make_folder(files.backups)
                _copy_if_newer(path, os.path.join(files.backups, os.path.basename(path)), files.partial)


def fetch_purges(files: Files) -> bool:
    """Add what the second copy lists to the store's own list. Return whether it lists anything."""
    for far in homes(files)[1:]:
        with suppress(Damaged):  # `check` reports it.
            theirs, ours = purged.listed(far.purged), purged.listed(files.purged)
            if any(one not in ours for one in theirs):
                purged.add(files.purged, theirs)
            return bool(theirs)
    return False


def _is_purged_alike(files: Files, far: Files) -> bool:
    """Whether the second copy is known to be clean of all that the store has purged."""
    with suppress(Damaged):
        theirs = purged.listed(far.purged)
        return all(one in theirs for one in purged.listed(files.purged))
    return False


def _copy_if_newer(source: str, target: str, draft: str) -> None:
    if not size_of(source) or (size_of(target) and _is_up_to_date(source, target)):
        return
    try:
        with open(source, "rb") as old, open(draft, "wb", opener=_private) as new:
            shutil.copyfileobj(old, new, limits.MB)
        if cause := soundness.flaw(draft) if source.endswith(".db") else _flaw_in_json(draft):
            raise StorageFailed(f"the copy of {source} is damaged: {cause}; run `perdure repair`")
        snapshots.publish(draft, target)
    finally:
        remove(draft)


def _is_up_to_date(source: str, target: str) -> bool:
    if source.endswith(".db"):
        return os.path.getmtime(target) >= os.path.getmtime(source)
    # The list of purges only grows, and its time may come from a wrong clock.
    return size_of(target) >= size_of(source)


def _flaw_in_json(path: str) -> str | None:
    with suppress(ValueError), open(path, "rb") as file:
        json.load(file)
        return None
    return "it cannot be read"


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
